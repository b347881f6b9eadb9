"""Fly any script under one kind of controller, in pieces of one shape that compile once."""

from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from envs_jax.aircraft.plant import AircraftPlant
from jaxrl_flight.compiling import jit_to_simulate
from jaxrl_flight.policy.controller import Controller
from jaxrl_flight.reports.threads import stop_if_abandoned
from jaxrl_flight.synthesis.flight.flights import Aloft, Flown, Script, fly
from jaxrl_flight.types import PyTree

AT_ONCE, SAMPLES_AT_ONCE = 64, 200


class Pilot:
    """Flies scripts under a controller, whose parameters are an argument."""

    def __init__(
        self, plant: AircraftPlant, controller: Controller, longest_delay_steps: int
    ) -> None:
        self.plant, self.controller, self._delay_steps = plant, controller, longest_delay_steps

        def piece(params: PyTree, first: Aloft, script: Script) -> tuple[Aloft, Flown]:
            step = jax.vmap(lambda *given: controller.step(params, *given), -1, -1)
            return fly(plant, step, first, script)

        self._piece = jit_to_simulate(piece)

    def fly(self, params: PyTree, script: Script) -> tuple[PyTree, Flown]:
        """Return the controller's last memory and what happened, as NumPy arrays."""
        count, (memories, flown) = (
            script.commands.shape[-1],
            zip(*self._batches(params, script), strict=True),
        )
        joined: Any = jax.tree.map(
            lambda *parts: np.concatenate(parts, -1)[..., :count],
            *zip(memories, flown, strict=True),
        )
        return joined

    def _batches(self, params: PyTree, script: Script) -> Iterator[tuple[PyTree, Flown]]:
        steps, count = len(script.times), script.commands.shape[-1]
        memory = jax.tree.map(
            lambda one: np.repeat(np.asarray(one)[..., None], AT_ONCE, -1),
            self.controller.initial_memory(),
        )
        script = jax.device_get(script)
        for start in range(0, count, AT_ONCE):
            stop_if_abandoned()
            rows = np.minimum(start + np.arange(AT_ONCE), count - 1)
            batch = jax.tree.map(lambda one, rows=rows: one[..., rows], script._replace(times=None))
            aloft, pieces = (self.plant.at_trim(batch.trims, self._delay_steps, np), memory), []
            for first in range(0, steps, SAMPLES_AT_ONCE):
                times = np.minimum(first + np.arange(SAMPLES_AT_ONCE), steps - 1)
                part = Script._make(
                    (*batch[:2], script.times[times], *(one[times] for one in batch[3:]))
                )
                aloft, flown = self._piece(params, aloft, part)
                pieces.append(flown)
            yield (
                jax.device_get(aloft[1]),
                jax.tree.map(lambda *parts: np.concatenate(parts)[:steps], *pieces),
            )
