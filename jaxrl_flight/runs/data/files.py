"""Read or write a file of transitions, in the format that its name says."""

from pathlib import Path

from jaxrl_flight.runs.data.csv_format import read_csv, write_csv
from jaxrl_flight.runs.data.npz_format import read_npz, write_npz
from jaxrl_flight.runs.data.table import Table
from jaxrl_flight.runs.writing import replacing

WRITERS = {".npz": write_npz, ".csv": write_csv}


def read_table(path: Path) -> Table:
    """Anything but an NPZ file is read as delimited text."""
    return read_npz(path) if path.suffix.lower() == ".npz" else read_csv(path)


def write_table(table: Table, path: Path) -> None:
    with replacing(path) as partial, partial.open("wb") as file:
        WRITERS[path.suffix.lower()](table, file)
