"""What passes between an agent and the loop."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import jax
import numpy as np

from envs_jax.filters import ObservationFilter

PyTree = Any
# A flax module. Its own annotations make the result of `apply` a union that nothing can use.
Network = Any
Hyper = Mapping[str, jax.Array]
Metrics = dict[str, jax.Array]
_ON_ONE_DEVICE = jax.tree_util.Partial(lambda values: values)


class ObservationPart(NamedTuple):
    """The name, shape and encoding of one array in a possibly nested observation."""

    name: str
    """The part's keys in a dict or tuple, joined by slashes. Empty for a plain observation."""
    shape: tuple[int, ...]
    categories: int = 0
    """For a discrete part, which is one-hot, its number of values from `first_category`; else 0."""
    first_category: int = 0
    offset: tuple[float, ...] = ()
    """Values subtracted from the part's entries before the cast to float32, if any."""

    @property
    def size(self) -> int:
        """The number of entries that this part takes in the flattened observation."""
        return self.categories or math.prod(self.shape)


class LawSizes(NamedTuple):
    """The sizes of a control law that is built on a model of its plant."""

    states: int
    """Of its linear feedback."""
    model_states: int
    """Of the model that it steers to the command. 0 if it has none."""
    readings: int
    outputs: int
    points: int
    """The operating points between which its gains are scheduled."""


@dataclass(frozen=True)
class Spaces:
    """An environment's observation and action spaces, as plain numbers that a checkpoint can hold.

    An agent sees an observation as one flat vector, with the parts in the order given here.
    Its action is a vector in [-1, 1] or, if `discrete`, an integer from 0.
    """

    observation_parts: tuple[ObservationPart, ...]
    action_shape: tuple[int, ...]
    action_low: tuple[float, ...]
    action_high: tuple[float, ...]
    discrete: bool = False
    feature_size: int = 0
    """The length of `info["features"]`, of which the reward is a weighted sum; 0 without it."""
    num_players: int = 0
    """If above zero, the observation and the action each have a leading axis of this length."""
    filter: ObservationFilter | None = None
    """The policy's fixed observation filter, between the flat observation and the agent."""
    action_dtype: str = "float32"
    """The dtype of a continuous action, as the environment takes it."""
    dt_s: float | None = None
    """The time between two steps, if the environment says so."""
    observation_names: tuple[str, ...] = ()
    """The environment's own name for each entry of a raw observation, if it has names."""
    action_names: tuple[str, ...] = ()
    """The environment's own name for each entry of an action, if it has names."""
    law: LawSizes | None = None
    """For a policy that is built on a model of the plant, its sizes."""

    @property
    def designed_dt_s(self) -> float | None:
        """The sample time that the policy's filter or control law holds for, if it has either."""
        if self.filter:
            return self.filter.dt_s
        return self.dt_s if self.law else None

    @property
    def flat_size(self) -> int:
        """The length of a flattened observation, before any filter."""
        return sum(part.size for part in self.observation_parts)

    @property
    def offsets(self) -> np.ndarray:
        """The offset that is subtracted from each entry of the flattened observation."""
        parts = self.observation_parts
        return np.concatenate([np.array(one.offset or [0] * one.size, float) for one in parts])

    @property
    def observation_size(self) -> int:
        """The length of the observation vector that the agent gets, after any filter."""
        return self.filter.size if self.filter else self.flat_size

    @property
    def action_size(self) -> int:
        """The length of an action vector, or the number of discrete actions."""
        if self.discrete:
            return int(self.action_high[0] - self.action_low[0]) + 1
        return len(self.action_low)


class Transition(NamedTuple):
    """One agent step: (s, a, r, s′), with how the episode ended if it did."""

    observation: jax.Array
    action: jax.Array
    """The action as the agent gave it, before scaling to the environment's bounds."""
    reward: jax.Array
    """Summed over the steps for which the action was repeated."""
    next_observation: jax.Array
    """The true next observation, also where the environment has since been reset."""
    terminated: jax.Array
    """The episode came to a true end, after which nothing is earned."""
    truncated: jax.Array
    """The episode was cut off by its time limit, so the value is still bootstrapped."""
    extras: PyTree = None
    """What the agent's `act` returned to be stored with the transition."""
    valid: jax.Array | None = None
    """False where a real machine gave a non-finite value. None where that cannot happen."""
    features: jax.Array | None = None
    """The reward's features, summed over the action repeat. None in a run that uses none."""
    player_rewards: jax.Array | None = None
    """Each player's `info["rewards"]`, summed over the action repeat. None with one player."""


class Batch(NamedTuple):
    """Normalised transitions for one update, whose target is reward + discount · V(bootstrap).

    The leading axis is the batch. An on-policy agent gets two: [time, environment].
    """

    observation: jax.Array
    action: jax.Array
    reward: jax.Array
    """The discounted sum of up to `n_step` rewards."""
    discount: jax.Array
    """γ^m for the m rewards in `reward`, or 0 if the episode terminated."""
    bootstrap_observation: jax.Array
    """The observation after the last step of the n-step return."""
    next_observation: jax.Array
    """The observation after the first step of the n-step return."""
    terminated: jax.Array
    """Whether the episode terminated at `next_observation`."""
    weight: jax.Array
    """Each row's weight in the loss: ones, or importance weights under prioritised replay."""
    extras: PyTree = None
    bootstrap_extras: PyTree = None
    """The extras of the step that led to `bootstrap_observation`."""
    features: Any = None
    """The reward's features, summed and discounted as `reward` is."""
    truncated: Any = None
    """Whether the episode was cut off at `next_observation`."""
    player_rewards: Any = None
    """Each player's reward, for the first step alone."""
    steps: Any = None
    """If the agent's settings have `needs_steps`, the `Transition`s of each n-step return, as
    [step, batch]. Their `valid` is false after the episode's end and the newest transition."""


class Task(NamedTuple):
    """The current task of a sequence, whose reward is `weights` · features."""

    earlier_tasks: jax.Array
    weights: jax.Array
    """The features' weights in the reward: the true ones, or those fitted so far."""
    weights_settle: jax.Array
    """True at one agent step of the task: the first at which `weights` can be relied on."""


class Context(NamedTuple):
    """The hyperparameters, counters and current task that the training loop passes to an agent.

    The counters are the same for all seeds.
    """

    hyper: Hyper
    """The agent's traced hyperparameters, by name."""
    updates: jax.Array
    """Updates made before this call."""
    decisions: jax.Array
    """The agent steps that each environment has made before this call."""
    warming_up: jax.Array
    """The agent has learned nothing yet, in this run or in one that it started from."""
    offline: jax.Array
    """The batch is logged data, and the environment has not been stepped yet."""
    task: Any = None
    """A `Task`, in a sequence of them or for an agent that needs features."""
    mean: Callable[[PyTree], PyTree] = _ON_ONE_DEVICE
    """Averages over data-parallel devices. Whatever an update changes must go through it, as
    gradients do in `Trainable.descend`."""
    online_updates: jax.Array | int = 0
    """The number of updates made since offline pre-training ended."""

    def averaged(self) -> "Context":
        """Return a context whose `mean` over devices does nothing, for values averaged already."""
        return self._replace(mean=_ON_ONE_DEVICE)


class UpdateInfo(NamedTuple):
    """The metrics and TD errors that `Agent.update` returns beside the agent's new state."""

    metrics: Metrics
    """Scalars. One that is not finite stops the run."""
    errors: jax.Array | None = None
    """Each row's temporal-difference error, which prioritised replay needs."""


class Agent(Protocol):
    """The interface of an RL algorithm: five pure functions over a pytree of state.

    An agent owns no training loop, replay buffer or file, and is built as `factory(settings,
    spaces)`. Observations come flat and normalised, with a leading axis of environments or of the
    batch; in `greedy`, with any leading axes or none. `jaxrl_flight.hooks` declares optional
    methods, such as those of a recurrent policy.
    """

    def init(self, key: jax.Array, hyper: Hyper) -> tuple[PyTree, PyTree]:
        """Return the agent's initial state, and the initial carry of one environment.

        The carry is what `act` keeps from one step to the next, such as exploration noise, or None.
        `hyper` holds the traced hyperparameters by name.
        """

    def act(
        self, state: PyTree, carry: PyTree, observation: jax.Array, key: jax.Array, ctx: Context
    ) -> tuple[PyTree, jax.Array, PyTree]:
        """Choose an exploring action for each environment, and return `(carry, action, extras)`.

        The carry is passed to the next call. The extras, such as log probabilities, are stored with
        the transition and come back in `Batch.extras`.
        """

    def update(
        self, state: PyTree, batch: Batch, key: jax.Array, ctx: Context
    ) -> tuple[PyTree, UpdateInfo]:
        """Learn from one batch, and return the agent's new state with its metrics and TD errors."""

    def policy_params(self, state: PyTree) -> PyTree:
        """Return the part of the agent's state that `greedy` needs, which a saved policy holds."""

    def greedy(self, params: PyTree, observation: jax.Array) -> jax.Array:
        """Return the deterministic action for an observation, as evaluation and export use it."""
