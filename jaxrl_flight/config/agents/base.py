"""The settings that the training loop reads, for on-policy and off-policy agents.

Every float is traced, as is an integer marked `TRACED`: it reaches the agent as an array in
`ctx.hyper`, so that one compilation serves all its values. A setting that is None is absent from
`ctx.hyper`. The rest fix shapes or structure.

A subclass that only changes a field's default inherits its help.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, fields
from typing import Annotated, ClassVar, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from envs_jax.settings import InputError, Settings

TRACED = "traced"

Share = Annotated[float, Field(gt=0, le=1)]
Probability = Annotated[float, Field(ge=0, le=1)]
UpdateCount = Annotated[int, Field(ge=1, lt=2**31), TRACED]
Size = Annotated[int, Field(ge=1, le=4096)]
Widths = Annotated[tuple[Size, ...], Field(min_length=1)]
BatchSize = Annotated[int, Field(ge=1, le=2**20)]
ReturnLength = Annotated[int, Field(ge=1, le=256)]
RolloutSize = Annotated[int, Field(ge=1, le=2**26)]
RolloutLength = Annotated[int, Field(ge=1, le=2**20)]


@dataclass(frozen=True, kw_only=True)
class AgentSettings(Settings):
    """The base class of every agent's settings.

    An agent whose settings derive directly from this class learns online, from each step.
    """

    needs_features: ClassVar[bool] = False
    """It learns from `info["features"]`, and acts on `ctx.task.weights`."""
    needs_steps: ClassVar[bool] = False
    """Its targets need each step of an n-step return, which it gets in `Batch.steps`."""
    has_players: ClassVar[bool] = False
    """It takes a multi-agent environment."""
    simulates: ClassVar[bool] = False
    """Each update simulates `num_envs` rollouts of its own, and logs their `simulated_steps`."""
    dependents: ClassVar[Mapping[str, tuple[str, ...]]] = {}
    """For a setting, those derived from it. Their stored values are dropped when it changes."""

    action_hold: Size = 1
    """Action repeat: environment steps per agent step in training. Evaluation repeats none."""
    normalise_observations: bool = True
    """Standardise observations by their running mean and variance, saved with the policy."""
    normalise_rewards: bool = True
    """Divide rewards by their running root mean square. Reported returns are not scaled."""
    reward_clip: PositiveFloat | None = None
    """Clip rewards to ± this for learning, except on a terminal step. None: no clipping."""
    gamma: Probability = 0.99
    """Discount factor γ per agent step."""
    decay_updates: UpdateCount = 30_000
    """Length of the learning rate's cosine decay, in updates. By default, training ends there."""
    final_rate_share: Share = 0.05
    """Final learning rate, as a fraction of the initial one. 1 keeps it constant."""

    def sized(self, num_envs: int, num_tasks: int) -> Self:
        """Return the settings with any sizes that depend on `num_envs` or `num_tasks` filled in."""
        return self

    def traced(self) -> dict[str, float | int]:
        """Return by name the hyperparameters that can vary without recompiling, for `ctx.hyper`.

        They are the floats, and the integers marked `TRACED`.
        """
        return {
            field.name: getattr(self, field.name)
            for field in fields(self)
            if isinstance(getattr(self, field.name), float)
            or TRACED in getattr(field.type, "__metadata__", ())
        }


@dataclass(frozen=True, kw_only=True)
class DescentSettings(AgentSettings):
    """Settings of an agent whose networks are trained by gradient descent."""

    learning_rate: PositiveFloat = 2e-3
    """Initial learning rate of Adam."""
    gradient_clip: PositiveFloat = 1.0
    """Clip each element of the gradient to ± this (by value, not by global norm)."""
    weight_decay: NonNegativeFloat | None = None
    """Decoupled weight decay, as in AdamW, of weight matrices but not biases. None: off."""


@dataclass(frozen=True, kw_only=True)
class RolloutSettings(DescentSettings):
    """Settings of an on-policy agent: each update gets one rollout, as [time, environment]."""

    rollout_size: RolloutSize = 2048
    """Transitions per rollout, summed over environments. One update learns from one rollout."""
    min_rollout_steps: RolloutLength = 16
    """Least rollout length per environment. It overrides rollout_size when num_envs is large."""


@dataclass(frozen=True, kw_only=True)
class ReplaySettings(DescentSettings):
    """Settings of an off-policy agent: each update gets a minibatch from a replay buffer."""

    batch_size: BatchSize = 128
    """Minibatch size: transitions sampled from the replay buffer for each update."""
    transitions_per_update: Size = 1
    """Transitions to collect per gradient update: the inverse of the update-to-data ratio, unless
    updates_per_step or its cap of 32 decides. Above num_envs, some steps get no updates."""
    updates_per_step: PositiveInt | None = None
    """Gradient updates after each step of all the environments together. If set, it overrides the
    ratio that transitions_per_update asks for. None: num_envs / transitions_per_update, rounded up,
    and at most 32."""
    warmup_steps: NonNegativeInt | None = None
    """Environment steps before learning starts, summed over environments. None: enough for
    max(1,000, 8 × num_envs) transitions."""
    replay_capacity: PositiveInt | None = None
    """Size of each seed's replay buffer, in transitions.
    None: 100,000, and at least 64 per environment."""
    recent_share: Probability | None = None
    """Fraction of each minibatch that is sampled from the newest recent_transitions only.
    None: 0."""
    recent_transitions: PositiveInt = 2000
    """Number of transitions that count as recent for recent_share; at least 8 per environment."""
    n_step: ReturnLength = 1
    """n of the n-step return in the TD target."""
    prioritised: bool = False
    """Use proportional prioritised experience replay (PER; Schaul et al. 2016)."""
    priority_exponent: Probability = 0.6
    """PER's α: sampling probability is proportional to |TD error|^α. 0 is uniform."""
    importance_exponent: Probability = 0.4
    """PER's initial importance-sampling exponent β, annealed to 1 over decay_updates."""
    offline_updates: NonNegativeInt = 0
    """Offline pre-training: gradient updates on --data before the first environment step."""
    data_share: Probability | None = None
    """Fraction of each online minibatch that is sampled from --data. None: 0. With --data, the
    default is 0.5."""
    cloning_weight: NonNegativeFloat | None = None
    """Weight of the behaviour-cloning loss, relative to the mean |Q|, as in TD3+BC. None: off. With
    --data, the default is 0.4."""
    cloning_fade_updates: PositiveFloat | None = None
    """Online updates over which cloning_weight falls linearly to 0 after offline pre-training.
    None: the cloning loss applies offline only. With --data, the default is 20,000."""


@dataclass(frozen=True, kw_only=True)
class CapsSettings(Settings):
    """Settings of CAPS, which regularises a policy for smooth actions (Mysore et al. 2021)."""

    caps_spatial_weight: NonNegativeFloat | None = None
    """λ_S of CAPS (conditioning for action policy smoothness, Mysore et al. 2021): weight of the
    mean (π(s) − π(s + noise))². None: off."""
    caps_temporal_weight: NonNegativeFloat | None = None
    """λ_T of CAPS action smoothing: weight of the mean (π(s) − π(s′))². None: off."""
    caps_noise_std: PositiveFloat = 0.05
    """Standard deviation σ of the observation noise in CAPS's spatial term."""


@dataclass(frozen=True, kw_only=True)
class ImageSettings(Settings):
    """Settings of the convolutions that an agent applies to any images that it observes."""

    image_channels: Annotated[int, Field(ge=0, le=1024)] = 16
    """Channels of the first convolution, for any part of the observation that has an image's shape:
    three axes, or two of at least 16. 0: no convolutions, so an image counts as a vector."""


@dataclass(frozen=True, kw_only=True)
class ImaginationSettings(Settings):
    """Settings of imagination rollouts, for an off-policy agent with continuous actions."""

    imagined_share: Probability | None = None
    """Imagination rollouts (Gu et al. 2016): the largest fraction of each minibatch that comes
    from a linear model, fitted to the agent's own transitions. The fraction is less as far as the
    model fails to predict. None: off."""
    imagination_steps: Annotated[int, Field(ge=1, le=16)] = 2
    """Length of an imagination rollout, which starts from a replayed observation."""
    imagination_noise_std: NonNegativeFloat = 0.3
    """Standard deviation of the Gaussian noise on imagined actions, which span ±1."""
    model_transitions: Annotated[int, Field(ge=2, le=4096)] = 256
    """Number of newest transitions to which that model is fitted. Make it several times the
    number of actions."""


def check_untouched(settings: AgentSettings, names: Collection[str], circumstance: str) -> None:
    """Raise `InputError` if any of the settings `names` differs from its default.

    `circumstance` ends the message "agent.NAME does nothing ...", as in "with discrete actions".
    """
    for field in fields(settings):
        if field.name in names and getattr(settings, field.name) != field.default:
            raise InputError(f"agent.{field.name} does nothing {circumstance}. Leave it out")


def check_symmetry(odd_policy: bool, normalise_observations: bool) -> None:
    """Raise `InputError` if an odd policy, π(−s) = −π(s), is to see normalised observations.

    Subtracting their mean would move the origin away from the plant's.
    """
    if odd_policy and normalise_observations:
        raise InputError(
            "centring the observations would break the symmetry of agent.odd_policy. Set "
            "that or agent.normalise_observations to false"
        )
