"""APG on a tracking plant: a classical design, tuned by gradients until it meets requirements."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
import optax

from envs_jax import InputError
from envs_jax.prng import as_splitmix
from envs_jax.tracking.env import TrackingEnv, TrackingParams
from jaxrl_flight.agents.apg.spec import ApgSettings
from jaxrl_flight.agents.optimiser import Trainable
from jaxrl_flight.config.requirements import Requirements
from jaxrl_flight.pytrees import all_finite, select_rows, when
from jaxrl_flight.synthesis import loop
from jaxrl_flight.synthesis.goals import Goals, check_stabilisable, usual_requirements
from jaxrl_flight.synthesis.guided import Classical, GuidedDesign, first_departure, guided_sizes
from jaxrl_flight.synthesis.law import Law, Memory, Params, param_shapes
from jaxrl_flight.synthesis.plant import FINENESS, DesignPlant
from jaxrl_flight.synthesis.trials import TRAINING, CostWeights, Scores, Trials, no_misses, with_misses
from jaxrl_flight.types import Batch, Context, Hyper, Metrics, Spaces, UpdateInfo

# Margins as multiples of those required: what training aims for, and what a test accepts.
AIMED_CLEARANCE, PASSING_CLEARANCE = 1.08, 1.03
MARGIN_WEIGHT, GUIDE_WEIGHT = 10.0, 0.05
POINTS_PER_UPDATE = 12
FIRST_TRUST, TRUST_GROWTH = 0.2, 1.04
# A step is taken back if it leaves less than this share of the margins.
SAFE_SHARE = 0.8
UPDATES_PER_TEST = 25
# Learning goes back to the best law if ln(cost) + shortfall exceeds that one's by this much.
SETBACK = 0.5
# A test that is missed raises the weight of its penalty by this factor, up to its limit.
# The margins' is the highest: where not everything can be met, they come first.
WEIGHT_GROWTH, LARGEST_WEIGHTS = 1.4, (100.0, 8.0, 8.0)


class GuidedState(NamedTuple):
    """The state of APG on a tracking plant."""

    classical: Classical
    """Stored, since a search need not find the same again on another machine."""
    departure: Trainable
    preconditioner: jax.Array
    """Of the feedback's gradient. It is computed anew at each test."""
    last_safe: Params
    """The departure before the last step that left the loop stable, with most of its margins."""
    safe_clearance: jax.Array
    trust: jax.Array
    """A factor on the feedback's learning rate, which a step that has to be taken back halves."""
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
        points, entries = departure["feedback"].shape
        trainable = Trainable.create(departure, optax.adam(1.0, b1=0.8, b2=0.95))
        return GuidedState(
            jax.tree.map(jnp.array, classical),
            trainable,
            jnp.tile(jnp.eye(entries), (points, 1, 1)),
            jax.tree.map(jnp.copy, departure),
            jnp.zeros(()),
            jnp.float32(FIRST_TRUST),
            jnp.ones(3),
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

        The shortfalls are those of the nominal cases and of the stress cases. Of `batch` it takes
        only the number of environments, which is that of the episodes.
        """
        assert self.problem and self.trials
        plant, trials, count = self.problem.plant, self.trials, batch.observation.shape[1]
        design = GuidedDesign(plant, *state.classical)
        episodes_key, grid_key = jax.random.split(key)
        episodes = trials.drawn(episodes_key, TRAINING, count, state.misses)
        points, frequencies = _some_of_the_grid(grid_key, plant)

        def scored(params: Params, delays_steps: jax.Array) -> Scores:
            return trials.scores(self.law, params, episodes, TRAINING, delays_steps)

        def loss(departure: Params) -> tuple[jax.Array, Metrics]:
            clearances, instability, scores = self._examined(design.params(departure), scored, points, frequencies)
            crowding = MARGIN_WEIGHT * jnp.sum(jnp.maximum(0, AIMED_CLEARANCE - clearances) ** 2)
            penalties = [jnp.log1p(crowding), scores.nominal_shortfall, scores.stress_shortfall]
            total = jnp.log(scores.cost) + state.weights @ jnp.stack(penalties)
            return total, {
                "loss": total,
                "tracking_error": scores.error,
                "margin_ratio": jnp.where(instability > 0, 0, clearances.min()),
            }

        with jax.default_matmul_precision("highest"):
            gradients, metrics = jax.grad(loss, has_aux=True)(state.departure.params)
            whitened = jnp.matvec(state.preconditioner, gradients["feedback"])
            gradients["feedback"] = whitened + whitened.mean(
                axis=0
            )  # which keeps a schedule smooth
            # Each array has a clip of its own, so that a steep margin does not stall the network.
            clip = optax.clip_by_global_norm(ctx.hyper["max_gradient_norm"])
            gradients = {
                name: jnp.nan_to_num(clip.update(one, optax.EmptyState())[0])
                for name, one in gradients.items()
            }
            state = _stepped(state, gradients, metrics["margin_ratio"], ctx)
            is_due = (ctx.updates == 0) | ((ctx.updates + 1) % UPDATES_PER_TEST == 0)
            state = when(is_due, self._tested, state)
        metrics = jax.tree.map(jnp.nan_to_num, metrics)
        simulated_steps = jnp.float32(episodes.noise.shape[0] * episodes.noise.shape[1])
        return state, UpdateInfo(
            metrics
            | {
                "shortfall": state.best_scores[0],
                "trust": state.trust,
                "simulated_steps": simulated_steps,
            }
        )

    def _examined(
        self, params: Params, scored: Callable[[Params, jax.Array], Scores], points: Any = loop.EVERY, frequencies: Any = loop.EVERY
    ) -> _Findings:
        """A law's margins and scores. An unstable reference model adds to the nominal shortfall."""
        assert self.problem
        plant, goals, states = self.problem.plant, self.problem.trials.goals, self.law.sizes.states
        matrix = params["matrix"]
        sensitivity = loop.input_sensitivity(plant, matrix, states, points, jnp, frequencies)
        clearances, delays_steps = loop.margins(plant, sensitivity, goals, jnp, frequencies)
        instability = loop.instability(plant, jax.lax.stop_gradient(matrix), states, goals, points, jnp)
        scores = scored(params, delays_steps)
        tremor = GUIDE_WEIGHT * loop.guide_instability(plant, self.law, params)
        return _Findings(clearances, instability, scores._replace(nominal_shortfall=scores.nominal_shortfall + tremor))

    def _tested(self, state: GuidedState) -> GuidedState:
        """Put the present law through every case, and keep it if it is the best so far."""
        assert self.problem and self.trials
        design = GuidedDesign(self.problem.plant, *state.classical)
        params = design.params(state.departure.params)
        clearances, instability, scores = self._examined(params, partial(self.trials.tested, self.law))
        missing = jnp.maximum(0, PASSING_CLEARANCE - clearances.min()) + instability
        shortfalls = jnp.stack([30 * missing, scores.nominal_shortfall, scores.stress_shortfall])
        DEBUG(clearances.min(), shortfalls, scores, state)
        found = jnp.stack([shortfalls.sum(), scores.cost]).astype(jnp.float32)

        def rank(shortfall: jax.Array, cost: jax.Array) -> jax.Array:
            return jnp.log(cost) + 10 * shortfall + 10 * (shortfall > 0)

        is_finite, departure = all_finite((found, params)), state.departure.params
        best, best_departure, best_scores = select_rows(
            is_finite & (rank(*found) < rank(*state.best_scores)),
            (params, departure, found),
            (state.best, state.best_departure, state.best_scores),
        )
        # Gradients through a limit cycle are noise, so learning would not find its way back.
        is_astray = ~is_finite | (
            jnp.log(found[1] / best_scores[1]) + found[0] - best_scores[0] > SETBACK
        )
        departure, last_safe, trust = select_rows(
            is_astray,
            (best_departure, best_departure, jnp.minimum(state.trust, FIRST_TRUST)),
            (departure, state.last_safe, state.trust),
        )
        weights = state.weights * jnp.where(shortfalls > 0, WEIGHT_GROWTH, WEIGHT_GROWTH**-0.5)
        preconditioner = design.preconditioner(last_safe["feedback"])
        preconditioner = jnp.where(all_finite(preconditioner), preconditioner, state.preconditioner)
        return state._replace(
            departure=state.departure._replace(params=departure),
            preconditioner=preconditioner,
            last_safe=last_safe,
            trust=trust,
            misses=jnp.where(is_astray, state.misses, with_misses(state.misses, scores)),
            weights=jnp.clip(weights, 1, np.array(LARGEST_WEIGHTS, np.float32)),
            best=best,
            best_departure=best_departure,
            best_scores=best_scores,
        )


def DEBUG(*a): pass


def _some_of_the_grid(key: jax.Array, plant: DesignPlant) -> tuple[Any, jax.Array]:
    """Evenly spaced operating points and frequencies, from a random start."""
    total, last = len(plant.check_weights), len(plant.angles) - 1
    first_point, first_frequency = jax.random.randint(key, (2,), 0, np.array([total, FINENESS]))
    points: Any = np.arange(total)
    if total > POINTS_PER_UPDATE:
        points = (first_point + points[:POINTS_PER_UPDATE] * total // POINTS_PER_UPDATE) % total
        points = points.at[0].set(0)  # the delays are those at trim
    return points, jnp.minimum(first_frequency + np.arange(0, last + 1, FINENESS), last)


def _stepped(
    state: GuidedState, gradients: Params, clearance: jax.Array, ctx: Context
) -> GuidedState:
    """Take a step of Adam, or take the last one back. No gradient leads out of an unstable loop."""
    before = state.departure
    after = before.descend(gradients, ctx.hyper["learning_rate"], ctx)
    step = jnp.matvec(state.preconditioner, after.params["feedback"] - before.params["feedback"])
    # The first update only makes the first test, which gives the preconditioner.
    moved = {"feedback": before.params["feedback"] + (ctx.updates > 0) * state.trust * step}
    is_safe = clearance >= SAFE_SHARE * jnp.minimum(state.safe_clearance, 1)
    kept = (
        after._replace(params=after.params | moved),
        before.params,
        clearance,
        jnp.minimum(1, TRUST_GROWTH * state.trust),
    )
    # The bar sinks meanwhile, since it may have been set at other operating points.
    undone = (
        before._replace(params=state.last_safe),
        state.last_safe,
        0.9 * state.safe_clearance,
        state.trust / 2,
    )
    departure, last_safe, clearance, trust = select_rows(is_safe, kept, undone)
    return state._replace(
        departure=departure, last_safe=last_safe, safe_clearance=clearance, trust=trust
    )
