"""A verdict on each requirement, and for one that is not met, what stands against it."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from envs_jax.tracking.env import TrackingEnv
from jaxrl_flight.config.requirements import Requirements
from jaxrl_flight.hooks import Designs
from jaxrl_flight.reports.suite import Section, Subject
from jaxrl_flight.reports.tables import TextTable, finite_or_none
from jaxrl_flight.suites.tracking import metrics_table as sections
from jaxrl_flight.suites.tracking.metrics_table import MetricsTable, Verdict, as_text
from jaxrl_flight.suites.tracking.results import ControllerResults
from jaxrl_flight.synthesis.bounds import RuledOut, ruled_out

# A requirement that is within this fraction of its limit leaves no room to trade for another.
NEAR = 0.1
HEADINGS = ("", "name", "source", "limit", "found", "verdict")


class Wanted(NamedTuple):
    """The requirements by which a run is judged."""

    stated: Requirements
    """The user's own. Only these decide the exit status."""
    merged: Requirements
    """Those, over what the agent designs for by default."""

    @classmethod
    def of(cls, subject: Subject, stated: Requirements | None = None) -> Self:
        """Join the agent's defaults to `stated`, or else to the requirements of the run.

        Raises:
            InputError: They cannot be read, or do not fit the plant.
        """
        config, agent, env = subject.run.config, subject.run.controller.agent, subject.traced.env
        if stated is None:
            config = subject.folder.with_own_files(config) if subject.folder else config
            is_own_env = config.env_name == subject.config.env_name
            stated = config.read_requirements() if is_own_env else Requirements()
        stated.check_suits(env)
        defaults = agent.default_requirements(env) if isinstance(agent, Designs) else Requirements()
        return cls(stated, stated.over(defaults))


@dataclass(frozen=True)
class Judgement:
    """The verdicts on a run's requirements, by its worst seed."""

    wanted: Wanted
    verdicts: list[Verdict]
    reasons: dict[str, str]
    """For each requirement that is not met, what stands against it."""

    @classmethod
    def reach(
        cls,
        wanted: Wanted,
        table: MetricsTable,
        results: Mapping[str, ControllerResults],
        env: TrackingEnv,
    ) -> Self:
        """Check the requirements against a `table` that was made from these `results` on `env`."""
        verdicts = table.verdicts(wanted.merged)
        missed = [one for one in verdicts if not one.passed]
        limits = {one.requirement: wanted.merged.limits[one.requirement] for one in missed}
        impossible = ruled_out(env, Requirements(**limits))
        reasons = {}
        for one in sorted(missed, key=lambda one: abs(one.found - one.limit)):  # the worst stays
            if bound := impossible.get(one.requirement):
                reasons[one.requirement] = _by_the_plant(bound)
            else:
                obstacles = _obstacles(one, verdicts, results[one.seed], env)
                reasons[one.requirement] = "; ".join(obstacles)
        return cls(wanted, verdicts, {name: reasons[name] for name in limits})

    def as_json(self) -> list[dict[str, Any]]:
        """Return each verdict as a dict. A value that is not finite becomes None."""
        return [
            {
                "requirement": one.requirement,
                "title": one.title,
                "limit": one.limit,
                "found": finite_or_none(one.found),
                "passed": one.passed,
                "stated": one.requirement in self.wanted.stated.limits,
                "reason": None if one.passed else self.reasons[one.requirement],
            }
            for one in self.verdicts
        ]

    def section(self) -> Section:
        """Return the verdicts as the part of a report with which it opens."""
        if not self.verdicts:
            return Section()
        stated = self.wanted.stated.limits
        met = {one.requirement: one.requirement not in self.reasons for one in self.verdicts}
        rows = [
            (
                one.title,
                one.requirement,
                "stated" if one.requirement in stated else "default",
                as_text(one.limit),
                as_text(one.found),
                "pass" if one.passed else "FAIL",
            )
            for one in self.verdicts
        ]
        by_reason: dict[str, list[str]] = {}
        for name, reason in self.reasons.items():
            by_reason.setdefault(reason, []).append(name)
        return Section(
            verdicts={name: passed for name, passed in met.items() if name in stated},
            default_verdicts={name: passed for name, passed in met.items() if name not in stated},
            verdict_tables=[TextTable("Requirements, by the worst seed", HEADINGS, rows)],
            reasons=[f"{', '.join(names)}: {reason}." for reason, names in by_reason.items()],
            data={"requirements": self.as_json()},
        )


def _by_the_plant(bound: RuledOut) -> str:
    best = f"The best possible is {as_text(bound.best)}, or worse"
    if math.isinf(bound.best):
        best = "It takes longer than an episode"
    return f"the plant rules this out: {bound.reason}. {best}"


def _obstacles(
    missed: Verdict, verdicts: list[Verdict], found: ControllerResults, env: TrackingEnv
) -> list[str]:
    near = {
        one.requirement: f"{one.requirement} ({as_text(one.found)} for {as_text(one.limit)})"
        for one in verdicts
        if one.requirement != missed.requirement
        and abs(one.found - one.limit) < NEAR * abs(one.limit)
    }
    obstacles = [f"{missed.seed} fails, since {found.failure}"] if found.failure else []
    if near:
        obstacles.append(f"others are within 10 % of their limits: {', '.join(near.values())}")
    obstacles += _saturated(missed, found, env)
    return obstacles or [
        "no known bound rules it out, no other requirement is near its limit, and no "
        "actuator saturates"
    ]


def _saturated(missed: Verdict, found: ControllerResults, env: TrackingEnv) -> Iterator[str]:
    """Which actuators saturate in the test that was failed, or else in the steps."""
    tests: list[Any] = [found.steps]
    when = "in the largest steps"
    if missed.section == sections.DISTURBANCES:
        tests, when = [found.disturbed], "after a disturbance"
    elif faults := [one for name, one in found.after_faults.items() if name in missed.title]:
        tests, when = faults, "with that fault"
    elif missed.section == sections.STATE_LIMITS:
        tests, when = [found.steps, found.disturbed], "in those tests"
    elif missed.section in (sections.MARGINS, sections.DISK) and missed.found:
        return  # small signals meet no limit
    saturates = np.any([one.saturates for one in tests], axis=0)
    for signal, flags in zip(env.model.inputs, saturates.T, strict=True):
        if limits := np.compress(flags, ["the end of its travel", "its rate limit"]).tolist():
            yield f"{signal.name} meets {' and '.join(limits)} {when}"
