"""PPO's settings, tuned defaults and search space."""

from dataclasses import dataclass, replace
from typing import Annotated, Self

from pydantic import Field, PositiveFloat

from jaxrl_flight.agents.a2c.spec import GAE_SEARCH, GaeSettings
from jaxrl_flight.config.agents.base import (
    CapsSettings,
    ImageSettings,
    RolloutLength,
    Size,
    UpdateCount,
    check_untouched,
)
from jaxrl_flight.config.agents.spec import EITHER, AgentSpec


@dataclass(frozen=True, kw_only=True)
class ClippedSettings(CapsSettings, GaeSettings):
    """Settings of PPO's clipped objective, for one player or several."""

    learning_rate: PositiveFloat = 1e-3
    decay_updates: UpdateCount = 300
    epochs: Size = 4
    """Epochs of minibatch gradient descent on each rollout."""
    minibatches: Size = 8
    """Number of minibatches into which each epoch splits the rollout."""
    clip_ratio: PositiveFloat = 0.2
    """PPO's clip range ε: the objective clips the probability ratio to [1 − ε, 1 + ε]."""


@dataclass(frozen=True, kw_only=True)
class PpoSettings(ImageSettings, ClippedSettings):
    """Proximal policy optimisation (Schulman et al. 2017), with the clipped objective."""

    memory_size: Annotated[int, Field(ge=0, le=4096)] = 0
    """Recurrent PPO: units of a GRU that actor and critic share, for an environment whose
    observation does not show its whole state. 0: no memory."""
    sequence_length: RolloutLength = 16
    """With memory, the steps through which gradients go back in time, within one rollout."""

    def resolved(self) -> Self:
        """Validate and return the settings: a policy with memory has no CAPS terms."""
        if self.memory_size:
            check_untouched(self, ("caps_spatial_weight", "caps_temporal_weight"), "with memory")
        return super().resolved()


PPO = AgentSpec(
    "jaxrl_flight.agents.ppo:ppo",
    PpoSettings,
    "CartPole-v1",
    EITHER,
    tuned={
        "b747": {
            "num_envs": 256,
            "env": {"dt": 0.02},
            "agent": {
                "action_hold": 4,
                "gamma": 0.9,
                "odd_policy": True,
                "actor_layers": (32, 32),
                "decay_updates": 600,
                "rollout_size": 4096,
                "gae_lambda": 0.8,
                "entropy_weight": 0.0,
                "first_std": 0.3,
                "caps_spatial_weight": 1.0,
                "caps_temporal_weight": 0.3,
                # The environment scales both already.
                "normalise_observations": False,
                "normalise_rewards": False,
            },
        },
        # Ten million steps.
        "Breakout-MinAtar": {
            "agent": {
                "rollout_size": 8192,
                "epochs": 2,
                "minibatches": 16,
                "decay_updates": 1220,
                "entropy_weight": 0.02,
            }
        },
    },
    former_values={"image_channels": 0},
    search=GAE_SEARCH | {"clip_ratio": {"low": 0.1, "high": 0.4}},
)
RECURRENT_PPO = replace(PPO, defaults={"agent": {"memory_size": 32}}, tuned={})
