"""The 1976 standard atmosphere up to 104,987 ft, and air data, in feet, slugs and °R."""

import math
from typing import NamedTuple

import numpy as np

from envs_jax.aircraft.compiler.expressions import (
    Value,
    arctan2,
    clip,
    exp,
    log,
    maximum,
    minimum,
    sqrt,
    where,
)
from envs_jax.aircraft.compiler.properties import Frame

M_PER_FT = 0.3048
GRAVITY_FPS2 = 9.80665 / M_PER_FT
FPS_PER_KT = 1852 / 3600 / M_PER_FT
GAS_CONSTANT = 8.31432 / (1.8 * M_PER_FT**2) / 0.0289645
SEA_LEVEL_R, SEA_LEVEL_PSF = 518.67, 2116.228
SEA_LEVEL_DENSITY = SEA_LEVEL_PSF / (GAS_CONSTANT * SEA_LEVEL_R)
SEA_LEVEL_SOUND_FPS = math.sqrt(1.4 * GAS_CONSTANT * SEA_LEVEL_R)
EARTH_RADIUS_FT = 6_356_766 / M_PER_FT
# Geopotential heights: the temperature falls to the first, holds to the second, and then rises.
TROPOPAUSE_FT, STRATOSPHERE_FT, CEILING_FT = 36089.2388, 65616.7979, 104986.8766
TROPOPAUSE_R, CEILING_R = 389.97, 411.57


class Air(NamedTuple):
    """The air at one altitude."""

    temperature_r: Value
    pressure_psf: Value
    density: Value
    sound_fps: Value


def atmosphere(altitude_ft: Value) -> Air:
    """Return the standard atmosphere at a geometric altitude."""
    height_ft = altitude_ft * EARTH_RADIUS_FT / (EARTH_RADIUS_FT + altitude_ft)
    falling = (TROPOPAUSE_R - SEA_LEVEL_R) / TROPOPAUSE_FT
    rising = (CEILING_R - TROPOPAUSE_R) / (CEILING_FT - STRATOSPHERE_FT)
    below = SEA_LEVEL_R + falling * minimum(height_ft, TROPOPAUSE_FT)
    above = rising * maximum(height_ft - STRATOSPHERE_FT, 0.0)
    height_over_temperature = (
        log(below / SEA_LEVEL_R) / falling
        + clip(height_ft - TROPOPAUSE_FT, 0.0, STRATOSPHERE_FT - TROPOPAUSE_FT) / TROPOPAUSE_R
        + log(1 + above / TROPOPAUSE_R) / rising
    )
    pressure = SEA_LEVEL_PSF * exp(-GRAVITY_FPS2 / GAS_CONSTANT * height_over_temperature)
    energy = GAS_CONSTANT * (below + above)
    return Air(below + above, pressure, pressure / energy, sqrt(1.4 * energy))


def total_pressure_ratio(mach: Value) -> Value:
    """Return a pitot tube's pressure over the static one, behind a normal shock above Mach 1."""
    square = mach * mach
    heating, shocked = 1 + 0.2 * square, maximum(7 * square - 1, 6.0)
    supersonic = 1.2**3.5 * 6**2.5 * square * square * square * mach
    return where(
        mach < 1,
        heating * heating * heating * sqrt(heating),
        supersonic / (shocked * shocked * sqrt(shocked)),
    )


def calibrated_kt(mach: Value, pressure_psf: Value) -> Value:
    """Return the calibrated airspeed. The formula holds up to 661 kt, at any Mach number."""
    impact = pressure_psf * (total_pressure_ratio(mach) - 1)
    ratio = exp(log(impact / SEA_LEVEL_PSF + 1) / 3.5)
    return SEA_LEVEL_SOUND_FPS / FPS_PER_KT * sqrt(5 * (ratio - 1))


def write_atmosphere(frame: Frame, altitude_ft: Value) -> Air:
    """Write the properties under atmosphere/, and return the air."""
    air = atmosphere(altitude_ft)
    values = {
        "T-R": air.temperature_r,
        "P-psf": air.pressure_psf,
        "rho-slugs_ft3": air.density,
        "a-fps": air.sound_fps,
        "T-sl-R": SEA_LEVEL_R,
        "P-sl-psf": SEA_LEVEL_PSF,
        "rho-sl-slugs_ft3": SEA_LEVEL_DENSITY,
        "a-sl-fps": SEA_LEVEL_SOUND_FPS,
        "theta": air.temperature_r / SEA_LEVEL_R,
        "delta": air.pressure_psf / SEA_LEVEL_PSF,
        "sigma": air.density / SEA_LEVEL_DENSITY,
        "a-ratio": air.sound_fps / SEA_LEVEL_SOUND_FPS,
        "density-altitude": altitude_ft,
        "pressure-altitude": altitude_ft,
    }
    frame.update({f"atmosphere/{name}": value for name, value in values.items()})
    return air


class Flow(NamedTuple):
    """The aircraft's motion through the air, in body axes."""

    air: Air
    velocity_fps: np.ndarray
    rates: np.ndarray
    wind_to_body: np.ndarray
    stability_to_body: np.ndarray


def write_air_data(frame: Frame, air: Air, velocity_fps: np.ndarray, rates: np.ndarray) -> Flow:
    """Write airspeeds, flow angles and their rates, which come from the last accelerations."""
    u, v, w = velocity_fps
    udot, vdot, wdot = (frame[f"accelerations/{axis}dot-ft_sec2"] for axis in "uvw")
    in_plane = u * u + w * w
    square = in_plane + v * v
    plane_fps, speed_fps = sqrt(in_plane), sqrt(square)
    alpha, beta, mach = arctan2(w, u), arctan2(v, plane_fps), speed_fps / air.sound_fps
    speed_rate = (u * udot + v * vdot + w * wdot) / speed_fps
    angles = {
        "alpha-{}": alpha,
        "beta-{}": beta,
        "mag-beta-{}": abs(beta),
        "alphadot-{}_sec": (u * wdot - w * udot) / in_plane,
        "betadot-{}_sec": (vdot * speed_fps - v * speed_rate) / (speed_fps * plane_fps),
    }
    for name, radians in angles.items():
        frame[f"aero/{name.format('rad')}"] = radians
        frame[f"aero/{name.format('deg')}"] = radians * (180 / math.pi)
    temperature, half_density = air.temperature_r, air.density / 2
    viscosity = 2.269690e-8 * temperature * sqrt(temperature) / (198.72 + temperature)
    speeds_fps = {
        "vc": calibrated_kt(mach, air.pressure_psf) * FPS_PER_KT,
        "ve": speed_fps * sqrt(air.density / SEA_LEVEL_DENSITY),
        "vtrue": speed_fps,
    }
    for name, speed in speeds_fps.items():
        frame.update(
            {f"velocities/{name}-fps": speed, f"velocities/{name}-kts": speed / FPS_PER_KT}
        )
    for axis, speed, turn, rate in zip("uvw", velocity_fps, "pqr", rates, strict=True):
        frame.update(
            {f"velocities/{axis}-aero-fps": speed, f"velocities/{turn}-aero-rad_sec": rate}
        )
    total_r = temperature * (1 + 0.2 * mach * mach)
    frame.update(
        {
            "velocities/vt-fps": speed_fps,
            "velocities/mach": mach,
            "velocities/machU": u / air.sound_fps,
            "aero/qbar-psf": half_density * square,
            "aero/qbarUW-psf": half_density * in_plane,
            "aero/qbarUV-psf": half_density * (u * u + v * v),
            "aero/Re": speed_fps * frame["metrics/cbarw-ft"] * air.density / viscosity,
            "propulsion/pt-lbs_sqft": air.pressure_psf * total_pressure_ratio(mach),
            "propulsion/tat-r": total_r,
            "propulsion/tat-c": (total_r - 491.67) / 1.8,
        }
    )
    cos_a, sin_a, cos_b, sin_b = u / plane_fps, w / plane_fps, plane_fps / speed_fps, v / speed_fps
    stability = np.array([[cos_a, 0, -sin_a], [0, 1, 0], [sin_a, 0, cos_a]], object)
    sideslip = np.array([[cos_b, -sin_b, 0], [sin_b, cos_b, 0], [0, 0, 1]], object)
    return Flow(air, velocity_fps, rates, stability @ sideslip, stability)
