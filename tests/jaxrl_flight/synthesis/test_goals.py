"""Requirements in the units of a design."""

import numpy as np
import pytest

import envs_jax
from jaxrl_flight.config.requirements import Requirements
from jaxrl_flight.synthesis.goals import Goals, check_stabilisable, usual_requirements

DT_S = 0.02


def first_order(pole, size=1, **settings):
    same = np.eye(size)
    plant = {"A": pole * same, "B": same, "C": same, "sensors": "outputs"}
    limits = {"input_limits": 10, "output_limits": 5, "largest_commands": [2, 0.5][:size]}
    return envs_jax.make("linear", plant=plant, dt=DT_S, **limits, **settings)[0]


def test_limits_become_factors_samples_and_shares_of_each_command():
    requirements = Requirements(
        min_gain_margin_db=(20.0, 6.0206),
        min_phase_margin_deg=(60.0,),
        min_delay_margin_s=(0.1,),
        min_disk_margin_db=(9.5424,),
        max_overshoot_percent=(5.0,),
        max_settling_time_s=(8.0,),
        max_static_error=(0.01,),
    )
    goals = Goals.of(requirements, first_order(-1, size=2), DT_S)
    expected = {
        "gain": [10, 2],
        "phase_rad": np.pi / 3,
        "delay_steps": 5,
        "disk": 1,
        "overshoot": 0.05,
        "settling_steps": 400,
        "static_error": [0.005, 0.02],
        "disturbance_peak": np.inf,
        "activity": np.inf,
    }
    for name, value in expected.items():
        np.testing.assert_allclose(getattr(goals, name), value, rtol=1e-4, err_msg=name)


def test_a_margin_that_the_plant_rules_out_is_eased_below_its_bound():
    env = first_order(2, input_delays_s=0.3)
    goals = Goals.of(Requirements(min_phase_margin_deg=(100.0,)), env, DT_S)
    # With a pole p and a dead time τ, the complementary sensitivity peaks at exp(p τ) or more.
    bound_rad = 2 * np.arcsin(np.exp(-2 * 0.3))
    assert bound_rad / 3 < goals.phase_rad[0] < bound_rad


@pytest.mark.parametrize("size", [1, 2])
def test_only_several_loops_are_usually_held_to_a_disk_margin(size):
    limits = usual_requirements(first_order(-1, size), disk_db=4).limits
    assert limits.get("min_disk_margin_db") == ((4,) if size > 1 else None)


def test_a_plant_that_allows_no_margin_is_refused():
    # exp(p τ) is 1.8 and 55, and 5° of phase margin needs it below 23.
    check_stabilisable(first_order(2, input_delays_s=0.3))
    with pytest.raises(envs_jax.InputError, match="no controller can hold this plant"):
        check_stabilisable(first_order(2, input_delays_s=2.0))
