"""Adam with a traced, decaying step size."""

from typing import NamedTuple, Self

import jax
import optax

from jaxrl_flight.types import Context, PyTree

# One pass over a flat vector is a few kernels, where a pass over the tree is a few per leaf.
_ADAM = optax.flatten(optax.scale_by_adam())


class Trainable(NamedTuple):
    """Parameters with their optimiser's state."""

    params: PyTree
    moments: optax.OptState

    @classmethod
    def create(cls, params: PyTree) -> Self:
        return cls(params, _ADAM.init(params))

    def descend(self, gradients: PyTree, first_rate: jax.Array, ctx: Context) -> Self:
        """One step against the clipped gradients, at the rate that the schedule has reached."""
        clipped, _ = optax.clip(ctx.hyper["gradient_clip"]).update(gradients, optax.EmptyState())
        direction, moments = _ADAM.update(clipped, self.moments)
        params = optax.tree.add_scale(self.params, -first_rate * rate_share(ctx), direction)
        return type(self)(params, moments)


def rate_share(ctx: Context) -> jax.Array:
    """Falls from 1 to `final_rate_share` over `decay_updates`, whatever the run's budget."""
    schedule = optax.cosine_decay_schedule(1.0, 1, alpha=ctx.hyper["final_rate_share"])
    return schedule(ctx.updates / ctx.hyper["decay_updates"])
