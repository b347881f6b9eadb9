from dataclasses import fields

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrl_flight as jf
from jaxrl_flight.agents import build_agent
from jaxrl_flight.agents.dsac.spec import DsacSettings
from jaxrl_flight.agents.optimiser import learning_rate_decay
from jaxrl_flight.training.state import default_hyper
from jaxrl_flight.types import Batch, Context, ObservationPart, Spaces
from tests.probes import Gamble
from tests.support import identical, tiny

KEY = jax.random.key(0)
SPACES = Spaces((ObservationPart("", (4,)),), (1,), (-1.0,), (1.0,))

TRACED_CHANGES = {
    "gamma": 0.5,
    "learning_rate": 0.01,
    "actor_learning_rate": 0.01,
    "decay_updates": 10,
    "final_rate_share": 0.9,
    "gradient_clip": 1e-3,
    "weight_decay": 1.0,
    "priority_exponent": 0.1,
    "importance_exponent": 0.0,
    "polyak": 0.5,
    "target_update_interval": 3,
    "alpha": 1.0,
    "target_entropy_scale": -3.0,
    "min_alpha": 0.5,
    "warmup_action_scale": 0.1,
    "exploration_noise_std": 0.3,
    "reward_clip": 1e-3,
    "caps_spatial_weight": 1.0,
    "caps_temporal_weight": 10.0,
    "caps_noise_std": 1.0,
    "huber_threshold": 0.5,
    "risk_measure": 0.9,
}
STRUCTURAL_CHANGES = {
    "actor_activation": "relu",
    "actor_layers": (9,),
    "critic_layers": (9,),
    "quantile_layers": (4,),
    "layer_norm": True,
    "odd_policy": False,
    "tune_alpha": False,
    "tail_terms": False,
    "twin_target": "min",
    "num_quantiles": 3,
    "num_actor_quantiles": 3,
    "embedding_dim": 3,
    "risk_distortion": "cpw",
}
# The loop reads these, and its tests cover them.
OF_THE_LOOP = {
    "batch_size",
    "updates_per_step",
    "transitions_per_update",
    "recent_share",
    "recent_transitions",
    "warmup_steps",
    "replay_capacity",
    "action_hold",
    "n_step",
    "prioritised",
    "normalise_observations",
    "normalise_rewards",
    "offline_updates",
    "data_share",
    "cloning_weight",
    "cloning_fade_updates",
}


def agent_and_context(**settings):
    config = jf.Config(**tiny(agent=settings))
    return build_agent(config, SPACES), Context(
        default_hyper(config), jnp.int32(0), jnp.int32(0), False, False
    )


def random_batch():
    random = np.random.default_rng(0)
    observation, following = np.float32(random.normal(size=(2, 16, 4)))
    action, reward = np.float32(random.uniform(-1, 1, (16, 1))), np.float32(random.normal(size=16))
    ended = np.arange(16) < 4
    return Batch(
        observation,
        action,
        reward,
        np.float32(0.9 * ~ended),
        following,
        following,
        ended,
        np.ones(16, np.float32),
    )


def action_after_learning(**settings):
    agent, ctx = agent_and_context(**settings)
    batch = random_batch()

    def learn(key):
        state, _ = agent.init(key, ctx.hyper)
        state = jax.lax.fori_loop(0, 3, lambda _, s: agent.update(s, batch, key, ctx)[0], state)
        return agent.greedy(agent.policy_params(state), batch.observation)

    return jax.jit(learn)(KEY)


def test_no_setting_is_left_unchecked():
    assert {*TRACED_CHANGES, *STRUCTURAL_CHANGES, *OF_THE_LOOP} == {
        f.name for f in fields(DsacSettings)
    }


def test_every_traced_setting_changes_the_policy_within_one_compilation():
    optional = {
        "actor_learning_rate": 1e-3,
        "reward_clip": 9.0,
        "weight_decay": 0.0,
        "prioritised": True,
        "risk_distortion": "cvar",
    }
    train = jf.make_train(tiny(agent=optional | {"decay_updates": 30}))
    assert set(train.hyper) == set(TRACED_CHANGES)
    learn = jax.jit(lambda hyper: train.loop.policy_params(train(KEY, hyper)[0]))
    usual = learn(train.hyper)
    assert identical(usual, learn(train.hyper))
    for name, value in TRACED_CHANGES.items():
        changed = train.hyper | {name: jnp.asarray(value, train.hyper[name].dtype)}
        assert not identical(usual, learn(changed)), name


@pytest.fixture(scope="module")
def usual_action():
    return action_after_learning()


@pytest.mark.parametrize("name", STRUCTURAL_CHANGES)
def test_every_structural_setting_changes_the_policy(name, usual_action):
    assert not identical(usual_action, action_after_learning(**{name: STRUCTURAL_CHANGES[name]}))


def test_tensoraerospaces_layers_can_be_set():
    agent, ctx = agent_and_context(
        actor_layers=[64] * 4,
        critic_layers=[64],
        quantile_layers=[64] * 3,
        embedding_dim=64,
        tail_terms=False,
    )
    state, _ = jax.eval_shape(agent.init, KEY, ctx.hyper)
    actor, critics = (sum(leaf.size for leaf in jax.tree.leaves(part.params)) for part in state[:2])
    # Its published counts, less its layer norms of 128 parameters each.
    assert (actor, critics / 2) == (13_186 - 2 * 128, 17_601 - 4 * 128)


def test_targets_move_by_the_polyak_weight_and_only_when_due():
    agent, ctx = agent_and_context(polyak=0.25, target_update_interval=3)
    before, _ = agent.init(KEY, ctx.hyper)
    update = jax.jit(agent.update)
    moved, _ = update(before, random_batch(), KEY, ctx._replace(updates=jnp.int32(3)))
    still, _ = update(before, random_batch(), KEY, ctx._replace(updates=jnp.int32(4)))
    assert identical(still.target_critics, before.target_critics)
    trees = (moved.target_critics, before.target_critics, moved.critics.params)
    for target, old, new in zip(*map(jax.tree.leaves, trees), strict=True):
        np.testing.assert_allclose(target, 0.75 * old + 0.25 * new, atol=1e-6)


def test_temporal_caps_does_not_count_exploration_noise():
    agent, ctx = agent_and_context()
    batch = random_batch()
    at_rest = batch._replace(next_observation=batch.observation)
    _, info = jax.jit(agent.update)(agent.init(KEY, ctx.hyper)[0], at_rest, KEY, ctx)
    assert info.metrics["caps_temporal"] == 0 < info.metrics["caps_spatial"]


def test_step_size_falls_to_its_floor_and_stays():
    _, ctx = agent_and_context(decay_updates=100, final_rate_share=0.2)
    shares = [learning_rate_decay(ctx._replace(updates=updates)) for updates in (0, 50, 100, 10**9)]
    np.testing.assert_allclose(shares, [1, 0.6, 0.2, 0.2], rtol=1e-6)


def test_naming_a_distortion_is_enough_for_caution():
    def learn(distortion):
        agent = {
            "actor_layers": [16],
            "critic_layers": [32],
            "batch_size": 64,
            "decay_updates": 2000,
            "learning_rate": 0.01,
        }
        train = jf.make_train({"agent": agent | {"risk_distortion": distortion}}, env=Gamble())
        state, metrics = jax.jit(train)(KEY)
        return train.policy(state)([0.0, 0.5]).item(), metrics["entropy"][-10:].mean()

    stake, entropy = learn("neutral")
    assert stake > 0.7 and entropy == pytest.approx(-1, abs=0.15)
    assert learn("cvar")[0] < 0.05 and learn("wang")[0] < 0.05
