import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnax.wrappers import FlattenObservationWrapper, LogWrapper

from envs_jax.adapters.gymnax_envs import from_object
from jaxrl_flight.training.collector import Collector
from jaxrl_flight.training.environments import describe_traced
from tests.probes import Echo, FoldedLimit, Nested, Probe


def collect(decisions, env, num_envs=1, hold=1, stagger=0, action=0.0):
    traced = describe_traced(*from_object(env, {}))
    collector = Collector(traced, num_envs, hold, stagger)

    def step(state, iteration):
        key = jax.random.key(1 + iteration)
        state, row, sums = collector.step(state, jnp.full((num_envs, 1), action), key, iteration)
        return state, (row, sums)

    return jax.lax.scan(step, collector.init(jax.random.key(0)), jnp.arange(decisions))[1]


@pytest.mark.parametrize(
    "env",
    [Probe(3), Nested(3), FoldedLimit(3), LogWrapper(FlattenObservationWrapper(FoldedLimit(3)))],
    ids=["plain", "dict", "gymnax 0.0.9", "wrapped"],
)
def test_a_time_limit_keeps_the_last_observation_and_is_no_ending(env):
    rows, _ = collect(4, env)
    assert rows.observation[:, 0, 0].tolist() == [0, 1, 2, 0]
    assert rows.next_observation[:, 0, 0].tolist() == [1, 2, 3, 1]
    assert rows.truncated[:, 0].tolist() == [False, False, True, False]
    assert not rows.terminated.any()


def test_a_hold_sums_rewards_and_stops_at_the_end():
    rows, sums = collect(3, Probe(limit=9, ends_at=6), hold=4)
    assert rows.reward[:, 0].tolist() == [4, 2, 4]
    assert rows.observation[:, 0, 0].tolist() == [0, 4, 0]
    assert rows.next_observation[:, 0, 0].tolist() == [4, 6, 4]
    assert rows.terminated[:, 0].tolist() == [False, True, False]
    assert [float(total.sum()) for total in sums] == [1, 6, 6, 1]


def test_episodes_are_staggered_and_the_short_first_ones_do_not_count():
    rows, sums = collect(8, Probe(limit=4), num_envs=4, stagger=4)
    assert rows.truncated.sum(axis=1).tolist() == [1] * 8
    assert (sums.number.sum(), sums.returns.sum()) == (5, 20)
    np.testing.assert_array_equal(rows.next_observation[..., 0], rows.observation[..., 0] + 1)


def test_every_episode_has_a_start_of_its_own():
    rows, _ = collect(5, Probe(limit=1), num_envs=4)
    assert len(np.unique(rows.observation[..., 1])) == 20


def test_the_environment_gets_its_own_units_and_the_replay_ours():
    rows, _ = collect(1, Echo(low=2.0, high=10.0), action=0.5)
    assert (rows.reward.item(), rows.action.item()) == (8, 0.5)


@pytest.mark.parametrize("kind", [Probe, FoldedLimit])
def test_a_true_ending_at_the_time_limit_stays_one(kind):
    rows, _ = collect(3, kind(limit=3, ends_at=3))
    assert rows.terminated[:, 0].tolist() == [False, False, True]
