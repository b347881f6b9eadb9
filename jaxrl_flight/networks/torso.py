"""Layers that come before a network's dense ones: convolutions for images, and a GRU for memory."""

import itertools

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from jaxrl_flight.networks.dense import Dense
from jaxrl_flight.types import Network, Spaces

# A stack of a few vectors is no image, so one without channels must be larger to count.
LEAST_SIDE, LEAST_SIDE_WITHOUT_CHANNELS = 5, 16
# An image is halved until its shorter side is no longer than this.
SMALL_SIDE = 12


def channel_axis(shape: tuple[int, ...]) -> int | None:
    """Return the axis that holds an image's channels, or None if `shape` is not an image's.

    It is the shorter of the first and the last of three axes. A grey image's is the absent third.
    """
    if len(shape) == 2 and min(shape) >= LEAST_SIDE_WITHOUT_CHANNELS:
        return 2
    if len(shape) != 3:
        return None
    axis = 0 if shape[0] < shape[2] and shape[0] < shape[1] else 2
    return axis if np.delete(shape, axis).min() >= LEAST_SIDE else None


def image_torso(spaces: Spaces, channels: int) -> Network:
    """Build the convolutions for an observation's images. None without images, or `channels`."""
    shapes = tuple((one.size,) if one.categories else one.shape for one in spaces.observation_parts)
    has_images = not spaces.filter and any(channel_axis(shape) is not None for shape in shapes)
    return ImageTorso(shapes, channels) if has_images and channels else None


class Convolution(nn.Module):
    """A convolution without padding, as a dense layer on each patch of [batch, y, x, channel].

    In a compiled loop on a CPU, this trains ten times as fast as XLA's convolution. It also needs
    no operation of its own in an export.
    """

    channels: int
    size: int
    stride: int

    @nn.compact
    def __call__(self, images: jax.Array) -> jax.Array:
        """Return the convolved images, as [batch, y, x, channel]."""
        batch, height, width, depth = images.shape
        patches = jnp.concatenate(
            [
                jax.lax.slice(
                    images,
                    (0, y, x, 0),
                    (batch, height - self.size + y + 1, width - self.size + x + 1, depth),
                    (1, self.stride, self.stride, 1),
                )
                for y, x in itertools.product(range(self.size), repeat=2)
            ],
            axis=-1,
        )
        outputs = Dense(self.channels, 1)(patches.reshape(-1, patches.shape[-1]))
        return outputs.reshape(*patches.shape[:-1], self.channels)


class ImageTorso(nn.Module):
    """ReLU convolutions on each image in a flat observation. Its other parts pass unchanged.

    4 × 4 convolutions of stride 2 make a large image small, and a 3 × 3 one follows. The first has
    `channels` channels, and any later ones twice as many.
    """

    shapes: tuple[tuple[int, ...], ...]
    channels: int

    @nn.compact
    def __call__(self, observation: jax.Array) -> jax.Array:
        """Turn flat observations, [..., entry], into features, [..., feature]."""
        rows = observation.reshape(-1, observation.shape[-1])
        ends = np.cumsum([np.prod(shape, dtype=int) for shape in self.shapes])
        parts = zip(jnp.split(rows, ends[:-1], axis=1), self.shapes, strict=True)
        features = jnp.concatenate([self._features(*part) for part in parts], axis=1)
        return features.reshape(*observation.shape[:-1], -1)

    def _features(self, rows: jax.Array, shape: tuple[int, ...]) -> jax.Array:
        if (axis := channel_axis(shape)) is None:
            return rows
        images = jnp.moveaxis(rows.reshape(len(rows), *shape[:2], -1), axis + 1, -1)
        channels = self.channels
        while min(images.shape[1:3]) > SMALL_SIDE:
            images = nn.relu(Convolution(channels, size=4, stride=2)(images))
            channels = 2 * self.channels
        return nn.relu(Convolution(channels, size=3, stride=1)(images)).reshape(len(rows), -1)


class RecurrentTorso(nn.Module):
    """A gated recurrent unit (Cho et al. 2014), after any convolutions."""

    size: int
    images: Network = None

    @nn.compact
    def __call__(self, memory: jax.Array, observation: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Return the next memory, and the features: the observation's own, then that memory."""
        features = self.images(observation) if self.images else observation
        cell = nn.GRUCell(self.size, recurrent_kernel_init=nn.initializers.lecun_normal())
        memory, _ = cell(memory, features)
        return memory, jnp.concatenate([features, memory], axis=-1)
