"""Where an engine's thrust acts, and the propeller that makes it from the engine's power."""

import math

import numpy as np

from envs_jax.aircraft.compiler.aerodynamics import Load
from envs_jax.aircraft.compiler.air import Flow
from envs_jax.aircraft.compiler.document import Element
from envs_jax.aircraft.compiler.expressions import (
    Value,
    arctan2,
    clip,
    cos,
    maximum,
    sin,
    sqrt,
    variable,
    vector,
    where,
)
from envs_jax.aircraft.compiler.functions import is_true
from envs_jax.aircraft.compiler.mass import Mass, cross
from envs_jax.aircraft.compiler.properties import FRAME_S, Frame
from envs_jax.aircraft.compiler.tables import look_up

ENGINE_OUT = "fault/engine "
"""With an engine's number, the input that is the share of its thrust and torque that is lost."""
FT_LBS_PER_S_PER_HP = 550
# A first guess for a trim, of a propeller's tip speed.
USUAL_TIP_FPS = 700


class Thruster:
    """An engine's <thruster>: its place and direction on the aircraft."""

    def __init__(self, frame: Frame, element: Element, index: int, flow: Flow, mass: Mass) -> None:
        self._frame, self._element, self._index = frame, element, index
        self._flow, self._mass, self._name = flow, mass, f"propulsion/engine[{index}]"
        self._working = 1 - variable(f"{ENGINE_OUT}{index}", 0.0)
        places = zip("xyz", element.child("location").triplet(), strict=True)
        self._location_in = vector(
            *(self._setting(f"{axis}-position", one) for axis, one in places)
        )
        if pointing := element.find("pointing"):
            raise pointing.error("is not supported. Give an <orient>")
        roll, pitch, yaw = one.triplet("RAD") if (one := element.find("orient")) else (0.0,) * 3
        pitch, yaw = self._setting("pitch-angle-rad", pitch), self._setting("yaw-angle-rad", yaw)
        self._to_body = _rotation(2, yaw) @ _rotation(1, pitch) @ _rotation(0, roll)

    def direct(self, thrust_lbs: Value) -> Load:
        """Return the load of a jet's thrust."""
        reversal = cos(self._setting("reverser-angle-rad", 0.0))
        return self._load(thrust_lbs * reversal * self._working, self._location_in, vector(0, 0, 0))

    def _setting(self, name: str, default: float) -> Value:
        return self._frame.setting(f"{self._name}/{name}", default)

    def _load(self, thrust_lbs: Value, at_in: np.ndarray, moment: np.ndarray) -> Load:
        self._frame[f"{self._name}/thrust-lbs"] = thrust_lbs
        force = self._to_body[:, 0] * thrust_lbs
        return Load(force, moment + cross(self._mass.arm_ft(at_in), force))


class Propeller(Thruster):
    """A propeller of fixed or variable pitch, with its inertia, governor and P-factor."""

    @property
    def _blades(self) -> Element:
        return self._element.child("propeller")

    @property
    def _diameter_ft(self) -> float:
        return self._blades.positive("diameter", unit="FT")

    @property
    def _rpm(self) -> Value:
        usual = 60 * USUAL_TIP_FPS / (math.pi * self._diameter_ft)
        return self._setting("propeller-rpm", self._blades.number("maxrpm", 0.0) or usual)

    @property
    def engine_rpm(self) -> Value:
        """The speed of the shaft that drives it."""
        return self._rpm * self._blades.positive("gearratio", 1.0)

    def driven(self, power_hp: Value) -> Load:
        """Return the propeller's load, and let the excess of the engine's power speed it up."""
        element, blades, (air, velocity_fps, rates, *_) = self._element, self._blades, self._flow
        diameter, rpm = self._diameter_ft, self._rpm
        hub_fps = velocity_fps + cross(rates, self._mass.arm_ft(self._location_in))
        axial, sideways, downwards = self._to_body.T @ hub_fps
        per_s = rpm / 60
        omega, tip_fps = maximum(2 * math.pi * per_s, 0.01), math.pi * diameter * per_s
        advance = axial / (diameter * where(per_s > 0.01, per_s, 1.0))
        tip_mach = sqrt(tip_fps * tip_fps + axial * axial) / air.sound_fps
        keys = (advance, *self._blade_angle(rpm))

        def coefficient(table: str, prefix: str) -> Value:
            value = look_up(blades.child("table", table), *keys)
            for name, key in ((f"{prefix}_MACH", tip_mach), (f"{prefix}_RPM_FACTOR", rpm)):
                if correction := blades.find("table", name):
                    value = value * look_up(correction, key)
            return value * blades.number(f"{prefix.lower()}_factor", 1.0)

        of_thrust = coefficient("C_THRUST", "CT") * self._working
        scale_lbs = air.density * per_s * per_s * diameter**4
        thrust_lbs = of_thrust * scale_lbs
        needed = coefficient("C_POWER", "CP") * scale_lbs * per_s * diameter
        power = power_hp * FT_LBS_PER_S_PER_HP
        momentum = axial * abs(axial) + thrust_lbs / air.density * (8 / (math.pi * diameter**2))
        induced_fps = (where(momentum > 0, 1.0, -1.0) * sqrt(abs(momentum)) - axial) / 2
        sense = 1 if element.number("sense", 1.0) >= 0 else -1
        across = sqrt(sideways * sideways + downwards * downwards + 1e-12)
        shift = (
            sense * element.number("p_factor", 0.0) * arctan2(across, axial + induced_fps) / across
        )
        inertia = blades.positive("ixx", unit="SLUG*FT2")
        is_newer = blades.as_number(blades.get("version") or "1") > 1
        spin = (-1 if is_newer else 1) * sense * inertia * omega
        shaft, torque = self._to_body[:, 0], -sense * power / omega
        speeding_up = (power - needed) / omega / inertia * (60 / (2 * math.pi))
        rpm = maximum(rpm + speeding_up * FRAME_S, 0.0)
        values = {
            "propeller-rpm": rpm,
            "engine-rpm": rpm * blades.positive("gearratio", 1.0),
            "advance-ratio": advance,
            "helical-tip-Mach": tip_mach,
            "thrust-coefficient": of_thrust,
            "prop-induced-velocity_fps": induced_fps,
            "propeller-power-ftlbps": needed,
            "propeller-torque-ftlb": torque,
            "propeller-sense": float(sense),
            "power-hp": power_hp,
        }
        self._frame.update({f"{self._name}/{name}": value for name, value in values.items()})
        at_in = self._location_in + vector(0, shift * downwards, shift * sideways)
        moment = cross(rates, shaft * spin) + shaft * (torque * self._working)
        return self._load(thrust_lbs, at_in, moment)

    def _blade_angle(self, rpm: Value) -> tuple[Value, ...]:
        """Nothing for a fixed pitch. A governor adds 1°/s for each rpm too many."""
        blades = self._blades
        least, most = blades.number("minpitch", 0.0), blades.number("maxpitch", 0.0)
        angle_deg = self._setting("blade-angle", least)
        if least == most:
            return ()
        usual = blades.number("constspeed", float(bool(blades.find("maxrpm"))))
        slowest, fastest = blades.number("minrpm", 0.0), blades.number("maxrpm", 0.0)
        lever = self._frame[f"fcs/advance-pos-norm[{self._index}]"]
        excess = where(rpm > 200, rpm - slowest - (fastest - slowest) * lever, 0.0)
        governed = clip(angle_deg + excess * FRAME_S, least, most)
        angle_deg = where(is_true(self._setting("constant-speed-mode", usual)), governed, angle_deg)
        self._frame[f"{self._name}/blade-angle"] = angle_deg
        return (angle_deg,)


def _rotation(axis: int, angle: Value) -> np.ndarray:
    """The matrix that turns a vector about one of the three axes."""
    matrix, after, last = np.eye(3, dtype=object), (axis + 1) % 3, (axis + 2) % 3
    matrix[after, after] = matrix[last, last] = cos(angle)
    matrix[last, after], matrix[after, last] = sin(angle), -sin(angle)
    return matrix
