"""Fly a policy's exported C on a plant that SciPy integrates, with none of our simulator."""

import ctypes
import itertools
import re
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from scipy.integrate import solve_ivp

from envs_jax.tracking.equations import as_vector
from envs_jax.tracking.ode import OdePlant
from jaxrl_flight.exporting import export_run
from jaxrl_flight.runs.errors import RunFailed
from jaxrl_flight.runs.trained_run import TrainedRun
from jaxrl_flight.suites.tracking.simulation import ControlLaw, Scenario
from jaxrl_flight.suites.tracking.steps import Steps
from jaxrl_flight.training.environments import TracedEnv

Function = Callable[[np.ndarray, np.ndarray], np.ndarray]


class Equations(NamedTuple):
    """Functions of the state and the inputs. All are deviations from trim."""

    rates: Function
    """In discrete time, the next state."""
    outputs: Function
    readings: Function


def difference_of_export(
    run: TrainedRun, traced: TracedEnv, steps: Steps, law: ControlLaw
) -> float | None:
    """The largest difference from our response to each output's largest step, as a share of it.

    It is at the first operating point. A discrete-time plant gives None unless it has sensors,
    steps once for each command, and has actuators with no lag or dead time.
    """
    scenario = steps.scenario
    model = scenario.env.model
    if (sample_s := model.points[0].sample_s) and (
        not (model.sensors and np.isclose(sample_s, scenario.dt_s))
        or (model.lags_s + model.input_delays_s).any()
    ):
        return None
    ours = steps.simulate(law)
    with tempfile.TemporaryDirectory() as folder:
        source, header = export_run(run, traced, Path(folder, "law.c"), "c", 0).files
        library = source.with_name("flown.so")
        command = ["cc", "-O1", "-shared", "-fPIC", str(source), "-o", str(library), "-lm"]
        subprocess.run(command, check=True)
        equations, differences = equations_of(scenario), []
        for references, outputs in zip(ours.reference[0, 0], ours.output[0, 0], strict=True):
            theirs = flown(scenario, equations, controller_in(library, header), references)
            differences.append(np.abs(theirs - outputs) / scenario.env.scales.commands)
    return float(np.max(differences))


def controller_in(library: Path, header: Path) -> Callable[[np.ndarray], np.ndarray]:
    """The compiled policy as a function from observation to action, with its memory at zero."""
    text, step = header.read_text(), ctypes.CDLL(str(library)).law_step
    sizes = dict(re.findall(r"#define LAW_(\w+)_SIZE (\d+)", text))
    memory, action = (np.zeros(int(sizes[name]), np.float32) for name in ("MEMORY", "ACTION"))
    dtype = np.float64 if "const double *observation" in text else np.float32

    def act(observation: np.ndarray) -> np.ndarray:
        arrays = observation.astype(dtype), memory, action
        if status := step(*(ctypes.c_void_p(one.ctypes.data) for one in arrays)):
            raise RunFailed(f"the exported policy returned the status {status}")
        return action.astype(float)

    return act


def equations_of(scenario: Scenario) -> Equations:
    plant = scenario.params.plant(0)
    if not isinstance(plant, OdePlant):
        (a, b, c, d, _), sensors, _ = scenario.env.model.linearisations[0]
        matrices = (
            np.hstack([a, b]),
            np.hstack([c, d]),
            np.zeros((0, sum(b.shape))) if sensors is None else sensors,
        )
        return Equations(*(lambda x, u, one=one: one @ np.append(x, u) for one in matrices))
    (x0, u0, y0), p, own = jax.device_get(plant.trim()), plant.parameters, plant.equations
    read, at_trim = own.sensors, plant.trim_readings
    assert read and at_trim is not None

    def in_doubles(function: Callable[..., Any]) -> Function:
        compiled = jax.jit(function)

        def evaluate(x: np.ndarray, u: np.ndarray) -> np.ndarray:
            with jax.enable_x64():
                return np.asarray(compiled(x0 + x, u0 + u))

        return evaluate

    return Equations(
        in_doubles(lambda x, u: as_vector(own.dynamics(x, u, p))),
        in_doubles(lambda x, u: as_vector(own.outputs(x, p)) - y0),
        in_doubles(lambda x, u: as_vector(read(x, p)) - at_trim),
    )


def flown(
    scenario: Scenario,
    equations: Equations,
    act: Callable[[np.ndarray], np.ndarray],
    references: np.ndarray,
) -> np.ndarray:
    """The outputs after each sample, as [time, output]. `references` are for the same times."""
    env, dt_s, model = scenario.env, scenario.dt_s, scenario.env.model
    low, high = model.command_range * model.input_limits
    added_steps = scenario.params.disturbances.lowest.delay_steps
    delays_steps = model.input_delays_s / dt_s + (0 if added_steps is None else float(added_steps))
    # Within a sample, a delayed command changes at these fractions of it.
    edges = np.unique(np.round([0, *delays_steps % 1, 1], 6))
    state, positions = np.zeros(len(model.points[0].a)), np.zeros(len(low))
    references = np.vstack([0 * references[:2], references])
    demands, outputs = np.zeros((len(references), len(low))), []
    times_s, readings = [0.0], [equations.readings(state, positions)]
    for sample, (before, reference) in enumerate(itertools.pairwise(references[:-1])):
        if model.sensors:
            late = zip(sample * dt_s - model.sensors.delays_s, np.transpose(readings), strict=True)
            seen = np.append(reference, [np.interp(at_s, times_s, past) for at_s, past in late])
        else:
            limit = np.asarray(scenario.params.reference_rate_limit)
            rate = np.clip((reference - before) / dt_s, -limit, limit)
            rate = rate - model.points[0].c @ equations.rates(state, positions)
            error = reference - equations.outputs(state, positions)
            seen = np.concatenate([error, rate, positions, state])
        if env.interface.observation_at_trim is None:
            shares = act(seen)
            demand = shares * np.where(shares > 0, high, -low)
        else:
            demand = act(seen + env.interface.observation_at_trim) - env.interface.action_at_trim
        demands[sample] = np.clip(demand, low, high)
        for start, end in itertools.pairwise(edges):
            sent = np.floor(sample + (start + end) / 2 - delays_steps).astype(int)
            arriving = np.where(sent >= 0, demands[np.maximum(sent, 0), range(len(low))], 0)
            span_s = (end - start) * dt_s
            state, positions = advanced(scenario, equations, state, positions, arriving, span_s)
            times_s.append((sample + end) * dt_s)
            readings.append(equations.readings(state, positions))
        outputs.append(equations.outputs(state, positions))
    return np.array(outputs)


def advanced(
    scenario: Scenario,
    equations: Equations,
    state: np.ndarray,
    positions: np.ndarray,
    demand: np.ndarray,
    span_s: float,
) -> tuple[np.ndarray, np.ndarray]:
    """The state and the actuators' positions after `span_s` of a constant demand."""
    model, count = scenario.env.model, len(state)
    has_lag, most_per_s = model.lags_s > 0, model.rate_limits

    def inputs(time_s: float, lagged: np.ndarray) -> np.ndarray:
        reach = most_per_s * max(time_s, 1e-30)
        return np.where(has_lag, lagged, positions + np.clip(demand - positions, -reach, reach))

    if model.points[0].sample_s:
        held = inputs(span_s, positions)
        return equations.rates(state, held), held

    def rates(time_s: float, joined: np.ndarray) -> np.ndarray:
        speeds = has_lag * (demand - joined[count:]) / np.where(has_lag, model.lags_s, 1)
        of_plant = equations.rates(joined[:count], inputs(time_s, joined[count:]))
        return np.append(of_plant, np.clip(speeds, -most_per_s, most_per_s))

    tolerance = 1e-8 * np.append(scenario.env.scales.state_sizes, model.input_limits) + 1e-14
    first = np.append(state, positions)
    last = solve_ivp(rates, (0, span_s), first, first_step=span_s, rtol=1e-6, atol=tolerance).y[
        :, -1
    ]
    return last[:count], inputs(span_s, last[count:])
