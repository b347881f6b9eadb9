"""A command to follow, from the user's CSV file."""

import csv
import itertools
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pandas as pd

from envs_jax import InputError
from envs_jax.spreadsheet import Layout, as_numbers, parse_numbers, read_cells
from envs_jax.tracking.model import Model, Signal

MAX_BYTES, MAX_SAMPLES = 2**26, 200_000
SEPARATORS = "\t;|,"  # the comma last, since it may be a decimal mark
LINES_LOOKED_AT = 100


def read_reference(path: Path, model: Model, dt_s: float) -> np.ndarray:
    """Time in s and then each output, as samples [time, output] in the plant's units.

    Between rows the command is linear, so a step is two rows with the same time.
    """
    cells = read_cells(path, lambda lines: _find_table(path, lines), MAX_BYTES)
    cells = cells.loc[(cells != "").any(axis=1), (cells != "").any(axis=0)]
    has_header = parse_numbers(cells.iloc[0]).isna().all()
    names = cells.iloc[0] if has_header else pd.Series(cells.columns + 1, cells.columns)
    rows = cells.iloc[1:][(cells.iloc[1:] != names).any(axis=1)] if has_header else cells
    columns = _columns(path, names.astype(str), model.outputs)
    time_s, *values = as_numbers(path, rows[columns], names).to_numpy(float).T
    commands = np.transpose(values) / [one.per_model_unit for one in model.outputs]
    for sound, wanted in (
        (
            np.isfinite(time_s) & (np.diff(time_s, prepend=time_s[0]) >= 0),
            "time should not go back",
        ),
        ((np.abs(commands) < model.output_limits).all(axis=1), "it is past an output's limit"),
    ):
        if not sound.all():
            raise InputError(f"{path}, row {rows.index[np.argmin(sound)]}: {wanted}")
    steps = (time_s[-1] - time_s[0]) / dt_s
    if not 8 <= steps <= MAX_SAMPLES:
        raise InputError(
            f"{path} lasts {time_s[-1] - time_s[0]:g} s, and should last {8 * dt_s:g} s to "
            f"{MAX_SAMPLES * dt_s:g} s. Its time should be in seconds"
        )
    samples_s = time_s[0] + dt_s * (np.arange(round(steps) + 1) + 1e-6)
    return np.transpose([np.interp(samples_s, time_s, one) for one in commands.T])


def _find_table(path: Path, lines: Iterable[str]) -> Layout:
    """It starts at the first row with two numbers, or at a header of as many cells above that."""
    top = list(itertools.islice(lines, LINES_LOOKED_AT))
    for (index, line), separator in itertools.product(enumerate(top), SEPARATORS):
        cells = next(csv.reader([line], delimiter=separator), [])
        if len(cells) > 1 and parse_numbers(pd.Series(cells).str.strip()).notna().sum() > 1:
            above = [n for n in range(index) if top[n].strip(f"{separator} \r\n")][-1:]
            for n, row in zip(
                above, csv.reader((top[n] for n in above), delimiter=separator), strict=True
            ):
                if len(row) == len(cells) and sum(map(bool, row)) > 1:
                    return n, separator
            return index, separator
    raise InputError(f"{path} has no rows of a time and a command, separated by , ; or tabs")


def _columns(path: Path, names: pd.Series, outputs: list[Signal]) -> list[int]:
    """Time, and then each output: by name where the header has them all, else in order."""
    words = names.str.lower().str.replace(r"\s*[(\[].*", "", regex=True)
    times = words.index[words.str.fullmatch(r"t|(time|seconds)([ _].*)?")].tolist() or [
        words.index[0]
    ]
    named = [words.index[words == one.name.lower()].tolist() for one in outputs]
    others = [column for column in words.index if column != times[0]]
    if all(len(found) == 1 for found in named):
        others = [found[0] for found in named]
    elif len(others) != len(outputs) or (len(outputs) > 1 and any(named)):
        wanted = ", ".join(["time (s)", *(one.label for one in outputs)])
        raise InputError(f"{path} has the columns {', '.join(names)}. It should have: {wanted}")
    units = names.str.extract(r"[(\[]\s*(.*?)\s*[)\]]")[0].fillna("").str.lower()
    units = units.replace(r"^deg(rees?)?$", "°", regex=True).replace(
        r"^sec(onds)?$", "s", regex=True
    )
    for column, unit in zip(
        [times[0], *others], ["s", *(one.unit for one in outputs)], strict=True
    ):
        if (
            units[column]
            and unit
            and units[column] not in (unit.lower(), unit.lower().replace("deg", "°"))
        ):
            raise InputError(f"{path}: the column {names[column]!r} should be in {unit}")
    return [times[0], *others]
