"""The results as rows of metrics, from which come the tables, the JSON and each verdict."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from envs_jax.tracking.model import Model, Signal
from jaxrl_flight.config.requirements import Requirements
from jaxrl_flight.reports.tables import TextTable, finite_or_none
from jaxrl_flight.suites.tracking.monte_carlo import MonteCarloResult, mean_of_worst
from jaxrl_flight.suites.tracking.results import ControllerResults

STEPS = "Steps of any output, by ±12.5 % to ±100 %, on the nominal plant: the worst"
AFTER_FAULTS = "Steady-state error in those steps, with an actuator fault before or after the step"
DISTURBANCES = "Steps of each disturbance, either way, at zero command: the worst"
STATE_LIMITS = "State limits, in the nominal steps and after the disturbances"
OSCILLATING = "Steps that end in a sustained oscillation"
MONTE_CARLO = "Monte Carlo runs, with disturbances"
MARGINS = "Small-signal margins at each input: the least over trim and held commands"
LARGE_SIGNAL = "Large-signal margins: the most gain or delay with which all steps come to rest"
DISK = "Disk margin, for gain and phase at all inputs at once: the least, as for small signals"
CONFIRMED = "Margins at trim: from the Jacobian, and the least change that oscillates in simulation"
# A requirement on a figure also holds for these, so that none passes on small signals alone.
ALSO_REQUIRED = {
    "gain_margin_db": ("flown_gain_margin_db",),
    "phase_margin_deg": ("flown_phase_margin_deg",),
    "delay_margin_s": ("flown_delay_margin_s",),
    "failure_percent": ("step_oscillation_percent", "step_oscillation_percent_after_fault"),
}
MARGIN_SECTIONS = (MARGINS, LARGE_SIGNAL, DISK, CONFIRMED)


class Row(NamedTuple):
    """A row of the metrics table: one metric of one signal, with each controller's value."""

    section: str
    name: str
    """The metric's name in requirements and in the JSON."""
    title: str
    signal_index: int
    values: dict[str, float]

    @property
    def more_is_better(self) -> bool:
        """Whether a larger value is better, which is so only for stability margins."""
        return self.section in MARGIN_SECTIONS

    def worst(self, labels: Collection[str]) -> float:
        """Return the row's worst value among the controllers named in `labels`."""
        return (min if self.more_is_better else max)(self.values[label] for label in labels)


class Verdict(NamedTuple):
    """The result of checking one requirement, such as a least gain margin, for one signal."""

    requirement: str
    title: str
    """The title of the row that came off worst, where the requirement covers several."""
    limit: float
    found: float
    """The worst seed's value."""
    passed: bool
    seed: str
    """That seed's label."""
    section: str


@dataclass(frozen=True)
class MetricsTable:
    """The step, margin and Monte Carlo metrics of an agent's seeds and of the baselines."""

    rows: list[Row]
    agent_name: str
    seeds: list[str]
    failures: Mapping[str, str]
    """The reason for each controller that fails to track, by label. These never rank best."""

    @classmethod
    def from_results(
        cls,
        results: Mapping[str, ControllerResults],
        model: Model,
        agent_name: str,
        seeds: list[str],
    ) -> Self:
        """Build the table from test results. `seeds` are the labels of the agent's policies."""
        failures = {label: one.failure for label, one in results.items() if one.failure}
        return cls(_rows_of(results, model), agent_name, seeds, failures)

    def verdicts(self, requirements: Requirements) -> list[Verdict]:
        """Check each requirement against the worst seed, and return a verdict for each signal."""
        verdicts = []
        for name, limits in requirements.limits.items():
            for required in (row for row in self.rows if row.name == name.partition("_")[2]):
                row = self._worst_row_under(required)
                limit = limits[row.signal_index % len(limits)]
                found = row.worst(self.seeds)
                passed = found >= limit if row.more_is_better else found <= limit
                seed = next((one for one in self.seeds if row.values[one] == found), self.seeds[0])
                verdicts.append(Verdict(name, row.title, limit, found, passed, seed, row.section))
        return verdicts

    def tables(self) -> list[TextTable]:
        """Return a text table for each group of metrics, such as steps or margins.

        The columns are the agent's range over seeds, each baseline, and the best controller's name.
        """
        agent = self.agent_name
        if len(self.seeds) > 1:
            agent += f", {len(self.seeds)} seeds"
        return [
            TextTable(
                section,
                ("", agent, *self._baselines, "best"),
                [self._cells(row) for row in self.rows if row.section == section],
            )
            for section in dict.fromkeys(row.section for row in self.rows)
        ]

    def as_json(self) -> list[dict[str, Any]]:
        """Return each metric as a dict of `name`, `title`, `best` and `values` by controller.

        A value that is not finite becomes None.
        """
        return [
            {"name": row.name, "title": row.title, "best": self._winners(row)}
            | {"values": {label: finite_or_none(value) for label, value in row.values.items()}}
            for row in self.rows
        ]

    @property
    def _baselines(self) -> list[str]:
        return [label for label in self.rows[0].values if label not in self.seeds]

    def _worst_row_under(self, required: Row) -> Row:
        """Return the worst of the rows that a requirement covers for this row's signal."""
        also = ALSO_REQUIRED.get(required.name, ())
        rows = [one for one in self.rows if one.name in also]
        rows = [required, *(one for one in rows if one.signal_index == required.signal_index)]
        return (min if required.more_is_better else max)(
            rows, key=lambda one: one.worst(self.seeds)
        )

    def _winners(self, row: Row) -> list[str]:
        """The best of those that do their job. A tie of all, or a worthless best, has no winner."""
        if row.section == OSCILLATING:  # a step that passed a limit did not oscillate either
            return []
        # The agent wins a row only if every seed does.
        rivals = {self.agent_name: self.seeds} | {one: [one] for one in self._baselines}
        working = {
            name: row.worst(labels)
            for name, labels in rivals.items()
            if self.failures.keys().isdisjoint(labels)
        }
        choose, nothing = (max, 0.0) if row.more_is_better else (min, math.inf)
        # One that alone works has nobody to beat, and is named only where its figure is the best.
        compared = working.values() if len(working) > 1 else map(row.worst, rivals.values())
        best = choose(compared)
        winners = [name for name, value in working.items() if as_text(value) == as_text(best)]
        return winners if best != nothing and len(winners) < len(rivals) else []

    def _cells(self, row: Row) -> Sequence[str]:
        ours = sorted(row.values[seed] for seed in self.seeds)
        span = " to ".join(dict.fromkeys(map(as_text, (ours[0], ours[-1]))))
        theirs = (as_text(row.values[one]) for one in self._baselines)
        return row.title, span, *theirs, ", ".join(self._winners(row))


def as_text(value: float) -> str:
    """Format a number to three significant digits, as a whole number from 1,000, or as ∞."""
    return "∞" if math.isinf(value) else f"{value:.3g}" if abs(value) < 1000 else f"{value:,.0f}"


def _rows_of(results: Mapping[str, ControllerResults], model: Model) -> list[Row]:
    rows: dict[tuple[str, str, int], Row] = {}
    for label, found in results.items():
        for section, name, title, signals, values in _figures(found, model):
            if found.failure and section in MARGIN_SECTIONS:
                # That nothing destabilises a loop is no margin if the loop does not do its job.
                values = np.where(np.isinf(values), 0, values)
            for index, (signal, value) in enumerate(zip(signals, values, strict=True)):
                text = title.replace("{unit}", signal.unit or "units")
                if len(signals) > 1:
                    text += f", {signal.name}"
                row = rows.setdefault((section, title, index), Row(section, name, text, index, {}))
                row.values[label] = float(value) * (
                    signal.per_model_unit if "{unit}" in title else 1
                )
    return list(rows.values())


# Section, name, title, signals and a value for each. `{unit}` is the signal's own.
Figures = Iterator[tuple[str, str, str, list[Signal], Any]]
WHOLE = [Signal("")]


def _figures(found: ControllerResults, model: Model) -> Figures:
    yield from _of_steps(found, model.outputs)
    if found.monte_carlo:
        yield from _of_monte_carlo(found.monte_carlo, model.outputs, model.inputs)
    yield from _of_margins(found, model.inputs)


def _of_steps(found: ControllerResults, outputs: list[Signal]) -> Figures:
    steps = found.steps.worst
    yield STEPS, "overshoot_percent", "overshoot (%)", outputs, steps.overshoot_percent
    yield STEPS, "settling_time_s", "5 % settling (s)", outputs, steps.settling_time_s
    yield STEPS, "static_error", "steady-state error ({unit})", outputs, steps.steady_state_error
    if disturbed := found.disturbed:
        recovery_s = disturbed.recovery_time_s
        yield DISTURBANCES, "disturbance_peak", "peak |error| ({unit})", outputs, disturbed.peak
        yield DISTURBANCES, "recovery_time_s", "recovery to 2 % (s)", outputs, recovery_s
    if (beyond := found.state_limit_violation_percent) is not None:
        yield STATE_LIMITS, "state_limit_violation_percent", "beyond a limit (%)", WHOLE, [beyond]
    for fault, results in found.after_faults.items():
        errors = results.worst.steady_state_error
        yield AFTER_FAULTS, "static_error_after_fault", fault + " ({unit})", outputs, errors
    # A step that runs away does not oscillate, but must not pass for one that comes to rest.
    is_lost = np.isinf(steps.overshoot_percent).any()
    percent = [math.inf if is_lost else 100 * found.steps.oscillates.mean()]
    yield OSCILLATING, "step_oscillation_percent", "oscillation, no fault (%)", WHOLE, percent
    for fault, results in found.after_faults.items():
        title = f"oscillation, {fault} (%)"
        percent = [100 * results.oscillates.mean()]
        yield OSCILLATING, "step_oscillation_percent_after_fault", title, WHOLE, percent


def _of_monte_carlo(
    found: MonteCarloResult, outputs: list[Signal], inputs: list[Signal]
) -> Figures:
    runs = found.runs
    low, high = found.failure_interval()
    yield MONTE_CARLO, "failure_percent", "failures (%)", WHOLE, [100 * runs.failed.mean()]
    yield MONTE_CARLO, "failure_percent_low", "its 95 % interval, from", WHOLE, [100 * low]
    yield MONTE_CARLO, "failure_percent_high", "its 95 % interval, to", WHOLE, [100 * high]
    lost, oscillating = [100 * runs.lost.mean()], [100 * np.mean(runs.oscillates)]
    yield MONTE_CARLO, "loss_of_control_percent", "loss of control (%)", WHOLE, lost
    yield MONTE_CARLO, "oscillation_percent", "sustained oscillation (%)", WHOLE, oscillating
    mean, rms = runs.mean_error, runs.rms_error
    actuator_rate = runs.actuator_rate_per_s.mean(axis=0)
    yield MONTE_CARLO, "mean_error", "mean |error| ({unit})", outputs, mean.mean(axis=0)
    worst_mean, worst_rms = mean_of_worst(mean), mean_of_worst(rms)
    yield MONTE_CARLO, "worst_mean_error", "worst 5 %: mean |error| ({unit})", outputs, worst_mean
    yield MONTE_CARLO, "worst_rms_error", "worst 5 %: RMS error ({unit})", outputs, worst_rms
    yield MONTE_CARLO, "activity_per_s", "mean actuator rate ({unit}/s)", inputs, actuator_rate


def _of_margins(found: ControllerResults, inputs: list[Signal]) -> Figures:
    inputs = inputs[: len(found.loops)]  # none, if no loop was opened
    least = [loop.least for loop in found.loops]
    yield MARGINS, "gain_margin_db", "gain margin (dB)", inputs, [m.gain_db for m in least]
    yield MARGINS, "phase_margin_deg", "phase margin (°)", inputs, [m.phase_deg for m in least]
    yield MARGINS, "delay_margin_s", "delay margin (s)", inputs, [m.delay_s for m in least]
    for name, title, field in (
        ("flown_gain_margin_db", "large-signal gain margin (dB)", "gain_db"),
        ("flown_gain_up_db", "with more gain (dB)", "gain_up_db"),
        ("flown_gain_down_db", "with less gain (dB)", "gain_down_db"),
        ("flown_phase_margin_deg", "large-signal phase margin (°)", "phase_deg"),
        ("flown_delay_margin_s", "large-signal delay margin (s)", "delay_s"),
    ):
        yield LARGE_SIGNAL, name, title, inputs, [getattr(m, field) for m in found.large_signal]
    if found.disk:
        yield DISK, "disk_margin_db", "disk gain margin (dB)", WHOLE, [found.disk.gain_db]
        yield DISK, "disk_margin_deg", "disk phase margin (°)", WHOLE, [found.disk.phase_deg]
    at_trim = {
        "linear": [loop.response.margins() for loop in found.loops],
        "simulated": [loop.simulated for loop in found.loops],
    }
    for way, margins in at_trim.items():
        yield CONFIRMED, f"{way}_gain_db", f"gain, {way} (dB)", inputs, [m.gain_db for m in margins]
    for way, margins in at_trim.items():
        yield CONFIRMED, f"{way}_delay_s", f"delay, {way} (s)", inputs, [m.delay_s for m in margins]
