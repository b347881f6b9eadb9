"""The figures of each controller's flights, and the verdicts on the requirements."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from envs_jax.aircraft.env import OUTPUT_LABELS
from envs_jax.aircraft.sampled import LOOPS
from jaxrl_flight.reports.suite import Section
from jaxrl_flight.reports.tables import TextTable, finite_or_none
from jaxrl_flight.suites.flight.in_jsbsim import JsbsimResults
from jaxrl_flight.suites.flight.manoeuvres import HELD_FROM_S, STEP_CASES
from jaxrl_flight.suites.flight.results import FlightMetrics, FlightResults, FlightTests
from jaxrl_flight.suites.tracking.metrics_table import as_text
from jaxrl_flight.suites.tracking.verdicts import HEADINGS, Wanted

MARGINS, STEPS = "Least margins over the envelope", "Largest steps, by the worst flight"
ROUGH, SMOOTH, FAULTS, IN_JSBSIM = "Monte Carlo flights", "Seres's test", "Faults", "In JSBSim"
_HELD = f"error from {HELD_FROM_S:g} s on"


class Metric(NamedTuple):
    """One figure of one controller, or one for each signal."""

    table: str
    title: str
    values: Any
    signals: tuple[str, ...] = ()
    points: Any = None
    """For each value, the point of the envelope that has it."""


def metrics_of(
    tests: FlightTests, found: FlightResults, in_jsbsim: JsbsimResults | None = None
) -> dict[str, Metric]:
    """Return a controller's figures, by their names in report.json."""
    margins, steps, rough = found.margins, found.steps, found.rough

    def least(title: str, values: np.ndarray, signals: tuple[str, ...] = LOOPS) -> Metric:
        return Metric(MARGINS, title, values.min(axis=0), signals, values.argmin(axis=0))

    def worst(title: str, values: np.ndarray, signals: tuple[str, ...] = ()) -> Metric:
        return Metric(
            STEPS, title, values.max(axis=-1), signals, values.argmax(axis=-1) // len(STEP_CASES)
        )

    metrics = {
        "gain_margin_db": least("gain margin (dB)", margins.gain_db),
        "phase_margin_deg": least("phase margin (°)", margins.phase_deg),
        "delay_margin_s": least("delay margin (s)", margins.delay_s),
        "disk_margin_db": least("multi-loop disk margin (dB)", margins.disk_db, ()),
        "static_error": worst(_HELD, steps.static_error, OUTPUT_LABELS),
        "sideslip_deg": worst("peak sideslip (°)", steps.peak_error[2]),
        "state_limit_violation_percent": worst(
            "α or load factor beyond its limit (%)", steps.excess_percent
        ),
        "failure_percent": Metric(ROUGH, "loss of control (%)", 100 * rough.is_lost.mean()),
        "beyond_limits_percent": Metric(
            ROUGH,
            "flights beyond a limit on α or load factor (%)",
            100 * np.mean(rough.excess_percent > 0),
        ),
        "mean_error": Metric(ROUGH, "mean |error|", rough.mean_error.mean(axis=1), OUTPUT_LABELS),
        "activity_per_s": Metric(
            ROUGH, "mean rate of the command (1/s)", rough.activity_per_s.mean(axis=1), LOOPS
        ),
        "nmae_percent": Metric(SMOOTH, "nMAE (%)", tests.seres.nmae_percent(found.seres.errors)),
    }
    for name, flights in (found.faults or {}).items():
        metrics |= _of_flights(FAULTS, name, f"{name}: ", flights)
    if in_jsbsim:
        nmae_percent = tests.seres.nmae_percent(in_jsbsim.seres.errors)
        metrics["jsbsim: nmae_percent"] = Metric(IN_JSBSIM, "Seres's test: nMAE (%)", nmae_percent)
        metrics |= _of_flights(IN_JSBSIM, "jsbsim", "largest steps: ", in_jsbsim.steps)
    return metrics


def _of_flights(table: str, name: str, prefix: str, flights: FlightMetrics) -> dict[str, Metric]:
    return {
        f"{name}: failure_percent": Metric(
            table, f"{prefix}loss of control (%)", 100 * flights.is_lost.mean()
        ),
        f"{name}: static_error": Metric(
            table, prefix + _HELD, flights.static_error[:2].max(axis=1), OUTPUT_LABELS[:2]
        ),
        f"{name}: sideslip_deg": Metric(
            table, f"{prefix}peak sideslip (°)", flights.peak_error[2].max()
        ),
    }


def _titles(metric: Metric) -> list[str]:
    return [f"{metric.title}, {signal}" for signal in metric.signals] or [metric.title]


def as_section(metrics: Mapping[str, Mapping[str, Metric]]) -> Section:
    """Return the tables and the JSON of each controller's figures, given by its label."""
    tables: dict[str, list[list[str]]] = {}
    for name, metric in next(iter(metrics.values())).items():
        columns = [np.ravel(one[name].values) for one in metrics.values()]
        for title, *values in zip(_titles(metric), *columns, strict=True):
            tables.setdefault(metric.table, []).append([title, *map(as_text, values)])
    data = {
        label: {
            name: [*map(finite_or_none, one.values)] if one.signals else finite_or_none(one.values)
            for name, one in each.items()
        }
        for label, each in metrics.items()
    }
    return Section(
        tables=[TextTable(title, ["", *metrics], rows) for title, rows in tables.items()],
        data={"controllers": data},
    )


def verdicts(
    wanted: Wanted, tests: FlightTests, metrics: Mapping[str, Mapping[str, Metric]]
) -> Section:
    """Judge the seeds' figures by the requirements, and say where one that fails is worst."""
    rows, entries, reasons, stated = [], [], [], wanted.stated.limits
    met: dict[str, bool] = {}
    for requirement, limits in wanted.merged.limits.items():
        kind, _, name = requirement.partition("_")
        sign, each = 1 if kind == "max" else -1, [one[name] for one in metrics.values()]
        values = np.array([np.ravel(one.values) for one in each])
        for index, (title, limit) in enumerate(
            zip(_titles(each[0]), np.resize(limits, values.shape[1]), strict=True)
        ):
            seed = (sign * values[:, index]).argmax()
            found = values[seed, index]
            passed, reason = bool(sign * found <= sign * limit), None
            met[requirement] = met.get(requirement, True) and passed
            if not passed:
                reason = (
                    f"{[*metrics][seed]} has {as_text(found)}{_where(tests, each[seed], index)}"
                )
                reasons.append(f"{requirement}, {title}: {reason}.")
            source = "stated" if requirement in stated else "default"
            rows.append(
                (
                    title,
                    requirement,
                    source,
                    as_text(limit),
                    as_text(found),
                    "pass" if passed else "FAIL",
                )
            )
            entries.append(
                {
                    "requirement": requirement,
                    "title": title,
                    "limit": float(limit),
                    "found": finite_or_none(found),
                    "passed": passed,
                    "stated": requirement in stated,
                    "reason": reason,
                }
            )
    if not rows:
        return Section()
    return Section(
        verdicts={name: passed for name, passed in met.items() if name in stated},
        default_verdicts={name: passed for name, passed in met.items() if name not in stated},
        verdict_tables=[TextTable("Requirements, by the worst seed", HEADINGS, rows)],
        reasons=reasons,
        data={"requirements": entries},
    )


def _where(tests: FlightTests, metric: Metric, index: int) -> str:
    if metric.points is None:
        return ""
    point, envelope = np.ravel(metric.points)[index], tests.env.envelope
    return f", at {envelope.altitude_ft[point]:,.0f} ft and {envelope.airspeed_kt[point]:.0f} kt"
