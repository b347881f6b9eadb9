"""Fly a batch of episodes under any controller, differentiably. The batch is the last axis."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from envs_jax.aircraft.episodes import AircraftParams, Episode
from envs_jax.aircraft.model import State
from envs_jax.aircraft.plant import COMMANDS, AircraftPlant, Conditions, PlantState
from jaxrl_flight.types import PyTree

Step = Callable[[PyTree, jax.Array], tuple[PyTree, jax.Array]]
"""From a memory and [signal, flight] of observations, the next memory and the commands."""
Aloft = tuple[PlantState, PyTree]
"""The aircraft's state and the controller's memory."""


class Script(NamedTuple):
    """All that flights meet, at random or not. The last four have a leading axis of time."""

    trims: State
    conditions: Conditions
    times: Any
    """In samples."""
    commands: Any
    gusts_fps: Any
    sensor_errors: Any


class Flown(NamedTuple):
    """What happened at each sample, as [time, signal, flight]."""

    commands: Any
    readings: Any
    """Without the sensors' errors."""
    actions: Any

    @property
    def errors(self) -> Any:
        """Those of pitch, roll, sideslip and airspeed."""
        return self.commands - self.readings[:, : len(COMMANDS)]


def scripted(params: AircraftParams, episodes: Episode, key: jax.Array, steps: int) -> Script:
    """Work out the commands, the gusts and the sensors' errors of episodes for so many samples."""
    shape = (steps, 6 + len(params.noise), len(episodes.point))
    # Uniform noise of unit variance, which is far cheaper to draw.
    noise = jax.random.uniform(key, shape, jnp.float32, -(3**0.5), 3**0.5)
    of_gusts, gust_fps = noise[:, :6].reshape(steps, 3, 2, -1), jax.vmap(params.gust_fps, -1, -1)
    lags, _ = gust_fps(episodes, None, of_gusts[-1])
    _, gusts_fps = jax.lax.scan(lambda lags, noise: gust_fps(episodes, lags, noise), lags, of_gusts)
    times = jnp.arange(steps, dtype=jnp.float32)
    return Script(
        params.trim(episodes.point),
        episodes.conditions,
        times,
        jax.vmap(episodes.manoeuvre.at)(times * params.dt_s),
        gusts_fps,
        episodes.bias + params.noise[:, None] * noise[:, 6:],
    )


def fly(plant: AircraftPlant, step: Step, first: Aloft, script: Script) -> tuple[Aloft, Flown]:
    """Fly a script, and return where it ends too. A flight that loses control is not stopped."""
    conditions = script.conditions

    def sample(before: Aloft, given: PyTree) -> tuple[Aloft, tuple[jax.Array, jax.Array]]:
        (state, memory), (time, commands, gust_fps, errors) = before, given
        readings = plant.readings(state, conditions, gust_fps)
        memory, action = step(memory, jnp.concatenate([commands, readings + errors]))
        return (plant.advance(state, action, conditions, gust_fps, time), memory), (
            readings,
            action,
        )

    last, flown = jax.lax.scan(jax.checkpoint(sample, prevent_cse=False), first, script[2:])
    return last, Flown(script.commands, *flown)
