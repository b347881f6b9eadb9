"""Tables of numbers in delimited text, also as a spreadsheet saves them."""

import csv
import re
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

import numpy as np
import pandas as pd

from envs_jax.settings import InputError
from envs_jax.user_files import reading

Layout = tuple[int, str]


def read_cells(
    path: Path, find_layout: Callable[[Iterable[str]], Layout], max_bytes: int
) -> pd.DataFrame:
    """Every cell as stripped text, by the row number that a spreadsheet shows.

    `find_layout` takes the file's lines, and gives how many come before the table, and its
    separator.
    """
    title_lines = 0
    try:
        with reading(path, max_bytes), path.open(encoding="utf-8-sig") as file:
            title_lines, separator = find_layout(file)
            file.seek(0)
            for _ in range(title_lines):
                file.readline()
            # As text and with no header, so that pandas guesses at nothing.
            cells = pd.read_csv(
                file, sep=separator, header=None, dtype=str, na_filter=False, skip_blank_lines=False
            )
    except (pd.errors.ParserError, csv.Error) as error:
        reason = str(error).strip().rpartition("error: ")[2]
        reason = re.sub(r"line (\d+)", lambda at: f"row {int(at[1]) + title_lines}", reason)
        raise InputError(f"{path} is not a regular table. {reason}") from None
    cells.index += title_lines + 1
    return cells.apply(lambda column: column.str.strip())


def parse_numbers(texts: pd.Series) -> pd.Series:
    """With either decimal mark. NaN where a text is no number."""
    plain = texts.str.lower().str.replace(",", ".").str.replace("−", "-")
    return pd.to_numeric(plain.replace({"true": "1", "false": "0"}), errors="coerce")


def as_numbers(path: Path, cells: pd.DataFrame, column_names: Mapping[int, object]) -> pd.DataFrame:
    """Refuses, by its column and row, the first cell that is no number or could be two."""

    def refuse(faulty: pd.DataFrame, reason: str) -> None:
        if faulty.any(axis=None):
            row, column = np.argwhere(faulty.to_numpy())[0]
            raise InputError(
                f"{path}, column {column_names[cells.columns[column]]}, row {cells.index[row]}: "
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
    numbers = cells.apply(parse_numbers)
    refuse(numbers.isna(), "should be a number")
    return numbers
