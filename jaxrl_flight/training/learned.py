"""An agent's state with its normalisers, which turn stored transitions into what it learns from."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp

from jaxrl_flight.policy.normaliser import Moments, rescale, standardise
from jaxrl_flight.replay.drawing import Draw
from jaxrl_flight.replay.n_step import Window, fold_window
from jaxrl_flight.training.shard import WHOLE, Shard
from jaxrl_flight.types import Batch, Hyper, PyTree, Transition, select_rows


class Learned(NamedTuple):
    """What another run can start from."""

    agent: PyTree
    observation_moments: Moments | None
    reward_moments: Moments | None

    def having_seen(self, rows: Transition, shard: Shard = WHOLE) -> Self:
        def including(moments: Moments | None, values: jax.Array) -> Moments | None:
            return None if moments is None else moments.including(shard.joined(values), rows.valid)

        return self._replace(
            observation_moments=including(self.observation_moments, rows.observation),
            reward_moments=including(self.reward_moments, rows.reward),
        )

    def standardised(self, rows: Transition) -> Transition:
        return rows._replace(
            observation=standardise(rows.observation, self.observation_moments),
            next_observation=standardise(rows.next_observation, self.observation_moments),
        )

    def as_batch(self, draw: Draw, hyper: Hyper) -> Batch:
        steps, usable = draw.window

        def scaled(reward: jax.Array) -> jax.Array:
            if "reward_clip" in hyper:
                clipped = jnp.clip(reward, -hyper["reward_clip"], hyper["reward_clip"])
                reward = select_rows(steps.terminated, reward, clipped)
            return rescale(reward, self.reward_moments)

        reward, player_rewards = jax.tree.map(scaled, (steps.reward, steps.player_rewards))
        steps = self.standardised(steps)._replace(reward=reward, player_rewards=player_rewards)
        return fold_window(Window(steps, usable), hyper["gamma"])._replace(weight=draw.weights)
