"""DQN's settings and search space."""

from dataclasses import dataclass

from pydantic import PositiveFloat

from jaxrl_flight.config.agents.base import (
    ImageSettings,
    Probability,
    ReplaySettings,
    ReturnLength,
    Share,
    Size,
    UpdateCount,
    Widths,
)
from jaxrl_flight.config.agents.spec import BASIC_SEARCH, DISCRETE, AgentSpec, log_range


@dataclass(frozen=True, kw_only=True)
class DqnSettings(ImageSettings, ReplaySettings):
    """Deep Q-network (Mnih et al. 2015), by default double and duelling, with 3-step returns."""

    transitions_per_update: Size = 8
    n_step: ReturnLength = 3
    learning_rate: PositiveFloat = 1e-3
    decay_updates: UpdateCount = 25_000
    layers: Widths = (64, 64)
    """Widths of the Q-network's hidden layers."""
    double: bool = True
    """Double DQN: the online network selects the next action, and the target evaluates it."""
    duelling: bool = True
    """Duelling architecture: Q(s, a) = V(s) + A(s, a) − mean A(s, ·)."""
    polyak: Share = 1.0
    """Target smoothing coefficient τ: target ← τ · network + (1 − τ) · target. 1 is a hard copy."""
    target_update_interval: UpdateCount = 100
    """Gradient updates between updates of the target network."""
    first_epsilon: Probability = 1.0
    """Initial ε of ε-greedy exploration."""
    epsilon: Probability = 0.05
    """Final ε of ε-greedy exploration."""
    exploration_updates: UpdateCount = 5000
    """Gradient updates over which ε is annealed linearly."""
    random_action_persistence: Probability | None = 0.75
    """Probability that the random action of ε-greedy exploration stays the same from one step to
    the next. Independent draws cancel out in a system with inertia. None: independent draws."""


DQN = AgentSpec(
    "jaxrl_flight.agents.dqn.agent:Dqn",
    DqnSettings,
    "CartPole-v1",
    DISCRETE,
    tuned={
        # Five million steps.
        "Breakout-MinAtar": {
            "agent": {
                "layers": (128,),
                "transitions_per_update": 64,
                "decay_updates": 78_000,
                "exploration_updates": 10_000,
                "epsilon": 0.01,
                "random_action_persistence": None,
                "target_update_interval": 200,
                "normalise_observations": False,
            }
        }
    },
    former_values={"random_action_persistence": None, "image_channels": 0},
    search={
        **BASIC_SEARCH,
        "target_update_interval": log_range(5, 1000),
        "epsilon": log_range(0.01, 0.3),
    },
)
