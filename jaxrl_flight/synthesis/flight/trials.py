"""The flights on which a flight controller is designed, and its cost on them."""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from envs_jax.aircraft.env import DISPLAYED, AircraftEnv
from envs_jax.aircraft.episodes import MOVES, SUDDEN_S, AircraftParams
from envs_jax.tracking.arrays import host_floats
from jaxrl_flight.pytrees import select_rows
from jaxrl_flight.synthesis.flight import law
from jaxrl_flight.synthesis.flight.flights import Script, fly, scripted
from jaxrl_flight.synthesis.flight.law import SURFACES, Params
from jaxrl_flight.synthesis.flight.requirements import FlightGoals

TRIAL_S, STEP_AT_S, ENDING_S = 10.0, 0.1, 1.0
# The kinds of flight: smooth manoeuvres in calm air, the largest steps, and the task's own.
SMOOTH, STEPS, ROUGH = range(3)
KIND_SHARES, KIND_WEIGHTS = (0.4, 0.35), host_floats([1, 0.25, 0.5])
# The share of the task's model errors that the smooth manoeuvres have.
SMOOTH_ERRORS = 0.2
# Of the mean errors of pitch, roll and sideslip in degrees. Most of the sideslip in a gust is the
# gust, which no rudder should chase.
ERROR_WEIGHTS = host_floats([[1, 0.6, 3], [1, 0.6, 1], [1, 0.6, 0.2]])
SPEED_WEIGHT, LIMIT_WEIGHT = 0.15, 3.0
# What the activity of a command, in its units per second, costs in degrees or in knots, for each
# unit of `activity_weight`.
SURFACE_ACTIVITY_DEG, THROTTLE_ACTIVITY_KT = 25.0, 2500.0
# Errors far below these do not matter.
LEAST_DEG, LEAST_KT = 0.01, 0.5
# The share of each limit that a design may use.
STRICTNESS = 0.65
# A surface's command that moves so far within so long of a step's end is in a limit cycle.
SWING, SWING_S = 0.8, 2.5


class FlightScores(NamedTuple):
    """A law's cost, a weighted mean of logarithms, and by how much its steps miss their limits."""

    cost: jax.Array
    shortfall: jax.Array
    errors_deg: jax.Array
    """For each kind of flight, the geometric mean of the weighted error of the attitude."""
    swings: jax.Array
    """Whether any step ends in a limit cycle."""


@dataclass(frozen=True, eq=False)
class FlightTrials:
    """Draws a design's flights, and scores laws on them."""

    env: AircraftEnv
    params: AircraftParams
    goals: FlightGoals
    activity_weight: float

    @property
    def steps(self) -> int:
        """The number of samples in a flight."""
        return round(TRIAL_S / self.env.plant.dt_s)

    def drawn(self, key: jax.Array, count: int) -> Script:
        """Draw `count` flights, with some of each kind."""
        episodes_key, steps_key, noise_key = jax.random.split(key, 3)
        kinds = _kinds(count)
        params = self.params.replace(max_steps_in_episode=self.steps)
        keys = jax.random.split(episodes_key, len(kinds))
        episodes = jax.vmap(lambda key, share: params.replace(step_share=share).draw(key))(
            keys, jnp.where(kinds == ROUGH, params.step_share, 0)
        )
        is_rough, conditions = jnp.asarray(kinds == ROUGH), episodes.conditions
        sizes, choices = jax.random.uniform(steps_key, (2, len(kinds), 5), jnp.float32, -1, 1)
        # Most steps are the largest, and most gains are at a margin: all at once, or each its own.
        changes = jnp.clip(3 * sizes[:, :2], -1, 1) * params.largest_steps
        powers = jnp.round(1.45 * jnp.where(choices[:, :1] > -0.3, choices[:, 1:2], choices[:, 2:]))
        lost_effect = 1 - host_floats(self.goals.margins.gain[:SURFACES]) ** powers
        calm = jax.tree.map(jnp.zeros_like, conditions.fault)
        calm = conditions._replace(
            errors=conditions.errors * host_floats(SMOOTH_ERRORS * (kinds == SMOOTH))[:, None],
            delay_steps=jnp.full(len(kinds), params.delay_steps[0]),
            fault=calm._replace(lost_effect=lost_effect * (kinds == STEPS)[:, None]),
        )
        manoeuvre = episodes.manoeuvre
        stepped = manoeuvre._replace(
            changes=jnp.pad(changes[:, None], [(0, 0), (0, MOVES - 1), (0, 2)]),
            start_s=jnp.full_like(manoeuvre.start_s, STEP_AT_S),
            duration_s=jnp.full_like(manoeuvre.start_s, SUDDEN_S),
        )
        episodes = episodes._replace(
            conditions=select_rows(is_rough, conditions, calm),
            manoeuvre=select_rows(jnp.asarray(kinds == STEPS), stepped, manoeuvre),
            turbulence_fps=episodes.turbulence_fps * is_rough,
            bias=episodes.bias * is_rough[:, None],
        )
        episodes = jax.tree.map(lambda one: jnp.moveaxis(one, 0, -1), episodes)
        return scripted(params, episodes, noise_key, self.steps)

    def scores(self, params: Params, script: Script) -> FlightScores:
        """Fly a script from `drawn` under the law with these parameters, and score it."""
        env, kinds = self.env, _kinds(script.commands.shape[-1])
        memory = law.zero_memory(env.num_actions, kinds.shape, jnp)
        first = env.plant.at_trim(script.trims, self.params.longest_delay_steps), memory
        _, flown = fly(env.plant, partial(law.step, params), first, script)
        errors = jnp.abs(flown.errors) * DISPLAYED[:, None]
        activity = (
            self.activity_weight
            * jnp.abs(jnp.diff(flown.actions, axis=0)).mean(axis=0)
            / env.plant.dt_s
        )
        means = errors.mean(axis=0)
        attitude_deg = (ERROR_WEIGHTS[kinds].T * means[:3]).sum(axis=0)
        costs = jnp.log(
            LEAST_DEG + attitude_deg + SURFACE_ACTIVITY_DEG * activity[:SURFACES].sum(axis=0)
        )
        costs += SPEED_WEIGHT * jnp.log(LEAST_KT + means[3] + THROTTLE_ACTIVITY_KT * activity[-1])
        costs += LIMIT_WEIGHT * env.limits.excess(jnp.moveaxis(flown.readings, 1, 0)).mean(axis=0)
        ending = errors[-round(ENDING_S / env.plant.dt_s) :]
        found = jnp.concatenate([ending[:, :3].max(axis=0), errors[:, 2:3].max(axis=0)])
        limits = STRICTNESS * host_floats([*self.goals.static_error[:3], self.goals.sideslip_deg])
        shortfalls = jnp.log(jnp.maximum(1, found / limits[:, None])).sum(axis=0)
        last = flown.actions[-round(SWING_S / env.plant.dt_s) :, :SURFACES]
        swings = (kinds == STEPS) & (jnp.ptp(last, axis=0).max(axis=0) > SWING)
        # The gradient through a limit cycle is noise.
        costs, shortfalls = (
            jnp.where(swings, jax.lax.stop_gradient(one), one) for one in (costs, shortfalls)
        )
        of_kind: Any = host_floats(kinds == np.arange(3)[:, None])
        of_kind /= of_kind.sum(axis=1, keepdims=True)
        return FlightScores(
            KIND_WEIGHTS @ (of_kind @ costs),
            of_kind[STEPS] @ shortfalls,
            jnp.exp(of_kind @ jnp.log(attitude_deg)),
            swings.any(),
        )


def _kinds(count: int) -> np.ndarray:
    """The kind of each of `count` flights, or of three if that is fewer."""
    smooth, steps = (max(1, round(share * count)) for share in KIND_SHARES)
    return np.repeat([SMOOTH, STEPS, ROUGH], [smooth, steps, max(1, count - smooth - steps)])
