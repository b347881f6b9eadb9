"""What passes between an agent and the loop."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import jax

PyTree = Any
# A flax module. Its own annotations make the result of `apply` a union that nothing can use.
Network = Any
Hyper = Mapping[str, jax.Array]
Metrics = dict[str, jax.Array]


@dataclass(frozen=True)
class Spaces:
    """An environment's interface, as plain numbers that a checkpoint can hold."""

    observation_shape: tuple[int, ...]
    action_low: tuple[float, ...]
    action_high: tuple[float, ...]

    @property
    def action_size(self) -> int:
        return len(self.action_low)


class Transition(NamedTuple):
    """One decision and what came of it."""

    observation: jax.Array
    action: jax.Array
    """In [-1, 1], whatever the environment's bounds."""
    reward: jax.Array
    """Summed over the steps for which the action was held."""
    next_observation: jax.Array
    """The true one, also where the environment has since been reset."""
    terminated: jax.Array
    """The episode came to a true end, after which nothing is earned."""
    truncated: jax.Array
    """The episode was cut off by its time limit, so values go on through it."""
    extras: PyTree = None
    """Whatever `act` wanted kept."""


class Context(NamedTuple):
    """What an agent may know of the run. The clock is the same for all seeds."""

    hyper: Hyper
    """The agent's traced settings, by name."""
    updates: jax.Array
    """Updates made before this call."""
    warming_up: jax.Array
    """No update has been made yet."""


class UpdateInfo(NamedTuple):
    """What an update reports, as against what it carries."""

    metrics: Metrics
    """Scalars. One that is not finite stops the run."""


class Agent(Protocol):
    """Pure functions over a pytree of state. An agent owns no loop, memory or file.

    It is built as `factory(settings, spaces)`. Observations and actions have a leading axis of
    environments, or of the batch, except in `greedy`.
    """

    def init(self, key: jax.Array, hyper: Hyper) -> tuple[PyTree, PyTree]:
        """The agent's state, and what one environment carries from one action to the next."""

    def act(
        self, state: PyTree, carry: PyTree, observation: jax.Array, key: jax.Array, ctx: Context
    ) -> tuple[PyTree, jax.Array, PyTree]:
        """The new carry, exploring actions in [-1, 1], and extras to store with them."""

    def update(
        self, state: PyTree, batch: Transition, key: jax.Array, ctx: Context
    ) -> tuple[PyTree, UpdateInfo]:
        """Learn from one batch."""

    def policy_params(self, state: PyTree) -> PyTree:
        """The part of the state that `greedy` needs."""

    def greedy(self, params: PyTree, observation: jax.Array) -> jax.Array:
        """The deterministic action in [-1, 1]: what is evaluated and saved."""
