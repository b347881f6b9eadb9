"""The network of a normalised advantage function."""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp


class NafOutput(NamedTuple):
    """A NAF network's outputs V, μ and L, which give Q(s, a) = V(s) − ½ ‖L(s)ᵀ(a − μ(s))‖²."""

    value: jax.Array
    """V, of shape [...]."""
    best_action: jax.Array
    """μ, of shape [..., action], in [-1, 1]."""
    factor_entries: jax.Array
    """The lower triangle of L, as `losses.naf.cholesky_factor` takes it."""
    before_tanh: jax.Array | None = None
    """If μ is the tanh of something, that. Training then keeps it from saturating."""


class NafNetwork(nn.Module):
    """NAF's network: shared tanh layers, with heads for V, μ and the entries of L.

    With `odd`, μ is an odd function of the observation, and V and L are even ones.
    """

    action_size: int
    widths: tuple[int, ...]
    odd: bool = False

    @nn.compact
    def __call__(
        self, observation: jax.Array, state_dependence: jax.Array | float = 1.0
    ) -> NafOutput:
        """Return V(s), μ(s) and L(s)'s entries, whose varying part `state_dependence` scales."""
        features = jnp.stack([observation, -observation]) if self.odd else observation
        for width in self.widths:
            features = nn.tanh(nn.Dense(width)(features))
        even = odd = features
        if self.odd:
            even, odd = (features[0] + features[1]) / 2, (features[0] - features[1]) / 2

        small = nn.initializers.variance_scaling(1e-4, "fan_in", "normal")
        num_entries = self.action_size * (self.action_size + 1) // 2
        constant = self.param("constant_entries", nn.initializers.zeros, (num_entries,))
        varying = nn.Dense(num_entries, use_bias=False, kernel_init=small)(even)
        before_tanh = nn.Dense(self.action_size, not self.odd, kernel_init=small)(odd)
        return NafOutput(
            value=nn.Dense(1, kernel_init=small, name="value")(even)[..., 0],
            best_action=nn.tanh(before_tanh),
            factor_entries=constant + state_dependence * varying,
            before_tanh=before_tanh,
        )
