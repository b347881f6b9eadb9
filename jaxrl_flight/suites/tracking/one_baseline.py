"""Tune one of a tracking report's baselines by itself, as for an export."""

from pathlib import Path

from threadpoolctl import threadpool_limits

from envs_jax import InputError
from envs_jax.tracking.env import TrackingEnv
from jaxrl_flight.config.requirements import Requirements
from jaxrl_flight.reports.suite import Subject
from jaxrl_flight.runs.errors import RunFailed
from jaxrl_flight.suites.tracking.baselines import (
    DESIGNS,
    BaselineFailed,
    TunedBaseline,
    Tuner,
    training_task,
)
from jaxrl_flight.suites.tracking.verdicts import Wanted


def tune_baseline(
    subject: Subject, label: str, requirements: Path | None, generations: int
) -> TunedBaseline:
    """Tune the baseline that the subject's report, with the same options, calls `label`.

    Raises:
        InputError: The environment has no baselines, or the requirements do not fit it.
        RunFailed: The baseline cannot be designed for the plant.
    """
    env = subject.traced.env
    if not isinstance(env, TrackingEnv):
        raise InputError(
            f"{subject.config.env_name} has no baselines. They are for tracking a command, as on "
            "linear, nonlinear or b747"
        )
    if not env.observation_filter:
        raise InputError("the baselines need the standard observation, and this run has another")
    wanted = Wanted.of(subject, Requirements.read(requirements) if requirements else None)
    subject.announce(f"Tuning {label}")
    tuner = Tuner.beside(subject, training_task(subject), wanted.merged, generations)
    try:
        # As in the report, since the number of threads can change the rounding.
        with threadpool_limits(1, "blas"):
            return tuner.tune(DESIGNS[label])
    except BaselineFailed as failure:
        raise RunFailed(f"there is no {label}, since {failure}") from failure
