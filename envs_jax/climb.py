"""A steep climb near the stall, in turbulence: a flight task with a small risk of a large loss."""

from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from envs_jax.drawing import AGENT_COLOUR
from envs_jax.gymnax_api import environment, spaces
from envs_jax.settings.climb import ClimbSettings
from envs_jax.tracking.turbulence import Dryden

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Round figures for a four-seat aircraft with one propeller, at sea level. It stalls at 25 m/s.
MASS_KG, WING_AREA_M2, THRUST_POWER_W = 1000.0, 16.0, 85_000.0
LIFT_AT_ZERO, LIFT_PER_RAD, DRAG_AT_ZERO, INDUCED_DRAG = 0.3, 4.7, 0.03, 0.055
STALL_RAD = float(np.radians(16))
DENSITY_KG_PER_M3, GRAVITY_M_PER_S2 = 1.225, 9.81
# Its autopilot follows a pitch command within this range, with this lag.
PITCH_RANGE_RAD, PITCH_LAG_S = (float(np.radians(5)), float(np.radians(30))), 0.8
START_SPEED_M_PER_S, START_PATH_RAD, START_PITCH_RAD = 35.0, 0.17, 0.27
GUST_SCALE_M, DT_S = 60.0, 0.25
# About the reward for 7 s of climbing: the height that a recovery loses.
STALL_COST = 6.0


class ClimbParams(struct.PyTreeNode):
    """The climb's time limit and turbulence."""

    max_steps_in_episode: int
    turbulence_m_per_s: float
    dryden: Dryden


class ClimbState(struct.PyTreeNode):
    """The motion of a point mass in the vertical plane, its pitch, and the gusts' filters."""

    time: jax.Array
    speed_m_per_s: jax.Array
    path_rad: jax.Array
    pitch_rad: jax.Array
    position_m: jax.Array
    """Distance and height."""
    gusts: jax.Array
    """[2, 2]: the filter's state for the headwind, and for the updraught."""


def air_data(state: ClimbState, params: ClimbParams) -> tuple[jax.Array, jax.Array]:
    """Return the airspeed in m/s and the angle of attack in rad, with the gusts."""
    headwind, updraught = params.turbulence_m_per_s * jax.vmap(params.dryden.gust)(state.gusts)
    along = state.speed_m_per_s + headwind
    attack = state.pitch_rad - state.path_rad + jnp.arctan2(updraught, along)
    return jnp.hypot(along, updraught), attack


class Climb(environment.Environment):
    """A light aircraft at full power, which is rewarded for the gradient of its climb.

    The action is a pitch command. The slower it flies, the steeper it climbs, and the likelier it
    is that a gust stalls it. That ends the flight, at a cost.
    """

    outcomes = ("stall", "time_limit")
    observation_names = ("airspeed (m/s)", "angle of attack (rad)", "pitch (rad)", "path (rad)")
    action_names = ("pitch command (rad)",)
    dt = DT_S

    def __init__(self, params: ClimbParams) -> None:
        self._params = params

    @property
    def name(self) -> str:
        """The name under which the environment is registered."""
        return "climb"

    @property
    def default_params(self) -> ClimbParams:
        """The parameters that the environment was built with."""
        return self._params

    @property
    def num_actions(self) -> int:
        """The one pitch command."""
        return 1

    def action_space(self, params: ClimbParams) -> spaces.Box:
        """Return the action space: a pitch command in rad."""
        return spaces.Box(*PITCH_RANGE_RAD, (1,))

    def observation_space(self, params: ClimbParams) -> spaces.Box:
        """Return the observation space: airspeed, angle of attack, pitch and flight path angle."""
        return spaces.Box(-jnp.inf, jnp.inf, (4,))

    def reset_env(self, key: jax.Array, params: ClimbParams) -> tuple[jax.Array, ClimbState]:
        """Return (observation, state) in a climb well above the stall."""
        gusts = jax.vmap(params.dryden.start)(jax.random.normal(key, (2, 2), jnp.float32))
        motion = map(jnp.float32, (START_SPEED_M_PER_S, START_PATH_RAD, START_PITCH_RAD))
        speed, path, pitch = motion
        state = ClimbState(jnp.int32(0), speed, path, pitch, jnp.zeros(2, jnp.float32), gusts)
        return self.observe(key, state, None, params), state

    def step_env(
        self, key: jax.Array, state: ClimbState, action: jax.Array, params: ClimbParams
    ) -> tuple[jax.Array, ClimbState, jax.Array, jax.Array, dict[str, Any]]:
        """Fly for 0.25 s, and return (observation, state, reward, terminated, info).

            m V̇ = P / airspeed − D − m g sin γ        m V γ̇ = L − m g cos γ

        The reward is tan γ, less 6 for a stall. `info` has the flags `stall` and `time_limit`.
        """
        airspeed, attack = air_data(state, params)
        force_n = DENSITY_KG_PER_M3 * airspeed**2 * WING_AREA_M2 / 2
        lift = LIFT_AT_ZERO + LIFT_PER_RAD * attack
        forward_n = THRUST_POWER_W / airspeed - force_n * (DRAG_AT_ZERO + INDUCED_DRAG * lift**2)
        speed, path = state.speed_m_per_s, state.path_rad
        speed += DT_S * (forward_n / MASS_KG - GRAVITY_M_PER_S2 * jnp.sin(path))
        path += DT_S * (force_n * lift / MASS_KG - GRAVITY_M_PER_S2 * jnp.cos(path)) / speed
        command = jnp.clip(jnp.asarray(action, jnp.float32).reshape(()), *PITCH_RANGE_RAD)
        noise = jax.random.normal(key, (2, 2), jnp.float32)
        state = ClimbState(
            time=state.time + 1,
            speed_m_per_s=speed,
            path_rad=path,
            pitch_rad=command + (state.pitch_rad - command) * jnp.exp(-DT_S / PITCH_LAG_S),
            position_m=state.position_m + DT_S * speed * jnp.stack([jnp.cos(path), jnp.sin(path)]),
            gusts=jax.vmap(params.dryden.advance)(state.gusts, noise),
        )
        stall = air_data(state, params)[1] > STALL_RAD
        info = {"stall": stall, "time_limit": (state.time >= params.max_steps_in_episode) & ~stall}
        reward = jnp.tan(path) - STALL_COST * stall
        return self.observe(key, state, action, params), state, reward, stall, info

    def observe(
        self, key: jax.Array, state: ClimbState, action: Any, params: ClimbParams
    ) -> jax.Array:
        """Return the airspeed, the angle of attack, the pitch and the flight path angle."""
        return jnp.stack([*air_data(state, params), state.pitch_rad, state.path_rad])

    def draw_state(self, axes: "Axes", state: ClimbState, params: ClimbParams) -> None:
        """Draw the aircraft's place and pitch, with its airspeed and angle of attack."""
        airspeed, attack = air_data(state, params)
        reach_m = START_SPEED_M_PER_S * DT_S * int(params.max_steps_in_episode)
        pitch = float(state.pitch_rad)
        body = np.outer([np.cos(pitch), np.sin(pitch)], [-0.03, 0.03]) * reach_m
        label = f"{airspeed:.0f} m/s, at {np.degrees(attack):.0f}° of {np.degrees(STALL_RAD):.0f}°"
        axes.plot(*(np.asarray(state.position_m)[:, None] + body), color=AGENT_COLOUR, label=label)
        axes.set(xlim=(0, reach_m), ylim=(0, reach_m / 3), aspect="equal")
        axes.set(xlabel="distance (m)", ylabel="height (m)")
        axes.legend(loc="upper left")


def build(settings: ClimbSettings) -> tuple[Climb, ClimbParams]:
    """Build the `climb` environment, and return it with its parameters."""
    dryden = Dryden.from_scale(GUST_SCALE_M, START_SPEED_M_PER_S, DT_S)
    params = ClimbParams(settings.max_steps, settings.turbulence_m_per_s, dryden)
    return Climb(params), params
