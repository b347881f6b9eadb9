"""An environment that no default was tuned on: bring a furnace's load to its set temperature.

Observations are in the hundreds and come as a dict, rewards are in the tens, and the heater's
range is lopsided. Train on it from this folder with `--env furnace:Furnace`. Run as a script, it
prints the yardsticks.
"""

from typing import Any

import jax
import jax.numpy as jnp
from flax import struct
from gymnax.environments import environment, spaces

ROOM_C = 20.0
POWER_RANGE_KW = (5.0, 120.0)
ELEMENT_KJ_PER_K, LOAD_KJ_PER_K = 15.0, 60.0
ELEMENT_TO_LOAD_KW_PER_K, LOSS_KW_PER_K = 0.4, 0.08
DT_S = 10.0


class FurnaceState(struct.PyTreeNode):
    time: jax.Array
    element_c: jax.Array
    load_c: jax.Array
    set_c: jax.Array


class Furnace(environment.Environment):
    @property
    def default_params(self) -> environment.EnvParams:
        return environment.EnvParams(max_steps_in_episode=120)

    def reset_env(self, key: jax.Array, params: Any) -> tuple[Any, FurnaceState]:
        load_c, set_c = jax.random.uniform(key, (2,), minval=300, maxval=700)
        state = FurnaceState(jnp.int32(0), load_c, load_c, set_c)
        return self.observe(key, state, None, params), state

    def step_env(self, key: jax.Array, state: FurnaceState, action: jax.Array, params: Any) -> Any:
        power_kw = jnp.clip(action[0], *POWER_RANGE_KW)
        flow_kw = ELEMENT_TO_LOAD_KW_PER_K * (state.element_c - state.load_c)
        loss_kw = LOSS_KW_PER_K * (state.load_c - ROOM_C)
        state = state.replace(
            time=state.time + 1,
            element_c=state.element_c + DT_S * (power_kw - flow_kw) / ELEMENT_KJ_PER_K,
            load_c=state.load_c + DT_S * (flow_kw - loss_kw) / LOAD_KJ_PER_K,
        )
        reward = -jnp.abs(state.load_c - state.set_c) / 4
        return self.observe(key, state, action, params), state, reward, jnp.array(False), {}

    def observe(self, key: jax.Array, state: FurnaceState, action: Any, params: Any) -> Any:
        return {"element_c": state.element_c, "load_c": state.load_c, "set_c": state.set_c}

    def action_space(self, params: Any) -> spaces.Box:
        return spaces.Box(*POWER_RANGE_KW, (1,))


class ModelBasedController:
    """The power that holds the set temperature, with feedback on both temperatures."""

    def initial_memory(self) -> None:
        return None

    def step(self, params: Any, memory: None, observation: Any) -> tuple[None, jax.Array]:
        hold_kw = LOSS_KW_PER_K * (observation["set_c"] - ROOM_C)
        element_goal_c = observation["set_c"] + hold_kw / ELEMENT_TO_LOAD_KW_PER_K
        errors = (
            observation["set_c"] - observation["load_c"],
            element_goal_c - observation["element_c"],
        )
        return memory, (hold_kw + params @ jnp.stack(errors))[None]


def print_yardsticks(episodes: int = 200) -> None:
    """On the episodes that `jaxrl-flight evaluate` plays. The search for gains sees them too."""
    from jaxrl_flight.evaluation.scoring import play_traced
    from jaxrl_flight.training.environments import describe_traced
    from jaxrl_flight.training.keys import Stream, stream_key

    env = Furnace()
    traced = describe_traced(env, env.default_params)
    key = stream_key(jax.random.key(0), Stream.HELD_OUT)

    def score(gains: jax.Array) -> jax.Array:
        return play_traced(traced, ModelBasedController(), gains, key, episodes).total_reward.mean()

    grid = jnp.stack(jnp.meshgrid(jnp.linspace(0, 30, 31), jnp.linspace(0, 3, 31)), -1)
    scores = jax.vmap(score)(grid.reshape(-1, 2))
    print(f"furnace: {scores[0]:.0f} with no feedback, {scores.max():.0f} with the best gains")


if __name__ == "__main__":
    print_yardsticks()
