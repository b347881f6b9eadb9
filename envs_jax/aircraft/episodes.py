"""What is drawn for one flight: its trim, its commands, its gusts and what is wrong with it."""

import math
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from envs_jax.aircraft.compiler.air import GRAVITY_FPS2, M_PER_FT
from envs_jax.aircraft.compiler.equations import SURFACES
from envs_jax.aircraft.coordinates import SPEED
from envs_jax.aircraft.envelope import Envelope
from envs_jax.aircraft.linearisation import TRACKED
from envs_jax.aircraft.model import State
from envs_jax.aircraft.plant import AircraftPlant, Conditions, Fault
from envs_jax.settings import InputError
from envs_jax.settings.aircraft import AircraftSettings, FaultKind
from envs_jax.tracking.arrays import floats
from envs_jax.tracking.dead_time import MAX_DELAY_STEPS
from envs_jax.tracking.model import noise_of
from envs_jax.tracking.turbulence import Dryden

MOVES = 2
"""Each command goes to a new level so many times in an episode."""
SUDDEN_S = 1e-3
# A smooth climb may cost a quarter of the airspeed in this time, and is within these angles.
CLIMB_S, CLIMB_RAD = 8.0, (math.radians(4), math.radians(20))
# Of each command: the shortest and the longest smooth move.
MOVE_S = np.array([[4, 3, 4, 4], [8, 6, 8, 8]], np.float32)
LARGEST_SIDESLIP_RAD, LARGEST_SPEED_SHARE = math.radians(1), 0.05
# The share of episodes in which each command leaves its trim.
MOVED_SHARES = np.array([1, 1, 0.1, 0.5], np.float32)


class Manoeuvre(NamedTuple):
    """Commands as a sum of half cosines. A sudden step is a very short one."""

    trim: Any
    """[command]: the absolute values at the start."""
    changes: Any
    """[move, command], like the next two."""
    start_s: Any
    duration_s: Any

    def at(self, time_s: Any) -> jax.Array:
        """Return the absolute commands at a time."""
        done = jnp.clip((time_s - self.start_s) / self.duration_s, 0, 1)
        return self.trim + (self.changes * jnp.sin(jnp.pi / 2 * done) ** 2).sum(axis=0)


class Episode(NamedTuple):
    """All that is fixed in one flight."""

    point: Any
    """Its index in the envelope."""
    conditions: Conditions
    manoeuvre: Manoeuvre
    turbulence_fps: Any
    bias: Any


class AircraftParams(struct.PyTreeNode):
    """The envelope's trims, and the ranges from which episodes are drawn, as a pytree."""

    max_steps_in_episode: int
    dt_s: float
    trims: State
    """With an axis of the envelope's points, like the next three."""
    trimmed_outputs: jax.Array
    speed_fps: jax.Array
    dryden: Dryden
    points: jax.Array
    """Those at which episodes start."""
    largest_steps: jax.Array
    """Of pitch and roll."""
    step_share: jax.Array
    """Of the episodes, in which the commands jump."""
    largest_errors: jax.Array
    turbulence_fps: jax.Array
    delay_steps: jax.Array
    noise: jax.Array
    largest_bias: jax.Array
    fault_share: jax.Array
    largest_fault: jax.Array
    """The lost effect, the offset and the lost rate."""
    fault_kinds: tuple[FaultKind, ...] = struct.field(pytree_node=False)
    longest_delay_steps: int = struct.field(pytree_node=False)
    engines: int = struct.field(pytree_node=False)

    @classmethod
    def of(cls, settings: AircraftSettings, plant: AircraftPlant, envelope: Envelope) -> Self:
        """Convert the settings for an aircraft.

        Raises:
            InputError: The delay is too long, or the noise does not have a value for each sensor.
        """
        aircraft, trims, dt_s = plant.aircraft, envelope.trims.state, settings.dt
        speed_fps, (noise, sizes) = aircraft.read(trims, SPEED), plant.sensors
        delay_steps = np.resize(settings.delay_s, 2) / dt_s
        if delay_steps[1] > MAX_DELAY_STEPS:
            raise InputError(
                f"env.delay_s is over the limit of {MAX_DELAY_STEPS} samples of {dt_s:g} s"
            )
        filters = [
            Dryden.from_scale(settings.turbulence_scale_m, one * M_PER_FT, dt_s).step_matrix
            for one in speed_fps
        ]
        terms = [settings.model_error] * (len(plant.error_names) - 2)
        return cls(
            max_steps_in_episode=round(settings.episode_s / dt_s),
            dt_s=dt_s,
            trims={name: floats(trims[name]) for name in plant.state_names},
            trimmed_outputs=floats([aircraft.read(trims, name) for name in TRACKED]).T,
            speed_fps=floats(speed_fps),
            dryden=Dryden(floats(filters)),
            points=jax.device_put(envelope.design_points.astype(np.int32)),
            largest_steps=floats(
                np.radians([settings.largest_pitch_step_deg, settings.largest_roll_deg])
            ),
            step_share=floats(0.5),
            largest_errors=floats([settings.mass_error, settings.cg_error, *terms]),
            turbulence_fps=floats(np.resize(settings.turbulence_m_per_s, 2) / M_PER_FT),
            delay_steps=floats(delay_steps),
            noise=floats(
                noise
                if settings.sensor_noise is None
                else noise_of(settings.sensor_noise, len(noise))
            ),
            largest_bias=floats(settings.sensor_bias * sizes),
            fault_share=floats(settings.fault_share),
            largest_fault=floats(
                [settings.fault_lost_effect, settings.fault_offset, settings.fault_lost_rate]
            ),
            fault_kinds=settings.fault_kinds,
            longest_delay_steps=math.ceil(delay_steps[1] - 1e-6),
            engines=len(aircraft.equations.throttles),
        )

    def trim(self, point: Any) -> State:
        """Return the aircraft's trimmed state at a point, or at a batch of them."""
        return {name: one[point] for name, one in self.trims.items()}

    def draw(self, key: jax.Array) -> Episode:
        """Sample one episode."""
        counts = (4, len(self.largest_errors), len(self.noise), 6, 1 + 4 * (3 * MOVES + 1))
        uniform = jax.random.uniform(key, (sum(counts),), jnp.float32)
        (place, gusts, delay, _), errors, bias, fault, moves = jnp.split(
            uniform, np.cumsum(counts[:-1])
        )
        point = self.points[(place * len(self.points)).astype(jnp.int32)]
        conditions = Conditions(
            errors=(2 * errors - 1) * self.largest_errors,
            delay_steps=_between(self.delay_steps, delay),
            fault=self._fault(fault),
            trim=jnp.stack([self.trims[name][point] for name in SURFACES]),
        )
        turbulence_fps, bias = (
            _between(self.turbulence_fps, gusts),
            (2 * bias - 1) * self.largest_bias,
        )
        return Episode(point, conditions, self._manoeuvre(point, moves), turbulence_fps, bias)

    def gust_fps(
        self, episode: Episode, lags: jax.Array | None, noise: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        """Return the Dryden filters' next state and the gusts on three axes, for one episode.

        `lags` and `noise` are [axis, 2]. Without `lags`, the filters start from a stationary draw.
        """
        dryden = Dryden(self.dryden.step_matrix[episode.point])
        lags = (
            jax.vmap(dryden.start)(noise) if lags is None else jax.vmap(dryden.advance)(lags, noise)
        )
        # Along the path the spectrum is that of one lag, whose variance here is a half.
        gusts = jnp.stack([math.sqrt(2) * lags[0, 0], dryden.gust(lags[1]), dryden.gust(lags[2])])
        return lags, episode.turbulence_fps * gusts

    def _manoeuvre(self, point: jax.Array, uniform: jax.Array) -> Manoeuvre:
        is_sudden, is_moved = uniform[0] < self.step_share, uniform[1:5] < MOVED_SHARES
        levels, starts, lengths = uniform[5:].reshape(3, MOVES, 4)
        trim, turning_s = self.trimmed_outputs[point], self.speed_fps[point] / GRAVITY_FPS2
        pitch = jnp.where(
            is_sudden, self.largest_steps[0], jnp.clip(turning_s / 4 / CLIMB_S, *CLIMB_RAD)
        )
        largest = jnp.stack(
            [pitch, self.largest_steps[1], LARGEST_SIDESLIP_RAD, LARGEST_SPEED_SHARE * trim[3]]
        )
        levels = (2 * levels - 1) * largest * is_moved
        # A move is no larger than a level is.
        changes = jnp.clip(jnp.diff(levels, axis=0, prepend=0), -largest, largest)
        slot_s = 0.8 * self.max_steps_in_episode * self.dt_s / MOVES
        start_s = (np.arange(MOVES, dtype=np.float32)[:, None] + 0.05 + 0.4 * starts) * slot_s
        duration_s = _between(MOVE_S, lengths)
        # No pull is to add over 1 to the load factor.
        duration_s = duration_s.at[:, 0].max(jnp.pi / 2 * jnp.abs(changes[:, 0]) * turning_s)
        return Manoeuvre(trim, changes, start_s, jnp.where(is_sudden, SUDDEN_S, duration_s))

    def _fault(self, uniform: jax.Array) -> Fault:
        onset, kind, place, *sizes = uniform
        index = (kind * len(self.fault_kinds)).astype(jnp.int32)
        weakened, jammed, engine_out = (
            jnp.array([one == name for one in self.fault_kinds], jnp.float32)[index]
            for name in ("weakened", "jammed", "engine-out")
        )
        surface, engine = (
            jax.nn.one_hot((place * count).astype(jnp.int32), count, dtype=jnp.float32)
            for count in (len(SURFACES), self.engines)
        )
        effect, offset, rate = self.largest_fault * jnp.stack(
            [sizes[0], 2 * sizes[1] - 1, sizes[2]]
        )
        return Fault(
            # One that is drawn to start after the episode's end never happens.
            step=(onset + 1e-6) * self.max_steps_in_episode / (self.fault_share + 1e-20),
            lost_effect=weakened * effect * surface,
            offset=(weakened + jammed) * offset * surface,
            lost_rate=(weakened * rate + jammed) * surface,
            engines_out=engine_out * engine,
        )


def _between(ends: Any, fraction: jax.Array) -> jax.Array:
    return ends[0] + fraction * (ends[1] - ends[0])
