"""Tiny environments whose right answers are known."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
from flax import struct
from gymnax.environments import environment, spaces

from envs_jax.settings import Settings


@dataclass(frozen=True, kw_only=True)
class ProbeSettings(Settings):
    limit: int = 5
    ends_at: int = -1
    """The step that terminates."""
    nan_at: int = -1
    """The step that gives a NaN reward..."""
    nan_share: float = 1.0
    """...in this share of episodes."""
    shows_time: bool = False
    """Observe [time, a number drawn at reset]; otherwise zeros."""
    reward: str = "one"
    """one; action; or gamble, where a positive action pays 6 or -4 and any other pays 0."""
    low: float = -1.0
    high: float = 1.0


class ProbeState(struct.PyTreeNode):
    time: jax.Array
    tag: jax.Array


class Probe(environment.Environment):
    def __init__(self, settings):
        self.settings = settings

    def reset_env(self, key, params):
        state = ProbeState(jnp.int32(0), jax.random.uniform(key))
        return self.observe(key, state, None, params), state

    def step_env(self, key, state, action, params):
        settings = self.settings
        state = state.replace(time=state.time + 1)
        stake = jnp.clip(action[0], 0, 1)
        reward = {
            "one": jnp.ones(()),
            "action": action[0],
            "gamble": stake * jnp.where(jax.random.bernoulli(key), 6.0, -4.0),
        }[settings.reward]
        broken = (state.time == settings.nan_at) & (state.tag < settings.nan_share)
        observation = self.observe(key, state, action, params)
        reward = jnp.where(broken, jnp.nan, reward)
        return observation, state, reward, state.time == settings.ends_at, {}

    def observe(self, key, state, action, params):
        return jnp.stack([state.time, state.tag]) * self.settings.shows_time

    def observation_space(self, params):
        return spaces.Box(0.0, jnp.inf, (2,))

    def action_space(self, params):
        return spaces.Box(self.settings.low, self.settings.high, (1,))


def build(settings):
    return Probe(settings), environment.EnvParams(max_steps_in_episode=settings.limit)
