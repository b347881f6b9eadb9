"""Choose the defaults that apply to the user's settings."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from envs_jax.origins import is_real_machine
from envs_jax.registry import OFFLINE, find_env
from envs_jax.settings import InputError, check_fields, field_names
from envs_jax.settings.offline import OfflineSettings
from jaxrl_flight.config.data_source import env_of_data
from jaxrl_flight.config.defaults import (
    NOT_INHERITED,
    ON_REAL_MACHINE,
    WITH_DATA,
)
from jaxrl_flight.config.files import read_config_file
from jaxrl_flight.config.layers import overlay
from jaxrl_flight.config.registry import DEFAULT_AGENT, find_agent
from jaxrl_flight.config.run import RunSettings
from jaxrl_flight.config.stored import completed


def with_defaults(values: Mapping[str, Any], tuned_as: str | None = None) -> dict[str, Any]:
    """Return the user's settings `values`, shaped like the config file, with defaults added.

    The names of the agent and the environment are filled in too.

    From weakest to strongest, the defaults are the agent's, those of an environment that this one
    is `like`, the environment's, those tuned for the pair, those of the run that `init_from` names,
    and those for learning from data.
    An environment that was given as an object has the defaults of the name `tuned_as`.
    """
    values = overlay(values)
    if _is_set(values, "data") and values["env"].keys() <= field_names(OfflineSettings):
        of_data = {"name": OFFLINE} if values["env"] else env_of_data(values["data"])
        values["env"] = of_data | values["env"]
    inherited = _agent_of(values["init_from"]) if _is_set(values, "init_from") else {}
    if "name" not in values["agent"]:
        values["agent"]["name"] = inherited.get("name") or _default_agent(values, tuned_as)
    agent_name = values["agent"]["name"]
    agent_spec = find_agent(agent_name)
    env_name = values["env"].setdefault("name", agent_spec.home_env)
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
    like = tuned_as or env_name
    env_spec = find_env(like)
    tuned = overlay(agent_spec.tuned.get(like, {}), env_spec.tuned.get(agent_name, {}))
    simulator = {"simulator": values.get("simulator", False)}
    is_real = is_real_machine(env_name, check_fields(RunSettings, simulator).simulator)
    defaults = overlay(
        agent_spec.defaults,
        find_env(env_spec.like).defaults if env_spec.like else {},
        agent_spec.tuned.get(env_spec.like, {}) if env_spec.like else {},
        env_spec.defaults,
        env_spec.task_sequence if agent_spec.transfers and not names_tasks else {},
        tuned,
        # A transfer agent's long warm-up explores the state space, as the earlier run has done.
        {"agent": {"warmup_steps": None}} if agent_spec.transfers and inherited else {},
        overlay(ON_REAL_MACHINE, agent_spec.on_real_machine) if is_real else {},
        {"agent": inherited},
        WITH_DATA if _is_set(values, "data") else {},
    )
    # Defaults for any agent may name settings that this one lacks. In its own, that is a mistake.
    known = field_names(agent_spec.settings) | overlay(agent_spec.defaults, tuned)["agent"].keys()
    defaults["agent"] = {name: value for name, value in defaults["agent"].items() if name in known}
    if tuned_as:
        defaults["env"] = {}  # the object is as it was built
    return overlay(defaults, values)


def own_agent(env_name: str) -> str | None:
    """Return the default agent that an environment names, or that the one it is like names."""
    spec = find_env(env_name)
    return spec.default_agent or (find_env(spec.like).default_agent if spec.like else None)


def _default_agent(values: Mapping[str, Any], tuned_as: str | None) -> str:
    """The environment's own, unless the run builds on logged data or on an earlier run."""
    env_name = tuned_as or values["env"].get("name")
    if env_name is None or any(_is_set(values, name) for name in ("data", "init_from")):
        return DEFAULT_AGENT
    name = own_agent(env_name)
    if not name or name == DEFAULT_AGENT:
        return DEFAULT_AGENT
    spec, usual = find_agent(name), field_names(find_agent(DEFAULT_AGENT).settings)
    used = set(field_names(spec.settings)) - set(spec.unused_as_default)
    for given in values["agent"]:
        if (setting := str(given).replace("-", "_")) in usual and setting not in used:
            raise InputError(
                f"agent.{setting} does nothing for {name}, the default agent on {env_name}. It is "
                f"a setting of {DEFAULT_AGENT}: add --agent {DEFAULT_AGENT}, or "
                f'name = "{DEFAULT_AGENT}" among the agent\'s settings in a file or in Python'
            )
    return name


def _is_set(values: Mapping[str, Any], name: str) -> bool:
    return str(values.get(name)).lower() != "none"


def _agent_of(run_folder: str | Path) -> dict[str, Any]:
    """Nothing if that run has gone, since one that started from it must still resume."""
    file = Path(str(run_folder)).expanduser() / "config.toml"
    table = completed(read_config_file(file))["agent"] if file.is_file() else {}
    return {name: value for name, value in table.items() if name not in NOT_INHERITED}
