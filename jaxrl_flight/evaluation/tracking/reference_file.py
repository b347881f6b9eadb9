"""A command to follow, from the user's CSV file."""

import csv
import itertools
import re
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
# These are taken for units even without brackets, as in pitch_rad.
UNITS = {"°", "rad", "mrad", "s", "ms", "min"}
SPELLINGS = {
    "deg": "°",
    "degree": "°",
    "degrees": "°",
    "radians": "rad",
    "sec": "s",
    "seconds": "s",
}


def read_reference(path: Path, model: Model, dt_s: float) -> np.ndarray:
    """Time in s and then each output, as samples [time, output] in the plant's units.

    Between rows the command is linear, so a step is two rows with the same time.
    """
    cells = read_cells(path, lambda lines: _find_table(path, lines), MAX_BYTES)
    cells = cells.loc[(cells != "").any(axis=1), (cells != "").any(axis=0)]
    is_text = cells.head(LINES_LOOKED_AT).apply(parse_numbers).isna().all(axis=1)
    header = cells.iloc[: int(is_text.cummin().sum())]  # the names, and perhaps a row of units
    names = header.apply(lambda column: " ".join(column).strip()) if len(header) else None
    columns = _columns(path, cells.columns.tolist(), names, model.outputs)
    repeats = pd.MultiIndex.from_frame(cells).isin(pd.MultiIndex.from_frame(header))
    rows, labels = cells[~repeats], {n: n + 1 if names is None else names[n] for n in columns}
    time_s, *values = as_numbers(path, rows[columns], labels).to_numpy(float).T
    commands = np.transpose(values) / [one.per_model_unit for one in model.outputs]
    for sound, wanted in (
        (
            np.isfinite(time_s) & (np.diff(time_s, prepend=time_s[0]) >= 0),
            "time should be finite, and not go back",
        ),
        *(
            (
                np.abs(one) < limit,
                f"{signal.label} is past its limit of ±{limit * signal.per_model_unit:g}",
            )
            for one, limit, signal in zip(
                commands.T, model.output_limits, model.outputs, strict=True
            )
        ),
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
    """It starts at the first row with two numbers, or at the rows of as many cells above that."""
    top = list(itertools.islice(lines, LINES_LOOKED_AT))
    for index, separator in itertools.product(range(len(top)), SEPARATORS):
        *above, cells = (
            next(csv.reader([one], delimiter=separator), []) for one in top[: index + 1]
        )
        if len(cells) > 1 and parse_numbers(pd.Series(cells).str.strip()).notna().sum() > 1:
            for number, row in reversed([*enumerate(above)]):
                filled = [cell for cell in row if cell.strip()]
                is_title = len(filled) == 1 and parse_numbers(pd.Series(filled)).isna().all()
                if filled and (is_title or len(row) < sum(map(bool, cells))):
                    break
                index = number if filled else index
            return index, separator
    raise InputError(f"{path} has no rows of a time and a command, separated by , ; or tabs")


def _columns(
    path: Path, columns: list[int], names: pd.Series | None, outputs: list[Signal]
) -> list[int]:
    """Time, and then each output. Only where that cannot mislead are they taken in order."""
    wanted = [Signal("time", "s"), *outputs]
    words = {n: _words(name) for n, name in ({} if names is None else names).items()}
    time = next((n for n in words if words[n][:1] in (["t"], ["time"])), columns[0])
    others = [column for column in columns if column != time]
    named = [[n for n in others if {*_words(one.name)} <= {*words.get(n, ())}] for one in outputs]
    if all(len(found) == 1 for found in named) and len({found[0] for found in named}) == len(named):
        others = [found[0] for found in named]
    elif len(others) != len(outputs) or (len(outputs) > 1 and words):
        found = f"{len(columns)} columns" if names is None else f"the columns {', '.join(names)}"
        labels = ", ".join(one.label for one in wanted)
        raise InputError(f"{path} has {found}. It should have: {labels}")
    for column, signal in zip([time, *others], wanted, strict=True):
        name = "" if names is None else names[column]
        bracketed = _words(" ".join(re.findall(r"[(\[](.*?)[)\]]", name)))
        units = {*bracketed, *UNITS.intersection(_words(name))} - {*_words(signal.name)}
        if signal.unit and units and units != {*_words(signal.unit)}:
            raise InputError(f"{path}: the column {name!r} should be in {signal.unit}")
    return [time, *others]


def _words(text: str) -> list[str]:
    return [SPELLINGS.get(word, word) for word in re.findall(r"[^\W_]+|°", text.lower())]
