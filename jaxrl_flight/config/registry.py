"""Agents by name. A name resolves to its settings without importing the agent."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib.metadata import entry_points
from typing import Any, Literal

from envs_jax.settings import InputError, look_up
from jaxrl_flight.config.agents import AgentSettings, DsacSettings, SacSettings
from jaxrl_flight.config.defaults import NAF_SWITCHES
from jaxrl_flight.config.naf import NafSettings

ActionKind = Literal["continuous", "discrete"]
ENTRY_POINT_GROUP = "jaxrl_flight.agents"


@dataclass(frozen=True)
class AgentEntry:
    factory: str | Callable[..., Any]
    settings: type[AgentSettings]
    home_env: str
    actions: tuple[ActionKind, ...]


AGENTS = {
    "dsac": AgentEntry("jaxrl_flight.agents.dsac:dsac", DsacSettings, "b747", ("continuous",)),
    "sac": AgentEntry(
        "jaxrl_flight.agents.sac:sac", SacSettings, "Pendulum-v1", ("continuous", "discrete")
    ),
    **dict.fromkeys(
        NAF_SWITCHES,
        AgentEntry("jaxrl_flight.agents.naf:naf", NafSettings, "awake", ("continuous",)),
    ),
}
_BUILT_IN = frozenset(AGENTS)


def register_agent(
    name: str,
    factory: str | Callable[..., Any],
    settings: type[AgentSettings] = AgentSettings,
    home_env: str = "Pendulum-v1",
    actions: Sequence[ActionKind] = ("continuous",),
) -> None:
    """Make an agent available by name. Registering one of your own again replaces it.

    Args:
        name: What `Config(agent=...)` and `--agent` call it.
        factory: Builds the agent as `factory(settings, spaces)`. As a `module:callable`, it is
            imported only when it is used.
        settings: A frozen dataclass, whose fields become the flags `--agent.NAME`.
        home_env: The default environment.
        actions: The kinds of action space that it takes.
    """
    if name in _BUILT_IN:
        raise InputError(f"{name!r} is a built-in agent. Register yours under another name")
    AGENTS[name] = AgentEntry(factory, settings, home_env, tuple(actions))


def all_agents() -> dict[str, AgentEntry]:
    """Also imports the modules in which installed packages register theirs."""
    for entry_point in entry_points(group=ENTRY_POINT_GROUP):
        entry_point.load()
    return AGENTS


def find_agent(name: str) -> AgentEntry:
    if isinstance(name, str) and name in AGENTS:
        return AGENTS[name]
    try:
        return look_up("agent", name, all_agents())
    except InputError as error:
        raise InputError(f"{error} For an agent of your own, --import its module") from None
