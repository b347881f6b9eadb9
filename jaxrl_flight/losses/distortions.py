"""Risk distortions (Dabney et al. 2018, section 3.1).

Each maps quantile levels τ in [0, 1] to the levels at which the return is read instead. The
mean of those readings is the value that a risk-sensitive actor maximises.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax.scipy.special import ndtr, ndtri

Measure = jax.Array | float


def neutral(levels: jax.Array, measure: Measure | None = None) -> jax.Array:
    """τ: the plain mean."""
    return levels


def cvar(levels: jax.Array, measure: Measure) -> jax.Array:
    """ξ·τ: the mean of the worst share ξ of outcomes."""
    return jnp.clip(measure * levels, 0, 1)


def cpw(levels: jax.Array, measure: Measure) -> jax.Array:
    """τ^ξ / (τ^ξ + (1 − τ)^ξ)^(1/ξ): cumulative probability weighting, neutral at ξ = 1."""
    return levels**measure / (levels**measure + (1 - levels) ** measure) ** (1 / measure)


def wang(levels: jax.Array, measure: Measure) -> jax.Array:
    """Φ(Φ⁻¹(τ) + ξ): cautious for ξ < 0 and bold for ξ > 0."""
    return ndtr(ndtri(levels) + measure)


DISTORTIONS: dict[str, Callable[..., jax.Array]] = {
    "neutral": neutral,
    "cvar": cvar,
    "cpw": cpw,
    "wang": wang,
}
