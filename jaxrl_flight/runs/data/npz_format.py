"""Transitions in a NumPy archive: an array for each field, with a row for each transition."""

import math
import zipfile
import zlib
from pathlib import Path
from typing import IO

import numpy as np

from envs_jax import InputError
from jaxrl_flight.runs.data.table import VECTORS, Table, field_named

MAX_UNPACKED_BYTES = 2**33


def write_npz(table: Table, file: IO[bytes]) -> None:
    arrays = {name: v if name in VECTORS else v[:, 0] for name, v in table.fields.items()}
    np.savez(file, allow_pickle=False, **arrays)


def read_npz(path: Path) -> Table:
    fields = {}
    try:
        with zipfile.ZipFile(path) as packed:
            if sum(entry.file_size for entry in packed.infolist()) > MAX_UNPACKED_BYTES:
                raise InputError(f"{path} unpacks to more than {MAX_UNPACKED_BYTES:,} bytes")
        with np.load(path, allow_pickle=False) as archive:
            for name in archive.files:
                if field := field_named(name):
                    if field in fields:
                        raise InputError(f"{path} has two arrays for {field!r}")
                    fields[field] = _as_rows(path, name, archive)
    except (zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise InputError(f"{path} is not a whole NPZ file: {error}") from None
    return Table(str(path), fields)


def _as_rows(path: Path, name: str, archive: np.lib.npyio.NpzFile) -> np.ndarray:
    try:
        values = np.atleast_1d(archive[name])
    except ValueError:  # it holds objects, which would have to be unpickled
        values = np.array([None])
    if values.dtype.kind not in "biuf":
        raise InputError(f"{path}: {name} should be a plain array of numbers")
    return values.reshape(len(values), math.prod(values.shape[1:]))
