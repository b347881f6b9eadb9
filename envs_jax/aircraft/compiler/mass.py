"""The aircraft's mass, centre of gravity and inertia. No fuel is burnt."""

from typing import NamedTuple

import numpy as np

from envs_jax.aircraft.compiler.document import Element
from envs_jax.aircraft.compiler.expressions import Value, variable, vector
from envs_jax.aircraft.compiler.properties import Frame

LB_PER_SLUG = 32.174049
MASS_ERROR, CG_ERROR = "error/mass", "error/cg"
"""Inputs: a share of the mass and the inertia, and a shift aft as a share of the chord."""
# A shape's inertia over its mass: about x for radius², and about y and z for radius² and length².
_SHAPES = {
    "tube": (1, 1 / 2, 1 / 12),
    "cylinder": (1 / 2, 1 / 4, 1 / 12),
    "sphere": (2 / 3, 2 / 3, 0),
    "ball": (2 / 5, 2 / 5, 0),
}


class Mass(NamedTuple):
    """The whole aircraft's mass properties, with the inertia in body axes."""

    slugs: Value
    cg_in: np.ndarray
    inertia: np.ndarray
    inverse_inertia: np.ndarray

    def arm_ft(self, location_in: np.ndarray) -> np.ndarray:
        """Return the body vector from the centre of gravity to a structural location."""
        return _arm_ft(location_in, self.cg_in)


class _Part(NamedTuple):
    weight_lbs: Value
    location_in: np.ndarray
    inertia: np.ndarray


def cross(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the cross product of two vectors of values."""
    (a, b, c), (x, y, z) = first, second
    return vector(b * z - c * y, c * x - a * z, a * y - b * x)


def write_mass(frame: Frame, balance: Element, tanks: list[Element]) -> Mass:
    """Add up the empty aircraft, its point masses and its tanks, and write inertia/."""
    empty_lbs = balance.positive("emptywt", unit="LBS")
    frame["inertia/empty-weight-lbs"] = empty_lbs
    parts = [_Part(empty_lbs, balance.child("location", "CG").triplet(), _inertia(balance))]
    parts += [_point_mass(frame, one, n) for n, one in enumerate(balance.all("pointmass"))]
    fuel = [_tank(frame, one, n) for n, one in enumerate(tanks)]
    frame["propulsion/total-fuel-lbs"] = sum(one.weight_lbs for one in fuel)
    parts += fuel
    weight_lbs = sum(one.weight_lbs for one in parts)
    cg_in: Value = sum(one.weight_lbs * one.location_in for one in parts) / weight_lbs
    inertia: Value = 0
    for part in parts:
        arm = _arm_ft(part.location_in, cg_in)
        parallel_axis = (arm @ arm) * np.eye(3) - np.outer(arm, arm)
        inertia = inertia + part.inertia + part.weight_lbs / LB_PER_SLUG * parallel_axis
    if not all(balance.number(tag, 0.0) > 0 for tag in ("ixx", "iyy", "izz")) and len(parts) == 1:
        raise balance.error("needs <ixx>, <iyy> and <izz> above 0")
    frame.update({"inertia/weight-lbs": weight_lbs, "inertia/mass-slugs": weight_lbs / LB_PER_SLUG})
    for row, axis in enumerate("xyz"):
        frame[f"inertia/cg-{axis}-in"] = cg_in[row]
        frame[f"inertia/i{axis}{axis}-slugs_ft2"] = inertia[row, row]
    frame["inertia/ixy-slugs_ft2"] = -inertia[0, 1]
    frame["inertia/ixz-slugs_ft2"] = inertia[0, 2]
    frame["inertia/iyz-slugs_ft2"] = -inertia[1, 2]
    cofactors = np.array([cross(inertia[n - 2], inertia[n - 1]) for n in range(3)])
    factor = 1 + variable(MASS_ERROR, 0.0)
    shift_in = vector(12 * frame["metrics/cbarw-ft"] * variable(CG_ERROR, 0.0), 0, 0)
    return Mass(
        weight_lbs / LB_PER_SLUG * factor,
        cg_in + shift_in,
        inertia * factor,
        cofactors / (cofactors[0] @ inertia[0]) / factor,
    )


def _arm_ft(location_in: np.ndarray, cg_in: np.ndarray) -> np.ndarray:
    return (location_in - cg_in) * np.array([-1, 1, -1]) / 12


def _inertia(element: Element) -> np.ndarray:
    xx, yy, zz, xy, xz, yz = (
        element.number(f"i{axes}", 0.0, "SLUG*FT2") for axes in ("xx", "yy", "zz", "xy", "xz", "yz")
    )
    sign = -1 if element.get("negated_crossproduct_inertia") == "false" else 1
    return np.diag([xx, yy, zz]) + sign * np.array([[0, -xy, xz], [-xy, 0, -yz], [xz, -yz, 0]])


def _point_mass(frame: Frame, element: Element, index: int) -> _Part:
    first_lbs = element.number("weight", unit="LBS")
    location = [
        frame.setting(f"inertia/pointmass-location-{axis}-inches[{index}]", one)
        for axis, one in zip("XYZ", element.child("location").triplet(), strict=True)
    ]
    weight_lbs = frame.setting(f"inertia/pointmass-weight-lbs[{index}]", first_lbs)
    inertia: Value = _inertia(element)
    if form := element.find("form"):
        along, across, of_length = _SHAPES.get(form.get("shape"), (0, 0, 0))
        radius, length = (form.number(tag, 0.0, "FT") for tag in ("radius", "length"))
        sideways = across * radius**2 + of_length * length**2
        inertia = weight_lbs / LB_PER_SLUG * np.diag([along * radius**2, sideways, sideways])
    return _Part(weight_lbs, vector(*location), inertia)


def _tank(frame: Frame, tank: Element, index: int) -> _Part:
    if grain := tank.find("grain_config"):
        raise grain.error("of a solid rocket is not supported")
    name = f"propulsion/tank[{index}]"
    contents_lbs = frame.setting(f"{name}/contents-lbs", tank.number("contents", 0.0, "LBS"))
    filled = contents_lbs / max(tank.number("capacity", 0.0, "LBS"), 1e-5)
    frame[f"{name}/pct-full"] = 100 * filled
    full, drain = (
        one.triplet()
        for one in (tank.child("location"), tank.find("drain_location") or tank.child("location"))
    )
    ball = 0.4 * tank.number("inertia_factor", 1.0) * (tank.number("radius", 0.0, "IN") / 12) ** 2
    return _Part(
        contents_lbs, drain + filled * (full - drain), contents_lbs / LB_PER_SLUG * ball * np.eye(3)
    )
