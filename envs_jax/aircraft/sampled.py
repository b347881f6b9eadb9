"""An aircraft's linear model from one sample of its controller to the next."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from envs_jax.aircraft.compiler.properties import FRAME_S
from envs_jax.aircraft.linearisation import FrameModel, frame_model
from envs_jax.aircraft.plant import SENSORS, AircraftPlant, delayed

LOOPS = ("elevator", "aileron", "rudder", "throttle")


class SampledAircraft(NamedTuple):
    """x′ = A x + B_applied u + B_given v and readings = C x, with a leading axis of trim points.

    Each of `LOOPS` is broken between its actuator and the aircraft: the command u moves the
    aircraft, and v only the sensor of the actuator's position. All throttles are one loop.
    """

    a: np.ndarray
    applied: np.ndarray
    given: np.ndarray
    c: np.ndarray
    frame: FrameModel


def sample_aircraft(
    plant: AircraftPlant, trims: Mapping[str, np.ndarray], delay_steps: float
) -> SampledAircraft:
    """Linearise the aircraft with its actuators, and a delay of its commands in samples."""
    frame = frame_model(plant.aircraft.equations, trims, list(SENSORS))
    (points, size, loops), past = frame.b.shape, math.ceil(delay_steps - 1e-6)
    # Both copies of the actuators are side by side, and so are their commands.
    ends = np.cumsum([size, *[2 * loops] * (past + 2)])
    x, positions, *history, command = np.vsplit(np.eye(ends[-1]), ends[:-1])
    commands, first = [command, *history], (x, positions)
    arriving = delayed(commands, delay_steps, np)
    for _ in range(plant.frames):
        x = frame.a @ x + frame.b @ positions[:loops]
        positions = positions - math.expm1(-FRAME_S / plant.lag_s) * (arriving - positions)
    others = np.vstack([positions, *commands[:-1]])
    stepped = np.concatenate([x, np.broadcast_to(others, (points, *others.shape))], axis=1)
    a, applied, given = np.split(stepped, [ends[-2], ends[-2] + loops], axis=-1)
    x, positions = first
    read = loops + np.minimum(np.arange(len(plant.lowest)), loops - 1)
    sensed = frame.c @ x + frame.d @ positions[:loops]
    c = np.concatenate([sensed, np.tile(positions[read], (points, 1, 1))], axis=1)
    return SampledAircraft(a, applied, given, c[..., : ends[-2]], frame)
