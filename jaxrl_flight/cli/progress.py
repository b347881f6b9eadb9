"""A progress bar on a terminal, and a plain line for each evaluation anywhere else."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import TYPE_CHECKING

import rich.progress

from jaxrl_flight.config.plan import Plan

if TYPE_CHECKING:
    from jaxrl_flight.runs.driver import Progress

PLAIN_LINE_EVERY_S = 30.0


class _Pace:
    """Time left, from the pace since the first update, which leaves out compilation and warm-up."""

    def __init__(self, total_steps: int) -> None:
        self._total_steps = total_steps
        self._first: tuple[float, int] | None = None

    def time_left(self, progress: "Progress") -> str:
        now_s = time.monotonic()
        if self._first is None:
            self._first = (now_s, progress.env_steps) if progress.updates else None
            return "?"
        s_per_step = (now_s - self._first[0]) / (progress.env_steps - self._first[1])
        return str(timedelta(seconds=round(s_per_step * (self._total_steps - progress.env_steps))))


@contextmanager
def show_progress(plan: Plan, steps_done: int) -> Iterator[Callable[["Progress"], None]]:
    """Yields the function to call after each chunk."""
    total_steps = plan.env_steps(plan.total_iterations)
    pace, on_terminal = _Pace(total_steps), sys.stdout.isatty()
    bar = rich.progress.Progress(
        rich.progress.BarColumn(bar_width=None),
        rich.progress.TextColumn("{task.description}"),
        refresh_per_second=2,
        disable=not on_terminal,
    )
    task = bar.add_task("compiling", total=total_steps, completed=steps_done)
    latest_return, printed_at_s, divergences_told = "?", time.monotonic(), set[str]()

    def report(progress: "Progress") -> None:
        nonlocal latest_return, printed_at_s
        for divergence in sorted(set(progress.divergences) - divergences_told):
            print(f"{divergence}; the other seeds go on", file=sys.stderr)
            divergences_told.add(divergence)
        evaluated = progress.eval_return is not None
        if evaluated:
            latest_return = f"{progress.eval_return:.2f}"
        line = (
            f"{progress.env_steps:,} steps  {progress.updates:,} updates  "
            f"return {latest_return}  {pace.time_left(progress)} left"
        )
        bar.update(task, completed=progress.env_steps, description=line)
        if not on_terminal and (evaluated or time.monotonic() - printed_at_s > PLAIN_LINE_EVERY_S):
            print(f"{progress.env_steps / total_steps:4.0%}  {line}", flush=True)
            printed_at_s = time.monotonic()

    with bar:
        yield report
