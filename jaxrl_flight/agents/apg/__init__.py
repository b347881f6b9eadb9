"""Analytic policy gradients, taken through the environment's dynamics. docs/apg.md has more."""

from typing import TYPE_CHECKING

from jaxrl_flight.agents.apg.spec import ApgSettings

if TYPE_CHECKING:
    from jaxrl_flight.types import Agent, Spaces


def apg(settings: ApgSettings, spaces: "Spaces") -> "Agent":
    """Build an APG (analytic policy gradients) agent. It can train once it has an environment."""
    from jaxrl_flight.agents.apg.agent import Apg
    from jaxrl_flight.agents.apg.guided import GuidedApg

    # Only an aircraft's law steers no model of its plant.
    if spaces.law and not spaces.law.model_states:
        from jaxrl_flight.agents.apg.flight import FlightApg

        return FlightApg(settings, spaces)
    return (GuidedApg if spaces.law else Apg)(settings, spaces)
