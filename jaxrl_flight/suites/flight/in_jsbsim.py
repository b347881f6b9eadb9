"""Fly a controller in JSBSim itself, on the rotating Earth, through the same actuators."""

from collections.abc import Mapping
from contextlib import ExitStack
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from envs_jax.aircraft.compiler.equations import SURFACES
from envs_jax.aircraft.compiler.properties import FRAME_S
from envs_jax.aircraft.envelope import AIRSPEEDS, ALTITUDES
from envs_jax.aircraft.plant import SENSORS, AircraftPlant, delayed
from envs_jax.aircraft.simulator import open_jsbsim, start
from envs_jax.tracking.arrays import host_floats
from jaxrl_flight.compiling import jit_to_simulate
from jaxrl_flight.policy.controller import Controller
from jaxrl_flight.reports.threads import stop_if_abandoned
from jaxrl_flight.suites.flight import manoeuvres
from jaxrl_flight.suites.flight.results import FlightMetrics, FlightTests
from jaxrl_flight.synthesis.flight.flights import Flown, Script
from jaxrl_flight.types import PyTree

_GRID = np.arange(ALTITUDES * AIRSPEEDS).reshape(ALTITUDES, AIRSPEEDS)
POINTS = np.append(_GRID[[0, 0, -1, -1], [0, -1, 0, -1]], _GRID[ALTITUDES // 2, AIRSPEEDS // 2 - 1])
"""Where the steps are repeated: the envelope's corners, and a point that no design has seen."""


class JsbsimResults(NamedTuple):
    """One controller's flights in JSBSim."""

    seres: Flown
    steps: FlightMetrics


def measure_in_jsbsim(tests: FlightTests, controller: Controller, params: PyTree) -> JsbsimResults:
    """Fly Seres's test, and the largest steps at each of `POINTS`."""
    env, pilot = tests.env, JsbsimPilot(tests.env.plant, controller)
    cases = env.envelope.trims.at(np.repeat(POINTS, len(manoeuvres.STEP_CASES))).state
    steps = pilot.fly(params, manoeuvres.steps(env, POINTS), cases)
    return JsbsimResults(
        pilot.fly(params, tests.seres.script, tests.seres.trim), FlightMetrics.of(env, steps)
    )


class JsbsimPilot:
    """Flies scripts without gusts or errors, whose only fault is a surface's gain."""

    def __init__(self, plant: AircraftPlant, controller: Controller) -> None:
        self._plant, self._controller = plant, controller
        self._sample = jit_to_simulate(
            jax.vmap(self._controlled, (None, -1, -1, -1, -1), -1), briefly=True
        )

    def fly(self, params: PyTree, script: Script, trims: Mapping[str, np.ndarray]) -> Flown:
        """Fly all of a script's flights side by side, from their `trims` in double precision."""
        plant, conditions, count = self._plant, script.conditions, script.commands.shape[-1]
        names, surfaces = plant.aircraft.command_names, len(SURFACES)
        past = plant.at_trim(script.trims, int(np.ceil(conditions.delay_steps.max())), np)
        memory = jax.tree.map(
            lambda one: np.repeat(np.asarray(one)[..., None], count, -1),
            self._controller.initial_memory(),
        )
        kept, rows = (memory, past.positions, past.commands), []
        with ExitStack() as stack:
            fdms = [stack.enter_context(open_jsbsim(plant.aircraft.path)) for _ in range(count)]
            for index, fdm in enumerate(fdms):
                start(fdm, plant.aircraft, {name: one[index] for name, one in trims.items()})
            sensors, levers = (
                [[fdm.get_property_manager().get_node(name) for name in group] for fdm in fdms]
                for group in (SENSORS, names)
            )
            for commands in script.commands:
                stop_if_abandoned()
                sensed = host_floats(
                    [[node.get_double_value() for node in nodes] for nodes in sensors]
                ).T
                kept, (readings, action, frames) = self._sample(
                    params, kept, commands, sensed, conditions.delay_steps
                )
                frames = np.array(frames, float)
                frames[:, :surfaces] -= conditions.fault.lost_effect * (
                    frames[:, :surfaces] - conditions.trim
                )
                for fdm, nodes, own in zip(
                    fdms, levers, frames.transpose(2, 0, 1).tolist(), strict=True
                ):
                    for positions in own:
                        for node, position in zip(nodes, positions, strict=True):
                            node.set_double_value(position)
                        fdm.run()
                rows.append((readings, action))
        return Flown(script.commands, *map(np.array, zip(*rows, strict=True)))

    def _controlled(
        self,
        params: PyTree,
        kept: Any,
        commands: jax.Array,
        sensed: jax.Array,
        delay_steps: jax.Array,
    ) -> Any:
        """One sample of the controller, and the actuators' positions in each of its frames."""
        memory, positions, past = kept
        readings = jnp.concatenate([sensed, positions])
        memory, action = self._controller.step(
            params, memory, jnp.concatenate([commands, readings])
        )
        history, frames = (action, *past), []
        for _ in range(self._plant.frames):
            positions, _ = self._plant.actuator().move(
                positions, delayed(history, delay_steps), FRAME_S
            )
            frames.append(positions)
        return (memory, positions, history[:-1]), (readings, action, jnp.stack(frames))
