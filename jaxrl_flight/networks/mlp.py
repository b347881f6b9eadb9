"""Plain layers, from which every network is built."""

import flax.linen as nn
import jax
import jax.numpy as jnp


class HiddenLayers(nn.Module):
    """Dense, an optional layer norm, then the activation, once for each width."""

    widths: tuple[int, ...]
    layer_norm: bool = False
    activation: str = "relu"

    @nn.compact
    def __call__(self, inputs: jax.Array) -> jax.Array:
        for width in self.widths:
            inputs = nn.Dense(width)(inputs)
            inputs = getattr(nn, self.activation)(
                nn.LayerNorm()(inputs) if self.layer_norm else inputs
            )
        return inputs


class Mlp(nn.Module):
    """Hidden layers over the joined inputs, then a linear output that starts near zero."""

    output_size: int
    widths: tuple[int, ...]
    layer_norm: bool = False

    @nn.compact
    def __call__(self, *inputs: jax.Array) -> jax.Array:
        features = HiddenLayers(self.widths, self.layer_norm)(jnp.concatenate(inputs, axis=-1))
        return nn.Dense(self.output_size, kernel_init=nn.initializers.normal(0.01))(features)


class Duelling(nn.Module):
    """Action values, as the state's value and each action's difference from it."""

    num_actions: int
    widths: tuple[int, ...]

    @nn.compact
    def __call__(self, observation: jax.Array) -> jax.Array:
        outputs = Mlp(1 + self.num_actions, self.widths)(observation)
        value, advantages = outputs[..., :1], outputs[..., 1:]
        return value + advantages - advantages.mean(axis=-1, keepdims=True)
