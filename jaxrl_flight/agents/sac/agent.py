"""Soft actor-critic for continuous actions, with CAPS. SAC and DSAC differ only in the critic."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

import jax
import jax.numpy as jnp

from envs_jax.prng import standard_normal
from jaxrl_flight.agents.cloning import cloning_penalty
from jaxrl_flight.agents.sac.state import SoftState, twin_critic_loss
from jaxrl_flight.agents.smoothness import caps_loss, caps_observations
from jaxrl_flight.config.agents.soft import SoftSettings
from jaxrl_flight.losses.td import lowest, soft_target
from jaxrl_flight.networks.actor import GaussianActor, sample_squashed
from jaxrl_flight.types import Batch, Context, Hyper, Metrics, Network, PyTree, Spaces, UpdateInfo


class Critic(Protocol):
    """The interface of a critic for `SoftActorCritic`: a model of the return given (s, a).

    Both twin critics get the same key, and so the same quantile fractions.
    """

    def init(self, key: jax.Array, observation: jax.Array, action: jax.Array) -> PyTree:
        """Initialise one critic from example inputs, and return its parameters."""

    def returns(
        self, params: PyTree, observation: jax.Array, action: jax.Array, key: jax.Array
    ) -> jax.Array:
        """Predict equally likely samples of the return, of shape [batch, sample]."""

    def loss(
        self, params: PyTree, batch: Batch, targets: jax.Array, key: jax.Array, hyper: Hyper
    ) -> tuple[jax.Array, jax.Array]:
        """Return each transition's loss and its Q-value, given TD `targets` of [batch, sample]."""

    def utility(
        self,
        params: PyTree,
        observation: jax.Array,
        action: jax.Array,
        key: jax.Array,
        hyper: Hyper,
    ) -> jax.Array:
        """Return what the actor maximises, of shape [batch]: Q, or a risk measure."""


@dataclass(frozen=True)
class MeanCritic:
    """SAC's critic: it learns the expected return Q(s, a) by least squares."""

    network: Network

    def init(self, key: jax.Array, observation: jax.Array, action: jax.Array) -> PyTree:
        """Initialise one Q-network from example inputs, and return its parameters."""
        return self.network.init(key, observation, action)

    def returns(
        self, params: PyTree, observation: jax.Array, action: jax.Array, key: jax.Array
    ) -> jax.Array:
        """Return Q(s, a), of shape [batch, 1]."""
        return self.network.apply(params, observation, action).reshape(len(observation), 1)

    def loss(
        self, params: PyTree, batch: Batch, targets: jax.Array, key: jax.Array, hyper: Hyper
    ) -> tuple[jax.Array, jax.Array]:
        """Return ½ (Q(s, a) − y)² and Q(s, a), each [batch], for the TD `targets` y, [batch, 1]."""
        values = self.returns(params, batch.observation, batch.action, key)
        return (values - targets)[:, 0] ** 2 / 2, values[:, 0]

    def utility(
        self,
        params: PyTree,
        observation: jax.Array,
        action: jax.Array,
        key: jax.Array,
        hyper: Hyper,
    ) -> jax.Array:
        """Return Q(s, a), which the actor maximises, of shape [batch]."""
        return self.returns(params, observation, action, key)[:, 0]


class Gaussian(NamedTuple):
    """The policy's distribution before tanh squashing."""

    mean: jax.Array
    log_std: jax.Array


def default_actor(settings: SoftSettings, spaces: Spaces) -> Network:
    """Build the tanh-Gaussian actor network that the settings describe."""
    return GaussianActor(
        spaces.action_size,
        settings.actor_layers,
        settings.layer_norm,
        settings.odd_policy,
        settings.actor_activation,
    )


@dataclass(frozen=True)
class SoftActorCritic:
    """The SAC agent: twin critics, and a tanh-Gaussian actor that maximises min Q plus entropy."""

    settings: SoftSettings
    spaces: Spaces
    actor: Network
    critic: Critic

    def init(self, key: jax.Array, hyper: Hyper) -> tuple[SoftState, None]:
        """Return `(state, None)`, with a new actor, twin critics, targets and temperature α."""
        actor_key, *critic_keys = jax.random.split(key, 3)
        observation = jnp.zeros((1, self.spaces.observation_size))
        action = jnp.zeros((1, self.spaces.action_size))
        critics = [self.critic.init(key, observation, action) for key in critic_keys]
        actor = self.actor.init(actor_key, observation)
        return SoftState.create(actor, critics, self.settings.tune_alpha, hyper), None

    def act(
        self, state: SoftState, carry: None, observation: jax.Array, key: jax.Array, ctx: Context
    ) -> tuple[None, jax.Array, None]:
        """Return `(None, action, None)`, sampling from the policy, or uniformly during warm-up."""
        policy_key, noise_key, warmup_key = jax.random.split(key, 3)
        action, _ = sample_squashed(policy_key, *self.actor.apply(state.actor.params, observation))
        action += ctx.hyper["exploration_noise_std"] * standard_normal(noise_key, action.shape)
        uniform = jax.random.uniform(warmup_key, action.shape, minval=-1)
        action = jnp.where(ctx.warming_up, ctx.hyper["warmup_action_scale"] * uniform, action)
        return carry, jnp.clip(action, -1, 1), None

    def policy_params(self, state: SoftState) -> PyTree:
        """Return the actor's parameters."""
        return state.actor.params

    def greedy(self, params: PyTree, observation: jax.Array) -> jax.Array:
        """Return the deterministic action, tanh of the policy's mean."""
        mean, _ = self.actor.apply(params, observation)
        return jnp.tanh(mean)

    def value(self, state: SoftState, observation: jax.Array) -> jax.Array:
        """Return the lower critic's expected return for the deterministic action."""
        action = self.greedy(state.actor.params, observation)
        key = jax.random.key(0)
        twins = [self.critic.returns(one, observation, action, key) for one in state.critics.params]
        return lowest(twins).mean(axis=-1)

    def update(
        self, state: SoftState, batch: Batch, key: jax.Array, ctx: Context
    ) -> tuple[SoftState, UpdateInfo]:
        """Take one gradient step on the critics, then on the actor and the temperature α.

            critics   regress on y = r + discount · (min_i Q̄_i(s′, a′) − α log π(a′|s′))
            actor     mean(α log π(a|s) − min_i Q_i(s, a)) + CAPS + behaviour cloning
            log α     its gradient is the policy's entropy minus the target entropy

        Q̄ are the target critics, and a and a′ are reparameterised samples of the policy.
        """
        nearby_key, critic_key, actor_key = jax.random.split(key, 3)
        alpha = state.alpha(ctx.hyper)

        # One pass of the actor serves its own loss, both CAPS terms and mostly the critics' target.
        inputs = caps_observations(batch, nearby_key, ctx.hyper)
        policies, actor_gradients = jax.vjp(
            lambda params: self._policies(params, inputs), state.actor.params
        )
        if self.settings.n_step == 1 and "next" in policies:
            next_policy = policies["next"]
        else:
            next_policy = Gaussian(
                *self.actor.apply(state.actor.params, batch.bootstrap_observation)
            )

        gradients, info = jax.grad(self._critic_loss, has_aux=True)(
            state.critics.params, state.target_critics, next_policy, alpha, batch, critic_key, ctx
        )
        state = state.update_critics(gradients, ctx)

        policy_gradients, actor_metrics = jax.grad(self._actor_loss, has_aux=True)(
            policies, state.critics.params, alpha, batch, actor_key, ctx
        )
        target_entropy = -ctx.hyper["target_entropy_scale"] * self.spaces.action_size
        excess_entropy = actor_metrics["entropy"] - target_entropy
        state = state.update_actor(actor_gradients(policy_gradients)[0], excess_entropy, ctx)
        return state, info._replace(metrics=info.metrics | actor_metrics | {"alpha": alpha})

    def _policies(self, params: PyTree, inputs: dict[str, jax.Array]) -> dict[str, Gaussian]:
        outputs = self.actor.apply(params, jnp.concatenate(list(inputs.values())))
        means, log_stds = (jnp.split(output, len(inputs)) for output in outputs)
        return dict(zip(inputs, map(Gaussian, means, log_stds), strict=True))

    def _critic_loss(
        self,
        critics: PyTree,
        target_critics: PyTree,
        next_policy: Gaussian,
        alpha: jax.Array,
        batch: Batch,
        key: jax.Array,
        ctx: Context,
    ) -> tuple[jax.Array, UpdateInfo]:
        action_key, target_key, loss_key = jax.random.split(key, 3)
        action, log_prob = sample_squashed(action_key, *next_policy)
        twins = [
            self.critic.returns(one, batch.bootstrap_observation, action, target_key)
            for one in target_critics
        ]
        reward = batch.reward + alpha * self._skipped_entropy(next_policy, batch, action_key, ctx)
        targets = soft_target(reward, batch.discount, [self._joined(twins)], log_prob, alpha)
        losses, values = jnp.stack(
            [
                jnp.stack(self.critic.loss(one, batch, targets, loss_key, ctx.hyper))
                for one in critics
            ],
            axis=1,
        )
        return twin_critic_loss(losses, values, targets.mean(axis=1), batch)

    def _joined(self, twins: list[jax.Array]) -> jax.Array:
        return lowest(twins)

    def _skipped_entropy(
        self, policy: Gaussian, batch: Batch, key: jax.Array, ctx: Context
    ) -> jax.Array | float:
        """Estimate −Σ γ^k log π(a_k | s_k) over the steps 0 < k < n inside an n-step return.

        A batch lacks their states, so the `policy` after the last step stands in.
        """
        if (n_step := self.settings.n_step) == 1:
            return 0.0
        copies = (jnp.broadcast_to(one, (n_step - 1, *one.shape)) for one in policy)
        _, log_probs = sample_squashed(jax.random.fold_in(key, 1), *copies)
        discounts = ctx.hyper["gamma"] ** jnp.arange(1, n_step)[:, None]
        return -jnp.sum(discounts * log_probs, axis=0) * (batch.discount > 0)

    def _actor_loss(
        self,
        policies: dict[str, Gaussian],
        critics: PyTree,
        alpha: jax.Array,
        batch: Batch,
        key: jax.Array,
        ctx: Context,
    ) -> tuple[jax.Array, Metrics]:
        action_key, utility_key = jax.random.split(key)
        action, log_prob = sample_squashed(action_key, *policies["now"])
        twins = [
            self.critic.utility(one, batch.observation, action, utility_key, ctx.hyper)
            for one in critics
        ]
        utility = lowest(twins)
        loss = jnp.mean(alpha * log_prob - utility)
        metrics = {"entropy": -log_prob.mean()}

        greedy = {name: jnp.tanh(policy.mean) for name, policy in policies.items()}
        cost, terms = caps_loss(greedy, batch, ctx.hyper)
        loss += cost
        metrics |= terms
        if "cloning_weight" in ctx.hyper:
            metrics["cloning_loss"] = jnp.mean((greedy["now"] - batch.action) ** 2)
            loss += cloning_penalty(metrics["cloning_loss"], utility, ctx)
        return loss, metrics | {"actor_loss": loss}
