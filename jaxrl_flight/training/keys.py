"""Random streams. Each use has its own, so that none disturbs another."""

from enum import IntEnum

import jax


class Stream(IntEnum):
    INIT = 0
    TRAINING = 1
    EVALUATION = 2
    """The episodes that pick the best checkpoint."""
    HELD_OUT = 3
    """The episodes that score it."""


def stream_key(seed_key: jax.Array, stream: Stream) -> jax.Array:
    return jax.random.fold_in(seed_key, stream.value)


def iteration_key(seed_key: jax.Array, iteration: jax.Array) -> jax.Array:
    """Depends on the iteration alone, so chunks, evaluations and resumes change no result."""
    return jax.random.fold_in(stream_key(seed_key, Stream.TRAINING), iteration)
