"""Physical systems as gymnax environments.

Importing this package registers them with Gymnasium too, and does not import JAX.
"""

import gymnasium

from envs_jax.registry import make
from envs_jax.settings import InputError

__all__ = ["InputError", "make"]

for _env_id, _name in {"envs_jax/B747-v0": "b747", "envs_jax/Awake-v0": "awake"}.items():
    gymnasium.register(_env_id, "envs_jax.as_gymnasium:AsGymnasium", kwargs={"name": _name})
