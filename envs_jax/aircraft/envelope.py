"""The altitudes and airspeeds over which an aircraft is controlled, and its trims on a grid."""

from typing import NamedTuple

import numpy as np

from envs_jax.aircraft.coordinates import SPEED
from envs_jax.aircraft.model import Aircraft
from envs_jax.aircraft.trim import ACCELERATIONS, AIRSPEEDS_KT, TrimError, Trims

# Designs use every other altitude and airspeed, so that tests fall between their points too.
ALTITUDES, AIRSPEEDS = 7, 9
LOWEST_FT, HIGHEST_FT = 3000, 35_000
# The wing can give this load factor at the lowest speed, which is then 1.34 times that of a stall.
SPARE_LIFT = 1.8
# And this one, after the speed that a climbing turn costs, which is that of such a straight climb.
LIFT_AFTER_CLIMB, CLIMB_RAD, CLIMB_S = 1.6, 0.09, 20.0
MOST_THROTTLE, MOST_SURFACE = 0.95, 0.75
# Of the highest airspeed to the lowest. No file states a limit on its speed or its Mach number.
NARROWEST_RATIO, WIDEST_RATIO, HIGHEST_MACH = 1.25, 2.2, 0.88
# So many of these speeds lower, the lift coefficient is 1.5 times as high. An elevator with only
# this share of its effect must be able to pull that.
_SEARCHED_KT, _PULL_STEPS, WEAKEST_ELEVATOR = np.geomspace(20, AIRSPEEDS_KT[1], 72), 4, 0.5


class Envelope(NamedTuple):
    """A grid of level flight, with the airspeeds at each altitude in turn along every array."""

    altitude_ft: np.ndarray
    airspeed_kt: np.ndarray
    trims: Trims

    @property
    def design_points(self) -> np.ndarray:
        """The indices of the points that controllers are designed and trained at."""
        return np.arange(ALTITUDES * AIRSPEEDS).reshape(ALTITUDES, AIRSPEEDS)[::2, ::2].ravel()

    @property
    def summary(self) -> str:
        """The airspeeds at the lowest and the highest altitude, in words."""
        ends = (slice(AIRSPEEDS), slice(-AIRSPEEDS, None))
        return ", and ".join(
            dict.fromkeys(
                f"{self.airspeed_kt[row][0]:.0f} to {self.airspeed_kt[row][-1]:.0f} kt at "
                f"{self.altitude_ft[row][0]:,.0f} ft"
                for row in ends
            )
        )


def find_envelope(
    aircraft: Aircraft, altitude_ft: tuple[float, ...] | None, airspeed_kt: tuple[float, ...] | None
) -> Envelope:
    """Return the envelope between the given ends, or else where the aircraft trims with a reserve.

    Raises:
        TrimError: It cannot be trimmed at a point of the envelope, or anywhere.
    """
    if altitude_ft is None:
        altitude_ft = LOWEST_FT, _ceiling_ft(aircraft, airspeed_kt)
    altitudes = np.linspace(altitude_ft[0], altitude_ft[-1], ALTITUDES)
    if airspeed_kt is None:
        ends = _usable_kt(aircraft, altitudes)
        for one in altitudes[np.isnan(ends[:, 0])]:
            raise _no_flight(aircraft, one)
    else:
        ends = np.tile([airspeed_kt[0], airspeed_kt[-1]], (ALTITUDES, 1))
    altitudes, speeds = (
        np.repeat(altitudes, AIRSPEEDS),
        np.linspace(ends[:, 0], ends[:, 1], AIRSPEEDS).T.ravel(),
    )
    trims = aircraft.trimmer(altitudes, speeds)
    for index in np.flatnonzero(trims.obstacles != ""):
        raise TrimError.at(aircraft.name, altitudes[index], speeds[index], trims.obstacles[index])
    return Envelope(altitudes, speeds, trims)


def _ceiling_ft(aircraft: Aircraft, airspeed_kt: tuple[float, ...] | None) -> float:
    """The altitude up to which it trims at the given airspeeds, or else over a range of them."""
    low, high = LOWEST_FT // 1000, HIGHEST_FT // 1000 + 1
    while high - low > 1:
        middle = (low + high) // 2
        if airspeed_kt:
            flies = (aircraft.trimmer(1000 * middle, airspeed_kt).obstacles == "").all()
        else:
            [(slowest, fastest)] = _usable_kt(aircraft, np.array([1000 * middle]))
            flies = fastest >= NARROWEST_RATIO * slowest
        low, high = (middle, high) if flies else (low, middle)
    return 1000 * low


def _usable_kt(aircraft: Aircraft, altitudes_ft: np.ndarray) -> np.ndarray:
    """The ends of the first range of airspeeds with a reserve at each altitude, or NaN."""
    trims = aircraft.trimmer(altitudes_ft[:, None], _SEARCHED_KT)
    *surfaces, throttle = (trims.state[name] for name in aircraft.command_names[:4])
    is_usable = (trims.obstacles == "") & (trims.most_lift >= SPARE_LIFT)
    is_usable &= (throttle <= MOST_THROTTLE) & (np.abs(surfaces).max(axis=0) <= MOST_SURFACE)
    is_usable &= aircraft.read(trims.state, "velocities/mach") <= HIGHEST_MACH
    # A pull takes about the elevator that trims a lower speed with the same lift coefficient.
    elevator = surfaces[0].reshape(len(altitudes_ft), -1)
    pulling = elevator + (np.roll(elevator, _PULL_STEPS, axis=1) - elevator) / WEAKEST_ELEVATOR
    is_usable &= np.abs(pulling).ravel() <= 1
    [points] = np.nonzero(is_usable)
    rows, columns = np.divmod(points, len(_SEARCHED_KT))
    climbs = aircraft.trimmer(altitudes_ft[rows], _SEARCHED_KT[columns], CLIMB_RAD).state
    slowing, speed_fps = (aircraft.read(climbs, name) for name in (ACCELERATIONS[0], SPEED))
    kept_speed = np.maximum(0, 1 + np.minimum(slowing, 0) * CLIMB_S / speed_fps)
    is_usable[points] = trims.most_lift[points] * kept_speed**2 >= LIFT_AFTER_CLIMB
    ends = np.full((len(altitudes_ft), 2), np.nan)
    for row, usable in zip(ends, is_usable.reshape(len(ends), -1), strict=True):
        if usable.any():
            first = usable.argmax()
            last = first + np.append(usable[first:], False).argmin() - 1
            row[:] = (
                _SEARCHED_KT[first],
                min(_SEARCHED_KT[last], WIDEST_RATIO * _SEARCHED_KT[first]),
            )
    return ends


def _no_flight(aircraft: Aircraft, altitude_ft: float) -> TrimError:
    trims = aircraft.trimmer(altitude_ft, _SEARCHED_KT)
    index = (trims.most_lift >= SPARE_LIFT).argmax()
    cause = trims.obstacles[index] or "too little lift, throttle or travel is left to manoeuvre"
    return TrimError(
        f"{aircraft.name} has no airspeed to fly at, at {altitude_ft:,.0f} ft: at "
        f"{_SEARCHED_KT[index]:.0f} kt, {cause}. Give --env.altitude-ft and --env.airspeed-kt"
    )
