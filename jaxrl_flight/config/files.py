"""The config file: run settings at the top, then the tables [agent] and [env]."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import tomli_w

from envs_jax.registry import all_envs
from envs_jax.settings import InputError, field_names, respelled, spelled_as
from envs_jax.user_files import read_toml
from jaxrl_flight.config.registry import all_agents
from jaxrl_flight.config.run import RunSettings
from jaxrl_flight.config.search import SEARCH_TABLE

# Room for a recorded reference of half a million samples.
MAX_FILE_BYTES = 16 * 2**20
PATH_SETTINGS = ("data", "init_from", "requirements")


def read_config_file(path: Path) -> dict[str, Any]:
    """Read a TOML config file into a dict of settings, without validating them.

    Relative paths in it are resolved against the file's folder.
    """
    if not (values := read_toml(path, MAX_FILE_BYTES)):
        raise InputError(f"{path} has no settings")
    values = respelled(values, {*field_names(RunSettings), "agent", "env", SEARCH_TABLE})
    _locate(values, PATH_SETTINGS, path.parent)
    of_agents = {"name", *field_names(*(spec.settings for spec in all_agents().values()))}
    for table in ("agent", SEARCH_TABLE):
        if isinstance(values.get(table), dict):
            values[table] = respelled(values[table], of_agents)
    if isinstance(values.get("env"), dict):
        env = respelled(values["env"], ["name"])
        # A file that names no environment is for the agent's home one, which may be any of ours.
        for name, entry in all_envs().items():
            if spelled_as(str(env.get("name", name)), [name]) == name:
                env = respelled(env, field_names(entry.settings))
                files = entry.settings.file_fields
                _locate(
                    env, [n for n in files if entry.settings.names_a_file(env.get(n))], path.parent
                )
        values["env"] = env
    return values


def _locate(table: dict[str, Any], names: Sequence[str], folder: Path) -> None:
    for name in names:
        if isinstance(table.get(name), str) and table[name].lower() != "none":
            table[name] = str(folder / Path(table[name]).expanduser())


def as_toml(values: dict[str, Any]) -> str:
    """Return a dict of settings as the TOML text of a config file."""
    try:
        return tomli_w.dumps(spell_none(values))
    except TypeError as error:
        raise InputError(f"a setting cannot be stored in config.toml: {error}") from None


def spell_none(value: Any) -> Any:
    """Replace each None in nested dicts and lists by the string "None", as TOML has no null."""
    if isinstance(value, dict):
        return {name: spell_none(entry) for name, entry in value.items()}
    if isinstance(value, list):
        return [spell_none(entry) for entry in value]
    return "None" if value is None else value
