"""Drive one compiled program through several runs. The public functions compile for each."""

import signal
from unittest import mock

import jax

import jaxrl_flight as jf
from jaxrl_flight.runs.driver import Driver
from jaxrl_flight.runs.folder import RunFolder
from jaxrl_flight.runs.program import TracedProgram
from jaxrl_flight.runs.setup import Setup
from jaxrl_flight.training.environments import open_traced


def program_for(settings, devices=1):
    config = jf.Config(**settings)
    traced = open_traced(config)
    with mock.patch("jax.devices", return_value=jax.devices()[:devices]):
        return TracedProgram(Setup.prepare(config, traced.spaces), traced)


def drive(program, path, stop_after=None, stop=None):
    """Train; on passing `stop_after` steps, raise `stop`, or else ask to stop as a signal does."""
    path.mkdir(exist_ok=True)
    signals = []

    def report(progress):
        if stop_after and program.config.plan.env_steps(progress.iteration) >= stop_after:
            if stop:
                raise stop
            signals.append(signal.SIGTERM)

    driver = Driver(program, RunFolder(path))
    driver.run(report, signals)
    return driver
