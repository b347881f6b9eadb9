"""Proximal policy optimisation (Schulman et al. 2017). See docs/standard-agents.md."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp

from jaxrl_flight.agents.a2c.agent import Actor, ActorCritic, ActorCriticState, FlatRollout
from jaxrl_flight.agents.ppo.spec import ClippedSettings
from jaxrl_flight.agents.smoothness import caps_loss, caps_observations
from jaxrl_flight.losses.policy_gradient import clipped_surrogate
from jaxrl_flight.types import Batch, Context, Hyper, Metrics, UpdateInfo


@dataclass(frozen=True)
class Ppo(ActorCritic):
    """An actor-critic that makes several epochs of minibatch updates with a clipped objective."""

    settings: ClippedSettings

    def update(
        self, state: ActorCriticState, batch: Batch, key: jax.Array, ctx: Context
    ) -> tuple[ActorCriticState, UpdateInfo]:
        """Make `epochs` × `minibatches` gradient steps on one rollout, shuffled for each epoch.

            critic   ½ mean((V(s) − R)²), with the λ-return R = A + V_old(s)
            actor    −mean(min(ρ Â, clip(ρ, 1 − ε, 1 + ε) Â)) − entropy_weight · H(π) + CAPS

        ρ = π(a|s) / π_old(a|s), and Â is the GAE advantage A, normalised over the whole rollout.
        """
        state, rollout = self._estimate_advantages(state, batch, ctx)
        order_key, noise_key = jax.random.split(key)
        orders = minibatch_indices(
            order_key, len(rollout.advantages), self.settings.epochs, self.settings.minibatches
        )

        def descend(
            state: ActorCriticState, drawn: tuple[jax.Array, jax.Array]
        ) -> tuple[ActorCriticState, Metrics]:
            chosen, key = drawn
            return self._gradient_step(
                state, jax.tree.map(lambda leaf: leaf[chosen], rollout), key, ctx
            )

        state, metrics = jax.lax.scan(
            descend, state, (orders, jax.random.split(noise_key, len(orders)))
        )
        return state, UpdateInfo(jax.tree.map(jnp.mean, metrics))

    def _objective(
        self, actor: Actor, ratios: jax.Array, rollout: FlatRollout, key: jax.Array, hyper: Hyper
    ) -> tuple[jax.Array, Metrics]:
        surrogate = clipped_surrogate(ratios, rollout.advantages, hyper["clip_ratio"])
        states = caps_observations(rollout.batch, key, hyper)
        actions = {name: self.greedy(actor, observation) for name, observation in states.items()}
        cost, metrics = caps_loss(actions, rollout.batch, hyper)
        metrics["clipped_share"] = jnp.mean(jnp.abs(ratios - 1) > hyper["clip_ratio"])
        return jnp.mean(rollout.batch.weight * surrogate) - cost, metrics


def minibatch_indices(key: jax.Array, size: int, epochs: int, minibatches: int) -> jax.Array:
    """Deal `size` transitions into random minibatches for each epoch, as [minibatch, index].

    Sampling is stratified: each run of `minibatches` neighbours gives one to every minibatch,
    starting at a random one. A full shuffle needs a sort, which takes a third of PPO's time on a
    CPU. The transitions that do not fill a minibatch are left out, and differ between epochs.
    """
    minibatches = min(minibatches, size)
    runs = size // minibatches
    start_key, turn_key = jax.random.split(key)
    starts = jax.random.randint(start_key, (epochs, 1, 1), 0, size)
    turns = jax.random.randint(turn_key, (epochs, 1, runs), 0, minibatches)
    within_run = (jnp.arange(minibatches)[:, None] + turns) % minibatches
    return ((starts + minibatches * jnp.arange(runs) + within_run) % size).reshape(-1, runs)
