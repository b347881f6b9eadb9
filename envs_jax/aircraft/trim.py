"""Find an aircraft's straight, steady flight by Newton's method, at many points at once."""

from typing import Any, NamedTuple

import numpy as np

from envs_jax.aircraft.compiler.air import SEA_LEVEL_PSF
from envs_jax.aircraft.compiler.equations import SURFACES, Equations
from envs_jax.aircraft.compiler.expressions import Program
from envs_jax.aircraft.compiler.motion import ALTITUDE, CLOCK, RATES
from envs_jax.aircraft.compiler.properties import SLACK
from envs_jax.aircraft.coordinates import (
    ALPHA,
    BETA,
    PITCH,
    ROLL,
    SPEED,
    air_at,
    body_state,
    true_speed_fps,
)
from envs_jax.settings import InputError

ACCELERATIONS = (
    *(f"accelerations/{axis}dot-ft_sec2" for axis in "uvw"),
    *(f"accelerations/{axis}dot-rad_sec2" for axis in "pqr"),
)
# The one that each unknown balances, and that is given up when the unknown is at its limit.
_BALANCED = tuple(ACCELERATIONS[index] for index in (2, 1, 4, 3, 5, 0))
NO_LIMITS = 1e12
# This share of the ambient pressure's ratio keeps a piston engine at its best power.
LEAN_MIXTURE = 0.92
ALTITUDES_FT, AIRSPEEDS_KT = (0, 100_000), (5, 660)
ITERATIONS, CONVERGED, STEADY = 30, 1e-11, 1e-7
# Before those, the engines and the filters settle with the body and the commands held.
ENGINE_ITERATIONS = 8
LIFT = "forces/load-factor"
_SWEEP_RAD = np.radians(np.arange(-10, 45, 0.2))
# The unknowns are α, the bank, three surfaces, and the throttle or else the angle of a glide.
_FIRST = np.array([0.04, 0, 0, 0, 0, 0.7])
_LONGEST_STEPS = np.array([0.05, 0.05, 0.3, 0.3, 0.3, 0.2])
_LARGEST_BANK_RAD, _STEEPEST_GLIDE_RAD = 0.3, 0.8
# Of a large entry of the memory, such as a speed of rotation, as a share of it.
_LONGEST_CHANGE = 0.3


class TrimError(InputError):
    """Raised when an aircraft has no steady flight at an altitude and airspeed."""

    @classmethod
    def at(cls, name: str, altitude_ft: float, airspeed_kt: float, obstacle: str) -> "TrimError":
        """Return the error for one point, with what stops the trim there."""
        return cls(
            f"{name} cannot be trimmed at {altitude_ft:,.0f} ft and {airspeed_kt:.4g} kt: "
            f"{obstacle}"
        )


class Trims(NamedTuple):
    """Trimmed flight at several points, along the one axis of every array."""

    state: dict[str, np.ndarray]
    stall_rad: np.ndarray
    """The angle of attack at which the lift peaks."""
    most_lift: np.ndarray
    """That lift over the weight."""
    obstacles: np.ndarray
    """Why there is no trim, or an empty text."""

    def at(self, points: Any) -> "Trims":
        """Return those at some of the points."""
        state = {name: one[points] for name, one in self.state.items()}
        return Trims(state, *(one[points] for one in self[1:]))


class Trimmer:
    """Trims an aircraft without sideslip, with all throttles alike. One without engines glides."""

    def __init__(self, equations: Equations) -> None:
        self._equations, needed = equations, equations.needed_by(())
        self._memory = [
            name
            for name in equations.memory
            if name != CLOCK and (name in needed or name not in equations.integrators)
        ]
        outputs = {f"next {name}": equations.following[name] for name in self._memory}
        outputs |= {name: equations.properties[name] for name in (*ACCELERATIONS, LIFT)}
        self._frame = Program(outputs, [SLACK])

    def __call__(self, altitude_ft: Any, airspeed_kt: Any, climb_rad: Any = 0.0) -> Trims:
        """Trim at each altitude and calibrated airspeed.

        Raises:
            InputError: An altitude or an airspeed is beyond those that the air data hold for.
        """
        altitude_ft, airspeed_kt, climb_rad = (
            np.ravel(one).astype(float)
            for one in np.broadcast_arrays(altitude_ft, airspeed_kt, climb_rad)
        )
        _check_within("altitude_ft", altitude_ft, ALTITUDES_FT)
        _check_within("airspeed_kt", airspeed_kt, AIRSPEEDS_KT)
        mixture = LEAN_MIXTURE * air_at(altitude_ft).pressure_psf / SEA_LEVEL_PSF
        point = np.array(
            [altitude_ft, true_speed_fps(altitude_ft, airspeed_kt), climb_rad, mixture]
        )
        first = np.append(_FIRST, [self._equations.memory[name] for name in self._memory])
        low, high = -np.ones((2, 6, len(mixture))) * np.c_[[1, -1]][..., None]
        low[0], low[1], high[1], low[5] = _SWEEP_RAD[0], -_LARGEST_BANK_RAD, _LARGEST_BANK_RAD, 0
        if not self._equations.throttles:
            first[5], low[5], high[5] = -0.05, -_STEEPEST_GLIDE_RAD, 0
        unknowns = self._settled(np.tile(first[:, None], len(mixture)), point, frames=4)
        for _ in range(ENGINE_ITERATIONS):
            unknowns += self._newton_step(unknowns, point, unknowns[:6], unknowns[:6])
        high[0], most_lift = self._stall(unknowns, point)
        # Far below the stalling speed, there is nothing to find.
        is_hopeless = most_lift < 0.4
        unknowns[0, is_hopeless], moving = high[0, is_hopeless], np.flatnonzero(~is_hopeless)
        for _ in range(ITERATIONS):
            if not len(moving):
                break
            before = unknowns[:, moving]
            after = before + self._newton_step(
                before, point[:, moving], low[:, moving], high[:, moving]
            )
            after[:6] = np.clip(after[:6], low[:, moving], high[:, moving])
            unknowns[:, moving] = after = self._settled(after, point[:, moving], frames=2)
            moving = moving[(np.abs(after - before) / (1 + np.abs(before))).max(axis=0) > CONVERGED]
        unbalanced = [
            np.abs(self._residuals(unknowns, point, slack) / _sizes(unknowns)).T > STEADY
            for slack in (NO_LIMITS, 1.0)
        ]
        obstacles = list(map(self._obstacle, unknowns[:6].T, low.T, high.T, *unbalanced))
        state = {name: one + 0 * mixture for name, one in self._state(unknowns, point).items()}
        return Trims(state, high[0], most_lift, np.array(obstacles))

    def _state(self, unknowns: np.ndarray, point: np.ndarray) -> dict[str, Any]:
        equations = self._equations
        (alpha, roll, *surfaces, power), (altitude, speed, climb, mixture) = unknowns[:6], point
        along, below = np.cos(alpha), np.sin(alpha) * np.cos(roll)
        climbing = np.sin(climb if equations.throttles else power) / np.hypot(along, below)
        pitch = np.arctan2(below, along) + np.arcsin(np.clip(climbing, -1, 1))
        flight = {SPEED: speed, ALPHA: alpha, BETA: 0, ROLL: roll, PITCH: pitch, ALTITUDE: altitude}
        return {
            **body_state(flight | dict.fromkeys(RATES, 0)),
            **equations.memory,
            **dict(zip(self._memory, unknowns[6:], strict=True)),
            **dict(zip(SURFACES, surfaces, strict=True)),
            **dict.fromkeys(equations.throttles, power),
            **dict.fromkeys(equations.mixtures, mixture),
        }

    def _residuals(self, unknowns: np.ndarray, point: np.ndarray, slack: float) -> np.ndarray:
        """The accelerations, and the change of the memory in one frame."""
        found = self._frame(self._state(unknowns, point) | {SLACK: slack}, np)
        names = (*_BALANCED, *(f"next {name}" for name in self._memory))
        residuals = np.array(np.broadcast_arrays(unknowns[0], *(found[one] for one in names))[1:])
        residuals[6:] -= unknowns[6:]
        return np.nan_to_num(residuals, nan=1.0, posinf=1.0, neginf=-1.0)

    def _settled(self, unknowns: np.ndarray, point: np.ndarray, frames: int) -> np.ndarray:
        """After some frames with the body held, which is all that most of the memory needs."""
        for _ in range(frames):
            unknowns[6:] += self._residuals(unknowns, point, NO_LIMITS)[6:]
        return unknowns

    def _newton_step(
        self, unknowns: np.ndarray, point: np.ndarray, low: np.ndarray, high: np.ndarray
    ) -> np.ndarray:
        """A step that keeps the first six unknowns within their limits."""
        count, sizes = len(unknowns), _sizes(unknowns)
        # Beyond a limit, a command has another effect or none.
        nudges = np.where(unknowns > 0.5, -1e-7, 1e-7)
        nudged = (
            unknowns[..., None] + (nudges * sizes)[..., None] * np.eye(count, count + 1)[:, None]
        )
        residuals = self._residuals(nudged, point[..., None], NO_LIMITS) / sizes[..., None]
        residuals = residuals.transpose(1, 0, 2)
        jacobian = (residuals[..., :-1] - residuals[..., -1:]) / nudges.T[:, None]
        # The small diagonal leaves alone what nothing moves, such as a frozen integrator.
        jacobian, wanted = jacobian - 1e-10 * np.eye(count), -residuals[..., -1]
        down, up = (low - unknowns[:6]).T, (high - unknowns[:6]).T
        step = np.linalg.solve(jacobian, wanted[..., None])[..., 0]
        rows, held = np.nonzero((down == up) | np.where(step[:, :6] > 0, up <= 0, down >= 0))
        jacobian[rows, held], wanted[rows, held] = np.eye(count)[held], 0
        step = np.linalg.solve(jacobian, wanted[..., None])[..., 0].T
        step[held, rows] = 0
        longest = np.where(sizes > 5, _LONGEST_CHANGE, np.inf)
        longest[:6] = _LONGEST_STEPS[:, None]
        return sizes * step / np.maximum(1, (np.abs(step) / longest).max(axis=0))

    def _stall(self, unknowns: np.ndarray, point: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        swept = np.repeat(unknowns[..., None], len(_SWEEP_RAD), axis=-1)
        swept[0] = _SWEEP_RAD
        state = self._state(swept, point[..., None]) | {SLACK: NO_LIMITS}
        lift = self._frame(state, np)[LIFT] + 0 * swept[0]
        falls = (np.diff(lift, append=-np.inf) <= 0) & (_SWEEP_RAD > 0.1)
        peaks = falls.argmax(axis=1)
        return _SWEEP_RAD[peaks], lift[np.arange(len(peaks)), peaks]

    def _obstacle(
        self,
        found: np.ndarray,
        low: np.ndarray,
        high: np.ndarray,
        unlimited: np.ndarray,
        limited: np.ndarray,
    ) -> str:
        """The last two say which residuals are left: without rate and torque limits, and with."""
        if not limited.any():
            return ""
        if not unlimited.any():
            return "a limiter in its engines or flight controls acts, such as one on the torque"
        if unlimited[6:].any() and found[0] < high[0]:
            return f"no steady value was found for {self._memory[unlimited[6:].argmax()]}"
        surfaces = [
            f"the {name} is at the end of its travel" for name in ("elevator", "aileron", "rudder")
        ]
        bank = f"it would need over {np.degrees(_LARGEST_BANK_RAD):.0f}° of bank"
        stall = f"the wing stalls, at {np.degrees(high[0]):.1f}° of angle of attack"
        power = ("it gains speed with the throttle closed", "the throttle is fully open")
        if not self._equations.throttles:
            power = ("it cannot glide so fast", "it has no drag")
        below = ("it has too much lift at any angle of attack", bank, *surfaces, power[0])
        above = (stall, bank, *surfaces, power[1])
        reached = [*np.compress(found >= high, above), *np.compress(found <= low, below)]
        return " and ".join(reached) or (
            "no steady state was found, though no command is at its limit. The flight controls "
            "may limit a surface, or the file may give no authority about an axis"
        )


def _sizes(unknowns: np.ndarray) -> np.ndarray:
    """The scale of each unknown, and of the residual in its place."""
    sizes = 1 + np.abs(unknowns)
    sizes[:6] = 1
    return sizes


def _check_within(name: str, values: np.ndarray, limits: tuple[int, int]) -> None:
    for value in values[~((limits[0] <= values) & (values <= limits[1]))]:
        raise InputError(f"{name} should be from {limits[0]:,} to {limits[1]:,}, and is {value:g}")
