"""A line's monitors and correctors, and the response of the one to the other."""

import logging
from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

import numpy as np

from envs_jax.settings import InputError

MAX_DEVICES = 2000


class Device(NamedTuple):
    """A monitor or a corrector, in one plane."""

    name: str
    beta_m: float
    phase_turns: float


class Line(NamedTuple):
    monitors: list[str]
    correctors: list[str]
    response_m_per_rad: np.ndarray
    """[monitor, corrector]"""


def line_from_optics(monitors: Sequence[Device], correctors: Sequence[Device]) -> Line:
    """R_ij = √(β_i·β_j)·sin 2π(μ_i − μ_j) behind the corrector, and 0 before it: a single pass."""
    check_size(len(monitors), len(correctors))
    (beta, phase), (kick_beta, kick_phase) = (
        np.array([device[1:] for device in devices]).T for devices in (monitors, correctors)
    )
    advance = np.subtract.outer(phase, kick_phase)
    response = np.sqrt(np.outer(beta, kick_beta)) * np.sin(2 * np.pi * advance) * (advance > 0)
    return Line([one.name for one in monitors], [one.name for one in correctors], response)


def check_size(monitors: int, correctors: int) -> None:
    if max(monitors, correctors) > MAX_DEVICES:
        raise InputError(
            f"the line has {monitors:,} monitors and {correctors:,} correctors; the limit is "
            f"{MAX_DEVICES:,} of each. Choose some with env.monitors and env.correctors"
        )


def matching(devices: Sequence[Device], patterns: Sequence[str], setting: str) -> list[Device]:
    """Those whose names fit a pattern, in any letter case. Every pattern must find one."""

    def fits(device: Device, pattern: str) -> bool:
        return fnmatchcase(device.name.upper(), pattern.upper())

    for pattern in patterns or [""]:
        if not any(fits(device, pattern) for device in devices):
            names = ", ".join(device.name for device in devices[:12]) + ", …" * (len(devices) > 12)
            raise InputError(f"env.{setting} = {pattern!r} matches none of: {names}")
    return [device for device in devices if any(fits(device, one) for one in patterns)]


def without_idle_devices(line: Line) -> Line:
    """Drops the monitors that see no corrector and the correctors that move no monitor."""
    response = line.response_m_per_rad
    felt = np.abs(response) > 1e-9 * np.abs(response).max()
    if not felt.any():
        raise InputError(
            "no corrector is usable: none moves the beam at any monitor. A corrector must come "
            "before a monitor; check env.plane, env.correctors and env.monitors"
        )
    seeing, moving = felt.any(axis=1), felt.any(axis=0)
    for names, used, what in (
        (line.monitors, seeing, "monitors that see no corrector"),
        (line.correctors, moving, "correctors that move no monitor"),
    ):
        if not used.all():
            dropped = ", ".join(np.array(names)[~used])
            logging.getLogger("envs_jax").warning(
                "Leaving out %s: %s. Settings count only the others", what, dropped
            )
    return Line(
        np.array(line.monitors)[seeing].tolist(),
        np.array(line.correctors)[moving].tolist(),
        response[seeing][:, moving],
    )
