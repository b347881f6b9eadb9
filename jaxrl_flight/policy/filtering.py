"""The fixed filter before an agent, which runs at every step of the environment."""

from types import ModuleType
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxrl_flight.types import Spaces


def empty_memory(spaces: Spaces, *batch: int, xp: ModuleType = jnp) -> Any:
    """None where there is no filter."""
    return spaces.filter and xp.zeros((*batch, len(spaces.filter.integrals)), np.float32)


def filtered(spaces: Spaces, memory: Any, readings: Any, xp: ModuleType = jnp) -> tuple[Any, Any]:
    """The new memory, and what the agent sees of a flat observation. Leading axes are a batch."""
    if not (design := spaces.filter):
        return None, readings
    magnified = [xp.tanh(one.gain * readings[..., one.index]) for one in design.magnified]
    changes = []
    for one in design.integrals:
        error = one.gain * readings[..., one.index]
        rate = one.rate_gain * readings[..., one.rate_index]
        changes.append(one.step * error / (1 + error**2 + rate**2))
    memory = xp.clip(memory + xp.stack(changes, axis=-1), -1, 1)
    scaled = readings * np.array(design.gains, np.float32)
    return memory, xp.concatenate([scaled, xp.stack(magnified, axis=-1), memory], axis=-1)
