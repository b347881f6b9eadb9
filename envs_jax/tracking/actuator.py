"""An actuator with limits of rate and travel."""

import jax
import jax.numpy as jnp
from flax import struct


class Actuator(struct.PyTreeNode):
    """Limits for each input of the plant, in that input's units."""

    travel: jax.Array
    rate_per_s: jax.Array

    def move(self, position: jax.Array, command: jax.Array, dt_s: float) -> jax.Array:
        """The position one step on. `command` is a share of full travel."""
        reach = self.rate_per_s * dt_s
        change = jnp.clip(command * self.travel - position, -reach, reach)
        return jnp.clip(position + change, -self.travel, self.travel)
