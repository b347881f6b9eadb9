"""Proportional prioritised replay (Schaul et al. 2016), over the slots of any replay."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp

FAN_OUT = 32
# Keeps every transition in the draw, however well it is predicted.
LEAST_ERROR = 1e-6
# The largest priority ever seen would dwarf all others once errors are small, so it fades.
FADING = 0.99


class Priorities(NamedTuple):
    """A tree of sums with 32 branches at each node, so a draw costs log(capacity).

    A sum is always computed anew from its branches and never adjusted, so it cannot drift.
    """

    levels: tuple[jax.Array, ...]
    """Each is [node, branch], from the root down. The last holds each slot's priority."""
    recent_max: jax.Array
    """What a new transition gets."""

    @classmethod
    def empty(cls, capacity: int) -> Self:
        nodes = [-(-capacity // FAN_OUT)]
        while nodes[0] > 1:
            nodes.insert(0, -(-nodes[0] // FAN_OUT))
        return cls(tuple(jnp.zeros((count, FAN_OUT)) for count in nodes), jnp.ones(()))

    def with_new(self, slots: jax.Array, valid: jax.Array | None = None) -> Self:
        values = jnp.full(slots.shape, self.recent_max)
        return self._set(slots, values if valid is None else values * valid)

    def with_errors(
        self, slots: jax.Array, errors: jax.Array, exponent: jax.Array | float, kept: jax.Array
    ) -> Self:
        """Give each slot the priority |error|^exponent, where `kept`."""
        values = (jnp.abs(errors) + LEAST_ERROR) ** exponent
        largest = jnp.maximum(FADING * self.recent_max, jnp.where(kept, values, 0).max())
        past_the_end = self.levels[-1].size
        changed = self._set(jnp.where(kept, slots, past_the_end), values)
        return changed._replace(recent_max=jnp.where(kept.any(), largest, self.recent_max))

    def draw(
        self, key: jax.Array, count: int, beta: jax.Array | float
    ) -> tuple[jax.Array, jax.Array]:
        """A slot from each of `count` equal slices of the total, and their importance weights.

        The weights are (N·P)^−β, divided by the largest in the batch.
        """
        mass = (
            (jnp.arange(count) + jax.random.uniform(key, (count,))) / count * self.levels[0].sum()
        )
        nodes = jnp.zeros(count, jnp.int32)
        for level in self.levels:
            branches = level[nodes]
            before = jnp.cumsum(branches, axis=1) - branches
            # Rounding can leave the mass past a node's total, so pick only among branches in use.
            reached = (branches > 0) & (before <= mass[:, None])
            first_in_use = jnp.argmax(branches > 0, axis=1)
            branch = jnp.maximum(first_in_use, jnp.max(reached * jnp.arange(FAN_OUT), axis=1))
            mass -= before[jnp.arange(count), branch]
            nodes = nodes * FAN_OUT + branch
        chosen = jnp.maximum(branches[jnp.arange(count), branch], jnp.finfo(jnp.float32).tiny)
        return nodes, (chosen.min() / chosen) ** beta

    def _set(self, slots: jax.Array, values: jax.Array) -> Self:
        """Slots past the end are dropped."""
        levels, inside = list(self.levels), slots < self.levels[-1].size
        for depth in reversed(range(len(levels))):
            nodes, branches = jnp.divmod(slots, FAN_OUT)
            rows = jnp.where(inside, nodes, len(levels[depth]))
            levels[depth] = levels[depth].at[rows, branches].set(values, mode="drop")
            slots, values = nodes, levels[depth][nodes].sum(axis=1)
        return self._replace(levels=tuple(levels))
