"""The config file: run settings at the top, then the tables [agent] and [env]."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import tomli_w

from envs_jax.registry import ENVIRONMENTS
from envs_jax.settings import InputError
from envs_jax.user_files import read_toml

# Room for a recorded reference of half a million samples.
MAX_FILE_BYTES = 16 * 2**20
PATH_SETTINGS = ("data", "init_from")


def read_config_file(path: Path) -> dict[str, Any]:
    """The file's settings, not yet checked. Paths in it are taken from its own folder."""
    values = read_toml(path, MAX_FILE_BYTES)
    _locate(values, PATH_SETTINGS, path.parent)
    if isinstance(env := values.get("env"), dict):
        # A file that names no environment is for the agent's home one, which may be any of ours.
        for name, entry in ENVIRONMENTS.items():
            if env.get("name", name) == name:
                _locate(env, entry.settings.file_fields, path.parent)
    return values


def _locate(table: dict[str, Any], names: Sequence[str], folder: Path) -> None:
    for name in names:
        if isinstance(table.get(name), str) and table[name].lower() != "none":
            table[name] = str(folder / Path(table[name]).expanduser())


def as_toml(values: dict[str, Any]) -> str:
    try:
        return tomli_w.dumps(_spell_none(values))
    except TypeError as error:
        raise InputError(f"a setting cannot be stored in config.toml: {error}") from None


def _spell_none(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _spell_none(entry) for name, entry in value.items()}
    if isinstance(value, list):
        return [_spell_none(entry) for entry in value]
    return "None" if value is None else value
