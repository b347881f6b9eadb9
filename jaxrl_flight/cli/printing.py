"""What the commands print, apart from progress."""

import math
import os
import shlex
import shutil
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from rich import box
from rich.console import Console
from rich.table import Column, Table

from jaxrl_flight.config import Config
from jaxrl_flight.runs.folder import RunFolder

if TYPE_CHECKING:
    from jaxrl_flight.evaluation.step_response import StepResponse
    from jaxrl_flight.reports.assessment import Assessment

STEP_HEADINGS = ("overshoot", "5 % settling", "static error", "chatter")


def command_line(*arguments: str | Path) -> str:
    """A `jaxrl-flight` command to paste, which works also where the venv is not activated."""
    command = "jaxrl-flight"
    beside_python = shutil.which(command, path=Path(sys.executable).parent)
    if beside_python and beside_python != shutil.which(command):
        command = min(beside_python, os.path.relpath(beside_python), key=len)
    return shlex.join([command, *map(str, arguments)])


def print_plan(config: Config, folder: RunFolder, device_name: str) -> None:
    plan, run = config.plan, config.run
    last_seed = run.seed + run.num_seeds - 1
    seeds = f"seed {run.seed}" if run.num_seeds == 1 else f"seeds {run.seed} to {last_seed}"
    lines = (
        f"{config.agent_name} on {config.env_name}, {seeds}, {device_name}, in {folder.path}",
        f"  {run.total_steps:,} steps in {plan.num_envs:,} environments "
        f"({config.agent.warmup_steps:,} of warm-up; action hold {plan.action_hold})",
        f"  {plan.updates(plan.total_iterations):,} updates of batch {plan.batch_size:,}, "
        f"{plan.updates_per_iteration} for every {plan.num_envs:,} transitions; "
        f"replay of {plan.replay_capacity:,}",
        f"  evaluation every {run.eval_every:,} steps; whole state saved every {run.save_every:,}",
    )
    print("\n".join(lines), flush=True)


def print_assessment(assessment: "Assessment") -> None:
    _print_table(
        "Deterministic policy, on episodes that did not pick it",
        ("", "from step", "episodes", "return ± s.e.", "terminated"),
        (
            (
                f"seed {score.seed}",
                f"{score.checkpoint_env_steps:,}",
                f"{score.episodes:,}",
                f"{score.mean_return:.2f} ± {score.return_standard_error:.2f}",
                f"{100 * score.termination_rate:.1f} %",
            )
            for score in assessment.scores
        ),
    )
    if assessment.pitch_steps:
        _print_table(
            "A 5° step of pitch, with TensorAeroSpace's step_response return",
            ("", "return", *STEP_HEADINGS),
            (
                (label, f"{flight.step_response_return:.2f}", *_step_cells(flight.response))
                for label, flight in assessment.pitch_steps.quick_start.items()
            ),
        )


def print_sweep(assessment: "Assessment") -> None:
    if assessment.pitch_steps:
        worst = assessment.pitch_steps.sweep_worst
        _print_table(
            "The worst over steps of ±1° to ±8°, at 0.5 s to 4 s",
            ("", *STEP_HEADINGS),
            ((label, *_step_cells(response)) for label, response in worst.items()),
        )


def _step_cells(response: "StepResponse | None") -> Sequence[str]:
    if response is None:
        return ("passed 20°",)
    settling_s = response.settling_time_s
    return (
        f"{response.overshoot_percent:.2f} %",
        f"{settling_s:.2f} s" if math.isfinite(settling_s) else "never",
        f"{response.static_error:.3f}°",
        f"{response.chatter:.1e}",
    )


def _print_table(title: str, headings: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    columns = (Column(heading, justify="right" if heading else "left") for heading in headings)
    table = Table(*columns, box=box.SIMPLE_HEAD, show_edge=False)
    for row in rows:
        table.add_row(*row)
    print(f"\n{title}")
    Console(markup=False, highlight=False).print(table)
