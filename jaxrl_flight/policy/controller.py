"""A policy as a pure function, and the object that users call."""

from dataclasses import dataclass
from typing import Protocol

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from envs_jax import InputError
from jaxrl_flight.types import Agent, PyTree, Spaces


class Controller(Protocol):
    """Anything that closes the loop: an agent's policy, or a classical baseline."""

    def initial_memory(self) -> PyTree:
        """What the controller remembers, as it stands at the start of an episode."""

    def step(
        self, params: PyTree, memory: PyTree, observation: jax.Array
    ) -> tuple[PyTree, jax.Array]:
        """The new memory, and the action for one raw observation in the environment's units."""


def to_env_units(action: jax.Array, spaces: Spaces) -> jax.Array:
    """Map an action in [-1, 1] onto the environment's bounds."""
    low, high = np.array([spaces.action_low, spaces.action_high], np.float32)
    return jnp.clip((high + low) / 2 + action * (high - low) / 2, low, high)


@dataclass(frozen=True)
class AgentController:
    """An agent's deterministic action, within the environment's bounds."""

    agent: Agent
    spaces: Spaces

    def initial_memory(self) -> PyTree:
        return None

    def step(
        self, params: PyTree, memory: PyTree, observation: jax.Array
    ) -> tuple[PyTree, jax.Array]:
        # A policy must act the same on every device, so no reduced-precision products.
        with jax.default_matmul_precision("highest"):
            return memory, to_env_units(self.agent.greedy(params, observation), self.spaces)


class Policy:
    """A trained controller: `action = policy(observation)`, and `reset()` between episodes.

    Inside `jit`, `vmap` or `scan`, use the pure form
    `memory, action = policy.controller.step(policy.params, memory, observation)`.
    """

    def __init__(self, controller: AgentController, params: PyTree) -> None:
        self.controller = controller
        self.params = params
        self._step = jax.jit(controller.step)
        self.reset()

    def reset(self) -> None:
        """Clear the policy's memory, if it has any."""
        self._memory = self.controller.initial_memory()

    def __call__(self, observation: ArrayLike) -> jax.Array:
        """The deterministic action, in the environment's units. Leading axes are a batch."""
        values = jnp.asarray(observation, jnp.float32)
        shape = self.controller.spaces.observation_shape
        if values.shape[values.ndim - len(shape) :] != shape:
            raise InputError(f"the observation has shape {values.shape}; this policy takes {shape}")
        self._memory, action = self._step(self.params, self._memory, values)
        return action
