"""The law that `apg` tunes: LQG feedback about a reference model, which a network steers.

What is learned is a departure from a classical design. It is taken in whitened coordinates, where
every direction moves the closed loop about as much, so one learning rate suits any plant.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
import scipy

from jaxrl_flight.synthesis import loop
from jaxrl_flight.synthesis.law import LARGEST_STATE, Columns, Params
from jaxrl_flight.synthesis.lqg import (
    LqgDesign,
    Regulator,
    estimate_rows,
    reference_change,
    regulator,
)
from jaxrl_flight.synthesis.plant import DesignPlant
from jaxrl_flight.synthesis.simulated_search import SimulatedSearch
from jaxrl_flight.synthesis.solving import inverse
from jaxrl_flight.synthesis.trials import Trials
from jaxrl_flight.types import LawSizes

GENERATIONS = 12
# Less than a baseline's. On a hard plant, LQG has the margins only by cancelling a mode, and that
# is a worse start than one that lacks a little of them.
MARGIN_COST = 5.0
# A covariance counts as no less than this share of its own diagonal, in any direction.
FLOOR = 0.01
# In response times.
WINDUP_TIME, STEADY_TIME, WHITENING_TIME = 0.1, 2.0, 4.0
# Added to the metric, so that no direction gets a step of over 1 / √this times the learning rate.
DAMPING = 0.25
EFFORTS, DAMPINGS = np.geomspace(1e-7, 1e1, 17), np.geomspace(1e-3, 1, 5)


def guided_sizes(plant: DesignPlant) -> LawSizes:
    """Return the sizes of the law for this plant."""
    states, _, readings, outputs = plant.counts
    return LawSizes(states + readings, states + outputs, readings, outputs, len(plant.scheduled.a))


def departure_shapes(sizes: LawSizes, inputs: int, units: int) -> Params:
    """Return the shape of each array that is learned."""
    states, model_states, readings, outputs, points = sizes
    # With a schedule, a first matrix is common to all points.
    stack = points + (points > 1)
    return {
        "feedback": (points, inputs * model_states + states * readings),
        "steering": (stack, inputs, model_states),
        "output_weights": (stack, inputs, units),
        "weights": (model_states, 2 * units),
        "level_weights": (inputs + outputs, units),
        "biases": (units,),
        "logarithms": (4, inputs),
    }


def first_departure(key: jax.Array, sizes: LawSizes, inputs: int, units: int) -> Params:
    """Return no departure from the classical design: zeros, but for the network's first layer."""
    shapes = departure_shapes(sizes, inputs, units)
    limit = (3 / sizes.model_states) ** 0.5
    weights = jax.random.uniform(key, shapes["weights"], jnp.float32, -limit, limit)
    return {name: jnp.zeros(shape, jnp.float32) for name, shape in shapes.items()} | {
        "weights": weights
    }


class Whitened(NamedTuple):
    """A matrix for each scheduled point, with the scales of a departure from it."""

    start: Any
    left: Any
    right: Any

    def after(self, departure: jax.Array) -> jax.Array:
        """Return start + left · departure · right."""
        return self.start + self.left @ departure @ self.right


class Classical(NamedTuple):
    """The gains of the classical design that learning departs from."""

    regulator: Whitened
    observer: Whitened
    steering: Whitened
    """The reference model's own LQR."""

    @classmethod
    def of(cls, plant: DesignPlant, trials: Trials, clearance: float) -> Self:
        """Tune an LQG controller whose margins are `clearance` times the goals."""
        family, activity_weight = LqgDesign(plant), trials.weights.activity
        best = SimulatedSearch(plant, trials).best(
            family, clearance, GENERATIONS, margin_cost=MARGIN_COST
        )[None]
        lqr, kalman = jax.tree.map(
            lambda leaf: leaf[0] if leaf.ndim > 3 else leaf, family.feedback(best)
        )
        states, _, readings, outputs = plant.counts
        # From the filter's state to the estimate, and so to the commands.
        seen = scipy.linalg.block_diag(np.eye(states), -plant.of_readings)
        corrections = seen @ kalman.gain
        driving = corrections @ kalman.innovation_covariance @ corrections.mT
        regulating = _whitened(lqr.gain, _summed(lqr.a + lqr.b @ lqr.gain, driving, plant.step))
        effect = lqr.gain @ seen
        left = _inverse_root(
            _summed(kalman.error_dynamics.mT, effect.mT @ lqr.curvature @ effect, plant.step)
        )
        right = _inverse_root(kalman.innovation_covariance).mT
        size = np.linalg.norm(
            np.linalg.solve(left, kalman.gain) @ np.linalg.inv(right), axis=(1, 2), keepdims=True
        )
        observing = Whitened(kalman.gain, size / np.sqrt(readings) * left, right)

        steering = _steering(plant, activity_weight)
        steps = np.diag(np.arange(states + outputs) >= states) * plant.step
        spread = _summed(steering.a + steering.b @ steering.gain, steps, plant.step)
        found = cls(regulating, observing, _whitened(steering.gain, spread))
        return jax.tree.map(np.float32, found)

    @classmethod
    def zeros(cls, sizes: LawSizes, inputs: int) -> Self:
        """Return zeros in the shapes of a design's arrays."""
        states, model_states, readings, _, points = sizes

        def gain(rows: int, columns: int) -> Whitened:
            shapes = ((rows, columns), (rows, rows), (columns, columns))
            return Whitened(*(np.zeros((points, *one), np.float32) for one in shapes))

        return cls(gain(inputs, model_states), gain(states, readings), gain(inputs, model_states))


@dataclass(frozen=True)
class GuidedDesign:
    """The map from a departure from a classical design to the parameters of a `Law`."""

    plant: DesignPlant
    regulator: Whitened
    observer: Whitened
    steering: Whitened

    def preconditioner(self, feedback: jax.Array, observer_weight: jax.Array) -> jax.Array:
        """Return the inverse root of the loop's Gauss-Newton metric, at each scheduled point.

        A step of size 1 through it changes the sensitivity by about 1 over an octave, or the error
        after a disturbance by about its own size. The gains of the regulator and the observer
        nearly cancel on a hard plant, and without this a gradient step could hardly move them.
        `observer_weight` is that of the change of the estimation errors.
        """
        plant = self.plant.coarse.thinned(3)
        _, inputs, readings, _ = plant.counts
        points = np.arange(len(feedback)) if len(feedback) > 1 else plant.extreme_points
        states = guided_sizes(plant).states
        octaves = np.gradient(np.log2(plant.angles))[:, None, None]
        of_steps = plant.responses[points, :, readings:, :inputs] * np.sqrt(
            octaves / plant.angles[:, None, None]
        )

        def responses(change: jax.Array) -> jax.Array:
            matrix = jnp.concatenate(self._feedback_rows(feedback + change), axis=-2)
            sensitivity = loop.input_sensitivity(plant, matrix, states, points, jnp)
            errors = of_steps.astype(np.complex64) @ sensitivity
            errors /= jax.lax.stop_gradient(
                jnp.linalg.norm(errors.reshape(len(points), -1), axis=1)
            )[:, None, None, None]
            both = jnp.concatenate(
                [np.sqrt(octaves).astype(np.float32) * sensitivity, errors], axis=-2
            )
            # A slow pole that a zero nearly cancels can turn unstable with no sign of it in those.
            poles = np.sqrt(octaves[:, 0, 0]).astype(np.float32) * loop.log_characteristic(
                plant, matrix, states, points, sensitivity
            )
            # Nor do they show, to first order, estimation errors that the inputs never excite.
            observer = matrix[points * (len(matrix) > 1), None, inputs:, :states]
            shifts = np.exp(1j * plant.angles[:, None, None]).astype(np.complex64) * np.eye(
                states, dtype=np.float32
            )
            errors = inverse(shifts - jax.lax.stop_gradient(observer)) @ observer
            errors *= observer_weight * np.sqrt(octaves).astype(np.float32)
            parts = (both.real, both.imag, poles, errors.real, errors.imag)
            return jnp.hstack([one.reshape(len(points), -1) for one in parts])

        # Each point's loop depends on its own gains alone, so one change serves for all.
        jacobians = jax.jacfwd(responses)(jnp.zeros(feedback.shape[1], jnp.float32))
        metric = jacobians.mT @ jacobians
        # One at a time, for the reason that `solving` gives.
        values, vectors = jax.vmap(
            jax.custom_batching.sequential_vmap(lambda one: tuple(jnp.linalg.eigh(one)))
        )(metric if len(feedback) > 1 else metric.mean(axis=0)[None])
        values = jnp.maximum(values, 1e-6 * values[:, -1:]) + DAMPING
        return vectors / jnp.sqrt(values)[:, None] @ vectors.mT

    def observer_decay(self, feedback: jax.Array) -> jax.Array:
        """Return the estimation errors' slowest decay rate at each point, per response time."""
        rows = self._feedback_rows(feedback)[1]
        return loop.decay_rate(rows[..., : rows.shape[-2]], self.plant.step)

    def _feedback_rows(self, feedback: jax.Array, model_state: Any = 0) -> list[jax.Array]:
        """The rows of the wanted change of the commands, and of the Kalman filter's state."""
        plant, shapes = self.plant, (self.regulator.start.shape, self.observer.start.shape)
        columns = Columns.of(guided_sizes(plant), plant.counts[1])
        of_regulator, of_observer = map(
            jnp.reshape, jnp.split(feedback, [self.regulator.start[0].size], axis=1), shapes
        )
        state, estimate = estimate_rows(plant, columns, self.observer.after(of_observer), jnp)
        wanted = plant.step * self.regulator.after(of_regulator) @ (estimate - model_state)
        return [
            one.astype(jnp.float32) for one in (wanted + plant.recentring @ columns.command, state)
        ]

    def params(self, departure: Params) -> Params:
        """Return the parameters of the law after a departure from the classical design."""
        plant, model, step = self.plant, self.plant.scheduled, self.plant.step
        states, inputs, _, _ = plant.counts
        columns = Columns.of(guided_sizes(plant), inputs)
        rates = model.a @ columns.model_state[:states] + model.b @ columns.model_sent / step
        errors = (
            columns.model_state[states:]
            + reference_change(plant, columns)
            - step * model.outputs @ rates
        )
        model_state = np.concatenate([rates, errors], axis=-2)
        speed, windup, *shares = departure["logarithms"]
        steering = jnp.exp(speed)[:, None] * self.steering.after(_by_point(departure["steering"]))
        rows: list[Any] = [
            *self._feedback_rows(departure["feedback"], model_state),
            step * steering @ model_state,
            model_state,
        ]

        # If the plant treats both signs alike, so does the network.
        units, uneven = len(departure["biases"]), not plant.is_symmetric
        # Some units resolve the last tenth of a step, and others the whole.
        steepness = np.geomspace(0.3, 5, units)
        weights = self.steering.right[0].T @ departure["weights"] * np.tile(steepness, 2)
        of_units = _by_point(departure["output_weights"]) / np.sqrt(units * (1 + steepness**2))
        of_levels = jnp.pad(departure["level_weights"] * uneven, [(0, 0), (units, 0)])
        params = plant.fixed_params | {
            "matrix": jnp.concatenate(rows, axis=-2),
            "weights": jnp.vstack([weights, of_levels]),
            "biases": jnp.pad(departure["biases"] * uneven, (units, 0)),
            "output_weights": step * jnp.exp(speed)[:, None] * self.steering.left @ of_units,
            "windup_decay": jnp.exp(-step / WINDUP_TIME * jnp.exp(-windup)),
            "steady_decay": np.full(inputs, np.exp(-step / STEADY_TIME)),
            "shares": jax.nn.sigmoid(jnp.stack(shares) + scipy.special.logit(_first_share(plant))),
        }
        return {name: jnp.asarray(one, jnp.float32) for name, one in params.items()}


def _by_point(departure: jax.Array) -> jax.Array:
    return departure if len(departure) == 1 else departure[0] + departure[1:]


def _steering(plant: DesignPlant, activity_weight: float) -> Regulator:
    """The LQR that brings the model through steps at the least cost, within the limits."""
    states, _, _, outputs = plant.counts
    model, fixed, step = plant.scheduled, plant.fixed_params, plant.step
    efforts, dampings = (one.reshape(-1, 1, 1) for one in np.meshgrid(EFFORTS, DAMPINGS))
    damping = dampings[..., None] * (model.outputs.mT @ model.outputs + 0.01 * np.eye(states))
    lqr = regulator(model, step, np.ones(outputs), damping, efforts * plant.relative_gains**2)

    signs = np.random.default_rng(0).choice([-1, 1], (outputs, 2 * outputs))
    targets = np.hstack([np.eye(outputs), -0.4 * np.eye(outputs), signs, 2 * np.eye(outputs)])
    state = np.vstack([np.zeros((states, targets.shape[1])), targets])
    # A step of twice the size starts from the opposite command, with that much more travel.
    room = _first_share(plant) * np.maximum(1, 0.75 * np.abs(targets).max(axis=0))
    low, high = fixed["command_range"][..., None] * room
    largest_gap, decay = (
        _first_share(plant) * fixed["largest_gap"][:, None],
        fixed["lag_decay"][:, None],
    )
    command = gap = costs = np.zeros(())
    for _ in range(round(6 / step)):
        wanted = np.clip(step * lqr.gain[:, 0] @ state, -largest_gap - gap, largest_gap - gap)
        sent = np.clip(wanted, low - command, high - command)
        state = np.clip(lqr.a[0] @ state + lqr.b[0] @ sent / step, -LARGEST_STATE, LARGEST_STATE)
        command, gap = command + sent, decay * (gap + sent)
        costs = costs + step * np.abs(state[:, states:]).mean(axis=(1, 2))
        # Counted double, since model errors will add to it.
        costs = costs + 2 * activity_weight * np.abs(sent).mean(axis=(1, 2))
    return lqr._replace(gain=lqr.gain[np.nan_to_num(costs, nan=np.inf).argmin()])


def _first_share(plant: DesignPlant) -> float:
    """Of the travel and the rate. An unstable plant's feedback needs more room."""
    return 0.7 if plant.is_unstable else 0.9


def _summed(a: np.ndarray, driving: np.ndarray, step: float) -> np.ndarray:
    """Σ Aᵏ Q Aᵀᵏ over a few response times, which solves a Lyapunov equation, by doubling."""
    a, total = a * np.exp(-step / WHITENING_TIME), driving
    for _ in range(int(np.log2(8 * WHITENING_TIME / step)) + 1):
        total, a = total + a @ total @ a.mT, a @ a
    return total


def _inverse_root(covariance: np.ndarray) -> Any:
    diagonal = np.diagonal(covariance, axis1=-2, axis2=-1)
    diagonal = diagonal + 1e-8 * diagonal.max(axis=-1, keepdims=True)
    scales = diagonal[..., None] ** -0.5
    values, vectors = np.linalg.eigh(scales * covariance * scales.mT)
    return scales * (vectors / np.sqrt(np.maximum(values, 0) + FLOOR)[..., None, :]) @ vectors.mT


def _whitened(gain: np.ndarray, covariance: np.ndarray) -> Whitened:
    """For a gain on a vector of this covariance: a departure of 1 doubles its output."""
    sizes = np.sqrt(np.diagonal(gain @ covariance @ gain.mT, axis1=-2, axis2=-1))
    sizes = sizes + 0.1 * sizes.max(axis=-1, keepdims=True)
    return Whitened(gain, sizes[..., None] * np.eye(gain.shape[-2]), _inverse_root(covariance).mT)
