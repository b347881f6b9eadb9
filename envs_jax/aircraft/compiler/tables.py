"""JSBSim's tables, which interpolate linearly and hold their end values."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from envs_jax.aircraft.compiler.document import Element
from envs_jax.aircraft.compiler.expressions import Value, apply, is_constant
from envs_jax.aircraft.compiler.properties import Frame

LOOKUPS = ("row", "column", "table")


class _Grid(NamedTuple):
    rows: np.ndarray
    columns: np.ndarray | None
    values: np.ndarray


def interpolate(x: Value, breakpoints: Sequence[float], values: Sequence[float]) -> Value:
    """Return the piecewise linear function through these points, at `x`."""
    if is_constant(x) or not np.ptp(values):
        return float(np.interp(x if is_constant(x) else 0, breakpoints, values))
    index, beyond = _located(x, np.asarray(breakpoints))
    starts, slopes = _segments(np.asarray(breakpoints), np.asarray(values))
    return _pick(index, starts, x) + _pick(index, slopes, x) * beyond


def look_up(table: Element, *keys: Value) -> Value:
    """Return a <table>'s value at a row, and at a column and a slice if it has them."""
    if table.parsed is None:
        table.parsed = {}
    parts = table.all("tableData") or [table.child("tableData")]
    if not 1 <= len(keys) <= len(LOOKUPS) or (len(parts) > 1 and len(keys) < len(LOOKUPS)):
        raise table.error(f"has {len(keys)} independent variables for {len(parts)} <tableData>")
    if (has_columns := len(keys) > 1) not in table.parsed:
        table.parsed[has_columns] = [_grid(one, has_columns) for one in parts]
    slices = [_in_grid(grid, *keys[:2]) for grid in table.parsed[has_columns]]
    if len(keys) < len(LOOKUPS):
        return slices[0]
    breakpoints = _increasing(table, [one.as_number(one.get("breakPoint")) for one in parts])
    weights = (interpolate(keys[2], breakpoints, one.tolist()) for one in np.eye(len(parts)))
    return sum(weight * one for weight, one in zip(weights, slices, strict=True))


def table_value(frame: Frame, table: Element) -> Value:
    """Return a <table>'s value at the properties that its <independentVar>s name."""
    variables = {one.get("lookup") or "row": one for one in table.all("independentVar")}
    lookups = LOOKUPS[: len(table.all("independentVar"))]
    if set(variables) != set(lookups) or not variables:
        raise table.error("should have one <independentVar> each for row, column and table at most")
    return look_up(table, *(frame.read(variables[one]) for one in lookups))


def _grid(data: Element, has_columns: bool) -> _Grid:
    lines = [line.split() for line in data.text.splitlines() if line.strip()]
    numbers = [data.as_number(one) for line in lines for one in line]
    count = len(lines[0]) if lines and has_columns else 0
    width, body = max(count, 1) + 1, numbers[count:]
    if not body or len(body) % width:
        raise data.error(f"should have a key and {width - 1} values in each row")
    rows = np.reshape(body, (-1, width))
    columns = _increasing(data, numbers[:count]) if has_columns else None
    return _Grid(_increasing(data, rows[:, 0]), columns, rows[:, 1:])


def _increasing(element: Element, keys: Value) -> Value:
    for index in np.flatnonzero(np.diff(keys) <= 0):
        raise element.error(
            f"has the key {keys[index + 1]:g} after {keys[index]:g}. Keys must rise"
        )
    return np.array(keys)


def _in_grid(grid: _Grid, row: Value, column: Value = None) -> Value:
    rows, columns, values = grid
    if columns is None:
        return interpolate(row, rows.tolist(), values[:, 0].tolist())
    if is_constant(column):
        return interpolate(row, rows.tolist(), [np.interp(column, columns, one) for one in values])
    if is_constant(row):
        return _in_grid(_Grid(columns, rows, values.T), column, row)
    (row_index, down), (column_index, across) = _located(row, rows), _located(column, columns)
    index = row_index * (len(columns) + 1) + column_index
    start, slope = (
        _pick(index, starts.T, row) + _pick(index, slopes.T, row) * across
        for starts, slopes in (_segments(columns, one.T) for one in _segments(rows, values))
    )
    return start + slope * down


def _located(x: Value, breakpoints: np.ndarray) -> tuple[Value, Value]:
    """The segment that `x` is in, and its distance from that one's start."""
    index = apply("interval", x, tuple(breakpoints.tolist()))
    return index, x - _pick(index, np.append(breakpoints[0], breakpoints), x)


def _segments(breakpoints: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each segment's first value and slope along the first axis, with a flat one at each end."""
    slopes, flat = (np.diff(values, axis=0).T / np.diff(breakpoints)).T, 0 * values[:1]
    return np.concatenate([values[:1], values]), np.concatenate([flat, slopes, flat])


def _pick(index: Value, entries: np.ndarray, like: Value) -> Value:
    if not np.ptp(entries):
        return float(entries.flat[0])
    return apply("pick", index, tuple(map(float, entries.ravel())), like)
