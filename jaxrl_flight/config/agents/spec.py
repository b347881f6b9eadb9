"""What the registry holds of an agent."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from jaxrl_flight.config.agents.base import AgentSettings

ActionKind = Literal["continuous", "discrete"]
CONTINUOUS: tuple[ActionKind, ...] = ("continuous",)
DISCRETE: tuple[ActionKind, ...] = ("discrete",)
EITHER = CONTINUOUS + DISCRETE


@dataclass(frozen=True)
class AgentSpec:
    """An agent's registry entry: its factory, settings class, defaults and search space.

    Reading one imports no JAX. `register_agent` makes one.
    """

    factory: str | Callable[..., Any]
    """Builds the agent as `factory(settings, spaces)`. It may be a `module:callable`."""
    settings: type[AgentSettings]
    """The dataclass whose fields are the `--agent.NAME` flags."""
    home_env: str
    """The default environment."""
    actions: tuple[ActionKind, ...]
    """The kinds of action space that it takes."""
    defaults: Mapping[str, Any] = field(default_factory=dict)
    """Defaults on any environment, shaped like the config file."""
    tuned: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    """Further defaults of that shape, by the environment's name."""
    on_real_machine: Mapping[str, Any] = field(default_factory=dict)
    """Further defaults of that shape, where steps are made on hardware."""
    former_values: Mapping[str, Any] = field(default_factory=dict)
    """For a setting that a stored run may lack, the value that it had, if not today's default."""
    search: Mapping[str, Any] | None = None
    """What `tune` searches, shaped like a [search] table. None: `BASIC_SEARCH`."""
    transfers: bool = False
    """By default it trains on the environment's sequence of tasks, if that has one."""
    unused_as_default: tuple[str, ...] = ()
    """Its settings that do nothing on the environments whose default agent it is."""


def log_range(low: float, high: float) -> dict[str, Any]:
    """Return the entry of a search space that is log-uniform from `low` to `high`."""
    return {"low": low, "high": high, "log": True}


# Search spaces keep to traced settings where they can, so that a study compiles few programs.
BASIC_SEARCH = {"learning_rate": log_range(1e-4, 2e-2), "gamma": [0.9, 0.95, 0.98, 0.99, 0.995]}
