"""INDI and gain-scheduled LQI in the form of the flight law, each as a family for a search.

A search vector holds natural logarithms. Its last entries set the reference model's pace.
"""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import scipy

from envs_jax.aircraft.compiler.air import GRAVITY_FPS2
from envs_jax.tracking.arrays import host_floats
from envs_jax.tracking.riccati import solve_riccati
from jaxrl_flight.synthesis.flight.law import (
    LOOPS,
    SURFACES,
    TERM_COUNT,
    TERMS,
    Params,
    param_shapes,
)
from jaxrl_flight.synthesis.flight.loops import FlightLoops

# The LQI's states among the rigid body's: pitch, roll and sideslip, their three rates, and α.
_ATTITUDE = [7, 6, 2, 4, 3, 5, 1]
_AXES = np.arange(SURFACES)
# The gain, the rate and the acceleration of pitch and roll, as factors on `usual_pace`.
PACE_ENTRIES = 6
_PACE_BOUNDS = [(0.3, 6.0)] * PACE_ENTRIES
# Its gain and its integral's corner in 1/s, and its share of a climb's thrust.
_AUTOTHROTTLE = [(0.05, 0.8), (0.02, 0.3), (0.1, 1.2)]


def usual_pace(loops: FlightLoops) -> np.ndarray:
    """Return a pace of the reference model that takes about a third of the surfaces' travel."""
    at_middle = np.abs(np.diagonal(loops.effects, axis1=1, axis2=2)) * loops.schedule[2, :, None]
    pitching, rolling = at_middle.min(axis=0)[:2] / 3
    damping = np.abs(loops.rigid[:, 3, 3]) * np.sqrt(loops.schedule[2])
    roll_rate = min(rolling / np.median(damping), 0.3)
    return np.array(
        [
            [1, 0.7, 0.7, 0.2],
            [0.5, roll_rate, 0.03, 2],
            [min(pitching, 0.3), min(rolling, 0.6), 0.05, 2],
        ]
    )


@dataclass(frozen=True)
class FlightFamily:
    """A family of classical flight controllers."""

    description: ClassVar[str]
    ranges: ClassVar[dict[str, list[tuple[float, float]]]]
    """The least and the greatest of each entry that sets a gain, by the entries' name."""

    loops: FlightLoops

    @property
    def bounds(self) -> np.ndarray:
        """[entry, 2]: those of a search vector."""
        return np.log([*(one for each in self.ranges.values() for one in each), *_PACE_BOUNDS])

    def params(self, vectors: np.ndarray) -> Params:
        """Return the law's parameters that differ among the rows of `vectors`, along that axis."""
        pace = np.tile(usual_pace(self.loops), (len(vectors), 1, 1))
        pace[..., :2] *= np.exp(vectors[:, -PACE_ENTRIES:]).reshape(-1, 3, 2)
        named = {name: one[:, None] for name, one in self.named(vectors).items()}
        gains = np.zeros((len(vectors), len(self.loops.rigid), 2 * LOOPS, TERM_COUNT))
        self._fill(gains, **named)
        self._fill_autothrottle(gains, named)
        return {"gains": host_floats(self.loops.fitted(gains)), "pace": host_floats(pace)}

    def whole_params(self, vector: np.ndarray) -> Params:
        """Return all of the law's parameters for one search vector."""
        zeros = {name: np.zeros(shape, np.float32) for name, shape in param_shapes(0).items()}
        return (
            zeros
            | self.loops.fixed_params
            | {name: one[0] for name, one in self.params(vector[None]).items()}
        )

    def named(self, vectors: np.ndarray) -> dict[str, np.ndarray]:
        """Return the entries that set the gains, by name and no longer as logarithms."""
        ends = np.cumsum([len(one) for one in self.ranges.values()])
        return dict(zip(self.ranges, np.split(np.exp(vectors), ends, axis=-1), strict=False))

    def _fill(self, gains: np.ndarray, **entries: np.ndarray) -> None:
        """Set the surfaces' `gains`, which are [candidate, point, row, column]."""
        raise NotImplementedError

    def _fill_autothrottle(self, gains: np.ndarray, entries: dict[str, np.ndarray]) -> None:
        """A PI on the airspeed, and a share of the thrust that the pitch command's climb needs."""
        loops, (gain, corner, share) = self.loops, np.moveaxis(entries["autothrottle"], -1, 0)
        airspeed_kt = np.exp(loops.fixed_params["envelope"][0]) / np.sqrt(loops.schedule[2])
        per_effect, error = 1 / loops.effects[:, -1, -1], TERMS["errors"][3]
        gains[..., LOOPS - 1, error] = gain * per_effect
        gains[..., -1, error] = corner * gain * per_effect
        slowing = GRAVITY_FPS2 * airspeed_kt / loops.speed_fps
        gains[..., -1, TERMS["climbing"][0]] = share * slowing * per_effect


class Indi(FlightFamily):
    """Incremental nonlinear dynamic inversion, as flown on the Citation (van 't Veld, 2018).

        u = u_filtered + G⁻¹ (K (ω_wanted − ω) − ω̇_filtered)

    ω_wanted is the reference's rates plus a gain on each angle's error. A PI holds the airspeed.
    """

    description = "INDI has filters of 50 ms, and a PI autothrottle"
    ranges: ClassVar = {
        "angle_gains": [(0.6, 10.0)] * 3,
        "rate_gains": [(1.5, 14.0)] * 3,
        "shares_of_inverse": [(0.2, 1.5)] * 3,
        "autothrottle": _AUTOTHROTTLE,
    }

    def _fill(self, gains: np.ndarray, **entries: np.ndarray) -> None:
        loops, angle_gains = self.loops, entries["angle_gains"]
        turn_rate = GRAVITY_FPS2 / loops.speed_fps
        rates = np.zeros_like(gains[..., :SURFACES, :])
        rates[..., _AXES, TERMS["rate_errors"]] = 1
        rates[..., _AXES, TERMS["errors"][:3]] = angle_gains * [1, 1, -1]
        # The yaw rate that holds the sideslip is that of the measured bank and side load.
        rates[..., 2, TERMS["errors"][1]] = loops.alpha_rad * angle_gains[..., 1] - turn_rate
        rates[..., 2, TERMS["side_load"][0]] = turn_rate
        wanted = entries["rate_gains"][..., None] * rates
        wanted[..., _AXES, TERMS["accelerations"]] = -1
        inverse = np.linalg.pinv(loops.effects[:, :SURFACES, :SURFACES])
        gains[..., :SURFACES, :] = inverse @ (entries["shares_of_inverse"][..., None] * wanted)
        gains[..., _AXES, TERMS["measured_positions"]] = 1


class Lqi(FlightFamily):
    """An LQR with integral action at each point, on the attitude's motion and the actuators.

    Its weights are bandwidths for each axis, and it feeds forward the reference's rates and the
    trim. The airspeed's error is left to a PI, so that no surface answers it when thrust runs out.
    """

    description = "LQI is scheduled on airspeed and altitude, and has a PI autothrottle"
    ranges: ClassVar = {
        "bandwidths": [(1.0, 9.0), (1.0, 9.0), (0.5, 6.0)],
        "integral_shares": [(0.06, 0.9)] * 3,
        "rate_shares": [(0.1, 2.0)] * 3,
        "growth_with_speed": [(0.9, 2.7)],
        "damping_shares": [(0.2, 2.0)] * 3,
        "autothrottle": _AUTOTHROTTLE,
    }

    def _fill(self, gains: np.ndarray, **entries: np.ndarray) -> None:
        motion = self.loops.rigid[:, _ATTITUDE][:, :, _ATTITUDE]
        effects = self.loops.rigid[:, _ATTITUDE, -LOOPS:-1]
        of_angles, of_rates, of_alpha, of_positions, of_integrals = np.split(
            self._regulator(motion, effects, entries), [3, 6, 7, 10], axis=-1
        )
        direct, integral = gains[..., :SURFACES, :], gains[..., LOOPS:-1, :]
        direct[..., TERMS["errors"][:3]], direct[..., TERMS["rate_errors"]] = of_angles, of_rates
        direct[..., TERMS["alpha"]], direct[..., TERMS["modelled_positions"]] = (
            -of_alpha,
            -of_positions,
        )
        # The law's positions are less its integrators, which so act on the command twice.
        twice = np.eye(SURFACES) + of_positions
        integral[..., TERMS["errors"][:3]] = -np.linalg.solve(twice, of_integrals)
        integral[..., [*TERMS["speeding"], *TERMS["throttling"]]] = self.loops.trim_slopes
        steady = -np.linalg.pinv(effects[:, 3:6]) @ motion[:, 3:6, 3:6]
        direct[..., TERMS["rates"]] = twice @ steady * entries["damping_shares"][..., None, :]

    def _regulator(
        self, motion: np.ndarray, effects: np.ndarray, entries: dict[str, np.ndarray]
    ) -> np.ndarray:
        """K for u = −K [`_ATTITUDE`, the actuators' positions, the integrals of the errors]."""
        loops, order = self.loops, len(_ATTITUDE)
        positions, integrals, commands = (order + n * SURFACES + _AXES for n in range(3))
        # A sample's hold and the frames of the simulation delay a command too.
        lag_s, size = loops.lag_s + loops.dt_s / 2, commands[0]
        rates = np.zeros((len(motion), size + SURFACES, size + SURFACES))
        rates[:, :order, :order], rates[:, :order, positions] = motion, effects
        rates[:, positions, positions], rates[:, positions, commands] = -1 / lag_s, 1 / lag_s
        rates[:, integrals, _AXES] = -1
        a, b = np.split(scipy.linalg.expm(rates * loops.dt_s)[:, :size], [size], axis=-1)
        faster = loops.schedule[2, :, None] ** (-np.log(entries["growth_with_speed"]) / 2)
        bandwidths = entries["bandwidths"] * faster
        # Each weight is the angular acceleration that moves its state at that bandwidth.
        damping, stiffness = np.abs(
            motion[:, 3 + _AXES, np.array([3 + _AXES, [6, 1, 2]])]
        ).transpose(1, 0, 2)
        of_errors = bandwidths * (bandwidths + damping) + stiffness
        weights = np.zeros((*bandwidths.shape[:2], size))
        weights[..., _AXES], weights[..., 3 + _AXES] = (
            of_errors,
            entries["rate_shares"] * bandwidths,
        )
        weights[..., integrals] = entries["integral_shares"] * bandwidths * of_errors
        efforts = effects[:, 3 + _AXES, _AXES] ** 2 + 1e-12
        r, q = (
            loops.dt_s * one[..., None] * np.eye(one.shape[-1]) for one in (efforts, weights**2)
        )
        cost = solve_riccati(a, b @ np.linalg.solve(r, b.mT), q)
        return np.linalg.solve(r + b.mT @ cost @ b, b.mT @ cost @ a)
