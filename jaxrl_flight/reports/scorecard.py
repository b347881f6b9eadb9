"""The evidence as rows of figures, from which come the tables, the JSON and each verdict."""

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from envs_jax.tracking.model import Model, Signal
from jaxrl_flight.config.requirements import Requirements
from jaxrl_flight.evaluation.tracking.campaign import mean_of_worst
from jaxrl_flight.evaluation.tracking.evidence import Evidence, Record
from jaxrl_flight.reports.tables import TextTable, finite_or_none

STEPS = "Steps of any output, by ±12.5 % to ±100 %, on the exact model in calm air: the worst"
AFTER_FAULTS = "Static error in those steps, with a fault before the step or in mid-flight"
FLIGHTS = "Disturbed flights"
MARGINS = "Margins at each command: the least over trim and held commands"
CONFIRMED = "Margins at trim: from the Jacobian, and the least change that made a flight ring"


class Row(NamedTuple):
    section: str
    name: str
    """As requirements and the JSON have it."""
    title: str
    signal_index: int
    values: dict[str, float]

    @property
    def more_is_better(self) -> bool:
        return self.section in (MARGINS, CONFIRMED)

    def worst(self, labels: Collection[str]) -> float:
        return (min if self.more_is_better else max)(self.values[label] for label in labels)


class Verdict(NamedTuple):
    requirement: str
    title: str
    limit: float
    found: float
    """By the worst seed."""
    passed: bool


@dataclass(frozen=True)
class Scorecard:
    rows: list[Row]
    agent_name: str
    seeds: list[str]

    def verdicts(self, requirements: Requirements) -> list[Verdict]:
        verdicts = []
        for name, limits in requirements.limits.items():
            for row in (row for row in self.rows if row.name == name.partition("_")[2]):
                limit, found = limits[row.signal_index % len(limits)], row.worst(self.seeds)
                passed = found >= limit if row.more_is_better else found <= limit
                verdicts.append(Verdict(name, row.title, limit, found, passed))
        return verdicts

    def tables(self) -> list[TextTable]:
        baselines = [label for label in self.rows[0].values if label not in self.seeds]
        agent = self.agent_name + f", {len(self.seeds)} seeds" * (len(self.seeds) > 1)
        return [
            TextTable(
                section,
                ("", agent, *baselines, "best"),
                [self._cells(row, baselines) for row in self.rows if row.section == section],
            )
            for section in dict.fromkeys(row.section for row in self.rows)
        ]

    def as_json(self) -> list[dict[str, Any]]:
        return [
            {"name": row.name, "title": row.title}
            | {"values": {label: finite_or_none(value) for label, value in row.values.items()}}
            for row in self.rows
        ]

    def _cells(self, row: Row, baselines: Sequence[str]) -> Sequence[str]:
        ours = sorted(row.values[seed] for seed in self.seeds)
        spread = " to ".join(dict.fromkeys(map(as_text, (ours[0], ours[-1]))))
        # The agent wins a row only if every seed does.
        rivals = {self.agent_name: row.worst(self.seeds)} | {
            one: row.values[one] for one in baselines
        }
        best = as_text((max if row.more_is_better else min)(rivals.values()))
        winners = [label for label, value in rivals.items() if as_text(value) == best]
        winner = ", ".join(winners) if len(winners) < len(rivals) else ""
        return row.title, spread, *(as_text(row.values[one]) for one in baselines), winner


def as_text(value: float) -> str:
    return "∞" if math.isinf(value) else f"{value:.3g}" if abs(value) < 1000 else f"{value:,.0f}"


def rows_of(evidence: Evidence) -> list[Row]:
    model, rows = evidence.campaign.task.env.model, dict[tuple[str, str, int], Row]()
    for label, record in evidence.records.items():
        for section, name, title, signals, values in _figures(record, model):
            for index, (signal, value) in enumerate(zip(signals, values, strict=True)):
                text = title.replace("{unit}", signal.unit or "units")
                text += f", {signal.name}" * (len(signals) > 1)
                row = rows.setdefault((section, title, index), Row(section, name, text, index, {}))
                row.values[label] = float(value) * (
                    signal.per_model_unit if "{unit}" in title else 1
                )
    return list(rows.values())


def _figures(record: Record, model: Model) -> Iterator[tuple[str, str, str, list[Signal], Any]]:
    """Section, name, title, signals and a value for each. `{unit}` is the signal's own."""
    outputs, inputs, whole = model.outputs, model.inputs, [Signal("")]
    steps, flights = record.steps, record.campaign.flights
    yield STEPS, "overshoot_percent", "overshoot (%)", outputs, steps.overshoot_percent
    yield STEPS, "settling_time_s", "5 % settling (s)", outputs, steps.settling_time_s
    yield STEPS, "static_error", "static error ({unit})", outputs, steps.static_error
    for fault, errors in record.after_faults.items():
        yield AFTER_FAULTS, "static_error_after_fault", fault + " ({unit})", outputs, errors

    low, high = record.campaign.failure_interval()
    yield FLIGHTS, "failure_percent", "loss of control (%)", whole, [100 * flights.lost.mean()]
    yield FLIGHTS, "failure_percent_low", "its 95 % interval, from", whole, [100 * low]
    yield FLIGHTS, "failure_percent_high", "its 95 % interval, to", whole, [100 * high]
    mean, rms, activity = flights.mean_error, flights.rms_error, flights.activity_per_s.mean(axis=0)
    yield FLIGHTS, "mean_error", "mean |error| ({unit})", outputs, mean.mean(axis=0)
    worst_mean, worst_rms = mean_of_worst(mean), mean_of_worst(rms)
    yield FLIGHTS, "worst_mean_error", "worst 5 %: mean |error| ({unit})", outputs, worst_mean
    yield FLIGHTS, "worst_rms_error", "worst 5 %: RMS error ({unit})", outputs, worst_rms
    yield FLIGHTS, "activity_per_s", "actuator activity ({unit}/s)", inputs, activity

    least = [loop.least for loop in record.loops]
    yield MARGINS, "gain_margin_db", "gain margin (dB)", inputs, [m.gain_db for m in least]
    yield MARGINS, "phase_margin_deg", "phase margin (°)", inputs, [m.phase_deg for m in least]
    yield MARGINS, "delay_margin_s", "delay margin (s)", inputs, [m.delay_s for m in least]
    at_trim = {
        "linear": [loop.response.margins() for loop in record.loops],
        "simulated": [loop.simulated for loop in record.loops],
    }
    for way, found in at_trim.items():
        yield CONFIRMED, f"{way}_gain_db", f"gain, {way} (dB)", inputs, [m.gain_db for m in found]
    for way, found in at_trim.items():
        yield CONFIRMED, f"{way}_delay_s", f"delay, {way} (s)", inputs, [m.delay_s for m in found]
