"""The linear loops that the flight law closes at each point of a design, for any gains."""

from dataclasses import dataclass
from types import ModuleType
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from envs_jax.aircraft.compiler.air import GRAVITY_FPS2
from envs_jax.aircraft.coordinates import ALPHA, SPEED
from envs_jax.aircraft.env import AircraftEnv
from envs_jax.aircraft.episodes import AircraftParams
from envs_jax.aircraft.plant import COMMANDS, SENSORS
from envs_jax.aircraft.sampled import sample_aircraft
from envs_jax.tracking.arrays import host_floats
from jaxrl_flight.synthesis import loop
from jaxrl_flight.synthesis.flight import law
from jaxrl_flight.synthesis.flight.law import FEEDBACK_COUNT, LOOPS, Params
from jaxrl_flight.synthesis.goals import Goals
from jaxrl_flight.synthesis.solving import coupled_states, shifted_solve, solve

FREQUENCIES, LOWEST_RAD_PER_S = 96, 0.01
# As for an episode of this length, a mode that takes twenty of them to grow e-fold is stable.
TOLERATED_S = 20.0
# The least half-ranges of a schedule, in ln(airspeed) and in ft, for an envelope that is narrow.
NARROWEST = (0.25, 5000)


@dataclass(frozen=True, eq=False)
class FlightLoops:
    """The aircraft and the law's filters, without its gains. Arrays lead with the design's points.

    The inputs are the gains' eight efforts, and then a disturbance at each of the aircraft's
    inputs. The outputs are the feedback terms.
    """

    a: np.ndarray
    b: np.ndarray
    c: np.ndarray
    angles: np.ndarray
    """Frequencies, in radians per sample."""
    responses: np.ndarray
    rigid: np.ndarray
    """[A B] of the rigid body alone, in continuous time and with its airspeed calibrated, in kt."""
    alpha_rad: np.ndarray
    speed_fps: np.ndarray
    schedule: np.ndarray
    """[3, point]"""
    fixed_params: Params
    """Those of the law's parameters that no design changes."""
    dt_s: float
    lag_s: float

    @classmethod
    def of(cls, env: AircraftEnv, params: AircraftParams) -> Self:
        """Linearise at the envelope's design points, with the least delay that the aircraft has."""
        plant, envelope, points = env.plant, env.envelope, env.envelope.design_points
        trims, dt_s = envelope.trims.at(points).state, plant.dt_s
        aircraft = sample_aircraft(plant, trims, float(params.delay_steps[0]))
        _, rigid, sensed = aircraft.frame.continuous(slow=np.inf)
        readings = np.array([plant.aircraft.read(trims, name) for name in plant.reading_names])
        speeds, altitudes = np.log(envelope.airspeed_kt), envelope.altitude_ft
        ranges = [
            ((one.max() + one.min()) / 2, max(np.ptp(one) / 2, least))
            for one, least in zip((speeds, altitudes), NARROWEST, strict=True)
        ]
        fixed = {
            "envelope": np.ravel(ranges),
            "actuators": np.array([dt_s, -np.expm1(-dt_s / plant.lag_s), plant.rate_per_s * dt_s]),
        }
        schedule = law.schedule_of(fixed, envelope.airspeed_kt[points], altitudes[points], np)
        alpha_rad, speed_fps = (plant.aircraft.read(trims, name) for name in (ALPHA, SPEED))
        load_per_alpha = np.median(rigid[:, 1, 1] * speed_fps / GRAVITY_FPS2 * schedule[2])
        fixed["limits"] = np.array(
            [env.limits.alpha_rad, *env.limits.load_factors, 1 / abs(load_per_alpha)]
        )
        a, b, c = _joined(aircraft[:4], _linear_law(fixed, readings))
        angles = np.geomspace(LOWEST_RAD_PER_S * dt_s, np.pi, FREQUENCIES)
        responses = c[:, None] @ shifted_solve(a, np.exp(1j * angles), b[:, None])
        kt_per_fps = sensed[:, 3, 0, None]
        rigid[:, 0] *= kt_per_fps
        rigid[:, :, 0] /= kt_per_fps
        return cls(
            host_floats(a),
            host_floats(b),
            host_floats(c),
            angles,
            responses.astype(np.complex64),
            rigid,
            alpha_rad,
            speed_fps,
            schedule,
            jax.tree.map(np.float32, fixed),
            dt_s,
            plant.lag_s + dt_s * float(params.delay_steps[0]),
        )

    @property
    def effects(self) -> np.ndarray:
        """[point, axis, input]: what it does to the pitch, roll and yaw rates and the speed."""
        return self.rigid[:, [4, 3, 5, 0], -LOOPS:]

    @property
    def trim_slopes(self) -> np.ndarray:
        """[point, surface, 2]: how its trim changes with the airspeed and with the throttle."""
        # α, the bank and the surfaces balance α, β and the three rates.
        balanced = self.rigid[:, 1:6]
        slopes = -np.linalg.pinv(balanced[..., [1, 6, -4, -3, -2]]) @ balanced[..., [0, -1]]
        return slopes[:, 2:]

    @property
    def _factors(self) -> np.ndarray:
        of_rows, of_columns = law.pressure_factors(self.schedule, np)
        return host_floats(of_rows.T[:, :, None] * of_columns.T[:, None])

    def fitted(self, gains: np.ndarray) -> np.ndarray:
        """Return the law's gains that come nearest to those given as [..., point, row, column]."""
        onto = np.linalg.pinv(law.basis(self.schedule, np).T, rcond=1e-3)
        return np.einsum("bp,...prc->...brc", onto, gains / self._factors)

    def feedback(self, gains: Any, xp: ModuleType) -> Any:
        """Return the gains on the feedback terms at each point, as [..., point, row, column]."""
        at_points = xp.einsum("bp,...brc->...prc", host_floats(law.basis(self.schedule, np)), gains)
        return (at_points * self._factors)[..., :FEEDBACK_COUNT]

    def clearances(self, gains: Any, goals: Goals, xp: ModuleType) -> Any:
        """Return the margins over those required, as [..., point, frequency, kind]."""
        opened = self.feedback(gains, xp)[..., None, :, :] @ self.responses
        efforts = solve(
            np.eye(2 * LOOPS, dtype=np.float32) - opened[..., : 2 * LOOPS], opened[..., 2 * LOOPS :]
        )
        summing = (self.dt_s / np.expm1(1j * self.angles)).astype(np.complex64)[:, None, None]
        commands = efforts[..., :LOOPS, :] + summing * efforts[..., LOOPS:, :]
        return loop.clearances(np.eye(LOOPS, dtype=np.float32) + commands, self.angles, goals, xp)

    def integral_gains(self, gains: jax.Array) -> jax.Array:
        """Return each integrator's gain on its own error, as [point, loop]."""
        return self.feedback(gains, jnp)[:, LOOPS + np.arange(LOOPS), law.TERMS["errors"]]

    def instability(self, gains: Any, xp: ModuleType) -> Any:
        """Return 0 if the loop is stable at every point, and more the faster it grows."""
        closed = self.a + self.b[..., : 2 * LOOPS] @ (self.feedback(gains, xp) @ self.c)
        # The altitude goes on changing for minutes, which over a shorter time looks like growth.
        return loop.growth(closed[..., None, :, :], round(TOLERATED_S / self.dt_s), xp, episodes=64)


def _linear_law(fixed: Params, readings: np.ndarray) -> list[np.ndarray]:
    """The next memory, the commands and the terms, each by [memory, readings, efforts]."""
    params, actions = fixed | {"pace": np.ones((3, LOOPS))}, len(readings) - len(SENSORS)

    def stepped(
        memory: law.Memory, readings: np.ndarray, efforts: np.ndarray, commands: np.ndarray
    ) -> Any:
        observation = np.concatenate([commands, readings])
        memory, terms = law.observed(params, memory, observation, np)
        return *law.commanded(params, memory, observation, efforts, np), terms.values

    commands, efforts = readings[: len(COMMANDS)], np.zeros((2 * LOOPS, readings.shape[1]))
    memory, *_ = stepped(
        law.zero_memory(actions, efforts.shape[1:], np), readings, efforts, commands
    )
    parts, layout = jax.tree.flatten((memory._replace(jump=0 * memory.jump), readings, efforts))
    centre = np.concatenate(parts)
    nudges = 1e-6 * (1 + np.abs(centre))
    nudged = centre[..., None] + nudges[..., None] * np.kron([1, -1], np.eye(len(centre)))[:, None]
    memory, readings, efforts = jax.tree.unflatten(
        layout, np.split(nudged, np.cumsum([len(one) for one in parts[:-1]]))
    )
    memory, commands, terms = stepped(
        memory, readings, efforts, np.repeat(commands[..., None], nudged.shape[-1], -1)
    )
    outputs = (np.concatenate(jax.tree.leaves(memory)), commands[:LOOPS], terms[:FEEDBACK_COUNT])
    differences = (np.subtract(*np.split(one, 2, axis=-1)) for one in outputs)
    return [one.transpose(1, 0, 2) / (2 * nudges.T[:, None]) for one in differences]


def _joined(aircraft: tuple[np.ndarray, ...], of_law: list[np.ndarray]) -> tuple[np.ndarray, ...]:
    """The two in series, less the states that no input moves or that no term shows."""
    a, applied, given, c = aircraft
    ends = np.cumsum([a.shape[-1], of_law[0].shape[1], 2 * LOOPS, LOOPS])
    x, memory, efforts, pushes = np.split(
        np.tile(np.eye(ends[-1]), (len(a), 1, 1)), ends[:-1], axis=1
    )
    memory, commands, terms = (
        one @ np.concatenate([memory, c @ x, efforts], axis=1) for one in of_law
    )
    stepped = np.concatenate(
        [a @ x + (applied + given) @ commands + applied @ pushes, memory], axis=1
    )
    (a, b), c = np.split(stepped, [ends[1]], axis=-1), terms[..., : ends[1]]
    kept = coupled_states(a, b, c)
    return a[:, kept][:, :, kept], b[:, kept], c[..., kept]
