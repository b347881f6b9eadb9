"""APG's steps on a tracking plant: preconditioned, and taken back if they endanger the loop."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import optax

from jaxrl_flight.agents.optimiser import Trainable
from jaxrl_flight.pytrees import all_finite, select_rows
from jaxrl_flight.synthesis.guided import GuidedDesign
from jaxrl_flight.synthesis.law import Params
from jaxrl_flight.types import Context

MOMENTUM, MEMORY = 0.8, 0.95
# The length of the feedback's step at each scheduled point, as a multiple of the learning rate.
FEEDBACK_STEP = 10.0
FIRST_TRUST, LEAST_TRUST, TRUST_GROWTH = 0.2, 0.02, 1.04
# A step is taken back if it leaves less than this share of the margins.
SAFE_SHARE = 0.8
# A low weight lets a hard plant's observer move. Each step into instability raises it, since the
# likely cause is an estimation error that the margins do not show.
FIRST_OBSERVER_WEIGHT, LARGEST_OBSERVER_WEIGHT, OBSERVER_GROWTH = 0.003, 0.03, 1.7


class Descent(NamedTuple):
    """The departure from the classical design, and what sizes its next step."""

    departure: Trainable
    preconditioner: jax.Array
    """Of the feedback's gradient."""
    observer_weight: jax.Array
    """For the next preconditioner."""
    last_safe: Params
    """The departure before the last step that left the loop stable, with most of its margins."""
    safe_clearance: jax.Array
    trust: jax.Array
    """A factor on the learning rate, which a step that has to be taken back halves."""

    @classmethod
    def at(cls, departure: Params) -> Self:
        """Start from `departure`, with no preconditioner."""
        # The feedback's gradient is whitened already, and Adam would magnify its noise.
        optimisers = {
            "others": optax.adam(1.0, MOMENTUM, MEMORY),
            "feedback": optax.novograd(FEEDBACK_STEP * (1 - MOMENTUM), MOMENTUM, MEMORY),
        }
        labels = dict.fromkeys(departure, "others") | {"feedback": "feedback"}
        points, entries = departure["feedback"].shape
        return cls(
            Trainable.create(departure, optax.partition(optimisers, labels)),
            jnp.tile(jnp.eye(entries), (points, 1, 1)),
            jnp.float32(FIRST_OBSERVER_WEIGHT),
            jax.tree.map(jnp.copy, departure),
            jnp.zeros(()),
            jnp.float32(FIRST_TRUST),
        )

    def stepped(self, gradients: Params, clearance: jax.Array, ctx: Context) -> Self:
        """Take a step, or take the last one back: no gradient leads out of an unstable loop.

        `clearance` is the present law's least margin over that required, and 0 if it is unstable.
        """
        whitened = jnp.matvec(self.preconditioner, gradients["feedback"])
        # Adding the mean keeps a schedule smooth.
        gradients = gradients | {"feedback": whitened + whitened.mean(axis=0)}
        # Each array has a clip of its own, so that a steep margin does not stall the network.
        clip = optax.clip_by_global_norm(ctx.hyper["max_gradient_norm"])
        gradients = {
            name: jnp.nan_to_num(clip.update(one, optax.EmptyState())[0])
            for name, one in gradients.items()
        }
        before = self.departure
        after = before.descend(gradients, self.trust * ctx.hyper["learning_rate"], ctx)
        step = after.params["feedback"] - before.params["feedback"]
        # The first update only makes the first test, which gives the preconditioner.
        step = (ctx.updates > 0) * len(step) ** 0.5 * jnp.matvec(self.preconditioner, step)
        moved = after.params | {"feedback": before.params["feedback"] + step}
        kept = self._replace(
            departure=after._replace(params=moved),
            last_safe=before.params,
            safe_clearance=clearance,
            trust=jnp.minimum(1, TRUST_GROWTH * self.trust),
        )
        observer_weight = self.observer_weight * jnp.where(clearance == 0, OBSERVER_GROWTH, 1)
        undone = self._replace(
            departure=before._replace(params=self.last_safe),
            observer_weight=jnp.minimum(observer_weight, LARGEST_OBSERVER_WEIGHT),
            # The bar sinks meanwhile, since it may have been set at other points and frequencies.
            safe_clearance=0.9 * self.safe_clearance,
            trust=jnp.maximum(LEAST_TRUST, self.trust / 2),
        )
        is_safe = clearance >= SAFE_SHARE * jnp.minimum(self.safe_clearance, 1)
        return select_rows(is_safe, kept, undone)

    def back_at(self, departure: Params) -> Self:
        """Return to an earlier departure, with short steps at first."""
        return self._replace(
            departure=self.departure._replace(params=departure),
            last_safe=departure,
            trust=jnp.minimum(self.trust, FIRST_TRUST),
        )

    def preconditioned(self, design: GuidedDesign) -> Self:
        """Compute the preconditioner anew."""
        found = design.preconditioner(self.last_safe["feedback"], self.observer_weight)
        return self._replace(
            preconditioner=jnp.where(all_finite(found), found, self.preconditioner)
        )
