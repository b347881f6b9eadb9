"""An agent with its memory and normaliser, as pure pieces that know nothing of the environment."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp

from jaxrl_flight.agents import build_agent
from jaxrl_flight.config import Config
from jaxrl_flight.config.plan import Plan
from jaxrl_flight.policy.controller import AgentController, PolicyParams
from jaxrl_flight.policy.normaliser import Moments, rescale, standardise
from jaxrl_flight.replay.n_step import Window, fold_window
from jaxrl_flight.replay.uniform import UniformReplay
from jaxrl_flight.types import (
    Agent,
    Batch,
    Context,
    Hyper,
    Metrics,
    PyTree,
    Spaces,
    Transition,
    select_rows,
)


class Inputs(NamedTuple):
    """What the loop reads and never changes. As arguments, they stay out of the compiled code."""

    hyper: Hyper
    data: Transition | None = None
    """Logged transitions in the order in which they happened, as [time, 1]."""


class Learned(NamedTuple):
    """What another run can start from."""

    agent: PyTree
    observation_moments: Moments | None
    reward_moments: Moments | None

    def having_seen(self, rows: Transition) -> Self:
        observations, rewards = self.observation_moments, self.reward_moments
        return self._replace(
            observation_moments=observations
            and observations.including(rows.observation, rows.valid),
            reward_moments=rewards and rewards.including(rows.reward, rows.valid),
        )


class LearnerState(NamedTuple):
    learned: Learned
    carry: PyTree
    replay: Transition


@dataclass(frozen=True)
class Learner:
    """One iteration is `choose`, a step of the environments, `record`, then `learn`.

    `iteration` is always the number of iterations finished before this one.
    """

    config: Config
    spaces: Spaces
    agent: Agent

    @classmethod
    def build(cls, config: Config, spaces: Spaces) -> Self:
        return cls(config, spaces, build_agent(config, spaces))

    @property
    def plan(self) -> Plan:
        return self.config.plan

    @property
    def replay(self) -> UniformReplay:
        return UniformReplay(self.plan.replay_rows, self.plan.num_envs)

    @property
    def controller(self) -> AgentController:
        return AgentController(self.agent, self.spaces)

    def policy_params(self, learned: Learned) -> PolicyParams:
        return PolicyParams(self.agent.policy_params(learned.agent), learned.observation_moments)

    def init(self, key: jax.Array, inputs: Inputs) -> LearnerState:
        settings, num_envs, size = (
            self.config.agent,
            self.plan.num_envs,
            self.spaces.observation_size,
        )
        agent_state, carry = self.agent.init(key, inputs.hyper)
        learned = Learned(
            agent_state,
            Moments.empty((size,)) if settings.normalise_observations else None,
            Moments.empty(()) if settings.normalise_rewards else None,
        )
        if inputs.data is not None:
            learned = learned.having_seen(jax.tree.map(lambda leaf: leaf[:, 0], inputs.data))
        carry = jax.tree.map(lambda leaf: jnp.repeat(leaf[None], num_envs, axis=0), carry)
        observation, ctx = jnp.zeros((num_envs, size)), self._context(jnp.int32(0), inputs.hyper)
        _, action, extras = jax.eval_shape(
            self.agent.act, agent_state, carry, observation, key, ctx
        )
        reward, flags = jnp.zeros(num_envs), jnp.zeros(num_envs, bool)
        valid = flags if self.config.on_host else None
        row = Transition(observation, action, reward, observation, flags, flags, extras, valid)
        return LearnerState(learned, carry, self.replay.init(row))

    def choose(
        self,
        state: LearnerState,
        observation: jax.Array,
        key: jax.Array,
        iteration: jax.Array,
        hyper: Hyper,
    ) -> tuple[LearnerState, jax.Array, PyTree]:
        """The state, the agent's action for every flat observation, and extras to record."""
        carry, action, extras = self.agent.act(
            state.learned.agent,
            state.carry,
            standardise(observation, state.learned.observation_moments),
            key,
            self._context(iteration, hyper),
        )
        return state._replace(carry=carry), action, extras

    def record(self, state: LearnerState, row: Transition, iteration: jax.Array) -> LearnerState:
        replay = self.replay.write(state.replay, row, self.rows_written(iteration))
        return state._replace(learned=state.learned.having_seen(row), replay=replay)

    def rows_written(self, iterations: jax.Array) -> jax.Array:
        return jnp.maximum(0, iterations - self.plan.offline_iterations)

    def learn(
        self,
        state: LearnerState,
        key: jax.Array,
        iteration: jax.Array,
        inputs: Inputs,
        has_experience: jax.Array | bool = True,
    ) -> tuple[LearnerState, Metrics, jax.Array]:
        """The state after this iteration's updates, the sums of their metrics, and their number."""
        ctx, rows = self._context(iteration, inputs.hyper), self.rows_written(iteration + 1)

        def update(index: jax.Array, carried: tuple[PyTree, Metrics]) -> tuple[PyTree, Metrics]:
            agent_state, sums = carried
            sample_key, update_key = jax.random.split(jax.random.fold_in(key, index))
            batch = self._batch(state, rows, sample_key, inputs)
            agent_state, info = self.agent.update(
                agent_state, batch, update_key, ctx._replace(updates=ctx.updates + index)
            )
            return agent_state, jax.tree.map(jnp.add, sums, info.metrics)

        # A loop of no turns skips the warm-up's updates without the copies that `cond` makes.
        ready = ctx.offline | (rows >= self.plan.warmup_iterations) & has_experience
        count = jnp.where(ready, self.plan.updates_per_iteration, 0)
        start = (state.learned.agent, self.zero_metrics(state, inputs))
        agent_state, sums = jax.lax.fori_loop(0, count, update, start)
        return state._replace(learned=state.learned._replace(agent=agent_state)), sums, count

    def zero_metrics(self, state: LearnerState, inputs: Inputs) -> Metrics:
        """A zero for each metric that the agent reports."""

        def metrics(state: LearnerState) -> Metrics:
            key, one = jax.random.key(0), jnp.int32(1)
            batch, ctx = self._batch(state, one, key, inputs), self._context(one, inputs.hyper)
            return self.agent.update(state.learned.agent, batch, key, ctx)[1].metrics

        return {name: jnp.zeros(()) for name in jax.eval_shape(metrics, state)}

    def _batch(self, state: LearnerState, rows: jax.Array, key: jax.Array, inputs: Inputs) -> Batch:
        hyper, data, learned = inputs.hyper, inputs.data, state.learned
        size, length = self.plan.batch_size, self.config.agent.n_step
        steps, usable = self.replay.sample(state.replay, rows, key, size, length)
        if data is not None:
            count = len(data.reward)
            logged = UniformReplay(count, 1).sample(
                data, jnp.int32(count), jax.random.fold_in(key, 2**31), size, length
            )
            share = jnp.where(rows == 0, 1, hyper.get("data_share", 0.0))
            chosen = jnp.broadcast_to(jnp.arange(size) + 0.5 < share * size, (length, size))
            steps, usable = select_rows(chosen, logged, Window(steps, usable))

        reward = steps.reward
        if "reward_clip" in hyper:
            clipped = jnp.clip(reward, -hyper["reward_clip"], hyper["reward_clip"])
            reward = jnp.where(steps.terminated, reward, clipped)
        steps = steps._replace(
            observation=standardise(steps.observation, learned.observation_moments),
            next_observation=standardise(steps.next_observation, learned.observation_moments),
            reward=rescale(reward, learned.reward_moments),
        )
        return fold_window(Window(steps, usable), hyper["gamma"])

    def _context(self, iteration: jax.Array, hyper: Hyper) -> Context:
        plan = self.plan
        online = jnp.maximum(0, self.rows_written(iteration) - plan.warmup_iterations + 1)
        learning_iterations = jnp.minimum(iteration, plan.offline_iterations) + online
        return Context(
            hyper=hyper,
            updates=learning_iterations * plan.updates_per_iteration,
            warming_up=(learning_iterations == 0) & (self.config.run.init_from is None),
            offline=iteration < plan.offline_iterations,
        )
