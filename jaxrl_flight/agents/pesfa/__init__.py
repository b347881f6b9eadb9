"""Policy-extended successor features. docs/pesfa.md has the equations."""

from typing import TYPE_CHECKING

from jaxrl_flight.agents.pesfa.spec import PesfaSettings

if TYPE_CHECKING:
    from jaxrl_flight.types import Agent, Spaces


def pesfa(settings: PesfaSettings, spaces: "Spaces") -> "Agent":
    """Build a PeSFA agent, in the paper's on-policy form or in our off-policy one."""
    from jaxrl_flight.agents.pesfa.agent import Pesfa
    from jaxrl_flight.agents.pesfa.off_policy import OffPolicyPesfa

    return (Pesfa if settings.on_policy else OffPolicyPesfa)(settings, spaces)
