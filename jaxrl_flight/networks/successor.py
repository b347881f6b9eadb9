"""Successor features, and the encoder of the policy that they belong to."""

import flax.linen as nn
import jax
import jax.numpy as jnp

from jaxrl_flight.networks.dense import Dense, as_batch, as_matrix, feature_axis
from jaxrl_flight.networks.mlp import HiddenLayers


class SuccessorNetwork(nn.Module):
    """A duelling network of successor features ψ(s, ·), of shape [..., action, feature].

    A policy's embedding χ, given as `code`, conditions the last hidden layer by FiLM: a learned
    scale and shift.
    """

    num_actions: int
    feature_size: int
    widths: tuple[int, ...]

    @nn.compact
    def __call__(self, observation: jax.Array, code: jax.Array | None = None) -> jax.Array:
        """Return ψ(s, ·) as [..., action, feature], for the policy embedding `code` if given."""
        axis = feature_axis(observation)
        hidden = HiddenLayers(self.widths[:-1], axis)(as_matrix(axis, observation))
        hidden = as_batch(axis, Dense(self.widths[-1], axis)(hidden), observation)
        if code is not None:
            scale, shift = jnp.split(nn.Dense(2 * self.widths[-1])(code), 2, axis=-1)
            hidden = hidden * (1 + scale) + shift
        return _duelling(nn.relu(hidden), self.num_actions, self.feature_size)


class ModulatedSuccessorNetwork(nn.Module):
    """A `SuccessorNetwork` for many policies: χ conditions every hidden layer, after RMS norm."""

    num_actions: int
    feature_size: int
    widths: tuple[int, ...]

    @nn.compact
    def __call__(self, observation: jax.Array, code: jax.Array) -> jax.Array:
        """Return ψ(s, ·) as [..., action, feature]. The arguments' leading axes broadcast."""
        hidden = observation
        for width in self.widths:
            normalised = nn.RMSNorm(use_scale=False)(nn.Dense(width)(hidden))
            scale, shift = jnp.split(nn.Dense(2 * width)(code), 2, axis=-1)
            hidden = nn.relu(normalised * (1 + scale) + shift)
        return _duelling(hidden, self.num_actions, self.feature_size)


def _duelling(hidden: jax.Array, num_actions: int, feature_size: int) -> jax.Array:
    size = (1 + num_actions) * feature_size
    outputs = nn.Dense(size, kernel_init=nn.initializers.normal(0.01))(hidden)
    outputs = outputs.reshape(*outputs.shape[:-1], -1, feature_size)
    common, own = outputs[..., :1, :], outputs[..., 1:, :]
    return common + own - own.mean(axis=-2, keepdims=True)


class PolicyEncoder(nn.Module):
    """A set encoder that embeds a policy as χ, from its action in each probe state."""

    num_actions: int
    width: int
    code_size: int

    @nn.compact
    def __call__(self, probes: jax.Array, actions: jax.Array) -> jax.Array:
        """Embed policies as χ, from `probes` [probe, observation] and their `actions` there.

        Those are integers, [..., probe], or probabilities, [..., probe, action].
        """
        of_action = self.param(
            "actions", nn.initializers.normal(1.0), (self.num_actions, self.width)
        )
        # All policies share the probes, so each possible pair is embedded only once.
        pairs = nn.relu(nn.Dense(self.width)(probes)[:, None] + of_action)
        pairs = nn.Dense(self.code_size, use_bias=False)(pairs)
        # A plain mean would be nearly the same for every policy. Centred, it holds only choices.
        pairs = (pairs - pairs.mean(axis=1, keepdims=True)) / jnp.sqrt(len(probes))
        if jnp.issubdtype(actions.dtype, jnp.integer):
            actions = jax.nn.one_hot(actions, self.num_actions, dtype=pairs.dtype)
        chosen = actions.reshape(*actions.shape[:-2], -1)
        return jnp.tanh(chosen @ pairs.reshape(-1, self.code_size))
