"""Steps of each output in turn, at each operating point, on the exact model in calm air."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from envs_jax.tracking.disturbances import Fault
from jaxrl_flight.evaluation.step_response import measure_step
from jaxrl_flight.evaluation.tracking.flights import TAIL, Flight, Pilot, Task

SHARES_OF_LARGEST = (1.0, -1.0, 0.5, -0.5, 0.125, -0.125)
# Lost effect, offset as a share of travel, and lost rate. The B747's offset is ±5°.
FAULTS: dict[str, list[tuple[float, ...]]] = {
    "half the effect lost": [(0.5, 0, 0)],
    "an offset of 20 % of travel": [(0, 0.2, 0), (0, -0.2, 0)],
    "half the rate lost": [(0, 0, 0.5)],
}
# As shares of the episode: before the step, and while it is held.
FAULT_STARTS = (0.0, 0.5)


class Worst(NamedTuple):
    """For each output. Infinite where a step passed a limit, or never settled."""

    overshoot_percent: np.ndarray
    settling_time_s: np.ndarray
    static_error: np.ndarray
    """After a step of any output."""
    static_error_percent: np.ndarray
    """After its own, as a share of that."""


class Steps:
    def __init__(self, task: Task) -> None:
        self._task = task = task.calm()
        sizes = np.multiply.outer(SHARES_OF_LARGEST, np.diag(task.env.scales.commands))
        references = sizes[:, :, None] * (np.arange(task.steps + 1) > TAIL * task.steps)[:, None]

        def fly(pilot: Pilot, fault: Fault) -> Flight:
            def one(point: jax.Array, reference: jax.Array) -> Flight:
                sure = task.params.disturbances.lowest._replace(fault=fault)
                upsets = task.params.disturbances.replace(lowest=sure, highest=sure)
                case = task.on_plant(point).following(reference).but(disturbances=upsets)
                return case.fly(pilot, jax.random.key(0))

            by_step = jax.vmap(jax.vmap(one, (None, 0)), (None, 0))
            return jax.vmap(by_step, (0, None))(jnp.arange(task.params.num_plants), references)

        self._fly = jax.jit(fly)

    def fly(self, pilot: Pilot, start: float = 0, sizes: tuple[float, ...] = (0, 0, 0)) -> Flight:
        """As [point, size, stepped output], with a fault of these sizes in every actuator."""
        inputs, task = jnp.ones(self._task.env.num_actions), self._task
        fault = Fault(jnp.float32(start * task.steps), *jnp.outer(jnp.array(sizes), inputs))
        return jax.device_get(self._fly(pilot, fault))

    def worst(self, flights: Flight) -> Worst:
        dt_s, tail_s = self._task.params.dt_s, TAIL * self._task.steps * self._task.params.dt_s
        measured = np.full((*flights.reward.shape[:3], 4), math.inf)
        for case in map(tuple, np.argwhere(~flights.past_limit[..., -1])):
            reference, output = (np.asarray(one)[case][:, case[-1]] for one in flights[:2])
            command = np.asarray(flights.command)[case][:, 0]
            *figures, static, _ = measure_step(reference, output, command, dt_s, tail_s)
            measured[case] = (*figures, static, 100 * static / abs(reference[-1]))
        overshoot, settling_s, _, percent = measured.max(axis=(0, 1)).T
        errors = np.abs(flights.output - flights.reference)[..., -max(1, round(tail_s / dt_s)) :, :]
        errors[np.asarray(flights.past_limit[..., -1])] = math.inf
        return Worst(overshoot, settling_s, errors.max(axis=(0, 1, 2, 3)), percent)

    def static_errors_after_faults(self, pilot: Pilot) -> dict[str, np.ndarray]:
        return {
            name: np.max(
                [
                    self.worst(self.fly(pilot, start, sizes)).static_error
                    for start in FAULT_STARTS
                    for sizes in cases
                ],
                axis=0,
            )
            for name, cases in FAULTS.items()
        }
