"""Agents by name. A name resolves to its `AgentSpec` without importing JAX or the agent."""

import pkgutil
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from envs_jax.registry import load_entry_points
from envs_jax.settings import InputError, check_settings_class, checked_tables, look_up
from jaxrl_flight.config.agents.base import AgentSettings, ReplaySettings
from jaxrl_flight.config.agents.spec import CONTINUOUS, ActionKind, AgentSpec

ENTRY_POINT_GROUP = "jaxrl_flight.agents"
DEFAULT_AGENT = "dsac"
# It learns from logged data with either kind of action.
DEFAULT_OFFLINE_AGENT = "sac"

# A built-in agent's entry says where its spec is.
AGENTS: dict[str, AgentSpec | str] = {
    "dsac": "jaxrl_flight.agents.dsac.spec:DSAC",
    "sac": "jaxrl_flight.agents.sac.spec:SAC",
    "apg": "jaxrl_flight.agents.apg.spec:APG",
    "naf": "jaxrl_flight.agents.naf.spec:NAF",
    "naf2": "jaxrl_flight.agents.naf.spec:NAF2",
    "per-naf": "jaxrl_flight.agents.naf.spec:PER_NAF",
    "per-naf2": "jaxrl_flight.agents.naf.spec:PER_NAF2",
    "dqn": "jaxrl_flight.agents.dqn.spec:DQN",
    "reinforce": "jaxrl_flight.agents.a2c.spec:REINFORCE",
    "a2c": "jaxrl_flight.agents.a2c.spec:A2C",
    "ppo": "jaxrl_flight.agents.ppo.spec:PPO",
    "recurrent-ppo": "jaxrl_flight.agents.ppo.spec:RECURRENT_PPO",
    "ippo": "jaxrl_flight.agents.ippo.spec:IPPO",
    "pesfa": "jaxrl_flight.agents.pesfa.spec:PESFA",
    "on-policy-pesfa": "jaxrl_flight.agents.pesfa.spec:ON_POLICY_PESFA",
    "sfdqn": "jaxrl_flight.agents.sfdqn.spec:SFDQN",
    "sfql": "jaxrl_flight.agents.sfql.spec:SFQL",
    "q-learning": "jaxrl_flight.agents.q_learning.spec:Q_LEARNING",
}
_BUILT_IN = frozenset(AGENTS)


def register_agent(
    name: str,
    factory: str | Callable[..., Any],
    settings: type[AgentSettings] = ReplaySettings,
    home_env: str = "Pendulum-v1",
    actions: Sequence[ActionKind] = CONTINUOUS,
    *,
    defaults: Mapping[str, Any] | None = None,
    tuned: Mapping[str, Mapping[str, Any]] | None = None,
    search: Mapping[str, Any] | None = None,
) -> None:
    """Make an agent available by name. Registering one of your own again replaces it.

    Args:
        name: What `Config(agent=...)` and `--agent` call it.
        factory: Builds the agent as `factory(settings, spaces)`. As a `module:callable`, it is
            imported only when it is used.
        settings: A frozen dataclass, whose fields become the flags `--agent.NAME`. Derive it from
            `ReplaySettings` for an off-policy agent, or `RolloutSettings` for an on-policy one.
        home_env: The default environment.
        actions: The kinds of action space that it takes: "continuous", "discrete" or both.
        defaults: Defaults on any environment, shaped like the config file.
        tuned: Further defaults of that shape, by the environment's name.
        search: What `jaxrl-flight tune` searches, shaped like a config file's [search] table.

    Raises:
        InputError: The name is taken by one of ours, or an argument is of the wrong kind.
    """
    if name in _BUILT_IN:
        raise InputError(f"{name!r} is a built-in agent. Register yours under another name")
    check_settings_class(settings, AgentSettings)
    AGENTS[name] = AgentSpec(
        factory,
        settings,
        home_env,
        tuple(actions),
        defaults=checked_tables("defaults", defaults),
        tuned=checked_tables("tuned", tuned, nested=True),
        search=search,
    )


def all_agents() -> dict[str, AgentSpec]:
    """Return every agent's spec, those that installed packages register included."""
    load_entry_points(ENTRY_POINT_GROUP)
    return {name: find_agent(name) for name in AGENTS}


def is_built_in_agent(name: str) -> bool:
    """Whether the named agent comes with this package."""
    return name in _BUILT_IN


def agents_where(test: Callable[[AgentSpec], bool]) -> str:
    """Return the comma-separated names of the agents whose spec passes `test`, for a message."""
    return ", ".join(name for name, spec in all_agents().items() if test(spec))


def find_agent(name: str) -> AgentSpec:
    """Return the named agent's spec, or raise an `InputError` that suggests the nearest name."""
    if isinstance(name, str) and name in AGENTS:
        entry = AGENTS[name]
        return pkgutil.resolve_name(entry) if isinstance(entry, str) else entry
    try:
        return look_up("agent", name, all_agents())
    except InputError as error:
        raise InputError(f"{error} For an agent of your own, --import its module") from None
