"""Transitions in a NumPy archive: an array for each field, with a row for each transition."""

import math
from pathlib import Path
from typing import IO

import numpy as np

from envs_jax import InputError
from envs_jax.archives import read_arrays
from jaxrl_flight.runs.data.table import VECTORS, Table, field_named

MAX_UNPACKED_BYTES = 2**33


def write_npz(table: Table, file: IO[bytes]) -> None:
    arrays = {name: v if name in VECTORS else v[:, 0] for name, v in table.fields.items()}
    np.savez(file, allow_pickle=False, **arrays)


def read_npz(path: Path) -> Table:
    fields: dict[str, np.ndarray] = {}
    for name, values in read_arrays(path, field_named, MAX_UNPACKED_BYTES).items():
        if (field := str(field_named(name))) in fields:
            raise InputError(f"{path} has two arrays for {field!r}")
        fields[field] = values.reshape(len(values), math.prod(values.shape[1:]))
    return Table(str(path), fields)
