"""Proximal policy optimisation. docs/standard-agents.md has the equations."""

from typing import TYPE_CHECKING

from jaxrl_flight.agents.ppo.spec import PpoSettings

if TYPE_CHECKING:
    from jaxrl_flight.types import Agent, Spaces


def ppo(settings: PpoSettings, spaces: "Spaces") -> "Agent":
    """Build a PPO agent, with convolutions for any images and a GRU if it is to have memory."""
    from jaxrl_flight.agents.ppo.agent import Ppo
    from jaxrl_flight.agents.ppo.recurrent import RecurrentPpo
    from jaxrl_flight.networks.torso import RecurrentTorso, image_torso

    images = image_torso(spaces, settings.image_channels)
    if settings.memory_size:
        return RecurrentPpo(settings, spaces, torso=RecurrentTorso(settings.memory_size, images))
    return Ppo(settings, spaces, torso=images)
