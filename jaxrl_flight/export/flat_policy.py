"""A controller as a function of flat vectors, which is what both formats offer."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree

from jaxrl_flight.export.graph import Graph, graph_of
from jaxrl_flight.policy.controller import Controller
from jaxrl_flight.policy.spaces import observation_parts
from jaxrl_flight.types import PyTree, Spaces


@dataclass(frozen=True)
class FlatPolicy:
    controller: Controller
    params: PyTree
    spaces: Spaces
    title: str
    legend: Sequence[str] = ()

    @property
    def observation_size(self) -> int:
        """Of the raw parts end to end, where a discrete one is its number."""
        return sum(math.prod(part.shape) for part in self.spaces.observation_parts)

    @property
    def memory_size(self) -> int:
        return ravel_pytree(self.controller.initial_memory())[0].size

    @cached_property
    def graph(self) -> Graph:
        """From the observation and any memory, to the action and any next memory."""
        sizes = (self.observation_size, self.memory_size)
        return graph_of(self.step, *(np.zeros(size, np.float32) for size in sizes if size))

    def step(self, observation: jax.Array, memory: jax.Array | None = None) -> list[jax.Array]:
        """`memory` is the change from the controller's first one, so that it starts at zeros."""
        first, as_tree = ravel_pytree(self.controller.initial_memory())
        parts, start = dict[str, PyTree](), 0
        for name, shape, *_ in self.spaces.observation_parts:
            parts[name] = observation[start : (start := start + math.prod(shape))].reshape(shape)
        before = as_tree(first if memory is None else first + memory)
        after, action = self.controller.step(self.params, before, parts.get("", parts))
        action = action.ravel().astype(jnp.int32 if self.spaces.discrete else jnp.float32)
        return [action] if memory is None else [action, ravel_pytree(after)[0] - first]

    def flattened(self, observations: PyTree) -> np.ndarray:
        """Raw observations with one leading axis, as rows for `step`."""
        parts = observation_parts(observations, self.spaces, np).values()
        return np.hstack([part.reshape(len(part), -1) for part in parts]).astype(np.float32)
