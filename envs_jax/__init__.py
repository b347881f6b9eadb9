"""Physical systems as gymnax environments.

Importing this package registers them with Gymnasium too, and does not import JAX.
"""

import gymnasium

from envs_jax.registry import make
from envs_jax.settings import InputError

__all__ = ["InputError", "make"]

gymnasium.register("envs_jax/B747-v0", "envs_jax.as_gymnasium:AsGymnasium", kwargs={"name": "b747"})
