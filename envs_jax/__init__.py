"""Physical systems as gymnax environments. Importing this package does not import JAX."""

from envs_jax.registry import make
from envs_jax.settings import InputError

__all__ = ["InputError", "make"]
