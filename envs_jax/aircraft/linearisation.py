"""An aircraft's linear models about trim, by central differences in double precision.

A table or an absolute value often has a corner at trim. Differences take the mean of its slopes.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import scipy

from envs_jax.aircraft.compiler.equations import SURFACES, Equations
from envs_jax.aircraft.compiler.expressions import Program
from envs_jax.aircraft.compiler.motion import ALTITUDE, BODY, RATES
from envs_jax.aircraft.compiler.properties import FRAME_S, SLACK, canonical
from envs_jax.aircraft.coordinates import ALPHA, BETA, FLIGHT, PITCH, ROLL, SPEED, body_state
from envs_jax.aircraft.trim import ACCELERATIONS, NO_LIMITS

THROTTLE = "fcs/throttle-cmd-norm"
AIRSPEED = "velocities/vc-kts"
TRACKED = (PITCH, ROLL, BETA, AIRSPEED)
NUDGE = 1e-6
# Memory that keeps less than this share of itself in a frame is far faster than any mode of flight.
SLOW = 0.5
_EULER_RATES = ("velocities/phidot-rad_sec", "velocities/thetadot-rad_sec", "velocities/h-dot-fps")
_VELOCITY = tuple(f"velocities/{axis}-fps" for axis in "uvw")


class FrameModel(NamedTuple):
    """x′ = A x + B u and y = C x + D u over one frame, with a leading axis of trim points.

    u is the three surfaces and all throttles as one. x is `FLIGHT`, and then the memory.
    """

    a: np.ndarray
    b: np.ndarray
    c: np.ndarray
    d: np.ndarray
    rates: np.ndarray
    """The time derivative of `FLIGHT`, by [x, u]."""
    state_names: list[str]

    def continuous(self, slow: float = SLOW) -> tuple[list[str], np.ndarray, np.ndarray]:
        """Return the states that are slow, with [A B] and [C D] in continuous time."""
        size, body = len(self.state_names), len(FLIGHT)
        whole = np.concatenate([self.a - np.eye(size), self.b], axis=-1) / FRAME_S
        whole[:, :body] = self.rates
        keeps = np.abs(np.diagonal(self.a, axis1=1, axis2=2)).max(axis=0) >= slow
        is_kept = (keeps & (np.abs(whole).max(axis=(0, 2)) > 1e-6)) | (np.arange(size) < body)
        columns = np.append(is_kept, np.ones(self.b.shape[-1], bool))
        rows = np.concatenate([whole[:, is_kept], np.concatenate([self.c, self.d], -1)], axis=1)
        fast = whole[:, ~is_kept]
        # The small diagonal leaves alone what nothing moves.
        among = fast[..., ~columns] - 1e-3 * np.eye(fast.shape[1])
        rows = rows[..., columns] - rows[..., ~columns] @ np.linalg.solve(among, fast[..., columns])
        names = np.compress(is_kept, self.state_names).tolist()
        return names, rows[:, : len(names)], rows[:, len(names) :]


def frame_model(
    equations: Equations, trims: Mapping[str, np.ndarray], readings: Sequence[str]
) -> FrameModel:
    """Linearise one frame about trimmed states, with the properties `readings` as its outputs."""

    def program(names: Sequence[str]) -> Program:
        return Program({one: equations.properties[canonical(one)] for one in names}, [SLACK])

    needed = equations.needed_by(equations.properties[canonical(one)] for one in readings)
    memory = [name for name in needed if name not in BODY]
    as_flight, at_trim = program(FLIGHT), {**trims, SLACK: NO_LIMITS}
    levers = [*SURFACES, *equations.throttles[:1]]
    centre = np.array(
        [*as_flight(at_trim, np).values(), *(trims[name] for name in (*memory, *levers))]
    )
    nudges = NUDGE * (1 + np.abs(centre))
    values = centre[..., None] + nudges[..., None] * np.kron([1, -1], np.eye(len(centre)))[:, None]
    state = {name: np.asarray(one)[..., None] for name, one in at_trim.items()}
    state |= body_state(dict(zip(FLIGHT, values, strict=False)))
    state |= dict(zip((*memory, *levers), values[len(FLIGHT) :], strict=True))
    state |= dict.fromkeys(equations.throttles, values[-1])
    after = state | Program({name: equations.following[name] for name in needed}, [SLACK])(
        state, np
    )
    following = [*as_flight(after, np).values(), *(after[name] for name in memory)]
    # A system may remember α, say, which is also one of the body's coordinates.
    names = [*FLIGHT, *(f"{name} (last frame)" if name in FLIGHT else name for name in memory)]
    now = program([*readings, *ACCELERATIONS, *_EULER_RATES, *_VELOCITY])(state, np)

    def slopes(rows: Sequence[Any]) -> np.ndarray:
        up, down = np.split(np.stack(np.broadcast_arrays(values[0], *rows)[1:], 1), 2, axis=-1)
        return (up - down) / (2 * nudges.T[:, None])

    a, b = np.split(slopes(following), [len(names)], axis=-1)
    c, d = np.split(slopes([now[name] for name in readings]), [len(names)], axis=-1)
    return FrameModel(a, b, c, d, slopes(_flight_rates(now)), names)


def _flight_rates(now: Mapping[str, Any]) -> list[Any]:
    (u, v, w), (udot, vdot, wdot, *turning) = (
        [now[name] for name in names] for names in (_VELOCITY, ACCELERATIONS)
    )
    in_plane, speed = u * u + w * w, np.sqrt(u * u + v * v + w * w)
    speeding = (u * udot + v * vdot + w * wdot) / speed
    angles = (u * wdot - w * udot) / in_plane, (vdot - v * speeding / speed) / np.sqrt(in_plane)
    return [speeding, *angles, *turning, *(now[name] for name in _EULER_RATES)]


@dataclass(frozen=True)
class LinearAircraft:
    """An aircraft's continuous linear model, in deviations from trim and in JSBSim's units.

    The inputs are the elevator, aileron, rudder and throttle commands, with all engines as one. The
    outputs are pitch, roll, sideslip and calibrated airspeed.
    """

    name: str
    A: np.ndarray
    B: np.ndarray
    C: np.ndarray
    D: np.ndarray
    state_names: list[str]
    input_names: list[str]
    output_names: list[str]
    trim_input: np.ndarray

    @property
    def modes(self) -> dict[str, tuple[complex, ...]]:
        """The poles in 1/s of the short period, phugoid, Dutch roll, roll and spiral modes.

        An oscillation has its two conjugate poles, the one with the positive frequency first. Each
        pole goes to the states that take most part in it. Those of engines, filters and the
        altitude are under "others".
        """
        poles, left, right = scipy.linalg.eig(self.A, left=True)
        parts = np.abs(left * right) / np.abs(left * right).sum(axis=0)
        p, q, r = RATES
        groups = {
            "short period": (ALPHA, q),
            "phugoid": (SPEED, PITCH),
            "Dutch roll": (BETA, r),
            "roll": (p,),
            "spiral": (ROLL,),
        }
        labels = [name for name, states in groups.items() for _ in states]
        shares = [
            parts[list(map(self.state_names.index, groups[one]))].mean(axis=0) for one in labels
        ]
        rows, columns = scipy.optimize.linear_sum_assignment(shares, maximize=True)
        found: dict[str, list[complex]] = {name: [] for name in (*groups, "others")}
        named = {column: labels[row] for row, column in zip(rows, columns, strict=True)}
        for index in np.argsort(-poles.imag, kind="stable"):
            found[named.get(index, "others")].append(complex(poles[index]))
        return {name: tuple(one) for name, one in found.items()}

    def as_plant(self) -> dict[str, Any]:
        """Return the fields of a plant for the `linear` environment, without the altitude.

        Its actuators have the travel that is left at trim, and a lag of 50 ms. An aircraft without
        engines tracks no airspeed.
        """
        kept, count = np.array(self.state_names) != ALTITUDE, len(self.input_names)
        return {
            "A": self.A[kept][:, kept],
            "B": self.B[kept],
            "C": self.C[:count, kept],
            "state_names": np.compress(kept, self.state_names).tolist(),
            "input_names": self.input_names,
            "output_names": self.output_names[:count],
            "input_low": np.array([-1, -1, -1, 0])[:count] - self.trim_input,
            "input_high": 1 - self.trim_input,
            "lags_s": [0.05],
            "output_limits": [0.35, 0.8, 0.2, 30][:count],
            "largest_commands": [0.02, 0.2, 0.02, 2][:count],
        }


def linearise(equations: Equations, trim: Mapping[str, Any], name: str) -> LinearAircraft:
    """Return the continuous model about one trimmed state."""
    model = frame_model(equations, {key: np.ravel(one) for key, one in trim.items()}, TRACKED)
    states, [dynamics], [outputs] = model.continuous()
    levers = [*SURFACES, *equations.throttles[:1]]
    (a, b), (c, d) = (np.hsplit(one, [len(states)]) for one in (dynamics, outputs))
    inputs = np.array([trim[one] for one in levers])
    return LinearAircraft(
        name, a, b, c, d, states, list(map(canonical, levers)), [*TRACKED], inputs
    )
