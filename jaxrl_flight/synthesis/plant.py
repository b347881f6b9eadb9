"""A tracking plant as a design sees it: small linear models, and frequency responses."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import scipy

from envs_jax.tracking.disturbances import sensed_sizes
from envs_jax.tracking.env import TrackingEnv, TrackingParams
from envs_jax.tracking.model import Scales
from envs_jax.tracking.plant import Equilibrium, HasEquilibria
from envs_jax.tracking.sampled import SampledModel
from jaxrl_flight.synthesis.law import Params, schedule_points, schedule_weights
from jaxrl_flight.synthesis.solving import shifted_solve

# No design may count on less noise than this share of a reading's size, unless it is declared.
ASSUMED_NOISE = 1e-3
MAX_READINGS = 12
FREQUENCIES = 112
# Each interval between those is split into so many. Gradients would find a gap in a coarser grid,
# and hide a resonance there.
FINENESS = 4
# In radians for each response time.
LOWEST_FREQUENCY = 0.03
# In response times: how soon spare actuators stop working against one another.
RECENTRING_TIME = 2.0


@dataclass(frozen=True)
class DesignPlant:
    """A plant's models for design, in the units of `SampledModel`. Time is in response times."""

    scales: Scales
    step: float
    """The sample time."""
    episode_steps: int
    scheduled: SampledModel
    """A reduced model at each point of the gain schedule, trim first. A linear plant has one."""
    checked: SampledModel
    """One at each point where margins must hold, with the outputs as the errors measure them."""
    check_weights: np.ndarray
    """[checked point, scheduled point]"""
    angles: np.ndarray
    """Frequencies, in radians per sample."""
    responses: np.ndarray
    """[checked point, frequency, reading and output, input and load], of the whole model."""
    of_readings: np.ndarray
    of_rates: np.ndarray
    """The outputs are `of_readings` · readings + `of_rates` · the state's rates."""
    noise: np.ndarray
    """The standard deviation of each reading."""
    recentring: np.ndarray
    """From the commands to a change of them that no output feels at rest."""
    held_inputs: np.ndarray | None
    """[scheduled point, input]: the commands at rest, for a nonlinear plant."""
    fixed_params: Params
    """Those of the law's parameters that no design changes."""
    has_every_state: bool
    is_symmetric: bool
    """Whether the plant treats both signs alike: it is linear, with equal travel either way."""

    @classmethod
    def of(cls, env: TrackingEnv, params: TrackingParams) -> Self:
        """Model a tracking environment's nominal plant, with the least delay that it has.

        Raises:
            InputError: No controller can stabilise the plant, or tell its outputs.
        """
        model, scales = env.model, env.scales
        step, outputs = params.dt_s / scales.time_s, len(model.outputs)
        delay = params.disturbances.lowest.delay_steps
        commands, rests = _equilibria(env)
        points = [one.linearisation for one in rests] or model.linearisations
        delay_steps = 0 if delay is None else float(delay)
        whole = SampledModel.stacked(
            [SampledModel.of(one, model, scales, params.dt_s, delay_steps) for one in points]
        )
        of_all_readings, of_change = (whole.at(0) if rests else whole.mean()).output_matrices()
        onto, back = whole.balancing(step)
        mixes, of_readings = _fewer_readings(whole.projected(onto, back), of_all_readings)
        measured = of_all_readings @ whole.readings if model.sensors else whole.outputs
        whole = whole._replace(readings=mixes @ whole.readings)
        as_measured = whole._replace(outputs=measured)
        reduced = (whole if of_change.any() else as_measured).projected(onto, back)

        sizes, count = sensed_sizes(model, scales), 1
        offsets, held_inputs, weights = np.zeros((1, outputs)), None, np.ones((len(points), 1))
        if rests:
            count = len(schedule_points(outputs, _points_per_side(outputs)))
            seen = commands
            if model.sensors:  # a reading need not be in proportion to its output
                seen = np.array([one.readings for one in rests]) / sizes @ of_all_readings.T
            offsets, weights = (seen - commands)[:count], schedule_weights(seen, count, np)
            held_inputs = np.array([one.inputs for one in rests[:count]]) / model.input_limits
        scheduled = reduced.at(slice(count)) if rests else SampledModel.stacked([reduced.mean()])
        angles = _angles(reduced.a, step)
        noise = design_noise(env, params) / sizes
        return cls(
            scales=scales,
            step=step,
            episode_steps=int(params.max_steps_in_episode),
            scheduled=scheduled,
            checked=as_measured.projected(onto, back),
            check_weights=weights,
            angles=angles,
            responses=np.array([_response(as_measured.at(n), angles) for n in range(len(points))]),
            of_readings=of_readings,
            of_rates=step * of_change @ back,
            noise=np.sqrt(mixes**2 @ noise**2),
            recentring=_recentring(scheduled.at(0), step),
            held_inputs=held_inputs,
            fixed_params=_fixed_params(env, params.dt_s, mixes, of_all_readings)
            | {"command_offsets": offsets},
            has_every_state=not model.sensors,
            is_symmetric=not isinstance(model.dynamics, HasEquilibria)
            and not model.command_range.sum(axis=0).any(),
        )

    @cached_property
    def coarse(self) -> Self:
        """The plant with few enough frequencies for a search among many classical designs."""
        return self.thinned(FINENESS)

    @cached_property
    def extreme_points(self) -> np.ndarray:
        """The indices of the checked points with the least, the median and the greatest gain."""
        at = np.searchsorted(self.angles, 3 * self.step).clip(max=len(self.angles) - 1)
        order = np.argsort(np.linalg.norm(self.responses[:, at], axis=(1, 2)))
        return np.unique(order[np.linspace(0, len(order) - 1, 3).round().astype(int)])

    @cached_property
    def searched_points(self) -> np.ndarray:
        """The few points at which a search checks the margins: trim, and the extremes."""
        return np.union1d(0, self.extreme_points)

    def thinned(self, stride: int) -> Self:
        """Return the plant with only one frequency in `stride`."""
        return replace(self, angles=self.angles[::stride], responses=self.responses[:, ::stride])

    @property
    def counts(self) -> tuple[int, int, int, int]:
        """The numbers of the reduced model's states, and of inputs, readings and outputs."""
        return *self.scheduled.b.shape[1:], *self.of_readings.shape[::-1]

    @cached_property
    def is_unstable(self) -> bool:
        """Whether a mode grows e-fold within a few response times."""
        return bool(np.abs(np.linalg.eigvals(self.scheduled.a)).max() > np.exp(self.step / 4))

    def step_response(self, time: Any) -> np.ndarray:
        """Return the readings at `time` after a step, as [..., point, reading, input]."""
        a, b = self.scheduled.a, self.scheduled.b
        samples = np.maximum(1, np.rint(np.asarray(time) / self.step).astype(int))
        states = [b]
        for _ in range(samples.max() - 1):
            states.append(a @ states[-1] + b)
        return self.scheduled.readings @ np.array(states)[samples - 1]

    @property
    def relative_gains(self) -> np.ndarray:
        """[point, input]: each input's effect on the outputs, over its effect at trim."""
        effects = np.linalg.norm(self.of_readings @ self.step_response([0.25, 0.5]), axis=(0, 2))
        return (effects + 1e-9) / (effects[0] + 1e-9)


def design_noise(env: TrackingEnv, params: TrackingParams) -> np.ndarray:
    """Return the standard deviation that a design takes for each sensor, in its own units."""
    declared = 0 if params.disturbances.noise is None else np.asarray(params.disturbances.noise)
    return np.where(declared > 0, declared, ASSUMED_NOISE * sensed_sizes(env.model, env.scales))


def _points_per_side(outputs: int) -> int:
    return 2 if outputs == 1 else 1


def _equilibria(env: TrackingEnv) -> tuple[np.ndarray, list[Equilibrium]]:
    """The commands of the schedule and of further checks, and their equilibria if all have one."""
    dynamics, outputs = env.model.dynamics, len(env.model.outputs)
    commands = schedule_points(outputs, _points_per_side(outputs))
    if not isinstance(dynamics, HasEquilibria):
        return commands, []
    sizes = [0.25, 0.75] if outputs == 1 else [0.5, 1]
    further = np.outer([*sizes, *np.negative(sizes)], np.ones(outputs))
    opposed = np.outer([-1, 1], (-1.0) ** np.arange(outputs))
    further = np.vstack([further, opposed]) if outputs > 1 else further
    found = [(one, dynamics.at_rest(one * env.scales.commands)) for one in (*commands, *further)]
    if not all(rest for _, rest in found[: len(commands)]):
        return commands, []
    return np.array([one for one, rest in found if rest]), [rest for _, rest in found if rest]


def _fewer_readings(models: SampledModel, of_readings: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mixes of the readings that the law takes, and the outputs in terms of those."""
    outputs, readings = of_readings.shape
    kept = max(MAX_READINGS, 2 * outputs)
    if readings <= kept:
        return np.eye(readings), of_readings
    others = scipy.linalg.null_space(of_readings)
    strongest = np.linalg.svd(others.T @ np.hstack(list(models.readings)))[0][:, : kept - outputs]
    return np.vstack([of_readings, (others @ strongest).T]), np.eye(outputs, kept)


def _angles(a: np.ndarray, step: float) -> np.ndarray:
    """A logarithmic grid, with more frequencies about each light resonance."""
    poles = np.linalg.eigvals(a).ravel()
    poles = np.log(poles[(poles.imag > 0) & (np.abs(poles) > 0.5)])
    light = poles[np.argsort(np.abs(poles.real) / poles.imag)][:6]
    light = light[np.abs(light.real) < 0.1 * light.imag]
    near = light.imag + np.outer(
        [-3, -1, -0.3, 0.3, 1, 3], np.maximum(np.abs(light.real), light.imag / 200)
    )
    grid = np.geomspace(LOWEST_FREQUENCY * step, np.pi, FREQUENCIES)
    grid = np.hstack([grid[0] * 0.7 ** np.arange(1, 7), grid, near.ravel()])
    grid = np.unique(np.clip(grid, LOWEST_FREQUENCY * step / 10, np.pi))
    places = np.arange(FINENESS * (len(grid) - 1) + 1) / FINENESS
    return np.interp(places, np.arange(len(grid)), grid)


def _response(model: SampledModel, angles: np.ndarray) -> np.ndarray:
    states = shifted_solve(model.a, np.exp(1j * angles), np.hstack([model.b, model.loads]))
    return np.vstack([model.readings, model.outputs]) @ states


def _recentring(model: SampledModel, step: float) -> np.ndarray:
    outputs = len(model.outputs)
    gain = model.outputs @ np.linalg.solve(
        (1 + step / 50) * np.eye(len(model.a)) - model.a, model.b
    )
    spare = np.linalg.svd(gain)[2][outputs:]
    return -step / RECENTRING_TIME * spare.T @ spare


def _fixed_params(
    env: TrackingEnv, dt_s: float, mixes: np.ndarray, of_readings: np.ndarray
) -> Params:
    model, scales, at_trim = env.model, env.scales, env.interface.observation_at_trim
    assert env.observation_filter
    entries, outputs = np.eye(env.observation_filter.observation_size), len(model.outputs)
    sizes = sensed_sizes(model, scales)[:, None]
    first = entries[:outputs] / scales.commands[:, None]
    read = entries[outputs if model.sensors else 2 * outputs :][: len(sizes)] / sizes
    output = of_readings @ read
    error, reference = (first - output, first) if model.sensors else (first, first + output)
    lag_decay = np.exp(-dt_s / np.maximum(model.lags_s, 1e-6 * dt_s))
    largest_gap = model.rate_limits / model.input_limits * dt_s / (1 - lag_decay)
    ends = model.command_range
    return {
        "observation_at_trim": np.zeros(len(entries)) if at_trim is None else at_trim,
        "readout": np.vstack([mixes @ read, error, output, reference]).T,
        "command_range": ends,
        "largest_gap": np.minimum(largest_gap, 100),
        "lag_decay": lag_decay,
        # An absolute action is 0 in the middle of the travel, and a share of travel at trim.
        "actions_per_command": 1 / np.abs(ends) if at_trim is None else np.ones_like(ends),
        "action_at_trim": 0 * lag_decay if at_trim is None else -ends.mean(axis=0),
    }
