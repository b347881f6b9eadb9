"""Deep Q-learning (Mnih et al. 2015). docs/standard-agents.md has the equations."""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax

from jaxrl_flight.agents.cloning import cloning_penalty
from jaxrl_flight.agents.dqn.spec import DqnSettings
from jaxrl_flight.agents.greedy import epsilon_greedy
from jaxrl_flight.agents.optimiser import Trainable
from jaxrl_flight.losses.td import double_q_target, value_of_action
from jaxrl_flight.networks.mlp import Duelling, Mlp
from jaxrl_flight.networks.torso import image_torso
from jaxrl_flight.types import Batch, Context, Hyper, Network, PyTree, Spaces, UpdateInfo


class DqnState(NamedTuple):
    """DQN's online network and its target network."""

    network: Trainable
    target: PyTree


class Dqn:
    """A deep Q-network agent with ε-greedy exploration.

    Args:
        network: Your own flax module. `network(observation)` gives a Q-value for each action.
    """

    def __init__(self, settings: DqnSettings, spaces: Spaces, network: Network = None) -> None:
        self.settings = settings
        self.spaces = spaces
        head = (Duelling if settings.duelling else Mlp)(spaces.action_size, settings.layers)
        torso = image_torso(spaces, settings.image_channels)
        self.network: Network = network or (nn.Sequential([torso, head]) if torso else head)

    def init(self, key: jax.Array, hyper: Hyper) -> tuple[DqnState, jax.Array | None]:
        """Return a new Q-network with an identical target network, and the carry of `act`."""
        params = self.network.init(key, jnp.zeros((1, self.spaces.observation_size)))
        state = DqnState(Trainable.create(params), jax.tree.map(jnp.copy, params))
        return state, jnp.int32(0) if "random_action_persistence" in hyper else None

    def act(
        self,
        state: DqnState,
        carry: jax.Array | None,
        observation: jax.Array,
        key: jax.Array,
        ctx: Context,
    ) -> tuple[jax.Array | None, jax.Array, None]:
        """Return `(carry, action, None)`, with ε-greedy actions, or random ones during warm-up.

        The carry is the random action, which is only sometimes drawn anew.
        """
        values = self.network.apply(state.network.params, observation)
        epsilon = jnp.where(ctx.warming_up, 1, _epsilon(ctx))
        if carry is None:
            return carry, epsilon_greedy(key, values, epsilon), None
        keeps, explores, drawn = jax.random.uniform(key, (3, *carry.shape))
        is_kept = (keeps < ctx.hyper["random_action_persistence"]) & (ctx.decisions > 0)
        carry = jnp.where(is_kept, carry, (drawn * values.shape[-1]).astype(jnp.int32))
        return carry, jnp.where(explores < epsilon, carry, jnp.argmax(values, axis=-1)), None

    def update(
        self, state: DqnState, batch: Batch, key: jax.Array, ctx: Context
    ) -> tuple[DqnState, UpdateInfo]:
        """Take a gradient step on the squared TD error, and update the target network Q̄ if due.

            y = r + discount · Q̄(s′, argmax_a Q(s′, a))        loss = ½ mean((Q(s, a) − y)²)

        Without `double`, Q̄ also selects the action. With logged data, the penalty of conservative
        Q-learning (CQL), logsumexp Q(s, ·) − Q(s, a), is added.
        """
        selector = state.network.params if self.settings.double else state.target
        next_q = self.network.apply(state.target, batch.bootstrap_observation)
        selector_q = self.network.apply(selector, batch.bootstrap_observation)
        td_targets = double_q_target(batch.reward, batch.discount, next_q, selector_q)
        gradients, info = jax.grad(self._loss, has_aux=True)(
            state.network.params, batch, td_targets, ctx
        )
        network = state.network.descend(gradients, ctx.hyper["learning_rate"], ctx)
        due = ctx.updates % ctx.hyper["target_update_interval"] == 0
        target = optax.incremental_update(network.params, state.target, due * ctx.hyper["polyak"])
        return DqnState(network, target), info

    def policy_params(self, state: DqnState) -> PyTree:
        """Return the online network's parameters."""
        return state.network.params

    def greedy(self, params: PyTree, observation: jax.Array) -> jax.Array:
        """Return argmax_a Q(s, a)."""
        return jnp.argmax(self.network.apply(params, observation), axis=-1)

    def value(self, state: DqnState, observation: jax.Array) -> jax.Array:
        """Return max_a Q(s, a)."""
        return self.network.apply(state.network.params, observation).max(axis=-1)

    def _loss(
        self, params: PyTree, batch: Batch, targets: jax.Array, ctx: Context
    ) -> tuple[jax.Array, UpdateInfo]:
        values = self.network.apply(params, batch.observation)
        taken = value_of_action(values, batch.action)
        loss = jnp.mean(batch.weight * (taken - targets) ** 2) / 2
        metrics = {"critic_loss": loss, "q_value": taken.mean(), "epsilon": _epsilon(ctx)}
        if "cloning_weight" in ctx.hyper:
            metrics["cloning_loss"] = jnp.mean(jax.nn.logsumexp(values, axis=-1) - taken)
            loss += cloning_penalty(metrics["cloning_loss"], taken, ctx)
        return loss, UpdateInfo(metrics, jnp.abs(taken - targets))


def _epsilon(ctx: Context) -> jax.Array:
    progress = jnp.minimum(ctx.updates / ctx.hyper["exploration_updates"], 1)
    return (1 - progress) * ctx.hyper["first_epsilon"] + progress * ctx.hyper["epsilon"]
