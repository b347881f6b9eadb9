"""Turn a subject and its options into a robustness evaluation, whose parts run side by side."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import jax
from threadpoolctl import threadpool_limits

from jaxrl_flight.config.requirements import Requirements
from jaxrl_flight.hooks import ForecastsReturns
from jaxrl_flight.reports.suite import Subject
from jaxrl_flight.reports.threads import in_threads
from jaxrl_flight.runs.checkpoint import Checkpoint
from jaxrl_flight.runs.errors import RunFailed
from jaxrl_flight.suites.tracking.baselines import Tuner, training_task
from jaxrl_flight.suites.tracking.forecasts import Forecasts, check_forecasts
from jaxrl_flight.suites.tracking.judging import conditions_of
from jaxrl_flight.suites.tracking.results import Tests
from jaxrl_flight.suites.tracking.robustness import (
    Robustness,
    Specification,
    measure_policies,
    start_baselines,
)
from jaxrl_flight.suites.tracking.simulation import Scenario
from jaxrl_flight.suites.tracking.steps import Steps
from jaxrl_flight.suites.tracking.verdicts import Wanted
from jaxrl_flight.training.environments import TracedEnv


@contextmanager
def measuring_robustness(
    subject: Subject, options: Mapping[str, Any], steps: Steps
) -> Iterator[Callable[[], Robustness]]:
    """Check the options, start on the baselines, and yield a function that does the rest.

    `steps` are the step tests of the subject's environment.

    Raises:
        InputError: An option does not fit the plant.
        RunFailed: There are requirements, and a seed has no policy.
    """
    run = subject.run
    specification = _specification(subject, options)
    scenario = Scenario(subject.traced.env, subject.traced.params)
    tests = Tests(scenario, steps, specification.monte_carlo(scenario))
    if specification.wanted.stated.limits and (run.policies.env_steps < 0).any():
        raise RunFailed("a seed diverged before it had a policy, so it meets no requirement")
    trained_on = training_task(subject)
    tuner = Tuner.beside(
        subject, trained_on, specification.wanted.merged, specification.generations
    )
    # The matrices are small, and BLAS's idle threads would spin on the cores that ours need.
    with threadpool_limits(1, "blas"), in_threads() as pool:
        if baselines := start_baselines(tuner, tests, pool):
            subject.announce(f"Tuning {' and '.join(baselines)}")

        def finish() -> Robustness:
            runs = specification.runs
            subject.announce(f"Simulating {runs:,} Monte Carlo runs, and measuring margins")
            policies = measure_policies(run, tests, pool)
            # It fills the core that the last baseline's tests leave idle.
            forecasts = _forecasts(subject, trained_on)
            robustness = Robustness.join(run, specification, tests, policies, baselines)
            return replace(robustness, forecasts=forecasts)

        yield finish


def _specification(subject: Subject, options: Mapping[str, Any]) -> Specification:
    requirements = options["requirements"] and Requirements.read(options["requirements"])
    if requirements:
        requirements.print_as_read_from(options["requirements"])
    wanted = Wanted.of(subject, requirements)
    return Specification(
        conditions_of(subject),
        options["flights"],
        options["generations"],
        options["reference"],
        wanted,
    )


def _forecasts(subject: Subject, traced: TracedEnv) -> Forecasts | None:
    """Check the critic of the first seed that did not diverge. Only `latest` holds critics."""
    folder = subject.folder
    has_critics = folder and folder.checkpoints["latest"].exists()
    if not (folder and has_critics and isinstance(subject.run.controller.agent, ForecastsReturns)):
        return None
    latest = Checkpoint.open(folder)
    learned = jax.tree.map(lambda leaf: leaf[0], latest.read_learned())
    return check_forecasts(latest.loop, learned, traced)
