"""Running statistics, and scaling by them."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp

MAX_DEVIATIONS = 10.0


class Moments(NamedTuple):
    """The running count, mean and variance with which observations or rewards are normalised."""

    samples: jax.Array
    mean: jax.Array
    variance: jax.Array

    @classmethod
    def empty(cls, shape: tuple[int, ...]) -> Self:
        """Return running statistics with no samples yet, for values of the given shape."""
        return cls(jnp.zeros(()), jnp.zeros(shape), jnp.zeros(shape))

    def update(self, values: jax.Array, valid: jax.Array | None = None) -> Self:
        """Return the statistics with a batch added, by the pooled variance of Chan et al. (1979).

        `values` has a leading batch axis, and the optional mask `valid` picks the rows that count.
        """
        weights = jnp.ones(len(values)) if valid is None else valid.astype(jnp.float32)
        number = weights.sum()
        weights = (weights / jnp.maximum(number, 1)).reshape(-1, *[1] * self.mean.ndim)
        mean = jnp.sum(weights * values, axis=0)
        variance = jnp.sum(weights * (values - mean) ** 2, axis=0)
        fraction, shift = number / jnp.maximum(self.samples + number, 1), mean - self.mean
        return type(self)(
            self.samples + number,
            self.mean + fraction * shift,
            self.variance + fraction * (variance - self.variance + (1 - fraction) * shift**2),
        )


def standardise(values: jax.Array, moments: Moments | None) -> jax.Array:
    """Standardise `values` by the running mean and variance in `moments`, and clip to ±10.

    If `moments` is None, the values are returned unchanged.
    """
    if moments is None:
        return values
    deviations = (values - moments.mean) / standard_deviation(moments)
    return jnp.clip(deviations, -MAX_DEVIATIONS, MAX_DEVIATIONS)


def standard_deviation(moments: Moments) -> jax.Array:
    """Return the running standard deviation by which `standardise` divides, which is never 0."""
    # A value that has not yet varied deviates only by rounding, which must not be magnified.
    std = jnp.sqrt(moments.variance)
    return jnp.where(std > 1e-6 * jnp.abs(moments.mean), std, 1 + jnp.abs(moments.mean))


def rescale(rewards: jax.Array, moments: Moments | None) -> jax.Array:
    """Divide rewards by the running root mean square in `moments`, unless that is None.

    They are not centred, which would change what an early termination costs.
    """
    if moments is None:
        return rewards
    size = jnp.sqrt(moments.variance + moments.mean**2)
    return rewards / jnp.where(size > 0, size, 1)
