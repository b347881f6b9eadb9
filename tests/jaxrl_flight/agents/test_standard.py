import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrl_flight as jf
from jaxrl_flight.agents import build_agent
from jaxrl_flight.agents.a2c.agent import FlatRollout
from jaxrl_flight.agents.dqn.agent import Dqn, DqnState
from jaxrl_flight.agents.optimiser import Trainable
from jaxrl_flight.agents.ppo.agent import minibatch_indices
from jaxrl_flight.training.state import default_hyper
from jaxrl_flight.types import Batch, Context, ObservationPart, Spaces
from tests.probes import Probe

KEY = jax.random.key(0)
SEEN = (ObservationPart("", (1,)),)
DISCRETE, CONTINUOUS = Spaces(SEEN, (), (0,), (1,), discrete=True), Spaces(SEEN, (1,), (-1,), (1,))


class Constant:
    """Its parameters are the values."""

    def apply(self, params, observation):
        return jnp.broadcast_to(params, (len(observation), 2))


def dqn(**settings):
    agent = jf.Config(agent={"name": "dqn", **settings}).agent
    state = DqnState(Trainable.create(jnp.array([1.0, 0])), jnp.array([4.0, 10]))
    return Dqn(agent, DISCRETE, Constant()), state, Context(agent.traced(), 1, 0, False, False)


@pytest.mark.parametrize(("double", "target"), [(True, 3 + 4 / 2), (False, 3 + 10 / 2)])
def test_double_dqn_values_the_networks_choice_by_the_target(double, target):
    agent, state, ctx = dqn(double=double)
    seen, one = jnp.zeros((1, 1)), jnp.ones(1)
    batch = Batch(seen, jnp.ones(1, int), 3 * one, one / 2, seen, seen, one < 0, one)
    update = jax.jit(agent.update)
    after, info = update(state, batch, KEY, ctx)
    assert info.errors == target and after.target.tolist() == [4, 10]
    after, _ = update(state, batch, KEY, ctx._replace(updates=100))
    np.testing.assert_array_equal(after.target, after.network.params)


@pytest.mark.parametrize(("updates", "epsilon"), [(0, 0.9), (50, 0.5), (10**6, 0.1)])
def test_epsilon_falls_along_a_line_to_its_floor(updates, epsilon):
    agent, state, ctx = dqn(first_epsilon=0.9, epsilon=0.1, exploration_updates=100)
    _, actions, _ = agent.act(
        state, jnp.zeros(20_000, int), jnp.zeros((20_000, 1)), KEY, ctx._replace(updates=updates)
    )
    assert actions.mean() == pytest.approx(epsilon / 2, abs=0.01)


def test_a_random_action_persists_and_is_still_uniform():
    agent, state, ctx = dqn(random_action_persistence=0.75)
    before, ctx = jnp.arange(20_000) % 2, ctx._replace(decisions=1, warming_up=True)
    after, actions, _ = agent.act(state, before, jnp.zeros((20_000, 1)), KEY, ctx)
    assert (after == actions).all() and actions.mean() == pytest.approx(0.5, abs=0.01)
    assert np.mean(actions == before) == pytest.approx(0.75 + 0.25 / 2, abs=0.01)


def on_policy(spaces, **settings):
    config = jf.Config(agent={"actor_layers": [8], "critic_layers": [8], **settings})
    agent, hyper = build_agent(config, spaces), config.agent.traced()
    return agent, jax.jit(agent.init)(KEY, hyper)[0], Context(hyper, 0, 0, False, False)


def one_step_episodes(observation, action, reward, extras=None):
    """A rollout of one step in each environment."""
    no, ones = jnp.zeros(len(reward), bool), jnp.ones(len(reward))
    batch = Batch(
        observation, action, reward, 0 * ones, observation, observation, ~no, ones, extras
    )
    return jax.tree.map(lambda leaf: leaf[None], batch._replace(truncated=no))


@pytest.mark.parametrize(("baseline", "favoured"), [(True, 1), (False, 0)])
def test_without_a_baseline_reinforce_favours_whatever_was_done_most(baseline, favoured):
    agent, state, ctx = on_policy(DISCRETE, name="reinforce", baseline=baseline)
    batch = one_step_episodes(jnp.zeros((4, 1)), jnp.array([0, 0, 0, 1]), jnp.array([5.0, 5, 5, 6]))
    state, _ = jax.jit(agent.update)(state, batch, KEY, ctx)
    assert agent.greedy(state.actor.params, jnp.zeros(1)) == favoured


def test_caps_flattens_ppos_policy():
    settings = {"caps_spatial_weight": 0.0, "caps_noise_std": 0.5, "learning_rate": 0.02}
    agent, state, ctx = on_policy(CONTINUOUS, name="ppo", **settings)
    observation, drawn = jax.random.normal(KEY, (2, 256, 1))
    batch = one_step_episodes(observation, jnp.tanh(drawn), (observation * drawn)[:, 0], drawn)

    @jax.jit
    def slope(weight):
        weighted = ctx._replace(hyper=ctx.hyper | {"caps_spatial_weight": weight})
        after, _ = agent.update(state, batch, KEY, weighted)
        return jnp.diff(agent.greedy(after.actor.params, jnp.array([[-1.0], [1]]))[:, 0])[0]

    assert slope(0.0) > 0.1 and abs(slope(1000.0)) < slope(0.0) / 4


def test_rollouts_follow_the_environments_and_take_no_data():
    plans = [jf.Config(agent="ppo", num_envs=count).plan for count in (1, 64, 4096)]
    assert [plan.round_iterations for plan in plans] == [2048, 32, 16]
    assert [plan.updates(plan.total_iterations) for plan in plans] == [300] * 3
    with pytest.raises(jf.InputError, match="only from its own steps"):
        jf.Config(agent="ppo", data="log.csv")
    with pytest.raises(jf.InputError, match="caps_spatial_weight does nothing with discrete"):
        jf.make_train({"agent": {"name": "ppo", "caps_spatial_weight": 1}})


def test_ppo_learns_on_a_machine_and_leaves_out_bad_readings():
    agent = {"name": "ppo", "rollout_size": 16, "actor_layers": [8], "critic_layers": [8]}
    env = {"name": "gymnasium:tests.probes:Rig-v0", "nan_steps": [3, 20]}
    outcome = jf.run_training({"agent": agent, "env": env, "total_steps": 32})
    assert outcome.machine_counts["bad_readings"] == 2
    assert 0 <= jf.load(outcome.path)([1.0, 1.0]) <= 4


def test_the_entropy_bonus_cannot_raise_the_spread_for_ever():
    agent = {"name": "a2c", "actor_learning_rate": 1.0, "rollout_size": 1, "decay_updates": 400}
    train = jf.make_train({"agent": agent | {"entropy_weight": 9.0}, "num_envs": 2}, env=Probe())
    entropy = jax.jit(train)(KEY)[1]["entropy"]
    assert np.max(entropy) == pytest.approx(np.log(2 * np.pi * np.e) / 2 + 2, abs=0.1)  # σ = e²


def test_a_bad_action_that_has_become_far_likelier_leaves_ppo_finite():
    config = jf.Config(agent="ppo")
    agent, hyper = build_agent(config, CONTINUOUS), default_hyper(config)
    zeros, ones = jnp.zeros((2, 1)), jnp.ones(2)
    batch = Batch(zeros, zeros, ones, ones, zeros, zeros, ones < 0, ones, extras=zeros)
    rows = FlatRollout(
        batch, advantages=-ones, critic_targets=ones, log_probs=jnp.array([-200.0, 0])
    )
    actor = agent.init(KEY, hyper)[0].actor.params
    result = jax.jit(jax.grad(agent._actor_loss, has_aux=True))(actor, zeros, rows, KEY, hyper)
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(result))


def test_an_epoch_of_ppo_takes_a_transition_once_at_most_and_in_any_minibatch_alike():
    epochs = np.reshape(minibatch_indices(jax.random.key(0), 14, 4000, 4), (4000, 4, 3))
    assert all(len(np.unique(epoch)) == 12 for epoch in epochs)
    counts = [np.bincount(epochs[:, minibatch].ravel(), minlength=14) for minibatch in range(4)]
    np.testing.assert_allclose(counts, 4000 * 3 / 14, rtol=0.12)
