"""The flight law's reference model, which turns commands into a motion that can be flown.

Arrays have pitch, roll, sideslip and airspeed along their first axis, and then any batch.
"""

from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

# A command that accelerates by more than this, per s², is taken for a step.
SMOOTHEST = np.array([0.35, 1.0, 0.2, 5.0], np.float32)
# The share of its rate that the reference keeps at each sample of a command that is not smooth.
RATE_KEPT = 0.9
LEAST_COSINE = 0.3


class Reference(NamedTuple):
    """The reference model's state."""

    command: Any
    change: Any
    """The command's, in the last sample."""
    rate: Any
    """The command's, as far as that is smooth."""
    approach: Any
    """The rate at which the rest of the way is covered."""
    value: Any


def column(values: Any, like: Any) -> Any:
    """Return a vector with axes added, to broadcast over the batch of the signals `like`."""
    return values.reshape(-1, *[1] * (like.ndim - 1))


def followed(
    last: Reference, command: Any, allowed: Any, pace: Any, dt_s: Any, xp: ModuleType
) -> Reference:
    """Step the reference model. It follows a smooth command exactly, and eases into a step.

    Args:
        allowed: The command, within the limits on the angle of attack and the load factor.
        pace: The approach's gain in 1/s, its largest rate, and its largest acceleration.
    """
    change, most = command - last.command, column(SMOOTHEST, command) * dt_s
    is_smooth = (xp.abs(change - last.change) <= most * dt_s) & (allowed == command)
    tracked = last.rate + xp.clip(change / dt_s - last.rate, -most, most)
    rate = xp.where(is_smooth, tracked, RATE_KEPT * last.rate)
    gain, fastest, hardest = pace
    wanted = fastest * xp.tanh(gain * (allowed - last.value - dt_s * rate) / fastest)
    # For small steps, this is critically damped.
    approach = last.approach + dt_s * hardest * xp.tanh(
        4 * gain * (wanted - last.approach) / hardest
    )
    return Reference(command, change, rate, approach, last.value + dt_s * (rate + approach))


def body_rates(reference: Reference, alpha: Any, turn_rate: Any, xp: ModuleType) -> Any:
    """Return the pitch, roll and yaw rates that fly the reference. `turn_rate` is g / V."""
    pitch, roll = reference.value[:2]
    pitching, rolling, slipping = (reference.rate + reference.approach)[:3]
    sin_roll, cos_roll = xp.sin(roll), upright(roll, xp)
    r = rolling * alpha + turn_rate * sin_roll * xp.cos(pitch) - slipping
    q = (pitching + r * sin_roll) / cos_roll
    p = rolling - xp.sin(pitch) / upright(pitch, xp) * (q * sin_roll + r * cos_roll)
    # The climb takes a little from the roll rate, and so from the yaw rate that goes with it.
    return xp.stack([q, p, r + (p - rolling) * alpha])


def upright(angle: Any, xp: ModuleType) -> Any:
    """Return an angle's cosine, as a divisor that stays well above 0."""
    return xp.maximum(xp.cos(angle), LEAST_COSINE)
