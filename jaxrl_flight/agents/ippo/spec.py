"""Independent PPO's settings, tuned defaults and search space."""

from dataclasses import dataclass
from typing import ClassVar

from jaxrl_flight.agents.ppo.spec import PPO, ClippedSettings
from jaxrl_flight.config.agents.spec import EITHER, AgentSpec


@dataclass(frozen=True, kw_only=True)
class IppoSettings(ClippedSettings):
    """Independent PPO (de Witt et al. 2020): each player learns from its own experience."""

    has_players: ClassVar = True

    shared: bool = True
    """Parameter sharing: one actor and critic for all players, given a one-hot player ID."""


IPPO = AgentSpec(
    "jaxrl_flight.agents.ippo.agent:Ippo",
    IppoSettings,
    "awake",
    EITHER,
    tuned={
        "awake": {
            "env": {"players": 2},
            "agent": {
                "shared": False,
                "odd_policy": True,
                "gamma": 0.8,
                "entropy_weight": 0.0,
                "first_std": 0.5,
                "learning_rate": 3e-3,
                "decay_updates": 100,
                "normalise_observations": False,
            },
        },
        "soccer": {
            "agent": {"gamma": 0.9, "entropy_weight": 0.05, "normalise_observations": False}
        },
    },
    search=PPO.search,
)
