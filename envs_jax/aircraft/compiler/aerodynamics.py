"""The forces and moments of <aerodynamics> and <external_reactions>, in body axes."""

from typing import NamedTuple

import numpy as np

from envs_jax.aircraft.compiler.air import Flow
from envs_jax.aircraft.compiler.document import Element
from envs_jax.aircraft.compiler.expressions import (
    Value,
    apply,
    unsupported,
    variable,
    vector,
    where,
)
from envs_jax.aircraft.compiler.functions import evaluate, run_function, run_functions
from envs_jax.aircraft.compiler.mass import Mass, cross
from envs_jax.aircraft.compiler.properties import Frame

COEFFICIENT_ERROR = "error/coefficient "
"""With an axis and a number, the input that is a share of one aerodynamic term."""
# Each axis's place, and the frame that its name implies.
_FORCES = {
    "DRAG": (0, "WIND"),
    "SIDE": (1, None),
    "LIFT": (2, "WIND"),
    "AXIAL": (0, "AXIAL"),
    "NORMAL": (2, "AXIAL"),
    **{name: (place, "") for place, name in enumerate("XYZ")},
}
_MOMENTS = {name: (place, "") for place, name in enumerate(("ROLL", "PITCH", "YAW"))}
# Drag and lift point against their axes.
_BACKWARDS = np.array([-1, 1, -1])


class Load(NamedTuple):
    """A force in lbf, and a moment about the centre of gravity in lbf·ft."""

    force: np.ndarray
    moment: np.ndarray

    def write(self, frame: Frame, source: str) -> None:
        """Write the properties such as forces/fbx-aero-lbs and moments/l-aero-lbsft."""
        for axis, force, about, moment in zip("xyz", self.force, "lmn", self.moment, strict=True):
            frame[f"forces/fb{axis}-{source}-lbs"] = force
            frame[f"moments/{about}-{source}-lbsft"] = moment


def total(loads: list[Load]) -> Load:
    """Return the sum of loads."""
    zero = vector(0.0, 0.0, 0.0)
    return Load(sum((one.force for one in loads), zero), sum((one.moment for one in loads), zero))


def aerodynamic_load(frame: Frame, section: Element, flow: Flow, mass: Mass) -> Load:
    """Run the <aerodynamics>. Its functions give forces at the reference point, and moments."""
    _write_shared_terms(frame, section)
    axes = section.all("axis")
    for axis in (one for one in axes if one.get("name") not in _FORCES | _MOMENTS):
        raise axis.error(f"has the unknown name {axis.get('name')!r}")
    to_body = {"WIND": flow.wind_to_body, "STABILITY": flow.stability_to_body}
    kind, (at_point, at_cg) = _sums(frame, axes, _FORCES, "WIND")
    signs = 1 if kind == "BODY" else _BACKWARDS
    at_point, at_cg = (to_body.get(kind, np.eye(3)) @ (signs * one) for one in (at_point, at_cg))
    kind, (moment, _) = _sums(frame, axes, _MOMENTS, "BODY")
    arm_ft = mass.arm_ft(vector(*(frame[f"metrics/aero-rp-{axis}-in"] for axis in "xyz")))
    if shift := section.find("aero_ref_pt_shift_x"):
        shift_ft = run_function(frame, shift.child("function")) * frame["metrics/cbarw-ft"]
        arm_ft = arm_ft - vector(shift_ft, 0, 0)
    load = Load(at_point + at_cg, to_body.get(kind, np.eye(3)) @ moment + cross(arm_ft, at_point))
    load.write(frame, "aero")
    drag, side, lift = _BACKWARDS * (flow.wind_to_body.T @ load.force)
    for letter, force in zip("xyz", (drag, side, lift), strict=True):
        frame[f"forces/fw{letter}-aero-lbs"] = force
    frame["forces/lod-norm"] = abs(apply("truediv", lift, drag))
    run_functions(frame, section, "post")
    return load


def _write_shared_terms(frame: Frame, section: Element) -> None:
    """The section's own functions come between these, and see the later ones a frame late."""
    alpha, speed_fps = frame["aero/alpha-rad"], frame["velocities/vt-fps"]
    pressure_lbs = frame["aero/qbar-psf"] * frame["metrics/Sw-sqft"]
    lift = frame["forces/fwz-aero-lbs"] / pressure_lbs
    frame["aero/cl-squared"] = lift * lift
    run_functions(frame, section)
    frame.update(
        {
            "aero/bi2vel": frame["metrics/bw-ft"] / 2 / speed_fps,
            "aero/ci2vel": frame["metrics/cbarw-ft"] / 2 / speed_fps,
            "aero/alpha-wing-rad": alpha + frame["metrics/iw-rad"],
            "aero/qbar-area": pressure_lbs,
        }
    )
    least, most = _angles(section.find("alphalimits"))
    frame.update({"aero/alpha-min-rad": least, "aero/alpha-max-rad": most})
    frame["systems/stall-warn-norm"] = most and where(
        alpha > 0.85 * most, 10 * (alpha / most - 0.85), 0.0
    )
    low, high = _angles(section.find("hysteresis_limits"))
    stalled = frame["aero/stall-hyst-norm"]
    if low and high:
        stalled = where(alpha > high, 1.0, where(alpha < low, 0.0, stalled))
    frame["aero/stall-hyst-norm"] = stalled


def _angles(limits: Element | None) -> tuple[float, float]:
    if not limits:
        return 0.0, 0.0
    return limits.number("min") * limits.factor_to("RAD"), limits.number("max") * limits.factor_to(
        "RAD"
    )


def _sums(
    frame: Frame, axes: list[Element], names: dict[str, Value], usual: str
) -> tuple[str, np.ndarray]:
    """The frame of the axes with these names, and their sums at the reference point and the CG."""
    sums, kinds = np.zeros((2, 3), object), []
    by_place = {}
    for axis in (one for one in axes if one.get("name") in names):
        place, kind = names[axis.get("name")]
        by_place[place] = axis
        if kind is not None:
            kinds.append(kind or axis.get("frame") or "BODY")
            if kinds[-1] != kinds[0] or kinds[0] not in ("BODY", "WIND", "STABILITY", "AXIAL"):
                raise axis.error("should be in the frame of the others: BODY, STABILITY or WIND")
    for place, axis in sorted(by_place.items()):
        for number, function in enumerate(axis.all("function")):
            error = variable(f"{COEFFICIENT_ERROR}{axis.get('name')} {number}", 0.0)
            is_at_cg = function.get("apply_at_cg") == "true"
            sums[int(is_at_cg), place] += run_function(frame, function) * (1 + error)
    return kinds[0] if kinds else usual, sums


def external_load(
    frame: Frame, section: Element, flow: Flow, mass: Mass, local_to_body: np.ndarray
) -> Load:
    """Run the <external_reactions>, such as a hook or a tow. Most have no magnitude in flight."""
    run_functions(frame, section)
    loads, zero = [], vector(0.0, 0.0, 0.0)
    for element in section.all("force", "moment"):
        is_force, name = element.tag == "force", f"external_reactions/{element.get('name')}"
        direction = one.triplet() if (one := element.find("direction")) else np.zeros(3)
        direction /= np.linalg.norm(direction) or 1
        axes = zip("xyz" if is_force else "lmn", direction, strict=True)
        along = vector(*(frame.setting(f"{name}/{axis}", part) for axis, part in axes))
        if function := element.find("function"):
            size = evaluate(frame, function)
        else:
            size = frame.setting(f"{name}/magnitude{'' if is_force else '-lbsft'}", 0.0)
        turns = {
            "LOCAL": local_to_body,
            "WIND": flow.wind_to_body,
            "INERTIAL": unsupported(element.about("in the inertial frame is not supported"))
            * np.eye(3),
        }
        pull = turns.get(element.get("frame"), np.eye(3)) @ (size * along)
        if is_force:
            places = zip("xyz", element.child("location").triplet(), strict=True)
            at_in = vector(*(frame.setting(f"{name}/location-{a}-in", one) for a, one in places))
            loads.append(Load(pull, cross(mass.arm_ft(at_in), pull)))
        else:
            loads.append(Load(zero, pull))
    run_functions(frame, section, "post")
    return total(loads)
