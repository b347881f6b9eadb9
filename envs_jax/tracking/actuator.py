"""An actuator with a lag, and limits of rate and travel."""

from typing import Self

import jax
import jax.numpy as jnp
from flax import struct

from envs_jax.tracking.model import Model
from envs_jax.tracking.plant import floats


class Actuator(struct.PyTreeNode):
    """Limits for each input of the plant, in that input's units."""

    travel: jax.Array
    rate_per_s: jax.Array
    lag_s: jax.Array

    @classmethod
    def of(cls, model: Model) -> Self:
        return cls(*map(floats, (model.input_limits, model.rate_limits, model.lags_s)))

    def move(self, position: jax.Array, command: jax.Array, dt_s: float) -> jax.Array:
        """The position one step on. `command` is a share of full travel."""
        reach = self.rate_per_s * dt_s
        change = (command * self.travel - position) * -jnp.expm1(-dt_s / self.lag_s)
        return jnp.clip(position + jnp.clip(change, -reach, reach), -self.travel, self.travel)
