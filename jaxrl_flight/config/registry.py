"""Agents by name. A name resolves to its settings without importing the agent."""

from dataclasses import dataclass

from envs_jax.settings import look_up
from jaxrl_flight.config.agents import AgentSettings, DsacSettings


@dataclass(frozen=True)
class AgentEntry:
    """An agent's settings, and the `module:callable` that builds it from those and the spaces."""

    settings: type[AgentSettings]
    factory: str
    home_env: str


AGENTS = {"dsac": AgentEntry(DsacSettings, "jaxrl_flight.agents.dsac:Dsac", home_env="b747")}


def find_agent(name: str) -> AgentEntry:
    return look_up("agent", name, AGENTS)
