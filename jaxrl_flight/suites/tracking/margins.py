"""Stability margins of a sampled linear loop, from its frequency response."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from jaxrl_flight.synthesis.metric_definitions import E_FOLD_EPISODES
from jaxrl_flight.synthesis.solving import shifted_solve

FREQUENCIES = 600


class Margins(NamedTuple):
    """Gain, phase and delay margins: infinite if there is no crossing, and 0 if unstable."""

    gain_up_db: float
    gain_down_db: float
    phase_deg: float
    delay_s: float

    @property
    def gain_db(self) -> float:
        """The gain margin in dB: the smaller of the margins for gain increase and decrease."""
        return min(self.gain_up_db, self.gain_down_db)


NO_MARGINS = Margins(0.0, 0.0, 0.0, 0.0)
ANY_MARGINS = Margins(math.inf, math.inf, math.inf, math.inf)


@dataclass(frozen=True, eq=False)
class LinearLoop:
    """A discrete-time linear loop, broken at the plant's inputs.

        x′ = A x + B u_applied,  u_given = C x

    The state x includes the controller's. u_given is the controller's command, and u_applied is
    what the actuators receive. `episode_steps` sets the time scale for judging stability.
    """

    a: np.ndarray
    b: np.ndarray
    c: np.ndarray
    episode_steps: int

    @classmethod
    def from_jacobian(cls, jacobian: np.ndarray, inputs: int, episode_steps: int) -> Self:
        """Build the loop from the Jacobian [[A, B], [C, ·]] of [x′, u_given] by [x, u_applied].

        `inputs` is the number of plant inputs, the length of u. A state on which nothing depends
        adds only a pole at 0, so it is left out.
        """
        (a, b), (c, _) = (np.hsplit(rows, [-inputs]) for rows in np.vsplit(jacobian, [-inputs]))
        while not (used := a.any(axis=0) | c.any(axis=0)).all() and used.any():
            a, b, c = a[used][:, used], b[used], c[:, used]
        return cls(a, b, c, episode_steps)

    @property
    def closed(self) -> np.ndarray:
        """The closed-loop state matrix A + B C. Not finite if the loop had no equilibrium."""
        return self.a + self.b @ self.c

    @cached_property
    def poles(self) -> np.ndarray:
        """The closed loop's poles, in the z-plane."""
        return np.linalg.eigvals(self.closed)

    @property
    def stable(self) -> bool:
        """Whether the closed loop is stable, in that no mode grows e-fold within ten episodes."""
        if not np.isfinite(self.closed).all():
            return False
        growth = np.abs(self.poles).max()
        return bool(growth < 1 + 1 / (E_FOLD_EPISODES * self.episode_steps))

    def response(self, a: np.ndarray, loops: slice) -> tuple[np.ndarray, np.ndarray]:
        """Return frequencies in rad per sample, and the frequency response C (zI − a)⁻¹ B.

        `a` is the state matrix to use, such as `closed`, and `loops` selects the columns of B and
        the rows of C. The response has the shape [frequency, loop, loop].
        """
        poles = np.append(self.poles, np.linalg.eigvals(a))
        angles = _angles(poles, lowest=0.01 / self.episode_steps)
        return angles, self.c[loops] @ shifted_solve(a, np.exp(1j * angles), self.b[:, loops])

    def input_sensitivity(self) -> np.ndarray:
        """Return the input sensitivity S = (I + L)⁻¹, as [frequency, input, input]."""
        return np.eye(len(self.c)) + self.response(self.closed, slice(None))[1]


class LoopResponse(NamedTuple):
    """One loop's open-loop frequency response L(jω), signed so that S = 1 / (1 + L)."""

    rad_per_s: np.ndarray
    values: np.ndarray
    stable: bool

    @classmethod
    def from_loop(cls, linear: LinearLoop, loop: int, dt_s: float) -> Self:
        """Compute L(jω) with the loop broken at the input `loop`, and the other loops closed.

        `dt_s` is the sample time. If the loop had no equilibrium, the response is empty and marked
        unstable.
        """
        if not np.isfinite(linear.closed).all():
            return cls(np.zeros(0), np.zeros(0), stable=False)
        others_closed = linear.closed - np.outer(linear.b[:, loop], linear.c[loop])
        angles, values = linear.response(others_closed, slice(loop, loop + 1))
        return cls(angles / dt_s, -values[:, 0, 0], linear.stable)

    @property
    def gain_db(self) -> np.ndarray:
        """The loop gain's magnitude in dB, 20 log₁₀ |L|, at each frequency."""
        return 20 * np.log10(np.maximum(np.abs(self.values), 1e-30))

    def margins(self) -> Margins:
        """Return the loop's gain, phase and delay margins, each the smallest over all crossovers.

        A gain margin is 1 / |L| where L is real and negative. Where |L| = 1, the phase margin is
        ∠(−L), and the delay margin is that angle over ω.
        """
        if not self.stable:
            return NO_MARGINS
        real = self.values.real
        # The response is real at the Nyquist frequency, and may be so at rest: both count too.
        ends = self.values[[0, -1]]
        reals = np.append(
            _where_zero(self.values.imag, real), ends.real[abs(ends.imag) < abs(ends.real) / 10]
        )
        critical_db = -20 * np.log10(-reals[reals < 0])
        _, lags, delays_s = self._crossovers()
        return Margins(
            gain_up_db=float(critical_db[critical_db > 0].min(initial=math.inf)),
            gain_down_db=float((-critical_db[critical_db < 0]).min(initial=math.inf)),
            phase_deg=float(np.degrees(np.abs(lags).min(initial=math.inf))),
            delay_s=float(delays_s.min(initial=math.inf)),
        )

    def crossover_rad_per_s(self) -> float | None:
        """Return the gain crossover frequency with the least delay margin, or None without one."""
        rad_per_s, _, delays_s = self._crossovers()
        return float(rad_per_s[delays_s.argmin()]) if len(rad_per_s) else None

    def _crossovers(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each frequency with a gain of 1, and the phase and the delay that are to spare there."""
        rad_per_s = _where_zero(self.gain_db, self.rad_per_s)
        lags = np.angle(-_where_zero(self.gain_db, self.values))
        return rad_per_s, lags, lags % (2 * np.pi) / rad_per_s


def _angles(poles: np.ndarray, lowest: float) -> np.ndarray:
    """Choose frequencies in rad per sample, closer around each resonance than its width."""
    sharp = poles[(poles.imag > 0) & (np.abs(1 - np.abs(poles)) < 0.05 * np.angle(poles))]
    widths = np.abs(1 - np.abs(sharp)) + 1e-9
    near = np.angle(sharp) + np.outer(np.tan(np.linspace(-1.55, 1.55, 100)), widths)
    angles = np.append(np.geomspace(lowest, np.pi, FREQUENCIES), near)
    return np.unique(np.clip(angles, lowest, np.pi))


def _where_zero(signal: np.ndarray, values: np.ndarray) -> np.ndarray:
    """`values`, interpolated to each place at which `signal` changes its sign."""
    before = np.flatnonzero((signal[:-1] < 0) != (signal[1:] < 0))
    fraction = signal[before] / (signal[before] - signal[before + 1])
    return values[before] + fraction * (values[before + 1] - values[before])
