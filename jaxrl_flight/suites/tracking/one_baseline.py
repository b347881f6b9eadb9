"""Tune one of a tracking report's baselines by itself, as for an export."""

from pathlib import Path

from threadpoolctl import threadpool_limits

from envs_jax import InputError
from envs_jax.aircraft.env import AircraftEnv
from envs_jax.tracking.env import TrackingEnv
from jaxrl_flight.config.requirements import Requirements
from jaxrl_flight.reports.suite import Subject
from jaxrl_flight.runs.errors import RunFailed
from jaxrl_flight.suites.flight.baselines import FAMILIES, FlightTuner
from jaxrl_flight.suites.tracking.baselines import (
    DESIGNS,
    BaselineFailed,
    Tuner,
    training_task,
)
from jaxrl_flight.suites.tracking.simulation import ControlLaw
from jaxrl_flight.suites.tracking.verdicts import Wanted


def tune_baseline(
    subject: Subject, label: str, requirements: Path | None, generations: int
) -> tuple[ControlLaw, str]:
    """Tune the baseline that the subject's report, with the same options, calls `label`.

    Returns it with a few words on what it is.

    Raises:
        InputError: The environment has no baselines, or the requirements do not fit it.
        RunFailed: The baseline cannot be designed for the plant.
    """
    env = subject.traced.env
    if label not in (labels := FAMILIES if isinstance(env, AircraftEnv) else DESIGNS):
        raise InputError(
            f"{label} is no baseline on {subject.config.env_name}. Try {' or '.join(labels)}"
        )
    if not isinstance(env, TrackingEnv | AircraftEnv):
        raise InputError(
            f"{subject.config.env_name} has no baselines. They are for tracking a command, as on "
            "linear, nonlinear, aircraft or b747"
        )
    if not env.observation_filter:
        raise InputError("the baselines need the standard observation, and this run has another")
    wanted = Wanted.of(subject, Requirements.read(requirements) if requirements else None)
    subject.announce(f"Tuning {label}")
    if isinstance(env, AircraftEnv):
        on_aircraft = FlightTuner.beside(subject, wanted.merged)
        with threadpool_limits(1, "blas"):
            found = on_aircraft.tune(label, generations)
        return ControlLaw(on_aircraft.controller, found.params), found.description
    tuner = Tuner.beside(subject, training_task(subject), wanted.merged, generations)
    try:
        # As in the report, since the number of threads can change the rounding.
        with threadpool_limits(1, "blas"):
            tuned = tuner.tune(DESIGNS[label])
    except BaselineFailed as failure:
        raise RunFailed(f"there is no {label}, since {failure}") from failure
    return tuned.law, tuned.description
