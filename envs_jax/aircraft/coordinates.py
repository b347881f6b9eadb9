"""Between the rigid body's state and the airspeed, angles and rates that an engineer speaks of."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import scipy

from envs_jax.aircraft.compiler import air
from envs_jax.aircraft.compiler.expressions import Program, variable
from envs_jax.aircraft.compiler.motion import ALTITUDE, BODY, RATES

SPEED, ALPHA, BETA = "velocities/vt-fps", "aero/alpha-rad", "aero/beta-rad"
ROLL, PITCH = "attitude/phi-rad", "attitude/theta-rad"
FLIGHT = (SPEED, ALPHA, BETA, *RATES, ROLL, PITCH, ALTITUDE)
"""The body's state in still air. The heading changes nothing on a flat Earth."""

_AIR = air.atmosphere(variable(ALTITUDE))
_AIR_DATA = Program(
    {
        "kt": air.calibrated_kt(variable(SPEED) / _AIR.sound_fps, _AIR.pressure_psf),
        **_AIR._asdict(),
    },
    (ALTITUDE, SPEED),
)


def body_state(flight: Mapping[str, Any]) -> dict[str, np.ndarray]:
    """Return the entries `BODY` for those of `FLIGHT`, heading north. Arrays are a batch."""
    speed, alpha, beta, p, q, r, roll, pitch, altitude = np.broadcast_arrays(
        *(np.asarray(flight[name], float) for name in FLIGHT)
    )
    u, v, w = speed * np.array(
        [np.cos(alpha) * np.cos(beta), np.sin(beta), np.sin(alpha) * np.cos(beta)]
    )
    east, below = v * np.cos(roll) - w * np.sin(roll), v * np.sin(roll) + w * np.cos(roll)
    north, down = (
        u * np.cos(pitch) + below * np.sin(pitch),
        below * np.cos(pitch) - u * np.sin(pitch),
    )
    (cos_r, cos_p), (sin_r, sin_p) = (one([roll / 2, pitch / 2]) for one in (np.cos, np.sin))
    quaternion = (cos_r * cos_p, sin_r * cos_p, cos_r * sin_p, -sin_r * sin_p)
    return dict(zip(BODY, (*quaternion, north, east, down, p, q, r, altitude), strict=True))


def air_at(altitude_ft: Any) -> air.Air:
    """Return the standard atmosphere at these altitudes."""
    found = _AIR_DATA({ALTITUDE: np.asarray(altitude_ft, float), SPEED: 1.0}, np)
    return air.Air(*(found[name] for name in air.Air._fields))


def true_speed_fps(altitude_ft: np.ndarray, airspeed_kt: np.ndarray) -> np.ndarray:
    """Return the true airspeed for a calibrated one."""

    def excess_kt(speed_fps: np.ndarray) -> np.ndarray:
        return _AIR_DATA({ALTITUDE: altitude_ft, SPEED: speed_fps}, np)["kt"] - airspeed_kt

    if not len(airspeed_kt):
        return airspeed_kt
    equivalent = air.FPS_PER_KT * np.sqrt(air.SEA_LEVEL_DENSITY / air_at(altitude_ft).density)
    return np.reshape(scipy.optimize.newton(excess_kt, equivalent * airspeed_kt, tol=1e-7), -1)
