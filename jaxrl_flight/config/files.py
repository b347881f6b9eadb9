"""The config file: run settings at the top, then the tables [agent] and [env]."""

import tomllib
from pathlib import Path
from typing import Any

import tomli_w

from envs_jax.settings import InputError

# Room for a recorded reference of half a million samples.
MAX_FILE_BYTES = 16 * 2**20
PATH_SETTINGS = ("data", "init_from")


def read_config_file(path: Path) -> dict[str, Any]:
    """The file's settings, not yet checked. Paths in it are taken from its own folder."""
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise InputError(f"{path} is larger than the limit of {MAX_FILE_BYTES:,} bytes")
        values = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8") from None
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path} is not valid TOML: {error}") from None
    for name in PATH_SETTINGS:
        if isinstance(values.get(name), str) and values[name].lower() != "none":
            values[name] = str(path.parent / Path(values[name]).expanduser())
    return values


def as_toml(values: dict[str, Any]) -> str:
    try:
        return tomli_w.dumps(_spell_none(values))
    except TypeError as error:
        raise InputError(f"a setting cannot be stored in config.toml: {error}") from None


def _spell_none(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _spell_none(entry) for name, entry in value.items()}
    return "None" if value is None else value
