"""Arrays of numbers in an NPZ file."""

import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path

import numpy as np

from envs_jax.settings import InputError
from envs_jax.user_files import reading


def read_arrays(
    path: Path, wanted: Callable[[str], object], max_bytes: int, text_too: bool = False
) -> dict[str, np.ndarray]:
    """The arrays whose names are `wanted`. Nothing is unpickled."""
    try:
        with reading(path, max_bytes), zipfile.ZipFile(path) as packed:
            if sum(entry.file_size for entry in packed.infolist()) > max_bytes:
                raise InputError(f"{path} unpacks to more than the limit of {max_bytes:,} bytes")
            with np.load(path, allow_pickle=False) as archive:
                names = filter(wanted, archive.files)
                return {name: _plain(path, name, archive, text_too) for name in names}
    except (zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise InputError(f"{path} is not a whole NPZ file: {error}") from None


def _plain(path: Path, name: str, archive: np.lib.npyio.NpzFile, text_too: bool) -> np.ndarray:
    try:
        values = np.atleast_1d(archive[name])
    except ValueError:  # it holds objects, which would have to be unpickled
        values = np.array([None])
    if values.dtype.kind not in "biuf" + "U" * text_too:
        raise InputError(f"{path}: {name} should be a plain array of numbers")
    return values
