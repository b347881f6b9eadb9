"""Known answers for the target y = r + discount · (min_i Q_i(s′, a′) − α log π(a′ | s′)).

States are one-hot and every network is a table, so each output is known. The online critics give
0, which makes the error that `update` reports for a row equal to that row's target.
"""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.stats import norm

from jaxrl_flight.agents.dsac import dsac
from jaxrl_flight.agents.dsac.spec import DsacSettings
from jaxrl_flight.agents.sac import sac
from jaxrl_flight.config.agents.soft import SacSettings
from jaxrl_flight.types import Batch, Context, ObservationPart, Spaces

ALPHA = 0.5
NO_CAPS = {"caps_spatial_weight": None, "caps_temporal_weight": None}
REWARD, DISCOUNT = np.float32([1, 2, 3]), np.float32([0.9, 0.81, 0])
# Each row goes from state 0 through state 1, and its n-step return bootstraps from 2, 3 or 4.
STATES = np.eye(5, dtype=np.float32)
PARTS = (ObservationPart("", (5,)),)
CONTINUOUS = Spaces(PARTS, (2,), (-1.0, -1.0), (1.0, 1.0))
MEAN = np.array([[0.3, -0.2], [-0.5, 0.1], [0.0, 0.4]])
STD = np.array([[0.1, 0.2], [0.05, 0.3], [0.2, 0.2]])


def at_bootstrap(rows):
    """A table with these rows for the three bootstrap states, and zeros for the other two."""
    return np.pad(np.float32(rows), [(2, 0), (0, 0)])


class Table:
    def __init__(self, values):
        self.values = values

    def init(self, key, *inputs):
        return self.values

    def apply(self, params, observation):
        return observation @ params


class GaussianTable(Table):
    def apply(self, params, observation):
        return jnp.split(observation @ params, 2, axis=-1)


class WatchedCritic(Table):
    """Keeps the actions that were sampled for the bootstrap states."""

    def apply(self, params, observation, action, levels=None):
        jax.debug.callback(self._keep, observation, jax.lax.stop_gradient(action))
        return observation @ params

    def _keep(self, observation, action):
        if np.array_equal(observation, STATES[2:]):
            self.sampled = np.asarray(action, np.float64)

    def log_density(self):
        """Of tanh(u), with u normal, by the change of variables."""
        gaussian = norm.logpdf(np.arctanh(self.sampled), MEAN, STD)
        return (gaussian - np.log(1 - self.sampled**2)).sum(axis=1)


def updated(agent, twins, action):
    hyper = {name: jnp.asarray(value) for name, value in agent.settings.traced().items()}
    batch = Batch(
        observation=STATES[[0, 0, 0]],
        action=action,
        reward=REWARD,
        discount=DISCOUNT,
        bootstrap_observation=STATES[2:],
        next_observation=STATES[[1, 1, 1]],
        terminated=DISCOUNT == 0,
        weight=np.ones(3, np.float32),
    )

    @jax.jit
    def update(key):
        state = agent.init(key, hyper)[0]._replace(target_critics=list(map(at_bootstrap, twins)))
        ctx = Context(hyper, jnp.int32(0), jnp.int32(0), jnp.bool_(False), jnp.bool_(False))
        return agent.update(state, batch, key, ctx)[1]

    info = update(jax.random.key(0))
    jax.effects_barrier()
    return info


def gaussian_actor():
    return GaussianTable(at_bootstrap(np.hstack([MEAN, np.log(STD)])))


def test_sacs_target_has_the_lower_twin_and_the_entropy_bonus():
    critic = WatchedCritic(np.zeros((5, 1), np.float32))
    agent = sac(SacSettings(alpha=ALPHA), CONTINUOUS, gaussian_actor(), critic)
    info = updated(agent, ([[10], [30], [50]], [[14], [20], [60]]), np.zeros((3, 2), np.float32))
    targets = REWARD + DISCOUNT * (np.array([10, 20, 50]) - ALPHA * critic.log_density())
    np.testing.assert_allclose(info.errors, targets, rtol=1e-5)
    assert info.metrics["critic_loss"] == pytest.approx(np.mean(targets**2) / 2, rel=1e-5)


def test_an_n_step_target_has_the_entropy_bonus_of_the_steps_within_it():
    std = 1e-3  # so small that tanh is linear, and each step's entropy is the Gaussian's
    critic, size = WatchedCritic(np.zeros((5, 1), np.float32)), 400
    actor = GaussianTable(at_bootstrap(np.repeat([[0, np.log(std)]] * 3, size, axis=1)))
    spaces = Spaces(PARTS, (size,), (-1.0,) * size, (1.0,) * size)
    agent = sac(SacSettings(alpha=ALPHA, n_step=3, gamma=0.9), spaces, actor, critic)
    info = updated(agent, np.zeros((2, 3, 1)), np.zeros((3, size), np.float32))
    discounts = np.where(DISCOUNT, 0.9 + 0.81 + DISCOUNT, 0)
    targets = REWARD + discounts * ALPHA * size * norm.entropy(scale=std)
    np.testing.assert_allclose(info.errors, np.abs(targets), rtol=0.02)


@pytest.mark.parametrize(("joined", "means"), [("min", [11, 22, 50]), ("mean", [13.5, 28.5, 55])])
def test_dsacs_target_joins_the_twins_at_each_level_and_has_the_entropy_bonus(joined, means):
    critic = WatchedCritic(np.zeros((5, 2), np.float32))
    settings = DsacSettings(alpha=ALPHA, num_quantiles=2, twin_target=joined, **NO_CAPS)
    agent = dsac(settings, CONTINUOUS, gaussian_actor(), critic)
    # The twins cross in the first row, where the lower of their means would be 13.
    twins = [[8, 20], [30, 40], [50, 50]], [[12, 14], [20, 24], [60, 60]]
    info = updated(agent, twins, np.zeros((3, 2), np.float32))
    targets = REWARD + DISCOUNT * (np.array(means) - ALPHA * critic.log_density())
    np.testing.assert_allclose(info.errors, targets, rtol=1e-5)


def test_discrete_sacs_target_has_the_lower_twin_of_each_action_and_the_entropy_bonus():
    actor = Table(at_bootstrap(np.log([[0.25, 0.75], [0.5, 0.5], [0.5, 0.5]])))
    spaces = Spaces(PARTS, (), (0,), (1,), discrete=True)
    critic = Table(np.zeros((5, 2), np.float32))
    agent = sac(SacSettings(alpha=ALPHA, n_step=2), spaces, actor, critic)
    twins = [[8, 20], [30, 40], [50, 50]], [[12, 16], [20, 24], [60, 60]]
    info = updated(agent, twins, np.zeros(3, np.int32))
    # The entropies are 0.562335 and 0.693147 nats.
    targets = np.array(
        [
            1 + 0.9 * (0.25 * 8 + 0.75 * 16 + 0.5 * 0.562335),
            2 + 0.81 * (0.5 * 20 + 0.5 * 24 + 0.5 * 0.693147),
            3,
        ]
    )
    np.testing.assert_allclose(info.errors, targets, rtol=1e-5)
    assert info.metrics["critic_loss"] == pytest.approx(np.mean(targets**2) / 2, rel=1e-5)
