"""The linear loop that a law closes: its sensitivity, its distance from the margins, its growth.

Functions take the law's matrix as [..., scheduled point, row, column], and `xp`: NumPy for a
search, or `jax.numpy` for gradients. `points` picks among the plant's checked points, with trim
first, and `frequencies` among its angles.
"""

import math
from functools import partial
from types import ModuleType
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl_flight.synthesis.goals import RESTING_GAIN, Goals
from jaxrl_flight.synthesis.law import Law, Params, hidden_units, schedule_points
from jaxrl_flight.synthesis.metric_definitions import E_FOLD_EPISODES
from jaxrl_flight.synthesis.plant import DesignPlant
from jaxrl_flight.synthesis.solving import inverse, shifted_solve, solve

# The forbidden region on a Nichols chart lies between a diamond, of 1, and an ellipse, of 2.
REGION_EXPONENT = 1.5
# The sensitivity's largest size with all gains changed at once: that of one loop near its margin.
JOINT_PEAK = 10.0
# The reference model's loop must be stable with each of these factors on its gain.
GUIDE_GAINS = (0.75, 1.0, 1.3)
# The report tries delays in steps of 3 %, so a delay margin needs a little more than the others.
DELAY_ROOM = 1.015
# In response times.
DECAY_TIME = 4.0
EVERY = slice(None)
_NO_CROSSOVER = 1e9


class Severity(NamedTuple):
    """How hard the stress cases are for a law."""

    delays_steps: Any
    """[..., input]: the delay that the margins require each loop to stand in a large step."""
    share: Any
    """The share of the required margins that they ask for. Beyond the loop's own, all are lost."""


def _feedback(plant: DesignPlant, matrix: Any, states: int, points: Any, xp: ModuleType) -> Any:
    """Rows that step [state, sent, command], but for the command's own past, and their inputs."""
    _, inputs, readings, outputs = plant.counts
    order = states + 2 * inputs
    part = matrix[..., : inputs + states, : order + readings + 2 * outputs]
    at_points = xp.einsum(
        "np,...prc->...nrc", xp.asarray(plant.check_weights, matrix.dtype)[points], part
    )
    wanted, state = at_points[..., :inputs, :], at_points[..., inputs:, :]
    rows = xp.concatenate([state, wanted, wanted], axis=-2)
    return rows[..., :order], rows[..., order:]


def _is_command(plant: DesignPlant, states: int) -> np.ndarray:
    """Which entries of [state, sent, command] add to their own past."""
    inputs = plant.counts[1]
    return np.arange(states + 2 * inputs) >= states + inputs


def _shifts(plant: DesignPlant, states: int) -> np.ndarray:
    """The diagonal of z·I less the commands' own past, in double precision: z − 1 can be tiny."""
    return np.exp(1j * plant.angles)[:, None, None] - _is_command(plant, states)


def log_characteristic(
    plant: DesignPlant, matrix: jax.Array, states: int, points: Any, sensitivity: jax.Array
) -> jax.Array:
    """Return, at each frequency, a value that changes as the closed loop's Σ ln |z − pole|."""
    own, _ = _feedback(plant, matrix, states, points, jnp)
    shifts = _shifts(plant, states) * np.eye(own.shape[-1])
    of_law = shifts.astype(np.complex64) - own[..., None, :, :]
    # d ln det M = tr(M⁻¹ dM)
    of_law, of_loop = (
        (inverse(jax.lax.stop_gradient(one)).mT * one).real.sum(axis=(-2, -1))
        for one in (of_law, sensitivity)
    )
    return of_law - of_loop


def command_response(
    plant: DesignPlant,
    matrix: Any,
    states: int,
    signals: np.ndarray,
    points: Any,
    xp: ModuleType,
    frequencies: Any = EVERY,
) -> Any:
    """Return the response of the law's commands, as [..., point, frequency, input, column].

    `signals` is that of the readings and the outputs, as [point, frequency, signal, column].
    `states` is the size of the law's feedback state.
    """
    _, inputs, readings, _ = plant.counts
    own, of_signals = _feedback(plant, matrix, states, points, xp)
    z = np.exp(1j * plant.angles)[:, None, None]
    read, error = signals[..., :readings, :], -signals[..., readings:, :]
    seen = np.concatenate([(1 - 1 / z) * read, (1 - 1 / z) * error, error], axis=-2)
    same = np.eye(own.shape[-1], dtype=np.float32)
    if xp is np:
        z, driven = z[frequencies], of_signals[..., None, :, :] @ seen[points][:, frequencies]
        own = own + same * _is_command(plant, states)
        return z * shifted_solve(own, z.ravel(), driven)[..., -inputs:, :]
    seen, shifts, z = (
        xp.asarray(one, np.complex64)[..., frequencies, :, :]
        for one in (seen, _shifts(plant, states), z)
    )
    driven = of_signals[..., None, :, :] @ seen[points]
    return z * solve(shifts * same - own[..., None, :, :], driven)[..., -inputs:, :]


def input_sensitivity(
    plant: DesignPlant,
    matrix: Any,
    states: int,
    points: Any,
    xp: ModuleType,
    frequencies: Any = EVERY,
) -> Any:
    """Return S = (I + L)⁻¹ at the plant's inputs, as [..., point, frequency, input, input]."""
    inputs = plant.counts[1]
    loop = command_response(
        plant, matrix, states, plant.responses[..., :inputs], points, xp, frequencies
    )
    return 1 / (1 - loop) if inputs == 1 else inverse(np.eye(inputs, dtype=np.float32) - loop)


def clearances(sensitivity: Any, angles: Any, goals: Goals, xp: ModuleType) -> Any:
    """Return, at each frequency, the margins over those required: 1 or more where they are met.

    The last axis has each loop with the others closed, the disk, and all loops at `joint_gains`.
    A loop is on the edge of stability if it is multiplied by f = S_ii / (S_ii − 1), so ln f is
    kept out of a region about 0.
    """
    own = xp.diagonal(sensitivity, axis1=-2, axis2=-1)
    factor = xp.log((own + 1e-9) / (own - 1 + 1e-9j))
    lag_rad = xp.maximum(goals.phase_rad, xp.outer(angles, goals.delay_steps)).astype(np.float32)
    phase = factor.imag / xp.where(factor.imag < 0, lag_rad, goals.phase_rad.astype(np.float32))
    gain = factor.real / np.log(goals.gain).astype(np.float32)
    loops = sum((one**2 + 1e-8) ** (REGION_EXPONENT / 2) for one in (gain, phase)) ** (
        1 / REGION_EXPONENT
    )
    same, others = np.eye(own.shape[-1], dtype=np.float32), []
    if goals.disk:
        others.append(1 / (float(goals.disk) * _mu_bound(sensitivity - same / 2, xp)))
    for gains in joint_gains(goals)[1:]:
        changed = sensitivity @ inverse(sensitivity + gains[:, None] * (same - sensitivity))
        peak = xp.sqrt((changed.real**2 + changed.imag**2).sum(axis=(-2, -1)))
        others.append(0.5 + JOINT_PEAK / 2 / peak)
    return xp.concatenate([loops, *(one[..., None] for one in others)], axis=-1)


def margins(
    plant: DesignPlant, sensitivity: Any, goals: Goals, xp: ModuleType, frequencies: Any = EVERY
) -> tuple[Any, Severity]:
    """Return the `clearances`, with that of each loop's delay margin, and the `Severity`.

    As in the report, a loop must stand the delay whose lag is the phase margin, at that gain
    crossover at trim which has the least delay margin. It must do so at every other point too.
    """
    angles = xp.asarray(plant.angles, np.float32)[frequencies]
    at, spare_steps = _crossovers(sensitivity, angles, xp)
    trims = EVERY if plant.held_inputs is None else slice(1)
    at, at_trim = (
        one[..., trims, :, :].reshape(*one.shape[:-3], -1, one.shape[-1])
        for one in (at, spare_steps)
    )
    crossover = xp.take_along_axis(at, at_trim.argmin(axis=-2)[..., None, :], axis=-2)[..., 0, :]
    crossover = xp.where(at_trim.min(axis=-2) < _NO_CROSSOVER, crossover, plant.step)
    delays = xp.maximum(goals.phase_rad / crossover, goals.delay_steps).astype(np.float32)
    found = clearances(sensitivity, angles, goals, xp)
    if plant.held_inputs is not None:  # or else the phase margins imply it
        of_delays = spare_steps / (DELAY_ROOM * delays[..., None, None, :])
        found = xp.concatenate([found, of_delays], axis=-1)
    least = found.min(axis=(-3, -2, -1))
    # It is well within a loop's margins, if those fall short.
    return found, Severity(
        delays, xp.clip(2 * least - 1, 0.6 * xp.minimum(least, 1), 1).astype(np.float32)
    )


def _crossovers(sensitivity: Any, angles: Any, xp: ModuleType) -> tuple[Any, Any]:
    """Where each loop's gain is 1, from each frequency to the next, and the delay margin there."""
    own = xp.diagonal(sensitivity, axis1=-2, axis2=-1)
    gains = (1 - own + 1e-9j) / (own + 1e-9)
    following = np.minimum(np.arange(len(angles)) + 1, len(angles) - 1)
    size, ratio = xp.log(xp.abs(gains)), xp.log(gains[..., following, :] / gains)
    crosses = size * size[..., following, :] < 0
    share = xp.where(crosses, -size / xp.where(crosses, ratio.real, 1), 0)
    at = angles[:, None] * (angles[following] / angles)[:, None] ** share
    lag_rad = (xp.angle(-gains) + share * ratio.imag) % (2 * np.pi)
    return at, xp.where(crosses, lag_rad / at, _NO_CROSSOVER)


def joint_gains(goals: Goals) -> np.ndarray:
    """Return rows of factors on the inputs: ones and, for several, all high and then all low."""
    powers = [0, 1, -1] if len(goals.gain) > 1 else [0]
    return ((RESTING_GAIN * goals.gain) ** np.c_[powers]).astype(np.float32)


def _mu_bound(matrices: Any, xp: ModuleType) -> Any:
    """About the least σ̄(D M D⁻¹): Osborne's balancing for D, and the power method for σ̄."""
    fixed = matrices if xp is np else jax.lax.stop_gradient(matrices)
    squares = (fixed.real**2 + fixed.imag**2 + 1e-8) * (
        1 - np.eye(fixed.shape[-1], dtype=np.float32)
    )
    weights = xp.ones_like(squares[..., :1])
    for _ in range(4):
        scaled = squares * weights / weights.mT + 1e-12
        weights = (
            weights * (scaled.mT.sum(-1, keepdims=True) / scaled.sum(-1, keepdims=True)) ** 0.3
        )
    ratios = xp.sqrt(weights / weights.mT)
    balanced = fixed * ratios
    power = balanced.conj().mT @ balanced
    for _ in range(3):
        power = power @ power
        power = power / xp.abs(power).max(axis=(-2, -1), keepdims=True)
    longest = xp.diagonal(power.real, axis1=-2, axis2=-1).argmax(axis=-1)
    direction = xp.take_along_axis(power, longest[..., None, None], axis=-1)
    image = (matrices * ratios) @ direction
    return xp.sqrt(
        (image.real**2 + image.imag**2).sum((-2, -1)) / (xp.abs(direction) ** 2).sum((-2, -1))
    )


def instability(
    plant: DesignPlant, matrix: Any, states: int, goals: Goals, points: Any, xp: ModuleType
) -> Any:
    """Return 0 for a stable loop, and more the faster it grows, at the worst point and joint gain.

    The growth is that of high powers of the closed loop's matrix, which any device can compute.
    """
    order, inputs, readings, outputs = plant.counts
    own, of_signals = (one[..., None, :, :] for one in _feedback(plant, matrix, states, points, xp))
    a, b, _, c, sensors = (xp.asarray(one, matrix.dtype)[points, None] for one in plant.checked)
    ends = np.cumsum([order, readings + outputs])
    x, last, law = np.vsplit(np.eye(ends[1] + own.shape[-1], dtype=matrix.dtype), ends)
    now = xp.concatenate([sensors, -c], axis=-2) @ x
    signals = xp.concatenate([now - last, now[..., readings:, :]], axis=-2)
    stepped = own @ law + of_signals @ signals + law * _is_command(plant, states)[:, None]
    of_plant = a @ x + b * joint_gains(goals)[:, None] @ stepped[..., -inputs:, :]
    blocks = [
        xp.broadcast_to(one, of_plant.shape[:-2] + one.shape[-2:])
        for one in (of_plant, now, stepped)
    ]
    return growth(xp.concatenate(blocks, axis=-2), plant.episode_steps, xp)


def guide_instability(plant: DesignPlant, law: Law, params: Params) -> jax.Array:
    """Return the like for the reference model's own loop, at rest at each scheduled point.

    The network could make it unstable so near to rest that no step shows more than a tremor.
    """
    states, inputs, _, outputs = plant.counts
    points, size = law.sizes.points, states + outputs
    references = schedule_points(outputs, (points - 1) // (2 * outputs))
    levels = np.zeros((points, inputs)) if plant.held_inputs is None else plant.held_inputs
    at_rest = np.hstack([np.zeros((points, size)), levels, references]).astype(np.float32)
    slopes = jax.vmap(jax.jacfwd(partial(hidden_units, params)))(at_rest)[..., :size]
    wanted, state = jnp.split(params["matrix"][:, -inputs - size :, -inputs - size :], [inputs], 1)
    wanted += params["output_weights"] @ slopes @ state
    both = [jnp.concatenate([state, gain * wanted], axis=1) for gain in GUIDE_GAINS]
    return growth(jnp.stack(both), plant.episode_steps, jnp)


def decay_rate(a: jax.Array, step: float) -> jax.Array:
    """Return about the slowest decay rate of x′ = A x, per response time, as a smooth function.

    It compares the energy of the free responses in two spans of time, each of about `DECAY_TIME`.
    """

    def doubled(_: Any, carried: Any) -> Any:
        power, gramian = carried
        return power @ power, gramian + power @ gramian @ power.mT

    doublings = max(1, round(math.log2(DECAY_TIME / step)))
    power, gramian = jax.lax.fori_loop(0, doublings, doubled, (a, 0 * a + jnp.eye(a.shape[-1])))
    earlier = power @ gramian @ power.mT
    first, second = (
        jnp.abs(jnp.trace(one, axis1=-2, axis2=-1)) for one in (earlier, power @ earlier @ power.mT)
    )
    # If nothing is left by then, the floors give a high rate.
    return (jnp.log(first + 1e-10) - jnp.log(second + 1e-20)) / (2 * step * 2**doublings)


def growth(power: Any, episode_steps: int, xp: ModuleType, episodes: int = 4) -> Any:
    """Return 0 if no mode grows. State matrices are [..., point, gain], and the worst counts.

    It compares free responses after about so many `episodes`, and half as many.
    """

    def doubled(_: Any, carried: Any) -> Any:
        power, log_size, _ = carried
        power = power @ power
        size = xp.abs(power).max(axis=(-2, -1)) + 1e-30
        return power / size[..., None, None], 2 * log_size + xp.log(size), log_size

    doublings = math.ceil(math.log2(episodes * episode_steps))
    carried = (power, 0 * power[..., 0, 0], 0 * power[..., 0, 0])
    if xp is jnp:
        carried = jax.lax.fori_loop(0, doublings, doubled, carried)
    else:
        for _ in range(doublings):
            carried = doubled(None, carried)
    e_folds = (carried[1] - carried[2]).max(axis=(-2, -1)) * episode_steps / 2 ** (doublings - 1)
    return xp.log1p(xp.maximum(0, E_FOLD_EPISODES * e_folds - 0.5))
