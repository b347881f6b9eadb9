"""What an agent may do beyond the five functions of `Agent`. It need inherit from none of these."""

from collections.abc import Mapping
from typing import Any, Protocol, runtime_checkable

import jax
from jax.typing import ArrayLike

from jaxrl_flight.config.requirements import Requirements
from jaxrl_flight.types import Agent, Context, Hyper, PyTree, Spaces, Transition


@runtime_checkable
class Recurrent(Protocol):
    """An agent whose policy has memory, such as a recurrent network or an observer.

    `policy_step` takes the place of `greedy` in evaluation, `load`, margins and exports. In
    training, the `carry` of `act` is the memory, with a leading axis of environments, and the loop
    resets it at each episode's end. To learn with it, return it among the extras of `act`.
    """

    def initial_memory(self) -> PyTree:
        """Return the policy's memory at an episode's start: float32 zeros, with no batch axis."""

    def policy_step(
        self, params: PyTree, memory: PyTree, observation: jax.Array
    ) -> tuple[PyTree, jax.Array]:
        """Return the policy's next memory and deterministic action. Leading axes are a batch."""


@runtime_checkable
class ObservesSteps(Protocol):
    """An agent with a hook that sees each transition before the replay buffer stores it."""

    def observe(
        self, state: PyTree, carry: PyTree, transition: Transition, key: jax.Array, ctx: Context
    ) -> tuple[PyTree, PyTree, PyTree]:
        """Process each environment's newest transition, whose observations are normalised.

        Returns the agent's state, its carry, and the extras to store in place of those from `act`.
        """


@runtime_checkable
class StartsTasks(Protocol):
    """An agent with a hook that runs at the start of each task in a multi-task run."""

    def start_task(
        self, state: PyTree, carry: PyTree, key: jax.Array, ctx: Context
    ) -> tuple[PyTree, PyTree]:
        """Prepare the agent for the new task in `ctx.task`, and return its state and carry."""


@runtime_checkable
class Transfers(Protocol):
    """An agent that can act for reward weights that it has not trained on (zero-shot transfer)."""

    def for_task(self, params: PyTree, weights: jax.Array) -> PyTree:
        """Return the policy's parameters for the reward `weights` · features."""


@runtime_checkable
class StoresPolicies(Protocol):
    """An agent that keeps a policy for each earlier task of a multi-task run."""

    def stored(self, params: PyTree) -> list[PyTree]:
        """List the parameters of the policy that the agent keeps for each earlier task."""


@runtime_checkable
class Compacts(Protocol):
    """An agent whose policy has a smaller form for export."""

    def compact(self, params: PyTree) -> tuple[Agent, PyTree]:
        """Return a smaller agent and its parameters, with the same deterministic actions."""


@runtime_checkable
class EstimatesValue(Protocol):
    """An agent with a value function, which the conformance suite checks against known answers."""

    def value(self, state: PyTree, observation: jax.Array) -> jax.Array:
        """Return the agent's estimate of the expected return from each observation."""


@runtime_checkable
class ForecastsReturns(Protocol):
    """An agent with a distributional critic, whose calibration `evaluate` reports."""

    def forecast(
        self, state: PyTree, observation: jax.Array, levels: ArrayLike, key: jax.Array, hyper: Hyper
    ) -> tuple[jax.Array, jax.Array, jax.Array]:
        """Sample an action, and predict the distribution of the return that follows it.

        Returns the exploring action, its entropy bonus, and the return's quantiles at the
        probabilities `levels`.
        """


@runtime_checkable
class ChecksMetrics(Protocol):
    """An agent that can stop a training run when its logged metrics show a fault."""

    def fault(self, metrics: Mapping[str, float]) -> str | None:
        """Check one row of metrics.csv, and return a reason to stop training, or None."""


@runtime_checkable
class UsesDynamics(Protocol):
    """An agent that simulates the gymnax environment itself, as for gradients through it.

    Its state's shapes must still follow from its settings and its `spaces`, which a checkpoint
    stores, since a policy is loaded without its environment.
    """

    @property
    def spaces(self) -> Spaces:
        """The spaces of its policy, which may lack the environment's observation filter."""

    def for_environment(self, env: Any, params: PyTree, requirements: Requirements) -> Any:
        """Return the agent that trains on this environment. `requirements` are the user's."""

    def with_env_params(self, params: PyTree) -> Any:
        """Return the agent with other parameters of that environment, which may be traced."""


@runtime_checkable
class Designs(Protocol):
    """An agent that designs to requirements, and whose policy is the best that has passed them."""

    def default_requirements(self, env: Any) -> Requirements:
        """Return what it designs for on a tracking environment, unless the user says otherwise."""

    @property
    def cost_weights(self) -> tuple[float, float]:
        """The weights of the activity and of a step's tail in its cost, which baselines get too."""
