"""Environments by name. A name resolves to its settings without importing the dynamics."""

import pkgutil
from dataclasses import dataclass
from typing import Any

from envs_jax.settings import Settings, build_settings, look_up
from envs_jax.settings.b747 import B747Settings


@dataclass(frozen=True)
class EnvEntry:
    """An environment's settings, and the `module:function` that turns them into (env, params)."""

    settings: type[Settings]
    factory: str


ENVIRONMENTS = {"b747": EnvEntry(B747Settings, "envs_jax.b747:build")}


def find_env(name: str) -> EnvEntry:
    return look_up("environment", name, ENVIRONMENTS)


def make(name: str, /, **settings: Any) -> tuple[Any, Any]:
    """Build a gymnax environment and its parameters.

    Example:
        >>> env, params = make("b747", dt=0.02)

    Raises:
        InputError: The name or a setting is unknown, or a value is out of range.
    """
    return build(name, build_settings(find_env(name).settings, settings))


def build(name: str, settings: Settings) -> tuple[Any, Any]:
    """As `make`, from settings that are already checked."""
    return pkgutil.resolve_name(find_env(name).factory)(settings)
