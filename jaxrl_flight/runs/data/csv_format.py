"""Transitions in a CSV file, also as a spreadsheet saves one."""

import csv
import itertools
import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import IO

import pandas as pd

from envs_jax import InputError
from envs_jax.spreadsheet import Layout, as_numbers, parse_numbers, read_cells
from jaxrl_flight.runs.data.table import VECTORS, Table, field_named

MAX_BYTES = 2**28
MAX_TITLE_LINES = 100
SEPARATORS = ",;\t|"


def write_csv(table: Table, file: IO[bytes]) -> None:
    columns = {
        f"{name}_{index}" if name in VECTORS else name: column * 1  # flags as 0 and 1
        for name, values in table.fields.items()
        for index, column in enumerate(values.T)
    }
    pd.DataFrame(columns).to_csv(file, index=False)


def read_csv(path: Path) -> Table:
    cells = read_cells(path, lambda lines: _find_header(path, lines), MAX_BYTES)
    header, rows = cells.iloc[0], cells.iloc[1:]
    columns = _columns_of_fields(path, header)
    rows = rows[list(itertools.chain(*columns.values()))]
    rows = rows[(rows != "").any(axis=1) & (rows != header[rows.columns]).any(axis=1)]
    if len(rows) > 1 and parse_numbers(rows.iloc[0]).isna().all():
        rows = rows.iloc[1:]  # the units
    numbers = as_numbers(path, rows, header)
    fields = {name: numbers[positions].to_numpy(float) for name, positions in columns.items()}
    names = {name: header[positions].tolist() for name, positions in columns.items()}
    return Table(str(path), fields, rows.index.to_numpy(), names)


def _find_header(path: Path, lines: Iterable[str]) -> Layout:
    """How many lines come before the header, and what separates its names."""
    # A title may name some fields too, so the line that names most is the header.
    named = {
        (index, separator): {
            _parse_name(name) for name in next(csv.reader([line], delimiter=separator), [])
        }
        for index, line in enumerate(itertools.islice(lines, MAX_TITLE_LINES))
        for separator in SEPARATORS
    }
    counts = {
        layout: sum(field is not None for field, _ in names) for layout, names in named.items()
    }
    if max(counts.values(), default=0) >= 3:
        return max(counts, key=counts.__getitem__)
    raise InputError(
        f"{path} has no header. Name its columns observation_0, …, action_0, …, reward, "
        "next_observation_0, …, terminated and truncated"
    )


def _parse_name(name: str) -> tuple[str | None, int]:
    """The field, and the number in a name such as `obs_2` or `Action [0]`."""
    numbered = re.fullmatch(r"(.*?)(\d+)\W*", name)
    field = field_named(numbered[1]) if numbered else None
    return (field, int(numbered[2])) if numbered and field in VECTORS else (field_named(name), 0)


def _columns_of_fields(path: Path, header: pd.Series) -> dict[str, list[int]]:
    """Each field's columns, in the order of their numbers. Other columns are left alone."""
    found: dict[str, dict[int, int]] = defaultdict(dict)
    for position, name in header.items():
        field, number = _parse_name(name)
        if field and found[field].setdefault(number, position) != position:
            raise InputError(f"{path} has the column {name!r} twice")
    for field, numbered in found.items():
        for number in range(min(1, *numbered), max(numbered)):
            if number not in numbered:
                raise InputError(f"{path} has no column '{field}_{number}'")
    return {field: [at for _, at in sorted(numbered.items())] for field, numbered in found.items()}
