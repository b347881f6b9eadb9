"""What a reward may depend on, and the default reward of the tracking task."""

from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
from flax import struct


class Signals(NamedTuple):
    """One step as a reward sees it. Outputs are in the plant's units, commands in [-1, 1]."""

    step: jax.Array
    error: jax.Array
    """Output minus reference."""
    output_rate: jax.Array
    reference_change: jax.Array
    reference_rate: jax.Array
    commands: jax.Array
    """[3, input]: this step's command and the two before it."""


class Reward(Protocol):
    def initial_memory(self) -> Any:
        """What the reward carries from step to step, as it stands at reset."""

    def __call__(self, memory: Any, signals: Signals) -> tuple[Any, jax.Array, dict[str, Any]]:
        """The new memory, the reward, and entries for the step's `info`."""

    def on_failure(self, steps_left: jax.Array) -> jax.Array:
        """The reward of a step that leaves the permitted range and so ends the episode."""


class PrecisionReward(struct.PyTreeNode):
    """A cost in [0, 1] that grows with the logarithm of the tracking error.

        d = √(e² + (T·ė)²)        r = −min(1, ln(1 + d/tolerance) / ln(1 + worst/tolerance))

    Halving the error earns about the same at 0.1° as at 5°, so the last hundredths of a degree
    are learned too. The rate term makes flying through the reference cost more than stopping
    on it. Nothing hidden enters, such as an earlier peak, so a critic can predict it.
    """

    tolerance: jax.Array
    worst_error: jax.Array
    rate_weight_s: float

    def initial_memory(self) -> None:
        return None

    def __call__(self, memory: None, signals: Signals) -> tuple[None, jax.Array, dict[str, Any]]:
        error_rate = signals.output_rate - signals.reference_rate
        distance = jnp.hypot(signals.error, self.rate_weight_s * error_rate)
        cost = jnp.log1p(distance / self.tolerance) / jnp.log1p(self.worst_error / self.tolerance)
        return None, -jnp.mean(jnp.minimum(cost, 1.0)), {}

    def on_failure(self, steps_left: jax.Array) -> jax.Array:
        # Worse than any way of flying on, however the rest is discounted: a crash never pays.
        return -100.0 - steps_left
