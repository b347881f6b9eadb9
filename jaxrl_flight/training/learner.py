"""An agent with its memory and normaliser, as pure pieces that know nothing of the environment."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp

from envs_jax import InputError
from jaxrl_flight.agents import build_agent
from jaxrl_flight.config import Config
from jaxrl_flight.config.plan import Plan
from jaxrl_flight.policy.controller import AgentController, PolicyParams
from jaxrl_flight.policy.normaliser import Moments, rescale, standardise
from jaxrl_flight.replay.drawing import Draw, Drawer
from jaxrl_flight.replay.n_step import Window, fold_window
from jaxrl_flight.replay.priorities import Priorities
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
        def including(moments: Moments | None, values: jax.Array) -> Moments | None:
            return None if moments is None else moments.including(values, rows.valid)

        return self._replace(
            observation_moments=including(self.observation_moments, rows.observation),
            reward_moments=including(self.reward_moments, rows.reward),
        )


class LearnerState(NamedTuple):
    learned: Learned
    carry: PyTree
    replay: Transition
    priorities: Priorities | None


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
        settings, num_envs = self.config.agent, self.plan.num_envs
        size = self.spaces.observation_size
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
        priorities = Priorities.empty(self.plan.replay_capacity) if settings.prioritised else None
        return LearnerState(learned, carry, self.replay.init(row), priorities)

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
        rows, priorities = self.rows_written(iteration), state.priorities
        if priorities is not None:
            priorities = priorities.with_new(self.replay.newest_slots(rows + 1), row.valid)
        return state._replace(
            learned=state.learned.having_seen(row),
            replay=self.replay.write(state.replay, row, rows),
            priorities=priorities,
        )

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

        def update(index: jax.Array, carried: tuple[PyTree, ...]) -> tuple[PyTree, ...]:
            agent_state, priorities, sums = carried
            now = _with_learning(state, agent_state, priorities)
            at_update = ctx._replace(updates=ctx.updates + index)
            *after, metrics = self._update(
                now, rows, jax.random.fold_in(key, index), inputs, at_update
            )
            return *after, jax.tree.map(jnp.add, sums, metrics)

        # A loop of no turns skips the warm-up's updates without the copies that `cond` makes.
        ready = ctx.offline | (rows >= self.plan.warmup_iterations) & has_experience
        count = jnp.where(ready, self.plan.updates_per_iteration, 0)
        start = (state.learned.agent, state.priorities, self.zero_metrics(state, inputs))
        agent_state, priorities, sums = jax.lax.fori_loop(0, count, update, start)
        return _with_learning(state, agent_state, priorities), sums, count

    def zero_metrics(self, state: LearnerState, inputs: Inputs) -> Metrics:
        """A zero for each metric that the agent reports."""

        def metrics(state: LearnerState) -> Metrics:
            one = jnp.int32(1)
            ctx = self._context(one, inputs.hyper)
            return self._update(state, one, jax.random.key(0), inputs, ctx)[2]

        return {name: jnp.zeros(()) for name in jax.eval_shape(metrics, state)}

    def _update(
        self, state: LearnerState, rows: jax.Array, key: jax.Array, inputs: Inputs, ctx: Context
    ) -> tuple[PyTree, Priorities | None, Metrics]:
        sample_key, update_key = jax.random.split(key)
        draw = self._drawer.draw(state.replay, state.priorities, inputs.data, rows, sample_key, ctx)
        batch = _as_batch(draw, state.learned, ctx.hyper)
        agent_state, info = self.agent.update(state.learned.agent, batch, update_key, ctx)
        if state.priorities is None:
            return agent_state, None, info.metrics
        if info.errors is None:
            raise InputError(
                f"{self.config.agent_name} reports no errors, so it cannot be prioritised"
            )
        priorities = state.priorities.with_errors(
            draw.slots, info.errors, ctx.hyper["priority_exponent"], kept=~draw.logged
        )
        return agent_state, priorities, info.metrics

    @property
    def _drawer(self) -> Drawer:
        return Drawer(self.replay, self.plan.batch_size, self.config.agent.n_step)

    def _context(self, iteration: jax.Array, hyper: Hyper) -> Context:
        plan = self.plan
        online = jnp.maximum(0, self.rows_written(iteration) - plan.warmup_iterations + 1)
        learning_iterations = jnp.minimum(iteration, plan.offline_iterations) + online
        return Context(
            hyper=hyper,
            updates=learning_iterations * plan.updates_per_iteration,
            decisions=self.rows_written(iteration),
            warming_up=(learning_iterations == 0) & (self.config.run.init_from is None),
            offline=iteration < plan.offline_iterations,
        )


def _with_learning(
    state: LearnerState, agent: PyTree, priorities: Priorities | None
) -> LearnerState:
    return state._replace(learned=state.learned._replace(agent=agent), priorities=priorities)


def _as_batch(draw: Draw, learned: Learned, hyper: Hyper) -> Batch:
    steps, usable = draw.window
    reward = steps.reward
    if "reward_clip" in hyper:
        clipped = jnp.clip(reward, -hyper["reward_clip"], hyper["reward_clip"])
        reward = jnp.where(steps.terminated, reward, clipped)
    steps = steps._replace(
        observation=standardise(steps.observation, learned.observation_moments),
        next_observation=standardise(steps.next_observation, learned.observation_moments),
        reward=rescale(reward, learned.reward_moments),
    )
    return fold_window(Window(steps, usable), hyper["gamma"])._replace(weight=draw.weights)
