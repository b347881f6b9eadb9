"""Step a batch of gymnax environments, holding each action and keeping score of episodes."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl_flight.policy.controller import to_env_units
from jaxrl_flight.types import PyTree, Spaces, Transition


class CollectorState(NamedTuple):
    """Each field has a leading axis of environments."""

    env: PyTree
    observation: jax.Array
    episode_return: jax.Array
    episode_length: jax.Array


class EpisodeSums(NamedTuple):
    """Totals over whole episodes that have ended."""

    number: jax.Array
    returns: jax.Array
    lengths: jax.Array
    terminations: jax.Array


def spaces_of(env: Any, params: PyTree) -> Spaces:
    actions = env.action_space(params)
    low, high = (np.broadcast_to(bound, actions.shape) for bound in (actions.low, actions.high))
    shape = tuple(env.observation_space(params).shape)
    return Spaces(shape, tuple(low.ravel().tolist()), tuple(high.ravel().tolist()))


@dataclass(frozen=True)
class Collector:
    env: Any
    params: PyTree
    spaces: Spaces
    num_envs: int
    action_hold: int
    stagger_iterations: int = 0
    """Over so many first iterations each environment is reset once, one after another."""

    def init(self, key: jax.Array) -> CollectorState:
        keys = jax.random.split(key, self.num_envs)
        observation, env_state = jax.vmap(self.env.reset, (0, None))(keys, self.params)
        zeros = jnp.zeros(self.num_envs)
        return CollectorState(env_state, observation, zeros, zeros)

    def step(
        self, state: CollectorState, action: jax.Array, key: jax.Array, iteration: jax.Array
    ) -> tuple[CollectorState, Transition, EpisodeSums]:
        """Apply one action in [-1, 1] to each environment, until the hold or the episode ends."""
        step_key, stagger_key = jax.random.split(key)
        keys = jax.random.split(step_key, (self.num_envs, self.action_hold))
        state, row = jax.vmap(self._hold)(state, action, keys)
        ended = row.terminated | row.truncated
        scores = (1.0, state.episode_return, state.episode_length, row.terminated)
        sums = EpisodeSums(*(jnp.sum(jnp.where(ended, score, 0.0)) for score in scores))
        state = state._replace(
            episode_return=jnp.where(ended, 0.0, state.episode_return),
            episode_length=jnp.where(ended, 0.0, state.episode_length),
        )
        if self.stagger_iterations:
            turns = jnp.linspace(0, self.stagger_iterations, self.num_envs, endpoint=False)
            cut = turns.astype(jnp.int32) == iteration
            state = jax.lax.cond(
                iteration < self.stagger_iterations,
                lambda: jax.vmap(_choose)(cut, self.init(stagger_key), state),
                lambda: state,
            )
            row = row._replace(truncated=row.truncated | cut)
        return state, row, sums

    def _hold(
        self, state: CollectorState, action: jax.Array, keys: jax.Array
    ) -> tuple[CollectorState, Transition]:
        env_action = to_env_units(action, self.spaces)

        def substep(
            before: tuple[CollectorState, Transition], key: jax.Array
        ) -> tuple[tuple[CollectorState, Transition], None]:
            state, row = before
            observation, env_state, reward, terminated, truncated, info = self.env.step(
                key, state.env, env_action, self.params
            )
            after = (
                state._replace(
                    env=env_state,
                    observation=observation,
                    episode_return=state.episode_return + reward,
                    episode_length=state.episode_length + 1,
                ),
                row._replace(
                    reward=row.reward + reward,
                    next_observation=info["final_observation"],
                    terminated=terminated,
                    truncated=truncated,
                ),
            )
            return _choose(row.terminated | row.truncated, before, after), None

        no = jnp.array(False)
        row = Transition(state.observation, action, jnp.zeros(()), state.observation, no, no)
        return jax.lax.scan(substep, (state, row), keys)[0]


def _choose(first: jax.Array, one: PyTree, other: PyTree) -> PyTree:
    return jax.tree.map(lambda a, b: jnp.where(first, a, b), one, other)
