"""Plots, drawn without pyplot so that they need no display."""

from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from jaxrl_flight.reports.pitch_steps import PID_LABEL, PitchSteps

AGENT_COLOUR, BASELINE_COLOUR = "tab:blue", "tab:orange"
DOTS_PER_INCH = 110


def plot_learning_curve(metrics_file: Path, title: str, path: Path) -> None:
    """Return against environment steps, a line for each seed."""
    figure = Figure(figsize=(8, 4.5), layout="constrained")
    axes = figure.subplots()
    metrics = pd.read_csv(metrics_file)
    series = {
        "episode_return": ("training, with exploration", "tab:gray"),
        "eval_return": ("evaluation, deterministic", AGENT_COLOUR),
    }
    for column, (label, colour) in series.items():
        for _, rows in metrics.dropna(subset=column).groupby("seed"):
            axes.plot(rows.env_steps, rows[column], ".-", color=colour, linewidth=1, label=label)
            label = "_another seed"  # the underscore keeps it out of the legend
    axes.set_title(title, parse_math=False)
    axes.set(xlabel="environment steps", ylabel="episode return")
    axes.xaxis.set_major_formatter(EngFormatter())
    axes.grid(alpha=0.3)
    if axes.lines:
        axes.legend(loc="lower right")
    figure.savefig(path, dpi=DOTS_PER_INCH)


def plot_step_response(steps: PitchSteps, agent_name: str, path: Path) -> None:
    """Pitch with its reference, a close view of the error, and the elevator, against time."""
    figure = Figure(figsize=(8, 6.5), layout="constrained")
    pitch, error, elevator = figure.subplots(3, sharex=True, height_ratios=(3, 2, 2))
    pid = steps.quick_start[PID_LABEL]
    agents = [flight for label, flight in steps.quick_start.items() if label != PID_LABEL]
    agent_label = agent_name if len(agents) == 1 else f"{agent_name}, {len(agents)} seeds"
    pitch.plot(pid.time_s, pid.reference_deg, "k--", linewidth=1, label="reference")
    for flights, label, colour in (
        ([pid], PID_LABEL, BASELINE_COLOUR),
        (agents, agent_label, AGENT_COLOUR),
    ):
        for flight in flights:
            [line] = pitch.plot(flight.time_s, flight.pitch_deg, color=colour)
            error.plot(flight.time_s, flight.pitch_deg - flight.reference_deg, color=colour)
            elevator.plot(flight.time_s, flight.elevator_deg, color=colour)
        line.set_label(label)
    error.axhspan(-0.05, 0.05, color="tab:green", alpha=0.15, label="±0.05°")
    pitch.set(title="B747: a 5° step of pitch", ylabel="pitch (°)")
    error.set(ylabel="error (°)", ylim=(-0.4, 0.4))
    elevator.set(xlabel="time (s)", ylabel="elevator (°)", xlim=(0, None))
    for axes in (pitch, error):
        axes.legend(loc="lower right")
    for axes in figure.axes:
        axes.grid(alpha=0.3)
    figure.savefig(path, dpi=DOTS_PER_INCH)
