"""What every reader of a user's file does alike."""

import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from envs_jax.settings import InputError


@contextmanager
def reading(path: Path, max_bytes: int) -> Iterator[None]:
    """Refuses a file that is too large, and names one that cannot be opened or decoded."""
    try:
        if path.stat().st_size > max_bytes:
            raise InputError(f"{path} is larger than the limit of {max_bytes:,} bytes")
        yield
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror or error}") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8") from None


def read_toml(path: Path, max_bytes: int) -> dict[str, Any]:
    with reading(path, max_bytes):
        text = path.read_text(encoding="utf-8-sig")
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path} is not valid TOML: {error}") from None
