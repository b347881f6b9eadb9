"""A measured response matrix, from a CSV or an NPZ file."""

import csv
import itertools
import re
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pandas as pd

from envs_jax.archives import read_arrays
from envs_jax.beamline.line import Line, check_size
from envs_jax.settings import InputError
from envs_jax.spreadsheet import Layout, as_numbers, parse_numbers, read_cells

MAX_BYTES = 2**27
MAX_TITLE_LINES = 100


def measured_line(path: Path) -> Line:
    matrix = _from_npz(path) if path.suffix.lower() == ".npz" else _from_text(path)
    check_size(*matrix.shape)
    for row, column in np.argwhere(~np.isfinite(matrix))[:1]:
        raise InputError(
            f"{path}: the response of monitor {row} to corrector {column} is not finite"
        )
    monitors, correctors = (
        [f"{kind} {index}" for index in range(count)]
        for kind, count in zip(("monitor", "corrector"), matrix.shape, strict=True)
    )
    return Line(monitors, correctors, matrix.astype(float))


def _from_npz(path: Path) -> np.ndarray:
    arrays = read_arrays(path, lambda name: name == "response_matrix", MAX_BYTES)
    arrays = arrays or read_arrays(path, lambda name: True, MAX_BYTES)
    shapes = {name: array.shape for name, array in arrays.items()}
    if [array.ndim for array in arrays.values() if array.size] != [2] or len(arrays) > 1:
        raise InputError(
            f"{path} should hold one matrix, or one named response_matrix, not {shapes}"
        )
    return arrays.popitem()[1]


def _from_text(path: Path) -> np.ndarray:
    cells = read_cells(path, lambda lines: _find_numbers(path, lines), MAX_BYTES)
    filled = np.flatnonzero((cells != "").any(axis=0))
    # An empty column between others stays, to be refused: it would renumber the correctors.
    cells = cells[(cells != "").any(axis=1)].iloc[:, filled[0] : filled[-1] + 1]
    cells = _without_labels(path, cells)
    if cells.empty:
        raise InputError(f"{path} has labels, but no matrix")
    return as_numbers(path, cells, {column: column + 1 for column in cells.columns}).to_numpy(float)


def _without_labels(path: Path, cells: pd.DataFrame) -> pd.DataFrame:
    top, left = cells.iloc[0], cells.iloc[:, 0]
    if parse_numbers(top[:1]).isna().all() and len(top) > 2 and _counts(top[1:]):
        # Numbered columns after a corner, as pandas writes them.
        cells, left = cells.iloc[1:], left[1:]
    elif parse_numbers(left).notna().any() or (len(left) > 1 and left.nunique() == 1):
        for kind, texts in (("row", top), ("column", left)):
            if len(texts) > 2 and _counts(texts):
                raise InputError(
                    f"{path}: the first {kind}, {', '.join(texts[:3])}, …, could be labels or "
                    "responses. Delete it, or write its numbers with a decimal point"
                )
        return cells
    for row, label in left[left.str.fullmatch(r"(?i)(totals?|sum|mean|average)\W*")].items():
        raise InputError(f"{path}, row {row}: {label!r} is no monitor. Delete that row")
    return cells.iloc[:, 1:]


def _counts(texts: pd.Series) -> bool:
    """Whether they go 0, 1, 2, … or 1, 2, 3, …"""
    return any(texts.tolist() == [str(first + n) for n in range(len(texts))] for first in (0, 1))


def _find_numbers(path: Path, lines: Iterable[str]) -> Layout:
    """The first line with a number in it, and what separates the cells.

    Any number makes it a row, so a row with gaps is refused and not skipped as a title.
    """
    head = list(itertools.islice(lines, MAX_TITLE_LINES))
    last = next((line for line in reversed(head) if re.search(r"\d", line)), "")
    mark = next((mark for mark in ";\t|," if mark in last), None)
    for index, line in enumerate(head):
        words = next(csv.reader([line], delimiter=mark), []) if mark else line.split()
        texts = pd.Series([word.strip() for word in words], dtype=str)
        is_number = parse_numbers(texts).notna() | texts.str.lower().eq("nan")
        # Spaces also separate the words of a title.
        if is_number.any() and (mark or (is_number[1:].all() and len(words) == len(last.split()))):
            return index, mark or r"\s+"
    raise InputError(f"{path} has no row of numbers")
