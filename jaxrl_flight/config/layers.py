"""Lay the user's settings over the defaults that apply to them."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from envs_jax.registry import ENVIRONMENTS, find_env
from envs_jax.settings import InputError, field_names, spelled_as
from envs_jax.settings.awake import RULES
from jaxrl_flight.config.defaults import (
    FOR_BRAX,
    FOR_ENV,
    NAF_SWITCHES,
    NOT_INHERITED,
    ON_HOST,
    TRANSFER_AGENTS,
    TUNED,
    USUAL_TASKS,
    WITH_DATA,
)
from jaxrl_flight.config.files import read_config_file
from jaxrl_flight.config.registry import AGENTS, find_agent

TABLES = ("agent", "env")
_BY_NUM_TASKS = ["total_steps", "save_every", "agent.stored_policies"]
FOLLOWERS = {
    # A measure that is cautious under one distortion is bold under another.
    "agent.risk_distortion": ["agent.risk_measure"],
    "env.rules": [f"env.{name}" for name in RULES["default"]],
    "num_tasks": _BY_NUM_TASKS,
    "tasks": ["num_tasks", *_BY_NUM_TASKS],
    "steps_per_task": ["total_steps", "eval_every", "save_every"],
    "env.task_weights": ["num_tasks", "tasks", "steps_per_task", "eval_every", *_BY_NUM_TASKS],
}


def overlay(*layers: Mapping[str, Any]) -> dict[str, Any]:
    """Merge mappings shaped like the config file. A later one wins, setting by setting."""
    merged: dict[str, Any] = {}
    for layer in layers:
        changes = {name: value for name, value in layer.items() if name not in TABLES} | {
            f"{table}.{name}": value
            for table in TABLES
            for name, value in _as_table(table, layer.get(table)).items()
        }
        stale = _outdated(merged, changes)
        merged = {name: value for name, value in merged.items() if name not in stale} | changes
    tables = {
        table: {
            n.partition(".")[2]: merged.pop(n) for n in list(merged) if n.startswith(f"{table}.")
        }
        for table in TABLES
    }
    return merged | tables


def _outdated(values: Mapping[str, Any], changes: Mapping[str, Any]) -> set[str]:
    """A stored run spells out what followed from its choices. That must not outlast them."""
    switches = NAF_SWITCHES.get(str(changes.get("agent.name")), ())
    followers = FOLLOWERS | {"agent.name": [f"agent.{name}" for name in switches]}
    return {
        name
        for choice in followers.keys() & values.keys() & changes.keys()
        if str(values[choice]) != str(changes[choice])  # a flag's value is still text
        for name in followers[choice]
    }


def flattened(values: Mapping[str, Any]) -> dict[str, Any]:
    """By names such as `agent.gamma`. Tuples become lists, as they do in a file."""
    top = overlay(values)
    nested = {f"{table}.{name}": v for table in TABLES for name, v in top.pop(table).items()}
    return {name: list(v) if isinstance(v, tuple) else v for name, v in (top | nested).items()}


def with_defaults(values: Mapping[str, Any]) -> dict[str, Any]:
    """`values` over their defaults, with the agent and the environment both named."""
    values = overlay(values)
    inherited = _agent_of(values["init_from"]) if _is_set(values, "init_from") else {}
    agent_name = values["agent"].setdefault("name", inherited.get("name", "dsac"))
    env_name = values["env"].setdefault("name", find_agent(agent_name).home_env)
    if inherited.get("name", agent_name) != agent_name:
        raise InputError(
            f"{values['init_from']} was trained with {inherited['name']}, so {agent_name} "
            "cannot start from it"
        )
    agent = values["agent"]
    if _is_set(values, "data") and "data_share" in agent and not _is_set(agent, "data_share"):
        # These are the settings of a run that had no data, and so say nothing of how to use any.
        values["agent"] = {name: agent[name] for name in agent if name not in WITH_DATA["agent"]}
    names_tasks = {"tasks", "num_tasks"} & values.keys() or _is_set(values["env"], "task_weights")
    transfers = agent_name in TRANSFER_AGENTS
    defaults = overlay(
        {"agent": NAF_SWITCHES.get(agent_name)},
        FOR_ENV.get(env_name, {}),
        USUAL_TASKS.get(env_name, {}) if transfers and not names_tasks else {},
        TUNED.get((agent_name, env_name), {}),
        # Their long warm-up is for finding what there is, which an earlier run has done.
        {"agent": {"warmup_steps": None}} if transfers and inherited else {},
        FOR_BRAX if env_name.startswith("brax:") else {},
        ON_HOST if find_env(env_name).on_host else {},
        {"agent": inherited},
        WITH_DATA if _is_set(values, "data") else {},
    )
    known = field_names(find_agent(agent_name).settings)
    defaults["agent"] = {name: value for name, value in defaults["agent"].items() if name in known}
    return overlay(defaults, values)


def _is_set(values: Mapping[str, Any], name: str) -> bool:
    return str(values.get(name)).lower() != "none"


def _agent_of(run_folder: str | Path) -> dict[str, Any]:
    """Nothing if that run has gone, since one that started from it must still resume."""
    file = Path(str(run_folder)).expanduser() / "config.toml"
    table = overlay(read_config_file(file))["agent"] if file.is_file() else {}
    return {name: value for name, value in table.items() if name not in NOT_INHERITED}


def _as_table(table: str, value: Any) -> Mapping[str, Any]:
    if value is None:
        return {}
    settings = {"name": value} if isinstance(value, str) else value
    if not isinstance(settings, Mapping):
        raise InputError(f"{table} = {value!r}: it should be a name or a table of settings")
    if isinstance(name := settings.get("name"), str):
        return {**settings, "name": spelled_as(name, AGENTS if table == "agent" else ENVIRONMENTS)}
    return settings
