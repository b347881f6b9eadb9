"""The tracking suite's options. Nothing here imports JAX, since `evaluate --help` lists them."""

from pathlib import Path
from typing import Annotated

from pydantic import Field

from jaxrl_flight.reports.options import Option

RUNS = 10_000
# The baselines that can be exported, with their labels in a report.
BASELINES = {"pid": "PID", "lqg": "LQR", "lqr": "LQR", "indi": "INDI", "lqi": "LQI"}
GENERATIONS = Option(
    "generations",
    Annotated[int, Field(ge=1, le=10_000)],
    60,
    "of the differential evolution that tunes each baseline",
)
FLIGHTS = Option(
    "flights",
    Annotated[int, Field(ge=1, le=200_000)],
    RUNS,
    "the number of Monte Carlo runs, with disturbances",
)
REQUIREMENTS = Option(
    "requirements",
    Path,
    help="exit with 1 unless all are met (default: the run's own)",
    metavar="TOML",
)
OPTIONS = (
    FLIGHTS,
    Option("reference", Path, help="time and commands for those runs", metavar="CSV"),
    REQUIREMENTS,
    GENERATIONS,
)
