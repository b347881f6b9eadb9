"""Settings as frozen dataclasses, checked on the host. Nothing here imports JAX."""

from envs_jax.settings.checking import (
    InputError,
    OpenSettings,
    Settings,
    build_settings,
    check_fields,
    look_up,
)

__all__ = ["InputError", "OpenSettings", "Settings", "build_settings", "check_fields", "look_up"]
