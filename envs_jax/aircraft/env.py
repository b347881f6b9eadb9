"""The `aircraft` environment: track attitude and airspeed, anywhere in the envelope."""

import math
from types import ModuleType
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from envs_jax.aircraft.coordinates import ALPHA
from envs_jax.aircraft.drawing import draw_attitude
from envs_jax.aircraft.envelope import Envelope, find_envelope
from envs_jax.aircraft.episodes import AircraftParams, Episode
from envs_jax.aircraft.model import load_aircraft
from envs_jax.aircraft.plant import COMMANDS, LOAD_FACTOR, SENSORS, AircraftPlant, PlantState
from envs_jax.aircraft.policy_filter import policy_filter
from envs_jax.gymnax_api import spaces
from envs_jax.resets import LazyResets
from envs_jax.settings import InputError
from envs_jax.settings.aircraft import AircraftSettings
from envs_jax.user_files import print_what_was_read

if TYPE_CHECKING:
    from matplotlib.axes import Axes

OUTPUT_LABELS = ("pitch (°)", "roll (°)", "sideslip (°)", "airspeed (kt)")
DISPLAYED = np.array([180 / math.pi] * 3 + [1], np.float32)
"""Those units, per unit of a command."""
ALPHA_INDEX, LOAD_INDEX = (list(SENSORS).index(name) for name in (ALPHA, LOAD_FACTOR))
USABLE_ALPHA = 0.85
# Control is lost at these errors of pitch, roll and sideslip, or this far beyond the stall.
LOST_RAD, DEEP_STALL_RAD = np.radians([30, 90, 30]).astype(np.float32), math.radians(10)
# The errors that halve their part of the reward, and those parts. Attitude comes first.
REWARD_SCALES = np.array([4, 12, 3, 20], np.float32) / DISPLAYED
REWARD_WEIGHTS = np.array([1, 1, 0.5, 0.2], np.float32)
ACTIVITY_WEIGHT_S, LIMIT_WEIGHT = 0.02, 1.0


class Limits(NamedTuple):
    """The limits that a controller should keep, and the angle of attack of the stall."""

    alpha_rad: float
    load_factors: tuple[float, float]
    stall_rad: float

    def excess(self, readings: Any, xp: ModuleType = jnp) -> Any:
        """Return by what share the angle of attack or the load factor is beyond its limit, or 0."""
        down, up = ((readings[LOAD_INDEX] - 1) / (one - 1) for one in self.load_factors)
        return xp.maximum(
            0, xp.maximum(readings[ALPHA_INDEX] / self.alpha_rad, xp.maximum(down, up)) - 1
        )

    def is_lost(self, commands: Any, readings: Any) -> Any:
        """Return whether control is lost: by an angle's error, or by a deep stall."""
        is_held = readings[ALPHA_INDEX] <= self.stall_rad + DEEP_STALL_RAD
        for axis, limit in enumerate(LOST_RAD):
            is_held &= abs(commands[axis] - readings[axis]) <= limit
        return ~is_held


class AircraftState(struct.PyTreeNode):
    """The state of one flight."""

    time: jax.Array
    episode: Episode
    plant: PlantState
    gust_lags: jax.Array
    gust_fps: jax.Array
    commands: jax.Array
    readings: jax.Array
    """Without the sensors' errors."""


class AircraftEnv(LazyResets):
    """A JSBSim aircraft as a gymnax environment. Build it by `envs_jax.make("aircraft", ...)`.

    An observation is the four commands and then the readings. An action is the command for each
    actuator. All are absolute values in JSBSim's units, and are named after its properties.
    """

    default_report = "flight"

    def __init__(self, settings: AircraftSettings) -> None:
        aircraft = load_aircraft(settings.model, settings.held_properties)
        if not aircraft.equations.throttles:
            raise InputError(
                f"{aircraft.name} has no engine, and so cannot hold both pitch and airspeed"
            )
        self.settings = settings
        self.plant = AircraftPlant(aircraft, settings.dt, settings.lag_s, settings.rate_limit_per_s)
        self.envelope: Envelope = find_envelope(
            aircraft, settings.altitude_ft, settings.airspeed_kt
        )
        stall_rad = float(self.envelope.trims.stall_rad.min())
        alpha_deg = settings.max_alpha_deg or USABLE_ALPHA * math.degrees(stall_rad)
        loads = settings.min_load_factor, settings.max_load_factor
        self.limits = Limits(math.radians(alpha_deg), loads, stall_rad)
        self._params = AircraftParams.of(settings, self.plant, self.envelope)
        self.observation_names = (*COMMANDS, *self.plant.reading_names)
        self.action_names = aircraft.command_names
        self.observation_filter = policy_filter(self.plant, self.envelope)

    @property
    def name(self) -> str:
        """The name under which the environment is registered."""
        return "aircraft"

    @property
    def default_params(self) -> AircraftParams:
        """The parameters that the environment was built with."""
        return self._params

    @property
    def num_actions(self) -> int:
        """Three surfaces, and a throttle for each engine."""
        return len(self.action_names)

    def facts(self) -> list[str]:
        """Return lines of text from which the user can tell whether the file was read as meant."""
        aircraft, limits = self.plant.aircraft, self.limits
        weight_lbs = aircraft.read(self.envelope.trims.state, "inertia/weight-lbs")[0]
        return [
            f"{aircraft.name}, of {weight_lbs:,.0f} lb, with engines: {self._params.engines}",
            f"envelope: {self.envelope.summary}",
            f"limits: {math.degrees(limits.alpha_rad):.1f}° of angle of attack, and load factors "
            f"from {limits.load_factors[0]:g} to {limits.load_factors[1]:g}",
        ]

    def legend(self) -> list[str]:
        """Return a line of text on each entry of the observation and the action, for an export."""
        return [
            *(f"observation[{n}]: {name}" for n, name in enumerate(self.observation_names)),
            *(
                f"action[{n}]: the command for the actuator before {name}"
                for n, name in enumerate(self.action_names)
            ),
            f"Each actuator has a lag of {self.plant.lag_s:g} s, and moves by at most "
            f"{self.plant.rate_per_s:g} per s. Its property is its position.",
        ]

    def action_space(self, params: AircraftParams) -> spaces.Box:
        """Return the action space: surfaces from -1 to 1, and throttles from 0 to 1."""
        lowest = self.plant.lowest.astype(np.float32)
        return spaces.Box(lowest, np.ones_like(lowest), lowest.shape)

    def observation_space(self, params: AircraftParams) -> spaces.Box:
        """Return the observation space, an unbounded box."""
        return spaces.Box(-math.inf, math.inf, (len(self.observation_names),))

    def reset_env(self, key: jax.Array, params: AircraftParams) -> tuple[jax.Array, AircraftState]:
        """Sample an episode, which starts from the nominal aircraft's trim."""
        episode_key, noise_key = jax.random.split(key)
        episode = params.draw(episode_key)
        plant = self.plant.at_trim(params.trim(episode.point), params.longest_delay_steps)
        return self._sensed(noise_key, jnp.int32(0), episode, plant, None, params)

    def step_env(
        self, key: jax.Array, state: AircraftState, action: jax.Array, params: AircraftParams
    ) -> tuple[jax.Array, AircraftState, jax.Array, jax.Array, dict[str, Any]]:
        """Advance by one sample. Returns (observation, state, reward, terminated, info).

        The reward is −Σ w |e| / (|e| + scale), less the surfaces' activity and any excess over the
        limits. Losing control ends the episode, and costs the worst reward for all that is left.
        """
        lowest = self.plant.lowest.astype(np.float32)
        command = jnp.clip(jnp.asarray(action, jnp.float32).reshape(lowest.shape), lowest, 1)
        episode, before = state.episode, state.plant.positions
        plant = self.plant.advance(
            state.plant, command, episode.conditions, state.gust_fps, state.time
        )
        observation, state = self._sensed(
            key, state.time + 1, episode, plant, state.gust_lags, params
        )
        output = state.readings[: len(COMMANDS)]
        errors = jnp.abs(state.commands - output)
        cost = (REWARD_WEIGHTS * errors / (errors + REWARD_SCALES)).sum()
        cost += ACTIVITY_WEIGHT_S * jnp.abs(plant.positions - before).sum() / params.dt_s
        cost += LIMIT_WEIGHT * jnp.minimum(self.limits.excess(state.readings), 1)
        terminated = self.is_terminated(state, params)
        steps_left = jnp.maximum(0, params.max_steps_in_episode - state.time) + 1
        reward = -jnp.where(terminated, (REWARD_WEIGHTS.sum() + LIMIT_WEIGHT) * steps_left, cost)
        info = {"output": output, "reference": state.commands, "command": command}
        return (
            observation,
            state,
            reward.astype(jnp.float32),
            terminated,
            info | {"actuator": plant.positions},
        )

    def is_terminated(self, state: AircraftState, params: AircraftParams) -> jax.Array:
        """Whether control is lost."""
        return self.limits.is_lost(state.commands, state.readings)

    def state_signals(self, state: AircraftState, params: AircraftParams) -> dict[str, Any]:
        """Return each output with its command, as {axis label: {line label: value}}."""
        rows = zip(OUTPUT_LABELS, DISPLAYED, state.commands, state.readings, strict=False)
        return {
            label: {"command": unit * command, "output": unit * output}
            for label, unit, command, output in rows
        }

    def draw_state(self, axes: "Axes", state: AircraftState, params: AircraftParams) -> None:
        """Draw an attitude indicator, with the commanded horizon dashed."""
        draw_attitude(axes, state.readings[:2], state.commands[:2])

    def _sensed(
        self,
        key: jax.Array,
        time: jax.Array,
        episode: Episode,
        plant: PlantState,
        gust_lags: jax.Array | None,
        params: AircraftParams,
    ) -> tuple[jax.Array, AircraftState]:
        noise = jax.random.normal(key, (6 + len(params.noise),), jnp.float32)
        gust_lags, gust_fps = params.gust_fps(episode, gust_lags, noise[:6].reshape(3, 2))
        readings = self.plant.readings(plant, episode.conditions, gust_fps)
        commands = episode.manoeuvre.at(time * jnp.float32(params.dt_s))
        seen = readings + episode.bias + params.noise * noise[6:]
        state = AircraftState(time, episode, plant, gust_lags, gust_fps, commands, readings)
        return jnp.concatenate([commands, seen]), state


def build(settings: AircraftSettings) -> tuple[AircraftEnv, AircraftParams]:
    """Return the environment of the aircraft that the settings name, and its parameters."""
    env = AircraftEnv(settings)
    print_what_was_read(settings.model, *env.facts())
    return env, env.default_params
