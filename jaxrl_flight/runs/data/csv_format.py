"""Transitions in a CSV file, also as a spreadsheet saves one."""

import csv
import itertools
import re
from collections import defaultdict
from pathlib import Path
from typing import IO

import numpy as np
import pandas as pd

from envs_jax import InputError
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
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is larger than the limit of {MAX_BYTES:,} bytes. Use an NPZ file")
    with path.open(encoding="utf-8-sig") as file:
        title_lines, separator = _find_header(path, file)
        file.seek(0)
        for _ in range(title_lines):
            file.readline()
        try:
            # As text and with no header, so that pandas guesses at nothing.
            cells = pd.read_csv(
                file, sep=separator, header=None, dtype=str, na_filter=False, skip_blank_lines=False
            )
        except pd.errors.ParserError as error:
            reason = str(error).strip().rpartition("error: ")[2]
            reason = re.sub(r"line (\d+)", lambda at: f"row {int(at[1]) + title_lines}", reason)
            raise InputError(f"{path} is not a regular table. {reason}") from None
    cells = cells.apply(lambda column: column.str.strip())
    cells.index += title_lines + 1
    header, rows = cells.iloc[0], cells.iloc[1:]
    columns = _columns_of_fields(path, header)
    rows = rows[list(itertools.chain(*columns.values()))]
    rows = rows[(rows != "").any(axis=1) & (rows != header[rows.columns]).any(axis=1)]
    numbers = _as_numbers(path, rows, header)
    fields = {name: numbers[positions].to_numpy(float) for name, positions in columns.items()}
    return Table(str(path), fields, rows.index.to_numpy())


def _find_header(path: Path, file: IO[str]) -> tuple[int, str]:
    """How many lines come before the header, and what separates its names."""
    for index, line in enumerate(itertools.islice(file, MAX_TITLE_LINES)):
        for separator in SEPARATORS:
            names = next(csv.reader([line], delimiter=separator), [])
            if len({_parse_name(name)[0] for name in names} - {None}) >= 3:
                return index, separator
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


def _as_numbers(path: Path, cells: pd.DataFrame, header: pd.Series) -> pd.DataFrame:
    def refuse(faulty: pd.DataFrame, reason: str) -> None:
        if faulty.any(axis=None):
            row, column = np.argwhere(faulty.to_numpy())[0]
            raise InputError(
                f"{path}, column {header[cells.columns[column]]}, row {cells.index[row]}: "
                f"{cells.iat[row, column]!r} {reason}"
            )

    def matching(pattern: str) -> pd.DataFrame:
        return cells.apply(lambda column: column.str.contains(pattern)).astype(bool)

    commas = matching(",")
    if commas.any(axis=None):
        if matching(r"\.").any(axis=None):
            refuse(commas, "has a comma, and the file has points too. Use one decimal mark only")
        if commas.equals(matching(r"^-?[1-9]\d{0,2}(?:,\d{3})+$")):
            refuse(commas, "could have a decimal comma or a thousands mark. Use a decimal point")

    def parse(column: pd.Series) -> pd.Series:
        plain = column.str.lower().str.replace(",", ".").str.replace("−", "-")
        return pd.to_numeric(plain.replace({"true": "1", "false": "0"}), errors="coerce")

    numbers = cells.apply(parse)
    refuse(numbers.isna(), "should be a number")
    return numbers
