"""Quantile regression (Dabney et al. 2018, "Implicit Quantile Networks", eq. 3)."""

import chex
import jax
import jax.numpy as jnp
import optax


def quantile_huber_loss(
    quantiles: jax.Array, levels: jax.Array, targets: jax.Array, threshold: jax.Array | float
) -> jax.Array:
    """Loss of one sample's predicted quantiles against every one of its targets.

        δ_ij = y_j − z_i        loss = Σ_i mean_j |τ_i − [δ_ij < 0]| · huber_κ(δ_ij) / κ

    Args:
        quantiles: z, shape [N].
        levels: τ, the level of each quantile, shape [N].
        targets: y, draws of the return, shape [M]. No gradient flows to them.
        threshold: κ.
    """
    chex.assert_rank([quantiles, levels, targets], 1)
    chex.assert_equal_shape([quantiles, levels])
    errors = jax.lax.stop_gradient(targets)[None, :] - quantiles[:, None]
    weights = jnp.abs(levels[:, None] - (errors < 0))
    return jnp.sum(weights * optax.huber_loss(errors, delta=threshold)) / (len(targets) * threshold)


def stratified_levels(key: jax.Array, count: int) -> jax.Array:
    """One uniform level from each of `count` equal slices of [0, 1)."""
    return (jnp.arange(count) + jax.random.uniform(key, (count,))) / count
