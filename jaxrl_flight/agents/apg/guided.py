"""APG on a tracking plant: a classical design, tuned by gradients until it meets requirements."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from envs_jax import InputError
from envs_jax.tracking.env import TrackingEnv, TrackingParams
from jaxrl_flight.agents.apg.descent import Descent
from jaxrl_flight.agents.apg.spec import ApgSettings
from jaxrl_flight.config.requirements import Requirements
from jaxrl_flight.pytrees import all_finite, select_rows, when
from jaxrl_flight.synthesis import loop
from jaxrl_flight.synthesis.goals import Goals, check_stabilisable, usual_requirements
from jaxrl_flight.synthesis.guided import Classical, GuidedDesign, first_departure, guided_sizes
from jaxrl_flight.synthesis.law import Law, Memory, Params, param_shapes
from jaxrl_flight.synthesis.plant import FINENESS, DesignPlant
from jaxrl_flight.synthesis.trials import (
    TRAINING,
    CostWeights,
    Scores,
    Trials,
    no_misses,
    with_misses,
)
from jaxrl_flight.types import Batch, Context, Hyper, Metrics, Spaces, UpdateInfo

# Margins as multiples of those required: what training aims for, and what a test accepts.
AIMED_CLEARANCE, PASSING_CLEARANCE = 1.08, 1.04
MARGIN_WEIGHT, GUIDE_WEIGHT = 10.0, 0.05
# Per response time. An observer that ignored a light resonance would leave it ringing for ever.
LEAST_DECAY = 0.1
POINTS_PER_UPDATE = 12
UPDATES_PER_TEST = 25
# Learning goes back to the best law if ln(cost) + shortfall exceeds that one's by this much.
SETBACK = 0.5
# A test that is missed raises the weight of its penalty by this factor, up to its limit.
WEIGHT_GROWTH = 1.5
FIRST_WEIGHTS = (1.0, 0.2, 0.2)
# The margins come first, unless they are this far off: to chase them then would end all control.
LARGEST_WEIGHTS, OUT_OF_REACH, WEIGHTS_OUT_OF_REACH = (100.0, 4.0, 4.0), 0.2, 2.0


class GuidedState(NamedTuple):
    """The state of APG on a tracking plant."""

    classical: Classical
    """Stored, since a search need not find the same again on another machine."""
    descent: Descent
    severity: loop.Severity
    """That of the stress cases, from the last test: a coarser grid can miss a crossover."""
    weights: jax.Array
    """Of the penalties on the margins, the nominal cases and the stress cases."""
    misses: jax.Array
    """How often each case has lately been missed."""
    best: Params
    """The law that has done best in the tests, which is the policy."""
    best_departure: Params
    best_scores: jax.Array
    """Its shortfall, which is 0 if it passed, and its cost."""


class _Findings(NamedTuple):
    """What the frequency response and the trials say of a law."""

    clearances: jax.Array
    instability: jax.Array
    scores: Scores
    severity: loop.Severity


@dataclass(frozen=True, eq=False)
class _Problem:
    """What follows from the plant and the requirements, shared by all copies of an agent."""

    plant: DesignPlant
    trials: Trials

    @cached_property
    def classical(self) -> Classical:
        # The search needs real numbers, and a new thread is outside any trace that asks for it.
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(Classical.of, self.plant, self.trials, AIMED_CLEARANCE).result()


@dataclass(frozen=True)
class GuidedApg:
    """Tunes an LQG controller and a network that steers its reference model. See docs/apg.md."""

    settings: ApgSettings
    spaces: Spaces
    problem: _Problem | None = None
    """None for an agent that only acts, as that of a loaded policy. So is `trials`."""
    trials: Trials | None = None

    def for_environment(
        self, env: TrackingEnv, params: TrackingParams, requirements: Requirements
    ) -> Self:
        """Return the agent that designs for this plant, with the defaults under `requirements`."""
        plant = DesignPlant.of(env, params)
        if self.spaces.law not in (None, sizes := guided_sizes(plant)):
            raise InputError("the run that this one goes on from was designed for another plant")
        goals = Goals.of(requirements.over(self.default_requirements(env)), env, params.dt_s)
        check_stabilisable(env)
        trials = Trials.of(env, params, plant, goals, self.cost_weights)
        trials = replace(trials, learns_in_limit_cycles=self.settings.limit_cycle_gradients)
        return replace(
            self,
            spaces=replace(self.spaces, filter=None, law=sizes),
            problem=_Problem(plant, trials),
            trials=trials,
        )

    def with_env_params(self, params: TrackingParams) -> Self:
        """Return the agent that simulates with other parameters. Its margins stay the nominal's."""
        assert self.trials
        return replace(self, trials=replace(self.trials, params=params))

    def default_requirements(self, env: TrackingEnv) -> Requirements:
        """Return the settings' margins, with no steady-state error and no limit cycle."""
        settings = self.settings
        margins = (settings.gain_margin_db, settings.phase_margin_deg, settings.disk_margin_db)
        return usual_requirements(env, *margins, settings.overshoot_percent)

    @property
    def cost_weights(self) -> CostWeights:
        """The weights of the activity and of a step's tail, beside the error."""
        return CostWeights(self.settings.activity_weight, self.settings.settling_weight)

    @property
    def law(self) -> Law:
        """The policy's control law."""
        assert self.spaces.law
        return Law(self.spaces.law, self.spaces.action_size)

    def init(self, key: jax.Array, hyper: Hyper) -> tuple[GuidedState, None]:
        """Return `(state, None)`, whose policy is the classical design."""
        law, units = self.law, self.settings.steering_units
        departure = first_departure(key, law.sizes, law.inputs, units)
        if self.problem:
            classical = self.problem.classical
            best = GuidedDesign(self.problem.plant, *classical).params(departure)
        else:
            classical = Classical.zeros(law.sizes, law.inputs)
            shapes = param_shapes(law.sizes, law.inputs, self.spaces.flat_size, units)
            best = {name: jnp.zeros(shape, jnp.float32) for name, shape in shapes.items()}
        return GuidedState(
            jax.tree.map(jnp.array, classical),
            Descent.at(departure),
            loop.Severity(jnp.zeros(law.inputs), jnp.ones(())),
            jnp.array(FIRST_WEIGHTS),
            no_misses(),
            best,
            jax.tree.map(jnp.copy, departure),
            jnp.full(2, 1e9),
        ), None

    def initial_memory(self) -> Memory:
        """Return the policy's memory at trim: zeros."""
        return self.law.initial_memory()

    def policy_params(self, state: GuidedState) -> Params:
        """Return the parameters of the law that has done best in the tests."""
        return state.best

    def policy_step(
        self, params: Params, memory: Memory, observation: jax.Array
    ) -> tuple[Memory, jax.Array]:
        """Return the policy's next memory and its action. Leading axes are a batch."""
        return self.law.policy_step(params, memory, observation)

    def greedy(self, params: Params, observation: jax.Array) -> jax.Array:
        """Return the policy's action at an episode's first sample."""
        batch = observation.shape[:-1]
        memory = jax.tree.map(lambda leaf: jnp.zeros(batch + leaf.shape), self.initial_memory())
        return self.policy_step(params, memory, observation)[1]

    def act(
        self,
        state: GuidedState,
        carry: Memory,
        observation: jax.Array,
        key: jax.Array,
        ctx: Context,
    ) -> tuple[Memory, jax.Array, None]:
        """Return `(memory, action, None)` of the policy. It needs no exploration."""
        return *self.policy_step(state.best, carry, observation), None

    def update(
        self, state: GuidedState, batch: Batch, key: jax.Array, ctx: Context
    ) -> tuple[GuidedState, UpdateInfo]:
        """Take a gradient step through episodes of its own, and now and then test the result.

            ln(cost) + w₁ ln(1 + 10 Σ_ω max(0, 1.08 − margin / required)²) + w₂, w₃ · shortfalls

        The shortfalls are those of the nominal cases and of the stress cases. A slow observer adds
        to it. Of `batch` it takes only the number of environments, which is that of the episodes.
        """
        assert self.problem and self.trials
        plant, trials, count = self.problem.plant, self.trials, batch.observation.shape[1]
        design = GuidedDesign(plant, *state.classical)
        episodes_key, grid_key = jax.random.split(key)
        episodes = trials.drawn(episodes_key, TRAINING, count, state.misses)
        points, frequencies = _some_of_the_grid(grid_key, plant)

        def scored(params: Params, _: loop.Severity) -> Scores:
            return trials.scores(self.law, params, episodes, TRAINING, state.severity)

        def loss(departure: Params) -> tuple[jax.Array, Metrics]:
            clearances, instability, scores, _ = self._examined(
                design.params(departure), scored, points, frequencies
            )
            crowding = MARGIN_WEIGHT * jnp.sum(jnp.maximum(0, AIMED_CLEARANCE - clearances) ** 2)
            penalties = [jnp.log1p(crowding), scores.nominal_shortfall, scores.stress_shortfall]
            total = jnp.log(scores.cost) + state.weights @ jnp.stack(penalties)
            slowness = jnp.clip(
                1 - design.observer_decay(departure["feedback"]) / LEAST_DECAY, 0, 3
            )
            total += jnp.nan_to_num(slowness**2).mean()
            return total, {
                "loss": total,
                "tracking_error": scores.error,
                "margin_ratio": jnp.where(instability > 0, 0, clearances.min()),
            }

        with jax.default_matmul_precision("highest"):
            gradients, metrics = jax.grad(loss, has_aux=True)(state.descent.departure.params)
            descent = state.descent.stepped(gradients, metrics["margin_ratio"], ctx)
            state = state._replace(descent=descent)
            is_due = (ctx.updates == 0) | ((ctx.updates + 1) % UPDATES_PER_TEST == 0)
            state = when(is_due, self._tested, state)
        metrics = jax.tree.map(jnp.nan_to_num, metrics)
        simulated_steps = jnp.float32(episodes.noise[..., 0].size + is_due * trials.test_steps)
        return state, UpdateInfo(
            metrics
            | {
                "shortfall": state.best_scores[0],
                "trust": state.descent.trust,
                "simulated_steps": simulated_steps,
            }
        )

    def _examined(
        self,
        params: Params,
        scored: Callable[[Params, loop.Severity], Scores],
        points: Any = loop.EVERY,
        frequencies: Any = loop.EVERY,
    ) -> _Findings:
        """A law's margins and scores. An unstable reference model adds to the nominal shortfall."""
        assert self.problem
        plant, goals, states = self.problem.plant, self.problem.trials.goals, self.law.sizes.states
        matrix = params["matrix"]
        sensitivity = loop.input_sensitivity(plant, matrix, states, points, jnp, frequencies)
        clearances, severity = loop.margins(plant, sensitivity, goals, jnp, frequencies)
        instability = loop.instability(
            plant, jax.lax.stop_gradient(matrix), states, goals, points, jnp
        )
        scores = scored(params, severity)
        tremor = GUIDE_WEIGHT * loop.guide_instability(plant, self.law, params)
        return _Findings(
            clearances,
            instability,
            scores._replace(nominal_shortfall=scores.nominal_shortfall + tremor),
            severity,
        )

    def _tested(self, state: GuidedState) -> GuidedState:
        """Put the present law through every case, and keep it if it is the best so far."""
        assert self.problem and self.trials
        design = GuidedDesign(self.problem.plant, *state.classical)
        params = design.params(departure := state.descent.departure.params)
        tested = partial(self.trials.tested, self.law)
        clearances, instability, scores, severity = self._examined(params, tested)
        missing = jnp.maximum(0, PASSING_CLEARANCE - clearances.min()) + instability
        shortfalls = jnp.stack([3 * missing, scores.nominal_shortfall, scores.stress_shortfall])
        # To miss the margins at all counts for as much as to lose most of the cases.
        found = jnp.stack([shortfalls.sum() + jnp.minimum(30 * missing, 1), scores.cost])

        def rank(shortfall: jax.Array, cost: jax.Array) -> jax.Array:
            return jnp.log(cost) + 10 * shortfall + 10 * (shortfall > 0)

        is_finite = all_finite((found, params))
        best, best_departure, best_scores = select_rows(
            is_finite & (rank(*found) < rank(*state.best_scores)),
            (params, departure, found.astype(jnp.float32)),
            (state.best, state.best_departure, state.best_scores),
        )
        # Gradients through a limit cycle are noise, so learning would not find its way back. A
        # small dip in the margins is no such case.
        shortfall = shortfalls.sum() + jnp.minimum(3 * missing, 1)
        setback = jnp.log(scores.cost / best_scores[1]) + shortfall - best_scores[0]
        descent, severity, misses = select_rows(
            is_finite & (setback <= SETBACK),
            (state.descent, severity, with_misses(state.misses, scores)),
            (state.descent.back_at(best_departure), state.severity, state.misses),
        )
        weights = state.weights * jnp.where(shortfalls > 0, WEIGHT_GROWTH, WEIGHT_GROWTH**-0.5)
        largest = jnp.where(
            missing > OUT_OF_REACH, WEIGHTS_OUT_OF_REACH, jnp.array(LARGEST_WEIGHTS)
        )
        return state._replace(
            descent=descent.preconditioned(design),
            severity=severity,
            weights=jnp.clip(weights, jnp.array(FIRST_WEIGHTS), largest),
            misses=misses,
            best=best,
            best_departure=best_departure,
            best_scores=best_scores,
        )


def _some_of_the_grid(key: jax.Array, plant: DesignPlant) -> tuple[Any, jax.Array]:
    """Evenly spaced operating points and frequencies, from a random start."""
    total, last = len(plant.check_weights), len(plant.angles) - 1
    first_point, first_frequency = jax.random.randint(key, (2,), 0, np.array([total, FINENESS]))
    points: Any = np.arange(total)
    if total > POINTS_PER_UPDATE:
        points = (first_point + points[:POINTS_PER_UPDATE] * total // POINTS_PER_UPDATE) % total
        points = points.at[0].set(0)  # the delays are those at trim
    return points, jnp.minimum(first_frequency + np.arange(0, last + 1, FINENESS), last)
