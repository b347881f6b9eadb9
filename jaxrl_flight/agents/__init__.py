"""Agents, one module each, and the parts that they share."""

import pkgutil

from jaxrl_flight.config import Config
from jaxrl_flight.config.registry import find_agent
from jaxrl_flight.types import Agent, Spaces


def build_agent(config: Config, spaces: Spaces) -> Agent:
    return pkgutil.resolve_name(find_agent(config.agent_name).factory)(config.agent, spaces)
