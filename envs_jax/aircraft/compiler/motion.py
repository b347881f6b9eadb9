"""A rigid body over a flat Earth, integrated as JSBSim does."""

import math
from typing import NamedTuple

import numpy as np

from envs_jax.aircraft.compiler.aerodynamics import Load
from envs_jax.aircraft.compiler.air import GRAVITY_FPS2
from envs_jax.aircraft.compiler.expressions import (
    Value,
    apply,
    arctan2,
    sqrt,
    variable,
    vector,
)
from envs_jax.aircraft.compiler.mass import LB_PER_SLUG, Mass, cross
from envs_jax.aircraft.compiler.properties import FRAME_S, Frame

QUATERNION = tuple(f"attitude: quaternion {index}" for index in range(4))
VELOCITY = tuple(f"velocities/v-{axis}-fps" for axis in ("north", "east", "down"))
RATES = tuple(f"velocities/{axis}-rad_sec" for axis in "pqr")
ALTITUDE = "position/h-sl-ft"
BODY = (*QUATERNION, *VELOCITY, *RATES, ALTITUDE)
GUSTS = tuple(f"gust/{axis}-fps" for axis in "uvw")
"""Inputs: the air's velocity in body axes."""
CLOCK = "simulation/sim-time-sec"


class Motion(NamedTuple):
    """The body's state at the start of a frame."""

    quaternion: np.ndarray
    local_to_body: np.ndarray
    local_fps: np.ndarray
    body_fps: np.ndarray
    rates: np.ndarray
    altitude_ft: Value

    @property
    def through_air_fps(self) -> np.ndarray:
        """The velocity relative to the gusts, in body axes."""
        return self.body_fps - vector(*(variable(name, 0.0) for name in GUSTS))


def write_motion(frame: Frame) -> Motion:
    """Write the attitude, the position and the velocities, from the inputs `BODY`."""
    frame.update({name: variable(name) for name in BODY})
    quaternion, local_fps, rates = (
        vector(*(frame[name] for name in names)) for names in (QUATERNION, VELOCITY, RATES)
    )
    a, b, c, d = quaternion
    turn = np.array(
        [
            [1 - 2 * (c * c + d * d), 2 * (b * c + a * d), 2 * (b * d - a * c)],
            [2 * (b * c - a * d), 1 - 2 * (b * b + d * d), 2 * (c * d + a * b)],
            [2 * (b * d + a * c), 2 * (c * d - a * b), 1 - 2 * (b * b + c * c)],
        ]
    )
    motion = Motion(quaternion, turn, local_fps, turn @ local_fps, rates, frame[ALTITUDE])
    cos_pitch = sqrt(turn[1, 2] * turn[1, 2] + turn[2, 2] * turn[2, 2])
    angles = {
        ("phi", "roll"): arctan2(turn[1, 2], turn[2, 2]),
        ("theta", "pitch"): arctan2(-turn[0, 2], cos_pitch),
        ("psi", "heading-true"): apply("mod", arctan2(turn[0, 1], turn[0, 0]), 2 * math.pi),
    }
    for (symbol, word), angle in angles.items():
        frame.update({f"attitude/{symbol}-rad": angle, f"attitude/{word}-rad": angle})
        frame[f"attitude/{symbol}-deg"] = angle * (180 / math.pi)
    for axis, speed in zip("uvw", motion.body_fps, strict=True):
        frame[f"velocities/{axis}-fps"] = speed
    for axis, rate in zip("pqr", rates, strict=True):
        frame[f"velocities/{axis}i-rad_sec"] = rate
    frame.update(
        {
            "position/h-agl-ft": motion.altitude_ft,
            "position/h-sl-meters": motion.altitude_ft * 0.3048,
            "velocities/h-dot-fps": -local_fps[2],
            "simulation/dt": FRAME_S,
            CLOCK: frame[CLOCK] + FRAME_S,
        }
    )
    return motion


def write_derived_motion(frame: Frame, motion: Motion, mass: Mass) -> None:
    """Write what JSBSim derives after its systems have run. Load factors are the last frame's."""
    (p, q, r), (north, east, down) = motion.rates, motion.local_fps
    minus_sin_pitch, across, upright = motion.local_to_body[:, 2]
    level = across * across + upright * upright
    heading_rate = (q * across + r * upright) / level
    ground_fps = sqrt(north * north + east * east)
    path = arctan2(-down, ground_fps)

    def arm_ft(point: str) -> np.ndarray:
        return mass.arm_ft(vector(*(frame[f"metrics/{point}-{axis}-in"] for axis in "xyz")))

    specific = vector(*(frame[f"accelerations: specific force {axis}"] for axis in "xyz"))
    turning = vector(*(frame[f"accelerations/{axis}dot-rad_sec2"] for axis in "pqr"))
    eye_ft = arm_ft("eyepoint")
    at_pilot = specific + cross(turning, eye_ft) + cross(motion.rates, cross(motion.rates, eye_ft))
    for axis, sign, at_cg, felt in zip("xyz", (1, 1, -1), specific, at_pilot, strict=True):
        frame[f"accelerations/N{axis}"] = sign * at_cg / GRAVITY_FPS2
        frame[f"accelerations/a-pilot-{axis}-ft_sec2"] = felt
        frame[f"accelerations/n-pilot-{axis}-norm"] = felt / GRAVITY_FPS2
    wing_ft = motion.altitude_ft - motion.local_to_body[:, 2] @ arm_ft("aero-rp")
    frame.update(
        {
            "velocities/phidot-rad_sec": p - heading_rate * minus_sin_pitch,
            "velocities/thetadot-rad_sec": (q * upright - r * across) / sqrt(level),
            "velocities/psidot-rad_sec": heading_rate,
            "velocities/vg-fps": ground_fps,
            "flight-path/gamma-rad": path,
            "flight-path/gamma-deg": path * (180 / math.pi),
            "aero/h_b-cg-ft": motion.altitude_ft / frame["metrics/bw-ft"],
            "aero/h_b-mac-ft": wing_ft / frame["metrics/bw-ft"],
        }
    )


def integrate(frame: Frame, motion: Motion, mass: Mass, load: Load) -> dict[str, Value]:
    """Write the accelerations under a load, and return `BODY` at the start of the next frame.

    Rates and attitude go by Euler's rule, and velocity and position by Adams–Bashforth's of two and
    three steps. JSBSim's own error of integration is far larger than ours against it would be.
    """
    rates, turn = motion.rates, motion.local_to_body
    specific = load.force / mass.slugs
    turning = mass.inverse_inertia @ (load.moment - cross(rates, mass.inertia @ rates))
    in_body = specific + GRAVITY_FPS2 * turn[:, 2] - cross(rates, motion.body_fps)
    in_local = turn.T @ specific + vector(0, 0, GRAVITY_FPS2)
    for index in range(3):
        frame[f"accelerations: specific force {'xyz'[index]}"] = specific[index]
        frame[f"accelerations/{'uvw'[index]}dot-ft_sec2"] = in_body[index]
        frame[f"accelerations/{'pqr'[index]}dot-rad_sec2"] = turning[index]
    frame["accelerations/gravity-ft_sec2"] = GRAVITY_FPS2
    frame["forces/load-factor"] = frame["forces/fwz-aero-lbs"] / (mass.slugs * LB_PER_SLUG)
    earlier = vector(*map(frame.exchange, (f"{name}: rate" for name in VELOCITY), in_local))
    sinking = motion.local_fps[2]
    last = frame.exchange("position: sink rate 1", sinking)
    before = frame.exchange("position: sink rate 2", last)
    scalar, axis = motion.quaternion[0], motion.quaternion[1:]
    change = vector(-(axis @ rates), *(scalar * rates + cross(axis, rates)))
    quaternion = motion.quaternion + change * (FRAME_S / 2)
    following = (
        *quaternion * (1 / sqrt(quaternion @ quaternion)),
        *motion.local_fps + (1.5 * in_local - 0.5 * earlier) * FRAME_S,
        *rates + turning * FRAME_S,
        motion.altitude_ft - (23 * sinking - 16 * last + 5 * before) * (FRAME_S / 12),
    )
    return dict(zip(BODY, following, strict=True))
