"""CartPole without its velocities, for `--env hidden_velocities:CartPolePositions`."""

from typing import Any

import jax
import jax.numpy as jnp
from gymnax.environments import spaces
from gymnax.environments.classic_control import CartPole


class CartPolePositions(CartPole):
    """Only the cart's position and the pole's angle are observed, so balancing takes memory."""

    def get_obs(self, state: Any, params: Any = None, key: Any = None) -> jax.Array:
        return jnp.stack([state.x, state.theta])

    def observation_space(self, params: Any) -> spaces.Box:
        return spaces.Box(-jnp.inf, jnp.inf, (2,))
