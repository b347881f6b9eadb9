"""A whole run's settings: tuned defaults, overlaid with the user's, checked and resolved."""

import reprlib
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any

from envs_jax.registry import find_env
from envs_jax.settings import InputError, Settings, build_settings
from jaxrl_flight.config.agents import AgentSettings
from jaxrl_flight.config.defaults import TUNED
from jaxrl_flight.config.plan import Plan, make_plan
from jaxrl_flight.config.registry import find_agent
from jaxrl_flight.config.run import RunSettings

TABLES = ("agent", "env")


@dataclass(init=False, unsafe_hash=True)
class Config:
    """Everything that fixes a run. The arguments are shaped like the config file.

    Args:
        agent: A name, or a mapping of `name` and that agent's settings.
        env: Likewise. The default is the agent's home environment.
        **run: Fields of `RunSettings`, such as `num_envs` and `total_steps`.

    Example:
        >>> config = Config(agent={"name": "dsac", "risk_distortion": "cvar"}, num_envs=64)
        >>> config.agent.risk_measure, config.env_name
        (0.25, 'b747')

    Raises:
        InputError: A name or key is unknown, or a value is out of range.
    """

    agent_name: str
    agent: AgentSettings
    env_name: str
    env: Settings
    run: RunSettings
    plan: Plan

    def __init__(
        self,
        agent: str | Mapping[str, Any] = "dsac",
        env: str | Mapping[str, Any] | None = None,
        **run: Any,
    ) -> None:
        values = with_defaults({"agent": agent, "env": env, **run})
        agent_values, env_values = values.pop("agent"), values.pop("env")
        self.agent_name, self.env_name = agent_values.pop("name"), env_values.pop("name")
        run_settings = build_settings(RunSettings, values)
        settings = build_settings(find_agent(self.agent_name).settings, agent_values, "agent.")
        self.env = build_settings(find_env(self.env_name).settings, env_values, "env.")
        self.plan = plan = make_plan(run_settings, settings)
        self.agent = replace(
            settings,
            updates_per_step=plan.updates_per_iteration,
            warmup_steps=plan.env_steps(plan.warmup_iterations),
            replay_capacity=plan.replay_capacity,
        )
        self.run = replace(
            run_settings,
            total_steps=plan.env_steps(plan.total_iterations),
            eval_every=plan.env_steps(plan.eval_iterations),
            save_every=plan.env_steps(plan.save_iterations),
        )

    def to_dict(self) -> dict[str, Any]:
        """Every resolved setting. `Config(**config.to_dict()) == config`."""
        return {
            **asdict(self.run),
            "agent": {"name": self.agent_name, **asdict(self.agent)},
            "env": {"name": self.env_name, **asdict(self.env)},
        }


def check_same_run(config: Config, stored: Config) -> None:
    """Refuse to resume `stored` under settings that differ in more than the budget."""
    asked, found = _flattened(config), _flattened(stored)
    for name, value in asked.items():
        if name != "total_steps" and value != found.get(name):
            raise InputError(
                f"{name} = {reprlib.repr(value)}, but the run was trained with "
                f"{reprlib.repr(found.get(name))}. Only total_steps can change on a resume"
            )


def _flattened(config: Config) -> dict[str, Any]:
    values = config.to_dict()
    nested = {f"{table}.{name}": v for table in TABLES for name, v in values.pop(table).items()}
    return values | nested


def overlay(*layers: Mapping[str, Any]) -> dict[str, Any]:
    """Merge mappings shaped like the config file. A later one wins, setting by setting."""
    merged = {name: value for layer in layers for name, value in layer.items()}
    for table in TABLES:
        merged[table] = {}
        for layer in layers:
            merged[table] |= _as_table(table, layer.get(table))
    return merged


def with_defaults(values: Mapping[str, Any]) -> dict[str, Any]:
    """`values` over the tuned defaults of its agent and environment, both of them named."""
    values = overlay({"agent": "dsac"}, values)
    agent_name = values["agent"]["name"]
    env_name = values["env"].setdefault("name", find_agent(agent_name).home_env)
    find_env(env_name)
    return overlay(TUNED.get((agent_name, env_name), {}), values)


def _as_table(table: str, value: Any) -> Mapping[str, Any]:
    if value is None:
        return {}
    if isinstance(value, str):
        return {"name": value}
    if not isinstance(value, Mapping):
        raise InputError(f"{table} = {value!r}: it should be a name or a table of settings")
    return value
