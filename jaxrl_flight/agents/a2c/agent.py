"""What REINFORCE, A2C and PPO share: a stochastic actor, a critic of states, and advantages."""

from dataclasses import dataclass
from typing import NamedTuple

import distrax
import jax
import jax.numpy as jnp
import numpy as np

from jaxrl_flight.agents.a2c.spec import PolicyGradientSettings
from jaxrl_flight.agents.optimiser import Trainable
from jaxrl_flight.config.agents.base import check_untouched
from jaxrl_flight.losses.policy_gradient import generalised_advantages
from jaxrl_flight.losses.td import value_of_action
from jaxrl_flight.networks.actor import LOG_STD_RANGE
from jaxrl_flight.networks.mlp import Mlp
from jaxrl_flight.types import Batch, Context, Hyper, Metrics, Network, PyTree, Spaces, UpdateInfo

# Advantages are divided by their root mean square, but by no less than this × mean |reward|.
MIN_ADVANTAGE_SCALE = 0.2
# PPO does not clip the ratio of a bad action that has become likelier, and it can overflow.
MAX_LOG_RATIO = 10.0
ONLY_FOR_CONTINUOUS = (
    "first_std",
    "odd_policy",
    "caps_spatial_weight",
    "caps_temporal_weight",
    "caps_noise_std",
)


class Actor(NamedTuple):
    """The parameters of an on-policy actor: its network's, and its Gaussian's log std."""

    network: PyTree
    log_std: jax.Array | None
    """Before tanh, and the same in every state. None for discrete actions."""
    torso: PyTree = None
    """The parameters of any layers that the critic shares."""


class ActorCriticState(NamedTuple):
    """The state of REINFORCE, A2C or PPO: actor, critic, and the critic's scale and offset."""

    actor: Trainable
    critic: Trainable
    value_scale: jax.Array
    """The critic's output is multiplied by this, since returns are far larger than rewards."""
    value_offset: jax.Array
    """And this is added. It takes up each rollout's mean error at once. A network that had to
    learn that would do so with its weights, and favour states whose inputs are small."""


class FlatRollout(NamedTuple):
    """A rollout as one flat batch, with its advantages, value targets and old log probabilities."""

    batch: Batch
    advantages: jax.Array
    critic_targets: jax.Array
    log_probs: jax.Array


@dataclass(frozen=True)
class ActorCritic:
    """An on-policy actor-critic with one gradient step per rollout: A2C, or REINFORCE at λ = 1."""

    settings: PolicyGradientSettings
    spaces: Spaces
    num_id_features: int = 0
    """Trailing entries of the observation that are a player's ID, which `odd_policy` keeps."""
    torso: Network = None
    """Layers that turn an observation into the features that both actor and critic get."""

    def __post_init__(self) -> None:
        if self.spaces.discrete:
            check_untouched(self.settings, ONLY_FOR_CONTINUOUS, "with discrete actions")
        if self.torso:
            check_untouched(self.settings, ["odd_policy"], "with images or memory")

    @property
    def actor(self) -> Network:
        """The policy network, which gives logits or the Gaussian's mean."""
        return Mlp(self.spaces.action_size, self.settings.actor_layers)

    @property
    def critic(self) -> Network:
        """The state-value network."""
        return Mlp(1, self.settings.critic_layers)

    def init(self, key: jax.Array, hyper: Hyper) -> tuple[ActorCriticState, None]:
        """Return `(state, None)`, with a new actor and critic and their optimiser states."""
        actor_key, critic_key = jax.random.split(key)
        spaces = self.spaces
        observation = jnp.zeros((1, spaces.observation_size))
        torso = self._init_torso(jax.random.fold_in(key, 2), observation) if self.torso else None
        features = self._features(torso, observation)
        log_std = (
            None if spaces.discrete else jnp.full(spaces.action_size, jnp.log(hyper["first_std"]))
        )
        actor = Actor(self.actor.init(actor_key, features), log_std, torso)
        critic = self.critic.init(critic_key, features)
        scale = jax.lax.rsqrt(jnp.maximum(1 - hyper["gamma"], 1e-3))
        networks = Trainable.create(actor), Trainable.create(critic)
        return ActorCriticState(*networks, scale, jnp.zeros(())), None

    def act(
        self,
        state: ActorCriticState,
        carry: None,
        observation: jax.Array,
        key: jax.Array,
        ctx: Context,
    ) -> tuple[PyTree, jax.Array, PyTree]:
        """Sample actions from the policy, and return `(None, action, extras)`.

        For a continuous action, the extras are its value before tanh, which cannot always be
        inverted. For a discrete one they are None.
        """
        actor = state.actor.params
        return carry, *self._sample(actor, self._features(actor.torso, observation), key)

    def update(
        self, state: ActorCriticState, batch: Batch, key: jax.Array, ctx: Context
    ) -> tuple[ActorCriticState, UpdateInfo]:
        """Take one gradient step on the critic and one on the actor, from a whole rollout.

            critic   ½ mean((V(s) − R)²), with the λ-return R = A + V_old(s)
            actor    −mean(Â log π(a|s)) − entropy_weight · H(π)

        A is the generalised advantage estimate, and Â is A normalised over the rollout.
        """
        state, metrics = self._gradient_step(
            *self._estimate_advantages(state, batch, ctx), key, ctx
        )
        return state, UpdateInfo(metrics)

    def policy_params(self, state: ActorCriticState) -> Actor:
        """Return the actor's parameters."""
        return state.actor.params

    def greedy(self, params: Actor, observation: jax.Array) -> jax.Array:
        """Return the most probable discrete action, or tanh of the Gaussian's mean."""
        return self._best_action(params, self._features(params.torso, observation))

    def value(self, state: ActorCriticState, observation: jax.Array) -> jax.Array:
        """Return the state value V(s)."""
        return self._value(state, self._features(state.actor.params.torso, observation))

    def _init_torso(self, key: jax.Array, observation: jax.Array) -> PyTree:
        return self.torso.init(key, observation)

    def _features(self, torso: PyTree, observation: jax.Array) -> jax.Array:
        return self.torso.apply(torso, observation) if self.torso else observation

    def _rollout_features(self, torso: PyTree, batch: Batch) -> jax.Array:
        """Of the observations and of the next ones, as [2, time, environment, feature]."""
        return self._features(torso, jnp.stack([batch.observation, batch.next_observation]))

    def _as_samples(self, leaf: jax.Array) -> jax.Array:
        """Turn [time, environment] into the leading axis from which minibatches are drawn."""
        return leaf.reshape(-1, *leaf.shape[2:])

    def _sample_features(self, torso: PyTree, batch: Batch) -> jax.Array:
        return self._features(torso, batch.observation)

    def _value(self, state: ActorCriticState, features: jax.Array) -> jax.Array:
        outputs = self.critic.apply(state.critic.params, features)[..., 0]
        return state.value_offset + state.value_scale * outputs

    def _best_action(self, actor: Actor, features: jax.Array) -> jax.Array:
        outputs = self._outputs(actor, features)
        return jnp.argmax(outputs, axis=-1) if self.spaces.discrete else jnp.tanh(outputs)

    def _sample(
        self, actor: Actor, features: jax.Array, key: jax.Array
    ) -> tuple[jax.Array, jax.Array | None]:
        """Return an action and, if it is continuous, its value before tanh."""
        drawn = self._policy(actor, features).sample(seed=key)
        return (drawn, None) if self.spaces.discrete else (jnp.tanh(drawn), drawn)

    def _outputs(self, actor: Actor, features: jax.Array) -> jax.Array:
        """Return the logits, or the mean before tanh."""
        if not self.settings.odd_policy:
            return self.actor.apply(actor.network, features)
        signs = np.repeat(
            [-1, 1], [features.shape[-1] - self.num_id_features, self.num_id_features]
        )
        both = self.actor.apply(actor.network, jnp.stack([features, signs * features]))
        return (both[0] - both[1]) / 2

    def _policy(self, actor: Actor, features: jax.Array) -> distrax.Distribution:
        outputs = self._outputs(actor, features)
        if actor.log_std is None:
            return distrax.Categorical(outputs)
        return distrax.Independent(distrax.Normal(outputs, jnp.exp(actor.log_std)), 1)

    def _log_probs(self, policy: distrax.Distribution, batch: Batch) -> jax.Array:
        if self.spaces.discrete:
            return value_of_action(policy.logits, batch.action)
        return policy.log_prob(batch.extras)  # tanh's Jacobian does not depend on the policy

    def _estimate_advantages(
        self, state: ActorCriticState, batch: Batch, ctx: Context
    ) -> tuple[ActorCriticState, FlatRollout]:
        """Compute normalised advantages and value targets, and flatten time and environments."""
        features = self._rollout_features(state.actor.params.torso, batch)
        values, next_values = self._value(state, features)
        # An invalid step, whose weight is 0, must not enter the advantages of earlier ones.
        truncated = batch.truncated | (jnp.roll(batch.weight, -1, axis=0) == 0)
        advantages = generalised_advantages(
            batch.reward,
            batch.discount,
            values,
            next_values,
            truncated,
            ctx.hyper.get("gae_lambda", 1.0),
        )
        returns = advantages + values
        mean_error = ctx.mean(jnp.mean(batch.weight * advantages))
        state = state._replace(value_offset=state.value_offset + mean_error)
        advantages = (
            advantages - mean_error if getattr(self.settings, "baseline", True) else returns
        )
        # Until some action has made a difference, they are only the critic's noise.
        floor = MIN_ADVANTAGE_SCALE * ctx.mean(jnp.abs(batch.reward).mean()) + 1e-8
        advantages /= jnp.maximum(jnp.sqrt(ctx.mean(jnp.mean(batch.weight * advantages**2))), floor)
        log_probs = self._log_probs(self._policy(state.actor.params, features[0]), batch)
        rollout = FlatRollout(
            batch, advantages, (returns - state.value_offset) / state.value_scale, log_probs
        )
        return state, jax.tree.map(self._as_samples, rollout)

    def _gradient_step(
        self, state: ActorCriticState, rollout: FlatRollout, key: jax.Array, ctx: Context
    ) -> tuple[ActorCriticState, Metrics]:
        def loss(actor: Actor, critic: PyTree) -> tuple[jax.Array, Metrics]:
            features = self._sample_features(actor.torso, rollout.batch)
            errors = self.critic.apply(critic, features)[..., 0] - rollout.critic_targets
            critic_loss = jnp.mean(rollout.batch.weight * errors**2) / 2
            actor_loss, metrics = self._actor_loss(actor, features, rollout, key, ctx.hyper)
            return actor_loss + critic_loss, metrics | {"critic_loss": critic_loss}

        gradient = jax.grad(loss, (0, 1), has_aux=True)
        (of_actor, of_critic), metrics = gradient(state.actor.params, state.critic.params)
        learning_rate = ctx.hyper["learning_rate"]
        critic = state.critic.descend(of_critic, learning_rate, ctx)
        actor = state.actor.descend(
            of_actor, ctx.hyper.get("actor_learning_rate", learning_rate), ctx
        )
        if not self.spaces.discrete:
            # Where tanh is flat, nothing else stops the entropy bonus from raising it for ever.
            log_std = jnp.clip(actor.params.log_std, *LOG_STD_RANGE)
            actor = actor._replace(params=actor.params._replace(log_std=log_std))
        return state._replace(actor=actor, critic=critic), metrics

    def _actor_loss(
        self, actor: Actor, features: jax.Array, rollout: FlatRollout, key: jax.Array, hyper: Hyper
    ) -> tuple[jax.Array, Metrics]:
        policy = self._policy(actor, features)
        log_ratios = self._log_probs(policy, rollout.batch) - rollout.log_probs
        ratios = jnp.exp(jnp.minimum(log_ratios, MAX_LOG_RATIO))
        objective, metrics = self._objective(actor, ratios, rollout, key, hyper)
        entropy = policy.entropy().mean()
        loss = -objective - hyper["entropy_weight"] * entropy
        return loss, metrics | {"actor_loss": loss, "entropy": entropy}

    def _objective(
        self, actor: Actor, ratios: jax.Array, rollout: FlatRollout, key: jax.Array, hyper: Hyper
    ) -> tuple[jax.Array, Metrics]:
        """Return mean(ρ A). At a probability ratio ρ of 1, its gradient is the policy gradient."""
        return jnp.mean(rollout.batch.weight * ratios * rollout.advantages), {}
