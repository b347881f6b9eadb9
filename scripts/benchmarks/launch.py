"""Run `scripts/train.py` as a user would, and measure the whole command."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

TRAIN = Path(__file__).resolve().parent.parent / "train.py"


class Launch(NamedTuple):
    seconds: float
    peak_memory_mb: float
    summary: dict[str, Any]


def train(flags: Sequence[str], out: Path) -> Launch:
    """Cold: with an empty compilation cache, and counting imports, compilation and reports."""
    with tempfile.TemporaryDirectory() as cache:
        started = time.perf_counter()
        process = subprocess.Popen(
            [sys.executable, TRAIN, *flags, "--out", out],
            stdout=subprocess.DEVNULL,
            env=os.environ | {"JAX_COMPILATION_CACHE_DIR": cache},
        )
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - started
    if status:
        sys.exit(f"training failed with {' '.join(flags)}")
    summary = json.loads((out / "summary.json").read_text())
    return Launch(seconds, usage.ru_maxrss / 1024, summary)


def run_command(*arguments: object) -> str:
    """What `jaxrl-flight` prints for these arguments."""
    program = "import sys, jaxrl_flight.cli; sys.exit(jaxrl_flight.cli.main())"
    return subprocess.check_output([sys.executable, "-c", program, *map(str, arguments)], text=True)


def print_row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_header(*headings: str) -> None:
    print_row(*headings)
    print_row(*["---"] * len(headings))
