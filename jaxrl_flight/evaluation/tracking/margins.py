"""Stability margins of a sampled linear loop, from its frequency response."""

import math
from typing import NamedTuple, Self

import numpy as np
import scipy.linalg

FREQUENCIES = 600
# A mode counts as unstable if it grows e-fold within so many episodes.
PATIENCE_EPISODES = 10


class Margins(NamedTuple):
    """Infinite where nothing in range upsets the loop, and 0 if it is unstable as it is."""

    gain_up_db: float
    gain_down_db: float
    phase_deg: float
    delay_s: float

    @property
    def gain_db(self) -> float:
        return min(self.gain_up_db, self.gain_down_db)


class LoopResponse(NamedTuple):
    """L(jω), with the sign for which the closed loop is 1 / (1 + L)."""

    rad_per_s: np.ndarray
    values: np.ndarray
    stable: bool

    @classmethod
    def of(cls, jacobian: np.ndarray, inputs: int, loop: int, dt_s: float, steps: int) -> Self:
        """`jacobian` maps [state, command as applied] to [next state, command as given]."""
        (a, b), (c, _) = (np.hsplit(rows, [-inputs]) for rows in np.vsplit(jacobian, [-inputs]))
        if not np.isfinite(jacobian).all():  # the loop did not settle
            return cls(np.zeros(0), np.zeros(0), stable=False)
        closed_poles = np.linalg.eigvals(a + b @ c)
        others_closed = a + b @ c - np.outer(b[:, loop], c[loop])
        triangle, basis = scipy.linalg.schur(others_closed, output="complex")
        angles = _angles(np.append(closed_poles, np.diag(triangle)), lowest=0.01 / steps)
        into, out_of = basis.conj().T @ b[:, loop], c[loop] @ basis
        values = [
            -out_of @ scipy.linalg.solve_triangular(z * np.eye(len(a)) - triangle, into)
            for z in np.exp(1j * angles)
        ]
        rad_per_s, growth = angles / dt_s, np.abs(closed_poles).max()
        return cls(rad_per_s, np.array(values), bool(growth < 1 + 1 / (PATIENCE_EPISODES * steps)))

    @property
    def gain_db(self) -> np.ndarray:
        return 20 * np.log10(np.maximum(np.abs(self.values), 1e-30))

    def margins(self) -> Margins:
        if not self.stable:
            return Margins(0.0, 0.0, 0.0, 0.0)
        real, gain_db = self.values.real, self.gain_db
        # The response is real at the Nyquist frequency, and may be so at rest: both count too.
        ends = self.values[[0, -1]]
        reals = np.append(
            _where_zero(self.values.imag, real), ends.real[abs(ends.imag) < abs(ends.real) / 10]
        )
        critical_db = -20 * np.log10(-reals[reals < 0])
        lag_to_spare = np.angle(-_where_zero(gain_db, self.values))
        return Margins(
            gain_up_db=float(critical_db[critical_db > 0].min(initial=math.inf)),
            gain_down_db=float((-critical_db[critical_db < 0]).min(initial=math.inf)),
            phase_deg=float(np.degrees(np.abs(lag_to_spare).min(initial=math.inf))),
            delay_s=float(
                (lag_to_spare % (2 * np.pi) / _where_zero(gain_db, self.rad_per_s)).min(
                    initial=math.inf
                )
            ),
        )


def _angles(poles: np.ndarray, lowest: float) -> np.ndarray:
    """In rad per sample, and closer around each resonance than its width."""
    sharp = poles[(poles.imag > 0) & (np.abs(1 - np.abs(poles)) < 0.05 * np.angle(poles))]
    widths = np.abs(1 - np.abs(sharp)) + 1e-9
    near = np.angle(sharp) + np.outer(np.tan(np.linspace(-1.55, 1.55, 100)), widths)
    angles = np.append(np.geomspace(lowest, np.pi, FREQUENCIES), near)
    return np.unique(np.clip(angles, lowest, np.pi))


def _where_zero(signal: np.ndarray, values: np.ndarray) -> np.ndarray:
    """`values`, interpolated to each place at which `signal` changes its sign."""
    before = np.flatnonzero((signal[:-1] < 0) != (signal[1:] < 0))
    share = signal[before] / (signal[before] - signal[before + 1])
    return values[before] + share * (values[before + 1] - values[before])
