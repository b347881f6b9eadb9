"""Any controller's stability margins in each loop, at every point of an aircraft's envelope."""

from typing import Any, NamedTuple

import jax
import numpy as np
from jax.flatten_util import ravel_pytree

from envs_jax.aircraft.sampled import LOOPS, SampledAircraft
from jaxrl_flight.compiling import jit_to_simulate
from jaxrl_flight.policy.controller import Controller
from jaxrl_flight.reports.threads import stop_if_abandoned
from jaxrl_flight.suites.tracking.disk_margin import DiskMargin, peak_mu
from jaxrl_flight.suites.tracking.margins import LinearLoop, LoopResponse
from jaxrl_flight.synthesis.solving import coupled_states
from jaxrl_flight.types import PyTree


class EnvelopeMargins(NamedTuple):
    """Margins as [point, loop], with the other loops closed. They are 0 where it is unstable."""

    gain_db: np.ndarray
    phase_deg: np.ndarray
    delay_s: np.ndarray
    disk_db: np.ndarray
    """[point]: of all loops at once."""


class MarginTest:
    """Linearises a controller in level flight, and closes it about the aircraft's models."""

    def __init__(
        self, aircraft: SampledAircraft, controller: Controller, dt_s: float, episode_steps: int
    ) -> None:
        self._aircraft, self._dt_s, self._episode_steps = aircraft, dt_s, episode_steps

        def jacobian(params: PyTree, memory: PyTree, observation: jax.Array) -> jax.Array:
            flat, as_given = ravel_pytree((memory, observation))
            return jax.jacfwd(
                lambda flat: ravel_pytree(controller.step(params, *as_given(flat)))[0]
            )(flat)

        self.linearised = jit_to_simulate(jax.vmap(jacobian, (None, -1, -1)), briefly=True)

    def measure(self, params: PyTree, memory: PyTree, observation: np.ndarray) -> EnvelopeMargins:
        """Return the margins for a memory and an observation whose last axis is the point."""
        jacobians = np.asarray(self.linearised(params, memory, observation), float)
        size = jacobians.shape[-1] - len(observation)
        each = [self._at(point, one, size) for point, one in enumerate(np.nan_to_num(jacobians))]
        return EnvelopeMargins(*map(np.array, zip(*each, strict=True)))

    def _at(self, point: int, jacobian: np.ndarray, size: int) -> tuple[Any, ...]:
        stop_if_abandoned()
        a, applied, given, c = (one[point] for one in self._aircraft[:4])
        stepped = np.hstack([jacobian[:, -len(c) :] @ c, jacobian[:, :size]])
        memory, surfaces, throttles = np.split(stepped, [size, size + len(LOOPS) - 1])
        commands = np.vstack([surfaces, throttles.mean(axis=0)])
        a = np.vstack([np.pad(a, [(0, 0), (0, size)]) + given @ commands, memory])
        b = np.pad(applied, [(0, size), (0, 0)])
        kept = coupled_states(a, b, commands)
        loop = LinearLoop(a[kept][:, kept], b[kept], commands[:, kept], self._episode_steps)
        angles, response = loop.response(loop.closed, slice(None))
        own = 1 + np.diagonal(response, axis1=1, axis2=2).T
        margins = [
            LoopResponse(angles / self._dt_s, 1 / one - 1, loop.stable).margins() for one in own
        ]
        disk = DiskMargin(loop.stable and 1 / peak_mu(response + np.eye(len(LOOPS)) / 2))
        return *np.transpose(
            [(one.gain_db, one.phase_deg, one.delay_s) for one in margins]
        ), disk.gain_db
