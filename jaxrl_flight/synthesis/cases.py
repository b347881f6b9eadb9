"""The scripted tests of a design, each with the limits that its response must keep."""

import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import numpy as np

from envs_jax.tracking.env import TrackingEnv
from jaxrl_flight.synthesis.goals import RESTING_GAIN, Goals
from jaxrl_flight.synthesis.law import schedule_weights
from jaxrl_flight.synthesis.lqg import regulator
from jaxrl_flight.synthesis.metric_definitions import FAULTS, INPUT_OFFSET, SETTLING_BAND
from jaxrl_flight.synthesis.plant import DesignPlant

# As a share of the largest step.
REST_BAND = 0.02
STEP_SIZES = (1, 0.5, 0.125)
# Just beyond the margin itself, it need only not swing wildly.
MARGIN_GAIN, MARGIN_DELAY, MARGIN_BAND = 1.01, 1.035, 0.1
# A part of the delay can start a limit cycle that all of it does not, within a narrow range.
DELAY_PARTS = (0.12, 0.2, 0.3, 0.45, 0.6, 0.8)
# A reversal is twice the largest step, and must not lose the plant with these actuators.
REVERSAL_EFFECTS = (1.0, 0.8, 1.2)
# Commands are lowered until holding them takes no more than this share of the travel.
HOLDABLE = 0.9
MAX_CASES = 320


class Cases(NamedTuple):
    """Steps of the nominal plant, along a leading axis. Limits are for each output's error."""

    point: Any
    command: Any
    gain: Any
    """A factor on each command, before the actuator's limits."""
    effect: Any
    """A factor on each actuator's position."""
    rate: Any
    delay: Any
    """Each command's delay, as a multiple of the one that the margins require."""
    offset: Any
    is_late: Any
    """Whether the offset comes in mid-episode, and not with the step."""
    reverses: Any
    """Whether the command changes its sign after a while."""
    load: Any
    overshoot: Any
    peak: Any
    band: Any
    band_steps: Any
    """The time from which `band` holds."""
    rest_band: Any
    """What holds at the end."""
    state_limit: Any


def nominal_cases(env: TrackingEnv, plant: DesignPlant, goals: Goals) -> Cases:
    """Return the report's steps and disturbances, and its faults if there is a goal for those."""
    _, inputs, _, outputs = plant.counts
    cases = []
    steps = [
        (sign * size, one)
        for size in STEP_SIZES
        for sign in _signs(plant)
        for one in np.eye(outputs)
    ]
    for size, stepped in steps:
        own = np.where(stepped, abs(size), np.nan)
        limits = {
            "overshoot": goals.overshoot * own,
            "band": SETTLING_BAND * own,
            "band_steps": goals.settling_steps,
        }
        cases.append(
            limits
            | {
                "command": size * stepped,
                "rest_band": goals.static_error,
                "state_limit": goals.state_limit,
            }
        )
    loads = len(env.model.loads)
    pushes = [{"load": one} for one in np.eye(loads)] or [
        {"offset": INPUT_OFFSET * one} for one in np.eye(inputs)
    ]
    if min(*goals.disturbance_peak, *goals.recovery_steps, goals.state_limit) < np.inf:
        limits = {
            "peak": goals.disturbance_peak,
            "band": REST_BAND,
            "band_steps": goals.recovery_steps,
        }
        for push, sign in itertools.product(pushes, _signs(plant)):
            cases.append(
                limits
                | {name: sign * one for name, one in push.items()}
                | {"state_limit": goals.state_limit}
            )
    if goals.error_after_fault.min() < np.inf:
        largest = [one for one in steps if abs(one[0]) == 1]
        for (size, stepped), (effect, offset, rate) in itertools.product(
            largest, itertools.chain(*FAULTS.values())
        ):
            fault = {"effect": 1 - effect, "offset": offset, "rate": 1 - rate}
            cases.append(
                fault
                | {"command": size * stepped, "rest_band": goals.error_after_fault, "is_late": True}
            )
    return _at_every_point(cases, env, plant)


def stress_cases(env: TrackingEnv, plant: DesignPlant, goals: Goals) -> Cases:
    """Return large steps with a late offset, with a gain or a delay at its margin, and reversed."""
    _, inputs, _, outputs = plant.counts
    steps = [sign * one for sign in _signs(plant) for one in np.eye(outputs)]
    at_margins = [
        change | {"command": size * step, "rest_band": MARGIN_BAND * size / 2}
        for loop in np.eye(inputs)
        for change in (
            {"gain": (MARGIN_GAIN * goals.gain) ** loop},
            {"gain": (MARGIN_GAIN * goals.gain) ** -loop},
            {"delay": MARGIN_DELAY * loop},
        )
        for size, step in itertools.product((1, 0.5), steps)
    ]
    at_margins += [
        {"delay": part * loop, "command": step, "rest_band": MARGIN_BAND / 2}
        for loop, part, step in itertools.product(np.eye(inputs), DELAY_PARTS, steps)
    ]
    holding = _holding(plant)
    cases = [_holdable(one, env, holding) for one in (*_with_offsets(steps, goals), *at_margins)]
    cases += [
        {"command": step, "effect": effect, "reverses": True, "rest_band": MARGIN_BAND}
        for step, effect in itertools.product(steps, REVERSAL_EFFECTS)
    ]
    return _at_every_point(cases, env, plant)


def _signs(plant: DesignPlant) -> tuple[int, ...]:
    return (1,) if plant.is_symmetric else (1, -1)


def _with_offsets(steps: list[np.ndarray], goals: Goals) -> Iterator[dict[str, Any]]:
    """Steps that must come to rest after an offset, with each gain and all gains near a margin."""
    inputs, outputs, random = len(goals.gain), len(steps[0]), np.random.default_rng(0)
    loops = np.unique(np.vstack([np.eye(inputs), np.ones(inputs)]), axis=0)
    changes = [
        {name: (RESTING_GAIN * goals.gain) ** powers}
        for name, powers in itertools.product(("effect", "gain"), (*loops, *-loops))
    ]
    for change in ({}, *changes):
        together = [random.choice([-1.0, 1.0], outputs)] * (outputs > 1)
        for step in (*steps, *together):
            offsets = [[1], [-1]] if inputs == 1 else [random.choice([-1.0, 1.0], inputs)]
            for offset in INPUT_OFFSET * np.array(offsets):
                yield change | {
                    "command": step,
                    "offset": offset,
                    "is_late": True,
                    "rest_band": REST_BAND,
                }


def _holdable(case: dict[str, Any], env: TrackingEnv, holding: Any) -> dict[str, Any]:
    """The case, with its command lowered until the actuators can hold it."""
    # A factor before the actuator can lose travel, but not gain any.
    reach = HOLDABLE * case.get("effect", 1) * np.minimum(case.get("gain", 1), 1)
    (low, high), command = reach * env.model.command_range, case["command"]
    for _ in range(20):
        needed = holding(command) - case.get("offset", 0)
        if ((low <= needed) & (needed <= high)).all():
            break
        command = 0.9 * command
    return case | {"command": command}


def _holding(plant: DesignPlant) -> Any:
    """A function from outputs to the inputs that hold them at an episode's end, at each point."""
    if plant.held_inputs is not None:
        held = plant.held_inputs
        return lambda command: schedule_weights(command, len(held), np) @ held
    states, inputs, _, outputs = plant.counts
    lqr = regulator(
        plant.checked,
        plant.step,
        np.ones(outputs),
        np.zeros((states, states)),
        np.full(inputs, 1e-3),
    )
    closed = lqr.a + lqr.b @ lqr.gain
    state, commands = np.eye(states + outputs)[:, states:], np.zeros(())
    for _ in range(plant.episode_steps):
        state, commands = closed @ state, commands + plant.step * lqr.gain @ state
    return lambda command: np.nan_to_num(commands) @ command


def _at_every_point(cases: list[dict[str, Any]], env: TrackingEnv, plant: DesignPlant) -> Cases:
    _, inputs, _, outputs = plant.counts
    ones, free = np.ones(inputs), np.full(outputs, np.inf)
    usual = Cases(
        point=0,
        command=np.zeros(outputs),
        gain=ones,
        effect=ones,
        rate=ones,
        delay=0 * ones,
        offset=0 * ones,
        is_late=False,
        reverses=False,
        load=np.zeros(len(env.model.loads)),
        overshoot=free,
        peak=free,
        band=free,
        band_steps=free,
        rest_band=free,
        state_limit=np.inf,
    )
    rows = [
        usual._replace(**case, point=point)
        for point in range(len(env.model.points))
        for case in cases
    ]
    rows = [
        jax.tree.map(lambda given, like: np.broadcast_to(given, np.shape(like)), one, usual)
        for one in rows
    ]
    if len(rows) > MAX_CASES:
        rows = [
            rows[index] for index in np.random.default_rng(0).permutation(len(rows))[:MAX_CASES]
        ]
    # No error comes near this, and unlike infinity it is safe in a gradient.
    stacked = Cases(
        *(
            np.nan_to_num(np.array(one, np.float32), nan=1e6, posinf=1e6)
            for one in zip(*rows, strict=True)
        )
    )
    return stacked._replace(point=stacked.point.astype(np.int32))
