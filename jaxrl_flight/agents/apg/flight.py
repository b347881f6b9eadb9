"""APG on an aircraft: a scheduled LQI, tuned with a feedforward network by gradients of flights."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
import optax

from envs_jax.aircraft.env import AircraftEnv
from envs_jax.aircraft.episodes import AircraftParams
from envs_jax.aircraft.plant import COMMANDS
from jaxrl_flight.agents.apg.spec import ApgSettings
from jaxrl_flight.agents.optimiser import Trainable
from jaxrl_flight.config.requirements import Requirements
from jaxrl_flight.pytrees import all_finite, select_rows
from jaxrl_flight.synthesis.flight import departures
from jaxrl_flight.synthesis.flight.flights import Script
from jaxrl_flight.synthesis.flight.law import (
    BASIS,
    TERM_COUNT,
    FlightLaw,
    Memory,
    Params,
    param_shapes,
)
from jaxrl_flight.synthesis.flight.loops import FlightLoops
from jaxrl_flight.synthesis.flight.requirements import FlightGoals, usual_flight_requirements
from jaxrl_flight.synthesis.flight.search import first_design
from jaxrl_flight.synthesis.flight.trials import FlightTrials
from jaxrl_flight.types import Batch, Context, Hyper, LawSizes, Metrics, Spaces, UpdateInfo

# Margins as multiples of those required: what training aims for, and what a policy must have.
AIMED_CLEARANCE, PASSING_CLEARANCE = 1.16, 1.08
MARGIN_WEIGHT, SHORTFALL_WEIGHT = 3.0, 2.0
# Of each integral gain at the start. Flights are too short to show one that has changed its sign.
LEAST_INTEGRAL_SHARE = 0.5
# Of the departure's pace, which is twice a logarithm. It never falls below the start's for this.
PACE_SETBACK, MOST_PACE = 0.4, 10.0
FIRST_TRUST, TRUST_GROWTH = 0.25, 1.07
ADAM = optax.adam(1.0, b1=0.8, b2=0.95)


class FlightState(NamedTuple):
    """The state of APG on an aircraft."""

    start: Params
    """The classical design."""
    departure: Trainable
    kept: Params
    """The latest departure with the margins, or else the nearest to them."""
    kept_clearance: jax.Array
    policy: Params
    """The law of that departure."""
    trust: jax.Array
    """A factor on the learning rate, which a step into instability halves."""
    most_pace: jax.Array
    """A bound on the departure's pace. A step that starts a limit cycle lowers it."""


@dataclass(frozen=True)
class FlightApg:
    """Tunes the flight law of docs/aircraft.md, with its margins as a penalty."""

    settings: ApgSettings
    spaces: Spaces
    loops: FlightLoops | None = None
    """None for an agent that only acts, as that of a loaded policy. So is `trials`."""
    trials: FlightTrials | None = None

    def for_environment(
        self, env: AircraftEnv, params: AircraftParams, requirements: Requirements
    ) -> Self:
        """Return an agent that designs for an aircraft, with the defaults under `requirements`."""
        goals = FlightGoals.of(requirements.over(self.default_requirements(env)), params.dt_s)
        sizes = LawSizes(TERM_COUNT, 0, len(env.plant.reading_names), len(COMMANDS), BASIS)
        return replace(
            self,
            spaces=replace(self.spaces, filter=None, law=sizes),
            loops=FlightLoops.of(env, params),
            trials=FlightTrials(env, params, goals, self.settings.activity_weight),
        )

    def with_env_params(self, params: AircraftParams) -> Self:
        """Return the agent that simulates with other parameters. Its margins stay the nominal's."""
        assert self.trials
        return replace(self, trials=replace(self.trials, params=params))

    def default_requirements(self, env: AircraftEnv) -> Requirements:
        """Return the settings' margins, with attitude held after steps and no loss of control."""
        settings = self.settings
        return usual_flight_requirements(
            settings.gain_margin_db, settings.phase_margin_deg, settings.disk_margin_db
        )

    @property
    def cost_weights(self) -> tuple[float, float]:
        """The weight of the activity, and none for a step's tail."""
        return self.settings.activity_weight, 0.0

    def init(self, key: jax.Array, hyper: Hyper) -> tuple[FlightState, None]:
        """Return `(state, None)`, whose policy is the classical design."""
        units = self.settings.steering_units
        start = {name: np.zeros(shape, np.float32) for name, shape in param_shapes(0).items()}
        if self.loops and self.trials:
            start = first_design(self.loops, self.trials.goals.margins, AIMED_CLEARANCE)
        start, departure = jax.tree.map(jnp.asarray, start), departures.first_departure(key, units)
        policy = (
            departures.departed(self.loops, start, departure)
            if self.loops
            else {
                name: jnp.zeros(shape, jnp.float32) for name, shape in param_shapes(units).items()
            }
        )
        copies = jax.tree.map(jnp.copy, (departure, policy))
        return FlightState(
            start,
            Trainable.create(departure, ADAM),
            copies[0],
            jnp.float32(0),
            copies[1],
            jnp.float32(FIRST_TRUST),
            jnp.full_like(departure["pace"], MOST_PACE),
        ), None

    def initial_memory(self) -> Memory:
        """Return the policy's memory before it is engaged: zeros."""
        return FlightLaw(self.spaces.action_size).initial_memory()

    def policy_params(self, state: FlightState) -> Params:
        """Return the parameters of the latest law that has the margins."""
        return state.policy

    def policy_step(
        self, params: Params, memory: Memory, observation: jax.Array
    ) -> tuple[Memory, jax.Array]:
        """Return the policy's next memory and its action. Leading axes are a batch."""
        return FlightLaw(self.spaces.action_size).policy_step(params, memory, observation)

    def greedy(self, params: Params, observation: jax.Array) -> jax.Array:
        """Return the policy's action as it is engaged, which is each actuator's position."""
        batch = observation.shape[:-1]
        memory = jax.tree.map(
            lambda leaf: jnp.zeros(batch + leaf.shape, leaf.dtype), self.initial_memory()
        )
        return self.policy_step(params, memory, observation)[1]

    def act(
        self,
        state: FlightState,
        carry: Memory,
        observation: jax.Array,
        key: jax.Array,
        ctx: Context,
    ) -> tuple[Memory, jax.Array, None]:
        """Return `(memory, action, None)` of the policy. It needs no exploration."""
        return *self.policy_step(state.policy, carry, observation), None

    def update(
        self, state: FlightState, batch: Batch, key: jax.Array, ctx: Context
    ) -> tuple[FlightState, UpdateInfo]:
        """Take a gradient step through flights of its own, one for each environment.

            cost + 2 · the steps' shortfall + 3 ln(1 + Σ max(0, 1.16 − margin / required)²)

        The sum is over points and frequencies. An integral gain that fades adds to it.
        """
        assert self.trials
        script = self.trials.drawn(key, batch.observation.shape[1])
        with jax.default_matmul_precision("highest"):
            gradient = jax.grad(self._loss, has_aux=True)
            gradients, (params, metrics) = gradient(state.departure.params, state.start, script)
        clearance = jnp.minimum(metrics["margin_ratio"], PASSING_CLEARANCE)
        state = select_rows(
            clearance >= state.kept_clearance,
            state._replace(kept=state.departure.params, kept_clearance=clearance, policy=params),
            state,
        )
        state = _stepped(state, gradients, clearance > 0, metrics["limit_cycle_rate"] > 0, ctx)
        metrics["simulated_steps"] = jnp.float32(script.commands[:, 0].size)
        return state, UpdateInfo(jax.tree.map(jnp.nan_to_num, metrics))

    def _loss(
        self, departure: Params, start: Params, script: Script
    ) -> tuple[jax.Array, tuple[Params, Metrics]]:
        assert self.loops and self.trials
        loops, params = self.loops, departures.departed(self.loops, start, departure)
        scores, gains = self.trials.scores(params, script), params["gains"]
        clearances = loops.clearances(gains, self.trials.goals.margins, jnp)
        is_stable = loops.instability(jax.lax.stop_gradient(gains), jnp) == 0
        shares = jnp.nan_to_num(loops.integral_gains(gains) / loops.integral_gains(start["gains"]))
        crowding = jnp.sum(jnp.maximum(0, AIMED_CLEARANCE - clearances) ** 2)
        crowding += jnp.sum(jnp.maximum(0, LEAST_INTEGRAL_SHARE - shares) ** 2)
        total = (
            scores.cost + SHORTFALL_WEIGHT * scores.shortfall + MARGIN_WEIGHT * jnp.log1p(crowding)
        )
        metrics = {
            "loss": total,
            "smooth_error_deg": scores.errors_deg[0],
            "step_error_deg": scores.errors_deg[1],
            "rough_error_deg": scores.errors_deg[2],
            "shortfall": scores.shortfall,
            "limit_cycle_rate": jnp.float32(scores.swings),
            "margin_ratio": jnp.where(is_stable, jnp.nan_to_num(clearances.min()), 0),
        }
        return total, (params, metrics)


def _stepped(
    state: FlightState, gradients: Params, is_stable: jax.Array, swings: jax.Array, ctx: Context
) -> FlightState:
    """Descend, or go back to the kept departure: no gradient leads out of an unstable loop."""
    # Each array has a clip of its own, so that a steep margin does not stall the network.
    clip, is_usable = (
        optax.clip_by_global_norm(ctx.hyper["max_gradient_norm"]),
        all_finite(gradients),
    )
    gradients = {
        name: jnp.where(is_usable, clip.update(one, optax.EmptyState())[0], 0)
        for name, one in gradients.items()
    }
    departure = state.departure.descend(gradients, state.trust * ctx.hyper["learning_rate"], ctx)
    moved = select_rows(is_stable, departure.params, state.kept)
    most_pace = jnp.where(swings, jnp.maximum(moved["pace"] - PACE_SETBACK, 0), state.most_pace)
    return state._replace(
        departure=departure._replace(
            params=moved | {"pace": jnp.minimum(moved["pace"], most_pace)}
        ),
        trust=jnp.minimum(1, state.trust * jnp.where(is_stable, TRUST_GROWTH, 0.5)),
        most_pace=most_pace,
    )
