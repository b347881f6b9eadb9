"""The standard agents with their defaults: five seeds in one cold command for each row."""

import argparse
import statistics
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from launch import Launch, print_header, print_row, train


def launched(agent: str, env: str, *flags: str) -> Launch:
    with tempfile.TemporaryDirectory() as folder:
        return train(["--agent", agent, "--env", env, "--num-seeds", "5", *flags], Path(folder))


def row(run: Launch, measure: str, values: list[float], digits: int) -> tuple[Any, ...]:
    summary, each = run.summary, ", ".join(f"{value:.{digits}f}" for value in values)
    median, steps = f"{statistics.median(values):.{digits}f}", f"{summary['env_steps']:,}"
    return summary["env"], summary["agent"], measure, median, each, steps, f"{run.seconds:.0f} s"


def returns(run: Launch) -> list[float]:
    return [seed["mean_return"] for seed in run.summary["held_out"]]


def of_seeds(figures: dict[str, Any]) -> list[Any]:
    return [one for label, one in figures.items() if label.startswith("seed")]


def b747() -> Iterator[tuple[Any, ...]]:
    for agent in ("dsac", "sac", "ppo"):
        yield row(run := launched(agent, "b747"), "return", returns(run), 1)
        steps = [one["quick_start"] for one in of_seeds(run.summary["pitch_steps"])]
        for measure, digits in (
            ("return", 2),
            ("overshoot_percent", 2),
            ("static_error_deg", 3),
            ("chatter", 3),
        ):
            values = [float("inf") if one[measure] is None else one[measure] for one in steps]
            yield row(run, f"5° step: {measure}", values, digits)


def players() -> Iterator[tuple[Any, ...]]:
    steering = of_seeds(
        (run := launched("ippo", "awake", "--env.max-steps", "10")).summary["steering"]
    )
    for measure in ("success_rate", "steps_to_success"):
        yield row(run, measure, [one[measure] for one in steering], 3)
    games = (run := launched("ippo", "soccer", "--eval-episodes", "1000")).summary["held_out"]
    for outcome in ("won", "lost"):
        yield row(run, outcome, [one["outcome_rates"][outcome] for one in games], 3)


def main() -> None:
    groups: dict[str, Callable[[], Iterator[Any]]] = {f.__name__: f for f in (b747, players)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="*", default=list(groups))
    print_header("env", "agent", "measure", "median", "seeds 0 to 4", "steps", "whole command")
    for name in parser.parse_args().groups:
        for cells in groups[name]():
            print_row(*cells)


if __name__ == "__main__":
    main()
