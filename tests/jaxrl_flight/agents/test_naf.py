import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrl_flight as jf
from jaxrl_flight.agents import build_agent
from jaxrl_flight.training.state import default_hyper
from jaxrl_flight.types import Batch, Context, ObservationPart, Spaces

KEY = jax.random.key(0)
SPACES = Spaces((ObservationPart("", (3,)),), (2,), (-1.0, -1.0), (1.0, 1.0))


def built(name="naf", decisions=1, **settings):
    config = jf.Config(agent={"name": name, **settings}, env="Pendulum-v1")
    agent, hyper = build_agent(config, SPACES), default_hyper(config)
    return agent, agent.init(KEY, hyper)[0], Context(hyper, 0, decisions, False, False)


def with_values(networks, *values):
    """The networks with V constant at these values. Near zero, each has μ = 0 and L = I."""
    changed = jax.tree.map(jnp.zeros_like, networks)
    for network, value in zip(changed, values, strict=True):
        network["params"]["value"]["bias"] += value
    return changed


def test_the_four_names_are_two_switches():
    settings = [jf.Config(agent=name).agent for name in ("naf", "naf2", "per-naf", "per-naf2")]
    assert [(one.twin, one.prioritised) for one in settings] == [(0, 0), (1, 0), (0, 1), (1, 1)]


@pytest.mark.parametrize(("max_value", "following"), [(None, 2), (0.0, 0)])
def test_twins_learn_from_the_lower_target_below_the_cap(max_value, following):
    agent, state, ctx = built("naf2", max_value=max_value)
    networks = state.networks._replace(params=with_values(state.networks.params, 10, 20))
    state = state._replace(networks=networks, targets=with_values(state.targets, 5, 2))
    zeros, ones = jnp.zeros((1, 3)), jnp.ones(1)
    batch = Batch(zeros, jnp.ones((1, 2)), ones, ones / 2, zeros, zeros, ones < 0, ones / 4)
    _, info = agent.update(state, batch, KEY, ctx)
    errors = np.array([10, 20]) - 1 - (1 + following / 2)
    assert info.errors == pytest.approx(errors.mean())
    assert info.metrics["critic_loss"] == pytest.approx(np.mean(errors**2) / 4)


@pytest.mark.parametrize(("decisions", "spread"), [(0, 0.2), (50, 0.1), (10**6, 0.03)])
@pytest.mark.parametrize("exploration", ["gaussian", "ou"])
def test_exploration_decays_to_its_floor_and_only_ou_wanders(exploration, decisions, spread):
    noise = {"noise_std": 0.2, "noise_half_life": 50, "min_noise_std": 0.03}
    agent, state, ctx = built(exploration=exploration, decisions=decisions, **noise)
    before = jax.random.normal(jax.random.key(1), (10_000, 2))
    _, action, _ = agent.act(state, before, jnp.zeros((10_000, 3)), KEY, ctx)
    assert action.std() == pytest.approx(spread, rel=0.03)
    correlation = 0.85 if exploration == "ou" and decisions else 0
    assert np.corrcoef(action.ravel(), before.ravel())[0, 1] == pytest.approx(correlation, abs=0.03)


def test_twins_smooth_the_action_with_clipped_noise():
    agent, state, ctx = built("naf2", noise_std=0.0, smoothing_std=0.02, smoothing_clip=0.03)
    _, action, _ = agent.act(state, jnp.zeros((10_000, 2)), jnp.zeros((10_000, 3)), KEY, ctx)
    assert abs(action).max() == pytest.approx(0.03)
    assert np.mean(abs(action) > 0.02) == pytest.approx(0.317, abs=0.02)


def test_an_action_at_its_limit_can_leave_it_again():
    agent, state, ctx = built()
    [network] = with_values(state.networks.params, 0)
    network["params"]["Dense_3"]["bias"] += 30  # where tanh has no slope at all in float32
    state = state._replace(networks=state.networks._replace(params=[network]))
    zeros, ones = jnp.zeros((1, 3)), jnp.ones(1)
    assert (agent.greedy(network, zeros) == 1).all()
    batch = Batch(zeros, jnp.zeros((1, 2)), ones, 0 * ones, zeros, zeros, ones > 0, ones)
    [after] = agent.update(state, batch, KEY, ctx)[0].networks.params
    assert (after["params"]["Dense_3"]["bias"] < 30).all()
