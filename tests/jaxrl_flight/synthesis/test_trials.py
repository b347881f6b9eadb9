"""The scripted episodes of a design, flown under a law whose linear loop is known."""

import jax
import numpy as np
import pytest

from jaxrl_flight.synthesis import loop
from jaxrl_flight.synthesis.law import Law
from jaxrl_flight.synthesis.trials import TRAINING, CostWeights, Trials, no_misses
from jaxrl_flight.types import LawSizes
from tests.jaxrl_flight.synthesis.test_loop import Loop


@pytest.fixture(scope="module")
def one():
    return Loop(1)


def trials_of(one, **limits):
    return Trials.of(one.env, one.env.default_params, one.plant, one.goals(**limits), CostWeights())


def test_a_delay_case_is_missed_once_its_delay_exceeds_the_delay_margin(one):
    angles = np.geomspace(0.01, 3, 4000)
    response = one.responses(angles)[:, 0, 0] * 3
    at = np.flatnonzero(np.abs(response) > 1)[-1]
    margin_steps = np.angle(-response[at]) / angles[at]
    trials, law = trials_of(one), Law(LawSizes(1, 0, 1, 1, 1), 1)
    params = one.plant.fixed_params | {"matrix": one.matrix(3), "windup_decay": np.zeros(1)}
    params = jax.tree.map(np.float32, params)
    tested = jax.jit(lambda delays: trials.tested(law, params, loop.Severity(delays, 1.0)))
    is_whole_delay = trials.stress.delay[:, 0] > 1
    for share, fails in ((0.5, False), (1.1, True)):
        missed = tested(np.float32([share * margin_steps])).missed[len(trials.nominal.point) :]
        assert missed[is_whole_delay].tolist() == [fails, fails]


def test_a_case_that_was_missed_is_drawn_more_often(one):
    trials = trials_of(one)
    reversal = np.flatnonzero(trials.stress.reverses)[0]

    @jax.jit
    def reversals(misses):
        return trials.drawn(jax.random.key(0), TRAINING, 240, misses).cases.reverses.sum()

    missed = no_misses().at[len(trials.nominal.point) + reversal].set(3)
    assert reversals(missed) > 2 * reversals(no_misses()) > 0
