"""Functional reinforcement learning in JAX, for controlling physical systems.

JAX is imported on the first use of a name that needs it, so that `--help` answers at once.
"""

import importlib
from typing import TYPE_CHECKING, Any

from envs_jax import InputError
from jaxrl_flight.config import Config

if TYPE_CHECKING:
    from jaxrl_flight.runs.loading import load
    from jaxrl_flight.training.train import make_train

__all__ = ["Config", "InputError", "load", "make_train"]

_HOMES = {"load": "jaxrl_flight.runs.loading", "make_train": "jaxrl_flight.training.train"}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES[name]), name)
