"""The one loop: act, step, store, then sample and update."""

from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp

from envs_jax.registry import build
from jaxrl_flight.agents import build_agent
from jaxrl_flight.config import Config
from jaxrl_flight.policy.controller import AgentController
from jaxrl_flight.training.collector import Collector, CollectorState, spaces_of
from jaxrl_flight.training.keys import Stream, iteration_key, stream_key
from jaxrl_flight.training.learner import Learner, LearnerState
from jaxrl_flight.training.tally import Tally
from jaxrl_flight.types import Hyper, PyTree


class TrainState(NamedTuple):
    """Everything that a run needs to go on."""

    iteration: jax.Array
    """Iterations finished. It depends on no key, so it stays outside a `vmap` over seeds."""
    key: jax.Array
    learner: LearnerState
    collector: CollectorState
    tally: Tally
    diverged_at: jax.Array
    """The first iteration, counted from 1, that met a NaN or an infinity; 0 if none has."""


# For `in_axes` and `out_axes`, where a state with several seeds goes through `vmap`.
SEED_AXES = TrainState(None, 0, 0, 0, 0, 0)  # type: ignore[arg-type]


@dataclass(frozen=True)
class Loop:
    """Pure functions for one seed."""

    learner: Learner
    collector: Collector

    @classmethod
    def from_config(cls, config: Config) -> Self:
        env, params = build(config.env_name, config.env)
        spaces, plan = spaces_of(env, params), config.plan
        # In lockstep, a replay shorter than an episode would hold only one phase of it.
        episode_rows = int(params.max_steps_in_episode) // plan.action_hold
        stagger = episode_rows if plan.num_envs > 1 and plan.replay_rows < episode_rows else 0
        return cls(
            Learner(build_agent(config, spaces), spaces, plan),
            Collector(env, params, spaces, plan.num_envs, plan.action_hold, stagger),
        )

    @property
    def controller(self) -> AgentController:
        return AgentController(self.learner.agent, self.learner.spaces)

    def policy_params(self, state: TrainState) -> PyTree:
        """The parameters of `controller`."""
        return self.learner.agent.policy_params(state.learner.agent)

    def init(self, key: jax.Array, hyper: Hyper) -> TrainState:
        learner_key, collector_key = jax.random.split(stream_key(key, Stream.INIT))
        learner = self.learner.init(learner_key, hyper)
        return TrainState(
            iteration=jnp.int32(0),
            key=key,
            learner=learner,
            collector=self.collector.init(collector_key),
            tally=Tally.empty(self.learner.zero_metrics(learner, hyper)),
            diverged_at=jnp.int32(0),
        )

    def advance(self, state: TrainState, until: jax.Array, hyper: Hyper) -> TrainState:
        """Iterate until `until` iterations are finished. One compilation serves any stretch."""
        state = jax.lax.while_loop(
            lambda state: state.iteration < until, lambda state: self._iterate(state, hyper), state
        )
        # The losses show bad parameters one update late, which would miss the last update.
        return _noting_divergence(state, state.learner.agent)

    def _iterate(self, state: TrainState, hyper: Hyper) -> TrainState:
        iteration = state.iteration
        act_key, env_key, learn_key = jax.random.split(iteration_key(state.key, iteration), 3)
        learner, action, extras = self.learner.choose(
            state.learner, state.collector.observation, act_key, iteration, hyper
        )
        collector, row, episodes = self.collector.step(state.collector, action, env_key, iteration)
        learner = self.learner.record(learner, row._replace(extras=extras), iteration)
        learner, metrics, updates = self.learner.learn(learner, learn_key, iteration, hyper)
        state = state._replace(
            iteration=iteration + 1,
            learner=learner,
            collector=collector,
            tally=state.tally.plus(Tally(episodes, updates, metrics)),
        )
        return _noting_divergence(state, (row, metrics))


def _noting_divergence(state: TrainState, values: PyTree) -> TrainState:
    finite = reduce(jnp.logical_and, (jnp.isfinite(leaf).all() for leaf in jax.tree.leaves(values)))
    first = ~finite & (state.diverged_at == 0)
    return state._replace(diverged_at=jnp.where(first, state.iteration, state.diverged_at))


def default_hyper(config: Config) -> dict[str, jax.Array]:
    """The config's traced settings as arrays."""
    return {
        name: jnp.asarray(value, jnp.float32 if isinstance(value, float) else jnp.int32)
        for name, value in config.agent.traced().items()
    }
