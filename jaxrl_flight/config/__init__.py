"""All settings, their defaults and the registry of agents. Nothing here imports JAX."""

from jaxrl_flight.config.config import Config

__all__ = ["Config"]
