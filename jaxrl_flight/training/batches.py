"""Normalise stored transitions, and turn a sample of them into the batch of an update."""

import jax
import jax.numpy as jnp

from jaxrl_flight.policy.normaliser import Moments, rescale, standardise
from jaxrl_flight.pytrees import select_rows
from jaxrl_flight.replay.buffer import Sample
from jaxrl_flight.replay.n_step import Window, fold_window
from jaxrl_flight.training.shard import WHOLE, Shard
from jaxrl_flight.training.state import TrainState
from jaxrl_flight.types import Batch, Hyper, Transition


def update_normalisers(state: TrainState, steps: Transition, shard: Shard = WHOLE) -> TrainState:
    """Return the state with `steps` added to its running observation and reward statistics."""

    def update(moments: Moments | None, values: jax.Array) -> Moments | None:
        return None if moments is None else moments.update(shard.gather(values), steps.valid)

    return state._replace(
        observation_moments=update(state.observation_moments, steps.observation),
        reward_moments=update(state.reward_moments, steps.reward),
    )


def standardise_observations(steps: Transition, moments: Moments | None) -> Transition:
    """Standardise the observation and next observation of transitions by running `moments`."""
    return steps._replace(
        observation=standardise(steps.observation, moments),
        next_observation=standardise(steps.next_observation, moments),
    )


def scale_rewards(
    rewards: jax.Array, terminated: jax.Array, moments: Moments | None, hyper: Hyper
) -> jax.Array:
    """Clip rewards to ±`hyper["reward_clip"]`, then divide them by their running RMS.

    Terminal rewards are not clipped. Without that key, or without `moments`, the respective step is
    skipped.
    """
    if "reward_clip" in hyper:
        clipped = jnp.clip(rewards, -hyper["reward_clip"], hyper["reward_clip"])
        rewards = select_rows(terminated, rewards, clipped)
    return rescale(rewards, moments)


def make_batch(state: TrainState, sample: Sample, hyper: Hyper, keeps_steps: bool = False) -> Batch:
    """Turn a replay sample into a `Batch` of normalised transitions with n-step returns."""
    steps, usable = sample.window
    reward, player_rewards = jax.tree.map(
        lambda rewards: scale_rewards(rewards, steps.terminated, state.reward_moments, hyper),
        (steps.reward, steps.player_rewards),
    )
    steps = standardise_observations(steps, state.observation_moments)
    steps = steps._replace(reward=reward, player_rewards=player_rewards)
    batch = fold_window(Window(steps, usable), hyper["gamma"], keeps_steps)
    return batch._replace(weight=sample.weights)
