"""An agent with its memory, as three pure pieces that know nothing of the environment."""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxrl_flight.config.plan import Plan
from jaxrl_flight.replay.uniform import UniformReplay
from jaxrl_flight.types import Agent, Context, Hyper, Metrics, PyTree, Spaces, Transition


class LearnerState(NamedTuple):
    agent: PyTree
    carry: PyTree
    replay: Transition


@dataclass(frozen=True)
class Learner:
    """One iteration is `choose`, a step of the environments, `record`, then `learn`.

    `iteration` is always the number of iterations finished before this one.
    """

    agent: Agent
    spaces: Spaces
    plan: Plan

    @property
    def replay(self) -> UniformReplay:
        return UniformReplay(self.plan.replay_rows, self.plan.num_envs)

    def init(self, key: jax.Array, hyper: Hyper) -> LearnerState:
        num_envs = self.plan.num_envs
        agent_state, carry = self.agent.init(key, hyper)
        carry = jax.tree.map(lambda leaf: jnp.repeat(leaf[None], num_envs, axis=0), carry)
        observation = jnp.zeros((num_envs, *self.spaces.observation_shape))
        _, action, extras = jax.eval_shape(
            self.agent.act, agent_state, carry, observation, key, self._context(jnp.int32(0), hyper)
        )
        reward, flags = jnp.zeros(num_envs), jnp.zeros(num_envs, bool)
        row = Transition(observation, action, reward, observation, flags, flags, extras)
        return LearnerState(agent_state, carry, self.replay.init(row))

    def choose(
        self,
        state: LearnerState,
        observation: jax.Array,
        key: jax.Array,
        iteration: jax.Array,
        hyper: Hyper,
    ) -> tuple[LearnerState, jax.Array, PyTree]:
        """The state, an action in [-1, 1] for every environment, and extras to record."""
        ctx = self._context(iteration, hyper)
        carry, action, extras = self.agent.act(state.agent, state.carry, observation, key, ctx)
        return state._replace(carry=carry), action, extras

    def record(self, state: LearnerState, row: Transition, iteration: jax.Array) -> LearnerState:
        return state._replace(replay=self.replay.write(state.replay, row, iteration))

    def learn(
        self, state: LearnerState, key: jax.Array, iteration: jax.Array, hyper: Hyper
    ) -> tuple[LearnerState, Metrics, jax.Array]:
        """The state after this iteration's updates, the sums of their metrics, and their number."""
        ctx = self._context(iteration, hyper)

        def update(index: jax.Array, carried: tuple[PyTree, Metrics]) -> tuple[PyTree, Metrics]:
            agent_state, sums = carried
            sample_key, update_key = jax.random.split(jax.random.fold_in(key, index))
            batch = self.replay.sample(
                state.replay, iteration + 1, sample_key, self.plan.batch_size
            )
            agent_state, info = self.agent.update(
                agent_state, batch, update_key, ctx._replace(updates=ctx.updates + index)
            )
            return agent_state, jax.tree.map(jnp.add, sums, info.metrics)

        # A loop of no turns skips the warm-up's updates without the copies that `cond` makes.
        warm = iteration + 1 >= self.plan.warmup_iterations
        count = jnp.where(warm, self.plan.updates_per_iteration, 0)
        start = (state.agent, self.zero_metrics(state, hyper))
        agent_state, sums = jax.lax.fori_loop(0, count, update, start)
        return state._replace(agent=agent_state), sums, count

    def zero_metrics(self, state: LearnerState, hyper: Hyper) -> Metrics:
        """A zero for each metric that the agent reports."""

        def metrics(state: LearnerState) -> Metrics:
            key, one = jax.random.key(0), jnp.int32(1)
            batch = self.replay.sample(state.replay, one, key, self.plan.batch_size)
            return self.agent.update(state.agent, batch, key, self._context(one, hyper))[1].metrics

        return {name: jnp.zeros(()) for name in jax.eval_shape(metrics, state)}

    def _context(self, iteration: jax.Array, hyper: Hyper) -> Context:
        learning_iterations = jnp.maximum(0, iteration - self.plan.warmup_iterations + 1)
        return Context(
            hyper=hyper,
            updates=learning_iterations * self.plan.updates_per_iteration,
            warming_up=learning_iterations == 0,
        )
