"""PPO with a recurrent policy, trained by truncated backpropagation through time."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import distrax
import jax
import jax.numpy as jnp
import numpy as np

from jaxrl_flight.agents.a2c.agent import Actor, ActorCriticState
from jaxrl_flight.agents.ppo.agent import Ppo
from jaxrl_flight.agents.ppo.spec import PpoSettings
from jaxrl_flight.pytrees import select_rows
from jaxrl_flight.types import Batch, Context, PyTree


class Remembered(NamedTuple):
    """The extras that recurrent PPO stores with a transition."""

    before_tanh: jax.Array | None
    memory: jax.Array
    """From before the transition's observation."""


@dataclass(frozen=True)
class RecurrentPpo(Ppo):
    """PPO whose actor and critic share a GRU. A sample in a minibatch is a sequence of steps."""

    settings: PpoSettings

    def initial_memory(self) -> jax.Array:
        """Return the GRU's state at an episode's start."""
        return jnp.zeros(self.settings.memory_size, jnp.float32)

    def policy_step(
        self, params: Actor, memory: jax.Array, observation: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        """Return the GRU's next state, and the deterministic action."""
        memory, features = self.torso.apply(params.torso, memory, observation)
        return memory, self._best_action(params, features)

    def act(
        self,
        state: ActorCriticState,
        carry: Any,
        observation: jax.Array,
        key: jax.Array,
        ctx: Context,
    ) -> tuple[jax.Array, jax.Array, Remembered]:
        """Sample actions, and return `(memory, action, extras)`. The carry is the memory."""
        memory, features = self.torso.apply(state.actor.params.torso, carry, observation)
        action, before_tanh = self._sample(state.actor.params, features, key)
        return memory, action, Remembered(before_tanh, carry)

    def _init_torso(self, key: jax.Array, observation: jax.Array) -> PyTree:
        return self.torso.init(key, self.initial_memory()[None], observation)

    def _features(self, torso: PyTree, observation: jax.Array) -> jax.Array:
        """At an episode's start."""
        memory = jnp.zeros((*observation.shape[:-1], self.settings.memory_size), jnp.float32)
        return self.torso.apply(torso, memory, observation)[1]

    def _rollout_features(self, torso: PyTree, batch: Batch) -> jax.Array:
        memory, features = self.torso.apply(torso, batch.extras.memory, batch.observation)
        _, following = self.torso.apply(torso, memory, batch.next_observation)
        # A memory can count steps, and no value is ever learned for one past the time limit.
        return jnp.stack([features, select_rows(batch.truncated, features, following)])

    def _as_samples(self, leaf: jax.Array) -> jax.Array:
        """Cut [time, environment] into [sequence, step]. The last two cuts may overlap."""
        length = min(self.settings.sequence_length, len(leaf))
        starts = np.minimum(np.arange(0, len(leaf), length), len(leaf) - length)
        sequences = jnp.swapaxes(leaf[starts[:, None] + np.arange(length)], 1, 2)
        return sequences.reshape(-1, *sequences.shape[2:])

    def _sample_features(self, torso: PyTree, batch: Batch) -> jax.Array:
        """Run the GRU along each sequence, from the memory that the rollout had at its start."""

        def step(carried: tuple[jax.Array, jax.Array], row: Batch) -> tuple[Any, jax.Array]:
            memory, is_broken = carried
            memory = select_rows(is_broken, row.extras.memory, memory)
            memory, features = self.torso.apply(torso, memory, row.observation)
            return (memory, row.terminated | row.truncated | (row.weight == 0)), features

        rows = jax.tree.map(lambda leaf: jnp.swapaxes(leaf, 0, 1), batch)
        start = rows.extras.memory[0], jnp.zeros_like(rows.terminated[0])
        return jnp.swapaxes(jax.lax.scan(step, start, rows)[1], 0, 1)

    def _log_probs(self, policy: distrax.Distribution, batch: Batch) -> jax.Array:
        return super()._log_probs(policy, batch._replace(extras=batch.extras.before_tanh))
