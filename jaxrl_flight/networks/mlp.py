"""The hidden layers that every network is built from."""

import flax.linen as nn
import jax


class HiddenLayers(nn.Module):
    """Dense, an optional layer norm, then ReLU, once for each width."""

    widths: tuple[int, ...]
    layer_norm: bool = False

    @nn.compact
    def __call__(self, inputs: jax.Array) -> jax.Array:
        for width in self.widths:
            inputs = nn.Dense(width)(inputs)
            inputs = nn.relu(nn.LayerNorm()(inputs) if self.layer_norm else inputs)
        return inputs
