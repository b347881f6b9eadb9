"""Distributional soft actor-critic (Ma et al. 2020) with CAPS. docs/dsac.md has the equations."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax

from jaxrl_flight.agents.optimiser import Trainable
from jaxrl_flight.config.agents import DsacSettings
from jaxrl_flight.losses.caps import spatial_smoothness_loss, temporal_smoothness_loss
from jaxrl_flight.losses.distortions import DISTORTIONS
from jaxrl_flight.losses.quantile import quantile_huber_loss, stratified_levels
from jaxrl_flight.networks.actor import GaussianActor, sample_squashed
from jaxrl_flight.networks.quantile_critic import QuantileCritic
from jaxrl_flight.types import (
    Context,
    Hyper,
    Metrics,
    Network,
    PyTree,
    Spaces,
    Transition,
    UpdateInfo,
)


class DsacState(NamedTuple):
    actor: Trainable
    critics: Trainable
    """Its parameters are a pair, one for each critic."""
    target_critics: PyTree
    log_alpha: Trainable


class Dsac:
    """Twin implicit quantile critics, and a tanh-Gaussian actor that maximises a risk measure."""

    def __init__(self, settings: DsacSettings, spaces: Spaces) -> None:
        self.settings = settings
        self.spaces = spaces
        self.actor: Network = GaussianActor(
            spaces.action_size, settings.actor_layers, settings.layer_norm, settings.odd_policy
        )
        self.critic: Network = QuantileCritic(
            settings.critic_layers,
            settings.quantile_layers,
            settings.embedding_dim,
            settings.layer_norm,
        )

    def init(self, key: jax.Array, hyper: Hyper) -> tuple[DsacState, None]:
        actor_key, *critic_keys = jax.random.split(key, 3)
        observation = jnp.zeros(self.spaces.observation_shape)
        action, levels = jnp.zeros(self.spaces.action_size), jnp.zeros(1)
        critics = [self.critic.init(key, observation, action, levels) for key in critic_keys]
        log_alpha = jnp.log(hyper["alpha"]) if self.settings.tune_alpha else jnp.zeros(())
        state = DsacState(
            actor=Trainable.create(self.actor.init(actor_key, observation)),
            critics=Trainable.create(critics),
            # One buffer under two names could not be donated.
            target_critics=jax.tree.map(jnp.copy, critics),
            log_alpha=Trainable.create(log_alpha),
        )
        return state, None

    def act(
        self, state: DsacState, carry: None, observation: jax.Array, key: jax.Array, ctx: Context
    ) -> tuple[None, jax.Array, None]:
        policy_key, noise_key, warmup_key = jax.random.split(key, 3)
        action, _ = sample_squashed(policy_key, *self.actor.apply(state.actor.params, observation))
        action += ctx.hyper["exploration_noise_std"] * jax.random.normal(noise_key, action.shape)
        uniform = jax.random.uniform(warmup_key, action.shape, minval=-1)
        action = jnp.where(ctx.warming_up, ctx.hyper["warmup_action_scale"] * uniform, action)
        return carry, jnp.clip(action, -1, 1), None

    def policy_params(self, state: DsacState) -> PyTree:
        return state.actor.params

    def greedy(self, params: PyTree, observation: jax.Array) -> jax.Array:
        mean, _ = self.actor.apply(params, observation)
        return jnp.tanh(mean)

    def quantiles(
        self, critics: PyTree, observation: jax.Array, action: jax.Array, levels: jax.Array
    ) -> jax.Array:
        """Both critics' quantiles of the return, shape [2, batch, level]."""
        return jnp.stack([self.critic.apply(one, observation, action, levels) for one in critics])

    def update(
        self, state: DsacState, batch: Transition, key: jax.Array, ctx: Context
    ) -> tuple[DsacState, UpdateInfo]:
        nearby_key, critic_key, actor_key = jax.random.split(key, 3)
        hyper = ctx.hyper
        alpha = jnp.exp(state.log_alpha.params) if self.settings.tune_alpha else hyper["alpha"]

        # One pass of the actor serves the critics' target, its own loss and both CAPS terms.
        noise = hyper["caps_noise_std"] * jax.random.normal(nearby_key, batch.observation.shape)
        inputs = jnp.stack([batch.observation, batch.next_observation, batch.observation + noise])
        (mean, log_std), actor_gradients = jax.vjp(
            lambda params: self.actor.apply(params, inputs), state.actor.params
        )

        gradients, critic_metrics = jax.grad(self._critic_loss, has_aux=True)(
            state.critics.params,
            state.target_critics,
            (mean[1], log_std[1]),
            alpha,
            batch,
            critic_key,
            hyper,
        )
        critics = state.critics.descend(gradients, hyper["learning_rate"], ctx)

        output_gradients, actor_metrics = jax.grad(self._actor_loss, has_aux=True)(
            (mean, log_std), critics.params, alpha, batch, actor_key, hyper
        )
        actor_rate = hyper.get("actor_learning_rate", hyper["learning_rate"])
        state = DsacState(
            actor=state.actor.descend(actor_gradients(output_gradients)[0], actor_rate, ctx),
            critics=critics,
            target_critics=_follow(state.target_critics, critics.params, ctx),
            log_alpha=self._tune_alpha(state.log_alpha, actor_metrics["entropy"], ctx),
        )
        return state, UpdateInfo(critic_metrics | actor_metrics | {"alpha": alpha})

    def _critic_loss(
        self,
        critics: PyTree,
        target_critics: PyTree,
        next_policy: tuple[jax.Array, jax.Array],
        alpha: jax.Array,
        batch: Transition,
        key: jax.Array,
        hyper: Hyper,
    ) -> tuple[jax.Array, Metrics]:
        action_key, target_key, level_key = jax.random.split(key, 3)
        next_action, next_log_density = sample_squashed(action_key, *next_policy)
        target_levels = stratified_levels(target_key, self.settings.num_quantiles)
        following = self.quantiles(
            target_critics, batch.next_observation, next_action, target_levels
        ).min(axis=0)
        following -= alpha * next_log_density[:, None]
        reward = batch.reward
        if "reward_clip" in hyper:
            clipped = jnp.clip(reward, -hyper["reward_clip"], hyper["reward_clip"])
            reward = jnp.where(batch.terminated, reward, clipped)
        targets = reward[:, None] + (hyper["gamma"] * ~batch.terminated)[:, None] * following

        levels = stratified_levels(level_key, self.settings.num_quantiles)
        quantiles = self.quantiles(critics, batch.observation, batch.action, levels)
        losses = jnp.vectorize(quantile_huber_loss, signature="(n),(n),(m),()->()")(
            quantiles, levels, targets, hyper["huber_threshold"]
        )
        loss = losses.mean(axis=1).sum()
        return loss, {"critic_loss": loss / 2, "q_value": quantiles.mean()}

    def _actor_loss(
        self,
        policy: tuple[jax.Array, jax.Array],
        critics: PyTree,
        alpha: jax.Array,
        batch: Transition,
        key: jax.Array,
        hyper: Hyper,
    ) -> tuple[jax.Array, Metrics]:
        """`policy` is the actor's output in each state, the next one and a nearby one."""
        action_key, level_key = jax.random.split(key)
        mean, log_std = policy
        action, log_density = sample_squashed(action_key, mean[0], log_std[0])
        count = self.settings.num_actor_quantiles or self.settings.num_quantiles
        distort = DISTORTIONS[self.settings.risk_distortion]
        levels = distort(stratified_levels(level_key, count), hyper.get("risk_measure"))
        value = self.quantiles(critics, batch.observation, action, levels).mean(-1).min(axis=0)

        greedy, next_greedy, nearby_greedy = jnp.tanh(mean)
        spatial = spatial_smoothness_loss(greedy, nearby_greedy)
        temporal = temporal_smoothness_loss(greedy, next_greedy, batch.terminated)
        loss = (
            jnp.mean(alpha * log_density - value)
            + hyper["caps_spatial_weight"] * spatial
            + hyper["caps_temporal_weight"] * temporal
        )
        return loss, {
            "actor_loss": loss,
            "entropy": -log_density.mean(),
            "caps_spatial": spatial,
            "caps_temporal": temporal,
        }

    def _tune_alpha(self, log_alpha: Trainable, entropy: jax.Array, ctx: Context) -> Trainable:
        if not self.settings.tune_alpha:
            return log_alpha
        target_entropy = -ctx.hyper["target_entropy_scale"] * self.spaces.action_size
        log_alpha = log_alpha.descend(entropy - target_entropy, ctx.hyper["learning_rate"], ctx)
        floored = jnp.maximum(log_alpha.params, jnp.log(ctx.hyper["min_alpha"]))
        return log_alpha._replace(params=floored)


def _follow(targets: PyTree, params: PyTree, ctx: Context) -> PyTree:
    due = ctx.updates % ctx.hyper["target_update_interval"] == 0
    return optax.incremental_update(params, targets, due * ctx.hyper["polyak"])
