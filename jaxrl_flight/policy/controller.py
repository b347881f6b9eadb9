"""A policy as a pure function, and the object that users call."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol, Self

import jax

from envs_jax import InputError
from jaxrl_flight.policy.filtering import empty_memory, filtered
from jaxrl_flight.policy.normaliser import Moments, standardise
from jaxrl_flight.policy.spaces import flatten_observation, observation_parts, to_env_units
from jaxrl_flight.types import Agent, PyTree, Spaces


class Controller(Protocol):
    """Anything that closes the loop: an agent's policy, or a classical baseline."""

    def initial_memory(self) -> PyTree:
        """What the controller remembers, as it stands at the start of an episode."""

    def step(
        self, params: PyTree, memory: PyTree, observation: jax.Array
    ) -> tuple[PyTree, jax.Array]:
        """The new memory, and the action for one raw observation in the environment's units."""


class PolicyParams(NamedTuple):
    agent: PyTree
    observation_moments: Moments | None


@dataclass(frozen=True)
class AgentController:
    """An agent's deterministic action, after the filter and the normaliser, and within bounds."""

    agent: Agent
    spaces: Spaces

    def initial_memory(self) -> PyTree:
        return empty_memory(self.spaces)

    def step(
        self, params: PolicyParams, memory: PyTree, observation: PyTree
    ) -> tuple[PyTree, jax.Array]:
        memory, seen = filtered(self.spaces, memory, flatten_observation(observation, self.spaces))
        return memory, to_env_units(self.greedy(params, seen), self.spaces)

    def greedy(self, params: PolicyParams, filtered_observation: jax.Array) -> jax.Array:
        """The action as the agent gives it."""
        observation = standardise(filtered_observation, params.observation_moments)
        # A policy must act the same on every device, so no reduced-precision products.
        with jax.default_matmul_precision("highest"):
            return self.agent.greedy(params.agent, observation)

    @property
    def transfers(self) -> bool:
        """Whether the agent can act for a task from its weights alone."""
        return hasattr(self.agent, "for_task")

    def for_task(self, params: PolicyParams, weights: jax.Array) -> PolicyParams:
        """The policy for these weights, or the same one if the agent cannot make use of them."""
        if not hasattr(self.agent, "for_task"):
            return params
        return params._replace(agent=self.agent.for_task(params.agent, weights))

    def compact(self, params: PolicyParams) -> tuple[Self, PolicyParams]:
        """The same policy in its smallest form, where the agent has one."""
        if not hasattr(self.agent, "compact"):
            return self, params
        agent, own = self.agent.compact(params.agent)
        return replace(self, agent=agent), params._replace(agent=own)

    def stored(self, params: PolicyParams) -> list[PolicyParams]:
        """The policies that the agent keeps of its earlier tasks, each on its own."""
        kept = self.agent.stored(params.agent) if hasattr(self.agent, "stored") else [params.agent]
        return [params._replace(agent=one) for one in kept]


class Policy:
    """A trained controller: `action = policy(observation)`, and `reset()` between episodes.

    Inside `jit`, `vmap` or `scan`, use the pure form
    `memory, action = policy.controller.step(policy.params, memory, observation)`.
    """

    def __init__(self, controller: AgentController, params: PyTree) -> None:
        self.controller = controller
        self.params = params
        self._step = jax.jit(controller.step)
        self.reset()

    def reset(self) -> None:
        """Clear the policy's memory, if it has any."""
        self._memory = self.controller.initial_memory()
        self._batch: tuple[int, ...] | None = None

    def __call__(self, observation: PyTree) -> jax.Array:
        """The deterministic action, in the environment's units. Leading axes are a batch."""
        parts = observation_parts(observation, self.controller.spaces)
        first = self.controller.spaces.observation_parts[0]
        batch = parts[first.name].shape[: parts[first.name].ndim - len(first.shape)]
        if self._memory is not None and self._batch not in (None, batch):
            raise InputError(
                f"the policy remembers a batch of shape {self._batch}, and this one's is {batch}. "
                "Call reset() first"
            )
        self._batch = batch
        self._memory, action = self._step(self.params, self._memory, parts)
        return action
