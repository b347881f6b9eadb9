"""A measured response matrix, from a CSV or an NPZ file."""

import csv
import itertools
import logging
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
    if np.diff(cells.index).max(initial=1) > 1:
        logging.getLogger("envs_jax").warning("Leaving out the empty rows within %s", path)
    cells = _without_labels(path, cells)
    if cells.empty:
        raise InputError(f"{path} has labels, but no matrix")
    return as_numbers(path, cells, {column: column + 1 for column in cells.columns}).to_numpy(float)


def _without_labels(path: Path, cells: pd.DataFrame) -> pd.DataFrame:
    corner, top, left = cells.iat[0, 0], cells.iloc[0, 1:], cells.iloc[1:, 0]
    if _are_names(top):
        has_header = True
    elif corner == "":
        has_header = _could_be_indices(top) or _are_names(left)
    else:
        # In "bpm,0.29,1.35" above "BPM.1,…", the corner is not like the names below it.
        numbered_names = _are_names(left) and left.str.contains(r"\d").all()
        has_header = numbered_names and not re.search(r"\d", corner)
    cells = cells.iloc[int(has_header) :]
    left = cells.iloc[:, 0]
    for row, label in left[left.str.fullmatch(r"(?i)(totals?|sum|mean|average)\W*")].items():
        raise InputError(f"{path}, row {row}: {label!r} is no monitor. Delete that row")
    if _are_names(left) or (has_header and corner == ""):
        cells = cells.iloc[:, 1:]

    if cells.size and not cells.map(str.isdigit).all(axis=None):
        for kind, texts in (("row", cells.iloc[0]), ("column", cells.iloc[:, 0])):
            if len(texts) > 2 and _could_be_indices(texts):
                raise InputError(
                    f"{path}: the first {kind}, {', '.join(texts[:3])}, …, could be labels or "
                    "responses. Delete it, or write its numbers with a decimal point"
                )
    return cells


def _are_names(texts: pd.Series) -> bool:
    """Several alike, as in "n/a, n/a", are gaps in the matrix."""
    words = (texts != "") & parse_numbers(texts).isna() & (texts.str.lower() != "nan")
    return len(texts) > 0 and words.all() and (len(texts) == 1 or texts.nunique() > 1)


def _could_be_indices(texts: pd.Series) -> bool:
    return texts.str.fullmatch(r"[0-9]+").all() and (np.diff(texts.astype(float)) > 0).all()


def _find_numbers(path: Path, lines: Iterable[str]) -> Layout:
    """The first line with a number in it, or the header just above it; and the separator.

    Any number makes it a row, so a row with gaps is refused and not skipped as a title.
    """
    head = list(itertools.islice(lines, MAX_TITLE_LINES))
    last = next((line for line in reversed(head) if re.search(r"\d", line)), "")
    mark = next((mark for mark in ";\t|," if mark in last), None)
    above: list[str] = []
    for index, line in enumerate(head):
        words = next(csv.reader([line], delimiter=mark), []) if mark else line.split()
        texts = pd.Series([word.strip() for word in words], dtype=str)
        is_number = parse_numbers(texts).notna() | texts.str.lower().eq("nan")
        # Spaces also separate the words of a title.
        if is_number.any() and (mark or (is_number[1:].all() and len(words) == len(last.split()))):
            has_header = len(above) == len(words) > 1 and all(word.strip() for word in above[1:])
            return index - (has_header and mark is not None), mark or r"\s+"
        above = words
    raise InputError(f"{path} has no row of numbers")
