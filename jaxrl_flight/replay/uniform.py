"""A ring of whole transitions, drawn uniformly."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp

from jaxrl_flight.types import Transition


@dataclass(frozen=True)
class UniformReplay:
    """Each iteration writes one row: a transition from every environment.

    The number of rows written comes from the loop's clock and is not part of the storage. Under
    `vmap` it so stays one number for all seeds, and a write stays a slice and not a scatter.
    """

    num_rows: int
    num_envs: int

    def init(self, row: Transition) -> Transition:
        """Empty storage for rows with the shapes and types of `row`."""
        return jax.tree.map(lambda leaf: jnp.zeros((self.num_rows, *leaf.shape), leaf.dtype), row)

    def write(self, storage: Transition, row: Transition, rows_written: jax.Array) -> Transition:
        position = rows_written % self.num_rows
        return jax.tree.map(
            lambda stored, new: jax.lax.dynamic_update_index_in_dim(stored, new, position, 0),
            storage,
            row,
        )

    def sample(
        self, storage: Transition, rows_written: jax.Array, key: jax.Array, batch_size: int
    ) -> Transition:
        """Draw with replacement from the rows that have been written."""
        limits = jnp.stack([jnp.minimum(rows_written, self.num_rows), self.num_envs])
        rows, envs = jax.random.randint(key, (2, batch_size), 0, limits[:, None])
        return jax.tree.map(lambda stored: stored[rows, envs], storage)
