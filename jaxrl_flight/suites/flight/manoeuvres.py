"""The report's scripted flights, in calm air and with ideal sensors. Flights are the last axis."""

import itertools
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from envs_jax.aircraft.compiler.equations import SURFACES
from envs_jax.aircraft.coordinates import SPEED
from envs_jax.aircraft.env import AircraftEnv
from envs_jax.aircraft.envelope import AIRSPEEDS
from envs_jax.aircraft.linearisation import TRACKED
from envs_jax.aircraft.plant import Conditions, Fault
from envs_jax.aircraft.trim import TrimError
from envs_jax.tracking.arrays import host_floats
from jaxrl_flight.synthesis.flight.flights import Script

FLIGHT_S, STEP_AT_S, HELD_FROM_S = 20.0, 1.0, 13.0
GAINS = (1.0, 0.53, 1.9)
SIGNS = tuple(itertools.product((1, -1), repeat=2))
STEP_CASES = tuple(itertools.product(GAINS, SIGNS))
"""Each is a factor on all surfaces' departure from trim, and the signs of pitch and roll."""
# Seres's test: when each command starts to move and how long it takes, and its levels in degrees.
SERES_S, SERES_FT, SERES_KT = 80.0, 6562, 250
SERES_PITCH = ((0, 16, 36, 56, 70), 8, (20, 10, 0, -15, 0))
SERES_ROLL = (range(8, 70, 10), 4, (30, 0, -30, 0, 30, 0, -30))
SERES_SIDESLIP_RANGE_DEG = 10
# An aircraft that is slower than this would stall in that climb, and gets half of its pitch.
FULL_PITCH_FPS = 300
FAULT_STEPS_AT_S = 5.0


class NamedFault(NamedTuple):
    """A fault for each surface or for the first engine, which begins 1 s into a flight."""

    lost_effect: tuple[float, ...] = (0, 0, 0)
    jammed_at: tuple[float, ...] = (0, 0, 0)
    """From trim. 0 is a surface that is free."""
    engine_out: bool = False


FAULTS = {
    "half the elevator's effect": NamedFault(lost_effect=(0.5, 0, 0)),
    "70 % less aileron effect": NamedFault(lost_effect=(0, 0.7, 0)),
    "rudder jammed at 15 % of its travel": NamedFault(jammed_at=(0, 0, 0.15)),
    "first engine out": NamedFault(engine_out=True),
}


def calm(env: AircraftEnv, trims: Mapping[str, np.ndarray], duration_s: float = FLIGHT_S) -> Script:
    """Return flights that hold these trims, with the least delay that the aircraft has."""
    plant, count = env.plant, len(trims[SURFACES[0]])
    steps, engines = round(duration_s / plant.dt_s), env.num_actions - len(SURFACES)

    def zeros(*shape: int) -> np.ndarray:
        return np.zeros((*shape, count), np.float32)

    conditions = Conditions(
        errors=zeros(len(plant.error_names)),
        delay_steps=zeros() + host_floats(env.settings.delay_s[0] / plant.dt_s),
        fault=Fault(zeros(), zeros(3), zeros(3), zeros(3), zeros(engines)),
        trim=host_floats([trims[name] for name in SURFACES]),
    )
    commands = zeros(steps, 1) + host_floats(
        [plant.aircraft.read(dict(trims), name) for name in TRACKED]
    )
    state = {name: host_floats(trims[name]) for name in plant.state_names}
    times = np.arange(steps, dtype=np.float32)
    return Script(
        state, conditions, times, commands, zeros(steps, 3), zeros(steps, len(plant.reading_names))
    )


def steps(env: AircraftEnv, points: np.ndarray) -> Script:
    """Return the largest steps of pitch and roll together, as each of `STEP_CASES` at points."""
    script = calm(env, env.envelope.trims.at(np.repeat(points, len(STEP_CASES))).state)
    gains, signs = (
        np.tile(np.transpose(one), len(points)) for one in zip(*STEP_CASES, strict=True)
    )
    script.conditions.fault.lost_effect[:] = 1 - gains
    script.commands[round(STEP_AT_S / env.plant.dt_s) :, :2] += signs * _largest_rad(env)
    return script


def after_fault(env: AircraftEnv, fault: NamedFault) -> Script:
    """Return a fault at each point of the envelope, and then half the largest steps."""
    script, dt_s = calm(env, env.envelope.trims.state), env.plant.dt_s
    given = script.conditions.fault
    given.step[:] = round(STEP_AT_S / dt_s)
    given.lost_effect[:], given.offset[:] = (
        np.c_[list(fault.lost_effect)],
        np.c_[list(fault.jammed_at)],
    )
    given.lost_rate[:], given.engines_out[0] = given.offset != 0, fault.engine_out
    signs = np.resize(SIGNS, (len(given.step), 2)).T
    script.commands[round(FAULT_STEPS_AT_S / dt_s) :, :2] += signs * _largest_rad(env) / 2
    return script


class SeresTest(NamedTuple):
    """The 80 s attitude test of Seres's thesis (TU Delft, 2022), with pitch taken from trim."""

    altitude_ft: float
    airspeed_kt: float
    pitch_share: float
    trim: dict[str, np.ndarray]
    script: Script

    @classmethod
    def of(cls, env: AircraftEnv) -> "SeresTest":
        """Script it at 6,562 ft and 250 kt, or as near to those as is well within the envelope."""
        envelope, aircraft = env.envelope, env.plant.aircraft
        altitudes, speeds = (
            one.reshape(-1, AIRSPEEDS) for one in (envelope.altitude_ft, envelope.airspeed_kt)
        )
        altitude_ft = float(np.clip(SERES_FT, altitudes.min(), altitudes.max()))
        low, high = (np.interp(altitude_ft, altitudes[:, 0], speeds[:, end]) for end in (0, -1))
        airspeed_kt = float(
            np.clip(
                SERES_KT, np.ceil(low + 0.1 * (high - low)), np.ceil(low + 0.65 * (high - low))
            ).clip(max=high)
        )
        trims = aircraft.trimmer(altitude_ft, airspeed_kt)
        if trims.obstacles[0]:
            raise TrimError.at(aircraft.name, altitude_ft, airspeed_kt, trims.obstacles[0])
        share = 1.0 if aircraft.read(trims.state, SPEED)[0] >= FULL_PITCH_FPS else 0.5
        script = calm(env, trims.state, SERES_S)
        for axis, (starts_s, length_s, levels_deg) in enumerate((SERES_PITCH, SERES_ROLL)):
            done = np.clip(
                (script.times[:, None] * np.float64(env.plant.dt_s) - starts_s) / length_s, 0, 1
            )
            moved_rad = np.sin(np.pi / 2 * done) ** 2 @ np.radians(np.diff(levels_deg, prepend=0))
            script.commands[:, axis, 0] += moved_rad * (1 if axis else share)
        return cls(altitude_ft, airspeed_kt, share, trims.state, script)

    def nmae_percent(self, errors: np.ndarray) -> float:
        """Return the mean over the three angles of the mean |error| over the command's range."""
        ranges_deg = [
            self.pitch_share * np.ptp(SERES_PITCH[2]),
            np.ptp(SERES_ROLL[2]),
            SERES_SIDESLIP_RANGE_DEG,
        ]
        return float(100 * np.mean(np.degrees(np.abs(errors[:, :3, 0]).mean(axis=0)) / ranges_deg))


def _largest_rad(env: AircraftEnv) -> np.ndarray:
    return np.radians([[env.settings.largest_pitch_step_deg], [env.settings.largest_roll_deg]])
