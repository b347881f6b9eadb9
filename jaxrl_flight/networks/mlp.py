"""Plain layers, from which every network is built."""

import flax.linen as nn
import jax
import jax.numpy as jnp


class NormalisedDense(nn.Module):
    """Dense and then a layer norm. Centring the weights centres every row, for far less work."""

    width: int

    @nn.compact
    def __call__(self, inputs: jax.Array) -> jax.Array:
        kernel = self.param(
            "kernel", nn.initializers.lecun_normal(), (inputs.shape[-1], self.width)
        )
        bias, shift = (
            self.param(name, nn.initializers.zeros, self.width) for name in ("bias", "shift")
        )
        centred = inputs @ (kernel - kernel.mean(axis=1, keepdims=True)) + (bias - bias.mean())
        return nn.RMSNorm()(centred) + shift


class HiddenLayers(nn.Module):
    """Dense, an optional layer norm, then the activation, once for each width."""

    widths: tuple[int, ...]
    layer_norm: bool = False
    activation: str = "relu"

    @nn.compact
    def __call__(self, inputs: jax.Array) -> jax.Array:
        # With more axes than two, XLA copies each activation to transpose it for the gradient.
        rows = inputs.reshape(-1, inputs.shape[-1])
        for width in self.widths:
            layer = NormalisedDense(width) if self.layer_norm else nn.Dense(width)
            rows = getattr(nn, self.activation)(layer(rows))
        return rows.reshape(*inputs.shape[:-1], rows.shape[-1])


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
