"""An aircraft with its actuators and sensors, from one sample of a controller to the next.

Signals run along the first axis of an array, so any further axes are a batch of flights.
"""

import math
from collections.abc import Sequence
from types import ModuleType
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from envs_jax.aircraft.compiler.aerodynamics import COEFFICIENT_ERROR
from envs_jax.aircraft.compiler.equations import SURFACES
from envs_jax.aircraft.compiler.expressions import Program, leaves
from envs_jax.aircraft.compiler.mass import CG_ERROR, MASS_ERROR
from envs_jax.aircraft.compiler.motion import ALTITUDE, GUSTS
from envs_jax.aircraft.compiler.properties import FRAME_S
from envs_jax.aircraft.compiler.thrusters import ENGINE_OUT
from envs_jax.aircraft.coordinates import ALPHA, BETA, PITCH, ROLL, SPEED
from envs_jax.aircraft.linearisation import AIRSPEED
from envs_jax.aircraft.model import Aircraft, State
from envs_jax.tracking.actuator import Actuator

COMMANDS = ("command/pitch-rad", "command/roll-rad", "command/sideslip-rad", "command/airspeed-kt")
LOAD_FACTOR = "accelerations/Nz"
_DEGREE = math.pi / 180


class Sensor(NamedTuple):
    """A reading's standard deviation of white noise, and its usual largest change."""

    noise: float
    size: float


# The first four are what `COMMANDS` are for, and the rates are in the order of the surfaces.
SENSORS = {
    PITCH: Sensor(0.02 * _DEGREE, 0.3),
    ROLL: Sensor(0.02 * _DEGREE, 0.7),
    BETA: Sensor(0.1 * _DEGREE, 0.1),
    AIRSPEED: Sensor(0.2, 50),
    **{f"velocities/{axis}-rad_sec": Sensor(0.03 * _DEGREE, 0.2) for axis in "qpr"},
    ALPHA: Sensor(0.1 * _DEGREE, 0.1),
    SPEED: Sensor(0.4, 200),
    ALTITUDE: Sensor(3, 10_000),
    "accelerations/Ny": Sensor(0.003, 0.2),
    LOAD_FACTOR: Sensor(0.003, 1),
}
POSITION_SENSOR = Sensor(0.001, 1)


class Fault(NamedTuple):
    """What differs from the sample `step` on. All is 0 without a fault."""

    step: Any
    lost_effect: Any
    """[surface]: the share of its departure from trim that does not reach the aircraft."""
    offset: Any
    lost_rate: Any
    """[surface]: the share of its rate limit. With 1, it is jammed."""
    engines_out: Any


class Conditions(NamedTuple):
    """How one flight's aircraft differs from the file's."""

    errors: Any
    """For each of `AircraftPlant.error_names`."""
    delay_steps: Any
    fault: Fault
    trim: Any
    """[surface]: the position about which an effect is lost."""


class PlantState(NamedTuple):
    """The aircraft's state, each actuator's position, and past commands with the newest first."""

    aircraft: State
    positions: Any
    commands: tuple[Any, ...]


def delayed(commands: Sequence[Any], steps: Any, xp: ModuleType = jnp) -> Any:
    """Return the command of `steps` samples ago, between two of `commands`, the newest first."""
    return sum(xp.maximum(0, 1 - abs(age - steps)) * one for age, one in enumerate(commands))


class AircraftPlant:
    """The part of an aircraft's model that its flight and its sensors need, behind actuators."""

    def __init__(self, aircraft: Aircraft, dt_s: float, lag_s: float, rate_per_s: float) -> None:
        equations = aircraft.equations
        self.aircraft, self.dt_s, self.lag_s, self.rate_per_s = aircraft, dt_s, lag_s, rate_per_s
        self.frames = round(dt_s / FRAME_S)
        sensed = {name: equations.properties[name] for name in SENSORS}
        following = {
            name: equations.following[name] for name in equations.needed_by(sensed.values())
        }
        self.state_names = (*following, *equations.levers)
        inputs = leaves(following.values(), "input")
        terms = sorted(name for name in inputs if name.startswith(COEFFICIENT_ERROR))
        self.error_names = (MASS_ERROR, CG_ERROR, *terms)
        self._engines = tuple(f"{ENGINE_OUT}{index}" for index in range(len(equations.throttles)))
        given = (*self.error_names, *self._engines, *GUSTS)
        self._frame, self._sensed = Program(following, given), Program(sensed, given)
        self.lowest = np.array([-1.0] * len(SURFACES) + [0.0] * len(self._engines))
        """Each command's lower end. The upper one is 1."""

    @property
    def reading_names(self) -> tuple[str, ...]:
        """The properties that are measured: `SENSORS`, and then each actuator's position."""
        return (*SENSORS, *self.aircraft.command_names)

    @property
    def sensors(self) -> np.ndarray:
        """The noise and the size of every reading, as two rows."""
        each = [*SENSORS.values(), *[POSITION_SENSOR] * len(self.lowest)]
        return np.transpose(each)

    def at_trim(self, trim: State, longest_delay_steps: int, xp: ModuleType = jnp) -> PlantState:
        """Return the state in which the actuators have long held the commands of a trim."""
        positions = xp.stack([trim[name] for name in self.aircraft.command_names])
        aircraft = {name: trim[name] for name in self.state_names}
        return PlantState(aircraft, positions, (positions,) * longest_delay_steps)

    def readings(
        self, state: PlantState, conditions: Conditions, gust_fps: Any, xp: ModuleType = jnp
    ) -> Any:
        """Return what ideal sensors read, in the order of `reading_names`."""
        found = self._sensed(state.aircraft | self._inputs(conditions, gust_fps, 0), xp)
        return xp.concatenate([xp.stack([found[name] for name in SENSORS]), state.positions])

    def advance(
        self, state: PlantState, command: Any, conditions: Conditions, gust_fps: Any, time: Any
    ) -> PlantState:
        """Return the state after the sample `time`, for a command that is within its range."""
        fault, surfaces = conditions.fault, len(SURFACES)
        is_faulty, commands = time >= fault.step, (command, *state.commands)
        inputs = self._inputs(conditions, gust_fps, is_faulty)
        arriving = delayed(commands, conditions.delay_steps)
        lost_rate = jnp.concatenate([is_faulty * fault.lost_rate, 0 * fault.engines_out])
        actuator = self.actuator(jnp.maximum(1 - lost_rate, 1e-6))

        def frame(before: tuple[State, Any], _: None) -> tuple[tuple[State, Any], None]:
            aircraft, positions = before
            positions = actuator.move(positions, arriving, FRAME_S)[0]
            lost = fault.lost_effect * (positions[:surfaces] - conditions.trim) - fault.offset
            levers = [*(positions[:surfaces] - is_faulty * lost), *positions[surfaces:]]
            after = aircraft | self._frame(aircraft | inputs, jnp)
            after |= dict(zip(self.aircraft.command_names, levers, strict=True))
            like = positions[0]
            return (
                {name: (one + 0 * like).astype(like.dtype) for name, one in after.items()},
                positions,
            ), None

        (aircraft, positions), _ = jax.lax.scan(
            jax.checkpoint(frame, prevent_cse=False), state[:2], length=self.frames
        )
        return PlantState(aircraft, positions, commands[:-1])

    def actuator(self, share_of_rate: Any = 1.0) -> Actuator:
        """Return the actuators, for positions of any shape."""
        rate_per_s: Any = self.rate_per_s * share_of_rate
        return Actuator(np.float32(1), rate_per_s, np.float32(self.lag_s), ())  # type: ignore[arg-type]

    def _inputs(self, conditions: Conditions, gust_fps: Any, is_faulty: Any) -> dict[str, Any]:
        names = (*self.error_names, *self._engines, *GUSTS)
        values = (*conditions.errors, *(is_faulty * conditions.fault.engines_out), *gust_fps)
        return dict(zip(names, values, strict=True))
