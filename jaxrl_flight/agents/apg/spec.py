"""APG's settings, tuned defaults and search space."""

from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Self

from pydantic import Field, NonNegativeFloat, PositiveFloat

from jaxrl_flight.config.agents.base import (
    AgentSettings,
    Probability,
    RolloutLength,
    Share,
    Size,
    UpdateCount,
    Widths,
    check_untouched,
)
from jaxrl_flight.config.agents.spec import CONTINUOUS, AgentSpec, log_range
from jaxrl_flight.synthesis.metric_definitions import ACTIVITY_WEIGHT

MAX_DEFAULT_HORIZON = 256
# The design of a control law reads these before training starts, so they are not traced.
ONLY_ON_PLANTS = (
    "gain_margin_db",
    "phase_margin_deg",
    "disk_margin_db",
    "overshoot_percent",
    "activity_weight",
    "settling_weight",
    "steering_units",
    "limit_cycle_gradients",
)
NOT_ON_PLANTS = ("gamma", "noise_std", "layers", "horizon", "gradient_decay")
NOT_ON_AIRCRAFT = (*NOT_ON_PLANTS, "overshoot_percent", "settling_weight", "limit_cycle_gradients")
_OF_THE_LOOP = ("action_hold", "normalise_observations", "normalise_rewards", "reward_clip")


@dataclass(frozen=True, kw_only=True)
class ApgSettings(AgentSettings):
    """Analytic policy gradients: ascend the gradient of a rollout's return through the dynamics."""

    simulates: ClassVar[bool] = True

    action_hold: Annotated[int, Field(ge=1)] = 1
    """Must be 1: the policy acts at every step."""
    normalise_observations: bool = False
    """Must be false: the policy keeps the statistics of its own rollouts."""
    normalise_rewards: bool = False
    """Must be false: the gradient's norm is clipped instead."""
    reward_clip: PositiveFloat | None = None
    """Must be None: a clipped reward has no gradient."""
    gamma: Probability = 1.0
    decay_updates: UpdateCount = 1000
    learning_rate: PositiveFloat = 1e-2
    """Initial learning rate of Adam."""
    max_gradient_norm: PositiveFloat = 1.0
    """Scale the gradient down to this global norm, if it is larger."""
    layers: Widths = (32, 32)
    """Widths of the policy network's hidden layers. Not on a tracking plant."""
    horizon: RolloutLength | None = None
    """Steps in each rollout that an update simulates. None: an episode, and at most 256. Not on a
    tracking plant."""
    gradient_decay: Share = 0.95
    """The gradient is scaled by this for each step back in time, so that it cannot explode. 1 gives
    the exact gradient. Not on a tracking plant."""
    noise_std: NonNegativeFloat = 0.3
    """Initial standard deviation of the Gaussian noise before the action's tanh in training. It
    decays as the learning rate does. Not on a tracking plant."""

    gain_margin_db: NonNegativeFloat = 6.0
    """On a tracking plant, the least gain margin in each loop, unless a requirement states it."""
    phase_margin_deg: Annotated[float, Field(ge=0, lt=180)] = 45.0
    """On a tracking plant, the least phase margin in each loop, unless a requirement states it."""
    disk_margin_db: NonNegativeFloat = 3.0
    """On a tracking plant with several inputs, the least multi-loop disk margin, unless a
    requirement states it."""
    overshoot_percent: NonNegativeFloat | None = None
    """On a tracking plant, the most overshoot of a step, unless a requirement states it. None: no
    limit."""
    activity_weight: NonNegativeFloat = ACTIVITY_WEIGHT
    """On a tracking plant, the weight of the actuators' activity in the cost, beside the error."""
    settling_weight: NonNegativeFloat = 0.0
    """On a tracking plant, the weight in the cost of the share of an episode that a step spends
    over 0.4 % of the largest command away from it. It shortens a step's tail."""
    steering_units: Size = 32
    """On a tracking plant, the hidden units of the network that steers the reference model."""
    limit_cycle_gradients: bool = False
    """On a tracking plant, follow the gradient of a test that ends in a limit cycle. That mends the
    feedback of a well-damped plant with a rate limit, but on most others it is noise. False makes
    the manoeuvre gentler instead."""

    def resolved(self) -> Self:
        """Validate and return the settings: the loop may not repeat actions, scale or clip."""
        check_untouched(self, _OF_THE_LOOP, "for apg, which simulates its own rollouts")
        return self

    def traced(self) -> dict[str, float | int]:
        """Return the hyperparameters that can vary without recompiling: not a design's targets."""
        return {name: one for name, one in super().traced().items() if name not in ONLY_ON_PLANTS}


# A doublet has several times the error of a step, and would otherwise outweigh them.
_MOSTLY_STEPS = (*["step"] * 8, "doublet", "ramp")
ON_PLANTS: dict[str, Any] = {
    "num_envs": 48,
    "num_evaluations": 4,
    "eval_episodes": 128,
    "agent": {"gamma": 1.0, "learning_rate": 0.025, "decay_updates": 400},
}
_ON_B747 = {
    "decay_updates": 600,
    "gain_margin_db": 10.0,
    "overshoot_percent": 2.0,
    "settling_weight": 0.2,
    "limit_cycle_gradients": True,
}
_ON_AIRCRAFT = {"gamma": 1.0, "learning_rate": 0.05, "decay_updates": 200, "steering_units": 16}
_ON_PENDULUM = {"horizon": 64, "gradient_decay": 0.99, "learning_rate": 2e-2, "decay_updates": 300}

APG = AgentSpec(
    "jaxrl_flight.agents.apg:apg",
    ApgSettings,
    "Pendulum-v1",
    CONTINUOUS,
    tuned={
        "linear": ON_PLANTS
        | {"env": {"samples_per_response": 48, "reference_kinds": _MOSTLY_STEPS}},
        "b747": ON_PLANTS
        | {"env": {"reference_kinds": _MOSTLY_STEPS}, "agent": ON_PLANTS["agent"] | _ON_B747},
        "aircraft": ON_PLANTS | {"num_evaluations": 2, "agent": _ON_AIRCRAFT},
        "Pendulum-v1": {"agent": _ON_PENDULUM},
    },
    search={"learning_rate": log_range(1e-3, 3e-2), "gradient_decay": [0.9, 0.95, 0.98, 1.0]},
    unused_as_default=(*NOT_ON_PLANTS, *_OF_THE_LOOP),
)
