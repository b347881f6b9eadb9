"""What a report is made of."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple, Protocol


class TextTable(NamedTuple):
    title: str
    headings: Sequence[str]
    rows: Sequence[Sequence[str]]


class TaskReport(Protocol):
    """The figures by which one of our environments is judged, beside its classical baselines."""

    def tables(self, in_full: bool) -> list[TextTable]: ...

    def as_json(self) -> dict[str, Any]: ...

    def plot(self, metrics_file: Path, agent_name: str, folder: Path) -> None: ...


def finite_or_none(value: float) -> float | None:
    """JSON has no infinity."""
    return float(value) if math.isfinite(value) else None
