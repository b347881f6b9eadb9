"""Put a controller through an aircraft's tests, over the whole envelope."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, NamedTuple, Self

import jax
import numpy as np

from envs_jax.aircraft.env import DISPLAYED, AircraftEnv
from envs_jax.aircraft.episodes import AircraftParams
from envs_jax.aircraft.sampled import sample_aircraft
from envs_jax.prng import as_splitmix
from envs_jax.settings import build_settings
from envs_jax.settings.aircraft import AircraftSettings
from jaxrl_flight.compiling import jit_to_simulate
from jaxrl_flight.policy.controller import Controller
from jaxrl_flight.suites.flight import manoeuvres
from jaxrl_flight.suites.flight.manoeuvres import FAULTS, HELD_FROM_S, SeresTest
from jaxrl_flight.suites.flight.margins import EnvelopeMargins, MarginTest
from jaxrl_flight.suites.flight.pilot import AT_ONCE, Pilot
from jaxrl_flight.synthesis.flight.flights import Flown, Script, scripted
from jaxrl_flight.training.keys import Stream, stream_key
from jaxrl_flight.types import PyTree


class FlightMetrics(NamedTuple):
    """A figure for each flight, along the last axis. Errors are in degrees and knots."""

    is_lost: np.ndarray
    mean_error: np.ndarray
    """[output, flight], like the next two."""
    peak_error: np.ndarray
    static_error: np.ndarray
    """The largest from 13 s on."""
    activity_per_s: np.ndarray
    """[loop, flight]: the mean rate of its command."""
    excess_percent: np.ndarray
    """Of the angle of attack or the load factor, over its limit."""

    @classmethod
    def of(cls, env: AircraftEnv, flown: Flown) -> Self:
        """Measure flights, given as NumPy arrays."""
        errors = np.nan_to_num(np.abs(flown.errors) * DISPLAYED[:, None], nan=np.inf)
        commands, readings = (np.moveaxis(one, 1, 0) for one in flown[:2])
        held_from = min(round(HELD_FROM_S / env.plant.dt_s), len(errors) - 1)
        return cls(
            env.limits.is_lost(commands, readings).any(axis=0),
            errors.mean(axis=0),
            errors.max(axis=0),
            errors[held_from:].max(axis=0),
            np.abs(np.diff(flown.actions[:, :4], axis=0)).mean(axis=0) / env.plant.dt_s,
            100 * env.limits.excess(readings, np).max(axis=0),
        )


@dataclass(frozen=True)
class FlightResults:
    """One controller's results. Those that only `evaluate` needs are None after training."""

    margins: EnvelopeMargins
    steps: FlightMetrics
    """For each point in turn, each of `STEP_CASES`."""
    rough: FlightMetrics
    """The Monte Carlo flights, which go through the points in turn."""
    seres: Flown
    faults: Mapping[str, FlightMetrics] | None = None


class FlightTests:
    """The tests, which are the same for every controller. Threads may share them."""

    def __init__(self, env: AircraftEnv, conditions: Mapping[str, Any], flights: int) -> None:
        self.env, self.flights, self.seres = env, flights, SeresTest.of(env)
        self.settings = build_settings(AircraftSettings, env.settings.amended(conditions))
        """Those of the Monte Carlo flights."""
        self.points = np.arange(len(env.envelope.altitude_ft))
        rough, least_delay = (
            AircraftParams.of(self.settings, env.plant, env.envelope),
            env.settings.delay_s[0] / env.plant.dt_s,
        )
        self._aircraft = sample_aircraft(env.plant, env.envelope.trims.state, least_delay)
        self._delay_steps = max(rough.longest_delay_steps, env.default_params.longest_delay_steps)
        self._rough = jit_to_simulate(partial(_rough_flights, rough))
        self.programs: Any = cache(self._programs_for)

    def measure(self, controller: Controller, params: PyTree, with_faults: bool) -> FlightResults:
        """Run the tests on a controller with these parameters."""
        env, (pilot, margin_test) = self.env, self.programs(controller)

        def metrics(script: Script) -> FlightMetrics:
            return FlightMetrics.of(env, pilot.fly(params, script)[1])

        def joined(parts: list[FlightMetrics], count: int | None = None) -> FlightMetrics:
            return FlightMetrics(
                *(np.concatenate(one, -1)[..., :count] for one in zip(*parts, strict=True))
            )

        memory, level = pilot.fly(params, manoeuvres.calm(env, env.envelope.trims.state))
        observation = np.concatenate([level.commands[-1], level.readings[-1]])
        some_points = np.array_split(self.points, 4)
        return FlightResults(
            margin_test.measure(params, memory, observation),
            joined([metrics(manoeuvres.steps(env, one)) for one in some_points]),
            joined(
                [metrics(self._rough(start)) for start in range(0, self.flights, AT_ONCE)],
                self.flights,
            ),
            pilot.fly(params, self.seres.script)[1],
            {name: metrics(manoeuvres.after_fault(env, one)) for name, one in FAULTS.items()}
            if with_faults
            else None,
        )

    def compile(self, controller: Controller, params: PyTree) -> None:
        """Compile the tests for this kind of controller, by running a little of each."""
        pilot, margin_test = self.programs(controller)
        memory, level = pilot.fly(
            params, manoeuvres.calm(self.env, self.env.envelope.trims.state, 1.0)
        )
        margin_test.linearised(
            params, memory, np.concatenate([level.commands[-1], level.readings[-1]])
        )
        self._rough(0)

    def _programs_for(self, controller: Controller) -> tuple[Pilot, MarginTest]:
        plant, steps = self.env.plant, self.env.default_params.max_steps_in_episode
        return Pilot(plant, controller, self._delay_steps), MarginTest(
            self._aircraft, controller, plant.dt_s, steps
        )


def _rough_flights(params: AircraftParams, start: jax.Array) -> Script:
    """The Monte Carlo flights from the number `start` on, which no design has seen."""
    key = stream_key(as_splitmix(jax.random.key(1)), Stream.HELD_OUT)
    episodes_key, noise_key = jax.random.split(jax.random.fold_in(key, start))
    points = (start + np.arange(AT_ONCE, dtype=np.int32)) % len(params.speed_fps)
    episodes = jax.vmap(
        lambda key, point: params.replace(points=point[None]).draw(key), out_axes=-1
    )(jax.random.split(episodes_key, AT_ONCE), points)
    return scripted(params, episodes, noise_key, params.max_steps_in_episode)
