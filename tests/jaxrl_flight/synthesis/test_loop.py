"""The linear loop of a law, against python-control's of the same plant and controller."""

from dataclasses import replace

import control
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy

import envs_jax
from jaxrl_flight.config.requirements import Requirements
from jaxrl_flight.synthesis import loop
from jaxrl_flight.synthesis.goals import RESTING_GAIN, Goals
from jaxrl_flight.synthesis.law import Columns
from jaxrl_flight.synthesis.plant import DesignPlant
from jaxrl_flight.types import LawSizes

DT_S, EVERY = 0.1, slice(None)
A, B = np.array([[-1.0, 0.4], [-0.3, -2.0]]), np.array([[3.0, 1.0], [-1.0, 4.0]])
PROPORTIONAL, INTEGRAL = np.array([[0.5, -0.1], [0.2, 0.4]]), np.array([[0.03, 0], [0.01, 0.04]])


class Loop:
    """A plant with two samples of dead time, under PI control with a filter before the integral."""

    def __init__(self, size):
        self.size, same, zero = size, np.eye(size), np.zeros((size, size))
        a, b, self.proportional, self.integral = (
            one[:size, :size] for one in (A, B, PROPORTIONAL, INTEGRAL)
        )
        self.env, params = envs_jax.make(
            "linear",
            plant={"A": a, "B": b, "C": same, "sensors": "outputs"},
            input_limits=1,
            largest_commands=1,
            output_limits=3,
            lags_s=0,
            input_delays_s=2 * DT_S,
            dt=DT_S,
        )
        self.plant = DesignPlant.of(self.env, params)
        delay = control.ss(zero, same, same, zero, DT_S)
        held = control.ss(a, b, same, zero).sample(DT_S)
        filtered = control.ss(same / 2, same, self.integral, zero, DT_S)
        summed = control.ss(same, same, same, same, DT_S)
        self.expected = (summed * filtered + self.proportional) * held * delay * delay

    def matrix(self, gain=1.0):
        columns = Columns.of(LawSizes(self.size, 0, self.size, self.size, 1), self.size)
        wanted = self.proportional @ columns.error_change + self.integral @ columns.state
        return np.vstack([gain * wanted, columns.state / 2 + columns.error])[None]

    def goals(self, **limits):
        limits = {name: (float(limit),) for name, limit in limits.items()}
        return Goals.of(Requirements(**limits), self.env, DT_S)

    def responses(self, angles):
        return np.moveaxis(self.expected(np.exp(1j * angles), squeeze=False), -1, 0)

    def sensitivities(self, angles):
        return np.linalg.inv(np.eye(self.size) + self.responses(angles))

    def radius(self, gain):
        return np.abs(control.feedback(gain * self.expected, np.eye(self.size)).poles()).max()


@pytest.fixture(scope="module")
def loops():
    return {size: Loop(size) for size in (1, 2)}


def computed(function, matrix, xp):
    return function(matrix) if xp is np else jax.jit(function)(np.float32(matrix))


@pytest.mark.parametrize("xp", [np, jnp])
@pytest.mark.parametrize("size", [1, 2])
def test_the_sensitivity_is_that_at_the_plants_inputs(loops, size, xp):
    one = loops[size]
    found = computed(
        lambda matrix: loop.input_sensitivity(one.plant, matrix, size, EVERY, xp), one.matrix(), xp
    )
    np.testing.assert_allclose(found[0], one.sensitivities(one.plant.angles), atol=1e-4)


@pytest.mark.parametrize("xp", [np, jnp])
@pytest.mark.parametrize("size", [1, 2])
def test_instability_begins_where_a_pole_leaves_the_unit_circle(loops, size, xp):
    one, gains = loops[size], np.array([-0.5, 0.3, 1, 2, 4, 8])
    goals, matrices = one.goals(min_gain_margin_db=6), np.array([one.matrix(g) for g in gains])
    found = computed(
        lambda matrix: loop.instability(one.plant, matrix, size, goals, EVERY, xp), matrices, xp
    )
    # Several loops must also stand their gain margins all at once.
    factors = (RESTING_GAIN * 10 ** (6 / 20)) ** np.array([0, 1, -1] if size > 1 else [0])
    radii = np.array([max(one.radius(gain * factor) for factor in factors) for gain in gains])
    assert 2 <= (radii < 1).sum() <= 4
    np.testing.assert_array_equal(found > 0, radii > 1)
    e_folds = loop.E_FOLD_EPISODES * one.plant.episode_steps * np.log(radii[radii > 1])
    np.testing.assert_allclose(found[radii > 1], np.log(e_folds), atol=0.1)


@pytest.mark.parametrize("name", ["min_gain_margin_db", "min_phase_margin_deg"])
def test_the_clearance_is_the_margin_over_that_required(loops, name):
    one, angles = loops[1], np.geomspace(0.01, 3, 4000)
    response = control.frd(one.responses(angles)[:, 0, 0], angles)
    gain, phase_deg, *_ = control.stability_margins(response)
    margin = 20 * np.log10(gain) if "gain" in name else phase_deg
    goals = one.goals(**{name: margin / 1.25})
    found = loop.clearances(one.sensitivities(angles), angles, goals, np)
    assert found.min() == pytest.approx(1.25, rel=0.02)


def test_a_loop_must_stand_the_delay_that_lags_by_the_phase_margin_at_its_crossover(loops):
    one, angles = loops[1], np.geomspace(0.01, 3, 4000)
    crossover = control.stability_margins(control.frd(one.responses(angles)[:, 0, 0], angles))[4]
    sensitivities = one.sensitivities(one.plant.angles)[None]
    _, severity = loop.margins(one.plant, sensitivities, one.goals(min_phase_margin_deg=30), np)
    assert severity.delays_steps == pytest.approx([np.radians(30) / crossover], rel=1e-3)
    assert severity.share == 1


def test_a_nonlinear_plant_must_stand_that_delay_where_its_gain_is_higher(loops):
    one, angles = loops[1], np.geomspace(0.01, 3, 4000)
    plant, goals = (
        replace(one.plant, held_inputs=np.zeros((2, 1))),
        one.goals(min_phase_margin_deg=30),
    )
    at_trim, higher = (
        control.stability_margins(control.frd(gain * one.responses(angles)[:, 0, 0], angles))
        for gain in (1, 1.5)
    )
    responses = np.multiply.outer([1, 1.5], one.responses(plant.angles))
    clearances, _ = loop.margins(plant, 1 / (1 + responses), goals, np)
    expected = (higher[1] / higher[4]) / (30 / at_trim[4]) / loop.DELAY_ROOM
    assert clearances[1, :, -1].min() == pytest.approx(expected, rel=2e-3)


def test_the_disks_clearance_is_that_of_the_best_scaling(loops):
    one = loops[2]
    angles, goals = one.plant.angles, one.goals(min_disk_margin_db=20 * np.log10(3))
    sensitivities = one.sensitivities(angles)
    scalings = np.array([[[1, ratio], [1 / ratio, 1]] for ratio in np.geomspace(0.01, 100, 201)])
    scaled = scalings[:, None] * (sensitivities - np.eye(2) / 2)
    peak = np.linalg.norm(scaled, 2, axis=(-2, -1)).min(axis=0).max()
    # A disk that holds gains from 1/3 to 3 has the size 1.
    found = loop.clearances(sensitivities, angles, goals, np)[:, 2]
    assert found.min() == pytest.approx(1 / peak, rel=0.02)


@pytest.mark.parametrize("rate", [-0.05, 0.02, 0.3])
def test_the_decay_rate_is_that_of_the_slowest_mode(rate):
    a = np.array([[-rate, 9, 1], [-2, -rate, 5], [0, 0, -3]])
    found = loop.decay_rate(np.float32(scipy.linalg.expm(a / 48)), 1 / 48)
    assert found == pytest.approx(rate, abs=0.005)
