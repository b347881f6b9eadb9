"""Q-learning for continuous actions with normalised advantage functions (Gu et al. 2016)."""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax

from jaxrl_flight.agents.cloning import cloning_penalty
from jaxrl_flight.agents.naf.spec import NafSettings
from jaxrl_flight.agents.optimiser import Trainable
from jaxrl_flight.losses.naf import cholesky_factor, quadratic_advantage
from jaxrl_flight.losses.td import clipped_value_target, lowest
from jaxrl_flight.types import Batch, Context, Hyper, Network, PyTree, Spaces, UpdateInfo

# Of μ before tanh, which is then at 96 % of its range.
SATURATION = 2.0


class NafState(NamedTuple):
    """NAF's networks and their target networks."""

    networks: Trainable
    """Its parameters are a list of one network, or of twins. The first one acts."""
    targets: PyTree


@dataclass(frozen=True)
class Naf:
    """The NAF agent, with Q(s, a) = V(s) − ½‖L(s)ᵀ(a − μ(s))‖², whose greedy action is μ(s)."""

    settings: NafSettings
    spaces: Spaces
    network: Network

    def init(self, key: jax.Array, hyper: Hyper) -> tuple[NafState, jax.Array]:
        """Return NAF's initial networks and targets, and a carry of zero exploration noise."""
        observation = jnp.zeros((1, self.spaces.observation_size))
        keys = jax.random.split(key, 2 if self.settings.twin else 1)
        networks = [self.network.init(key, observation, 1.0) for key in keys]
        state = NafState(Trainable.create(networks), jax.tree.map(jnp.copy, networks))
        return state, jnp.zeros(self.spaces.action_size)

    def act(
        self,
        state: NafState,
        carry: jax.Array,
        observation: jax.Array,
        key: jax.Array,
        ctx: Context,
    ) -> tuple[jax.Array, jax.Array, None]:
        """Add decaying exploration noise to μ(s), clip to ±1, and return `(noise, action, None)`.

        The noise is Gaussian, or Ornstein-Uhlenbeck: x ← (1 − θ) x + √(1 − (1 − θ)²) ε. Both have
        unit variance before scaling, and the unscaled noise is the carry.
        """
        hyper = ctx.hyper
        noise, smoothing = jax.random.normal(key, (2, *carry.shape))
        if self.settings.exploration == "ou":
            kept = jnp.where(ctx.decisions == 0, 0, 1 - hyper["ou_reversion"])
            noise = kept * carry + jnp.sqrt(1 - kept**2) * noise
        if self.settings.twin:
            limit = hyper["smoothing_clip"]
            action = self.greedy(state.targets[0], observation)
            action += jnp.clip(hyper["smoothing_std"] * smoothing, -limit, limit)
        else:
            action = self.greedy(state.networks.params[0], observation)
        decayed = hyper["noise_std"] / (1 + ctx.decisions / hyper["noise_half_life"])
        std = jnp.maximum(decayed, jnp.minimum(hyper["min_noise_std"], hyper["noise_std"]))
        return noise, jnp.clip(action + std * noise, -1, 1), None

    def policy_params(self, state: NafState) -> PyTree:
        """Return the parameters of the network that acts: the first, if there are twins."""
        return state.networks.params[0]

    def greedy(self, params: PyTree, observation: jax.Array) -> jax.Array:
        """Return μ(s), the action that maximises Q."""
        return self.network.apply(params, observation, 1.0).best_action

    def value(self, state: NafState, observation: jax.Array) -> jax.Array:
        """Return the state value V(s), the lower of the two if there are twin networks."""
        return lowest(self._values(state.networks.params, observation))

    def update(
        self, state: NafState, batch: Batch, key: jax.Array, ctx: Context
    ) -> tuple[NafState, UpdateInfo]:
        """Take a gradient step on each network's squared TD error, and Polyak-average the targets.

            y = r + discount · min(min_i V̄_i(s′), max_value)
            loss = Σ_i mean((Q_i(s, a) − y)²) + saturation_weight · mean(max(0, |atanh μ_i| − 2)²)

        V̄ are the target networks' values. With logged data, a behaviour-cloning term is added.
        """
        next_values = self._values(state.targets, batch.bootstrap_observation)
        max_value = ctx.hyper.get("max_value", jnp.inf)
        td_targets = clipped_value_target(batch.reward, batch.discount, next_values, max_value)
        gradients, info = jax.grad(self._loss, has_aux=True)(
            state.networks.params, batch, td_targets, ctx
        )
        networks = state.networks.descend(gradients, ctx.hyper["learning_rate"], ctx)
        targets = optax.incremental_update(networks.params, state.targets, ctx.hyper["polyak"])
        return NafState(networks, targets), info

    def _values(self, networks: PyTree, observation: jax.Array) -> list[jax.Array]:
        return [self.network.apply(one, observation, 1.0).value for one in networks]

    def _loss(
        self, networks: PyTree, batch: Batch, targets: jax.Array, ctx: Context
    ) -> tuple[jax.Array, UpdateInfo]:
        dependence = ctx.hyper["state_dependence"]
        outputs = [self.network.apply(one, batch.observation, dependence) for one in networks]
        value, best_action, entries, before_tanh = jax.tree.map(
            lambda *each: jnp.stack(each), *outputs
        )
        action = jnp.broadcast_to(batch.action, best_action.shape)
        factor = cholesky_factor(entries, self.spaces.action_size)
        q_values = value + quadratic_advantage(action, best_action, factor)
        td_errors = q_values - targets
        loss = jnp.mean(batch.weight * td_errors**2)
        metrics = {"critic_loss": loss, "q_value": q_values.mean()}
        if before_tanh is not None:
            excess = jnp.maximum(0, jnp.abs(before_tanh) - SATURATION)
            loss += ctx.hyper["saturation_weight"] * jnp.mean(excess**2)
        if "cloning_weight" in ctx.hyper:
            metrics["cloning_loss"] = jnp.mean((best_action - action) ** 2)
            loss += cloning_penalty(metrics["cloning_loss"], q_values, ctx)
        return len(networks) * loss, UpdateInfo(metrics, jnp.abs(td_errors).mean(axis=0))
