"""Simulate a law on its plant, differentiably, and score it: by its error and by its shortfalls."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from envs_jax.prng import as_splitmix
from envs_jax.tracking.arrays import floats
from envs_jax.tracking.disturbances import Fault, Load
from envs_jax.tracking.env import TrackingEnv, TrackingParams
from envs_jax.tracking.references import RandomReference
from jaxrl_flight.pytrees import select_rows
from jaxrl_flight.synthesis.cases import MAX_CASES, Cases, nominal_cases, stress_cases
from jaxrl_flight.synthesis.goals import Goals
from jaxrl_flight.synthesis.law import Law, Params
from jaxrl_flight.synthesis.loop import Severity
from jaxrl_flight.synthesis.metric_definitions import ACTIVITY_WEIGHT
from jaxrl_flight.synthesis.plant import DesignPlant, design_noise
from jaxrl_flight.synthesis.simulation import Episodes, Responses, simulate
from jaxrl_flight.types import PyTree

# An environment may discard its first action.
FIRST_STEP = 2
# As a share of the episode: from an offset in mid-episode to the time at which rest is judged.
RECOVERY = 6 / 16
# As a share of the episode: when a command that reverses does so.
REVERSAL = 3 / 16
# Of the scripted cases' errors, beside those of the task's own episodes.
SCRIPTED_WEIGHT = 0.05
# The activity at rest, in half-travels per response time, above which a command is chattering.
CHATTER = 0.02
# As a share of the largest command.
FINE_BAND = 0.004
TEST_EPISODES = 64
RINGING_ROOM = 8.0
# Of an output's nearness to its limit, beside the reference model's effort.
REACH_WEIGHT = 5.0
# The error's travel at the end, in largest commands per response time, that is a limit cycle.
SWINGING = 0.3
# A case that a test missed is drawn so much more often, by a count of misses that fades.
MISSED_WEIGHT, MISSES_KEPT = 4.0, 0.7


class Span(NamedTuple):
    """The length of a trial and of its end, as shares of an episode, and its strictness."""

    length: float
    end: float
    strictness: float
    """The share of each limit on an error that may be used. Others give up a tenth as much."""


TRAINING = Span(10 / 16, 2 / 16, 0.7)
# The report's steps come an eighth into the episode.
TEST = Span(14 / 16, 2 / 16, 0.85)


class CostWeights(NamedTuple):
    """The weights of what a design's cost has beside the mean |error|."""

    activity: float = ACTIVITY_WEIGHT
    """Of the mean |u̇|, in half-travels per response time."""
    settling: float = 0
    """Of the share of an episode that a nominal case spends outside `FINE_BAND`."""


class Scores(NamedTuple):
    """A law's cost, and by how much it misses its goals. Each shortfall is 0 if they are met."""

    cost: jax.Array
    error: jax.Array
    """The mean |error| in the task's own episodes, as a share of the largest command."""
    nominal_shortfall: jax.Array
    stress_shortfall: jax.Array
    missed: jax.Array
    """Whether each case falls short."""


def no_misses() -> jax.Array:
    """Return a first count of each case's misses, whose shape suits any plant."""
    return jnp.zeros(2 * MAX_CASES, jnp.float32)


def with_misses(misses: jax.Array, test: Scores) -> jax.Array:
    """Return the count of each case's misses after one more test."""
    return (MISSES_KEPT * misses).at[: len(test.missed)].add(test.missed)


@dataclass(frozen=True, eq=False)
class Trials:
    """The episodes on which a law is designed: those of its task, and scripted ones."""

    env: TrackingEnv
    params: TrackingParams
    goals: Goals
    weights: CostWeights
    plant: DesignPlant
    nominal_plants: PyTree
    noise: jax.Array
    nominal: Cases
    stress: Cases
    safe_reach: float
    """The share of its limit that an output may reach: most of the way from the largest command."""
    learns_in_limit_cycles: bool = False
    """Whether gradients pass through an episode that ends in a limit cycle."""

    @classmethod
    def of(
        cls,
        env: TrackingEnv,
        params: TrackingParams,
        plant: DesignPlant,
        goals: Goals,
        weights: CostWeights,
    ) -> Self:
        """Script the trials for these goals."""
        model = env.model
        return cls(
            env,
            params,
            goals,
            weights,
            plant,
            model.dynamics.sample(params.dt_s / params.substeps, model.lags_s, 0, 1, 0),
            floats(design_noise(env, params)),
            nominal_cases(env, plant, goals),
            stress_cases(env, plant, goals),
            0.8 + 0.2 * float(np.max(env.scales.commands / np.asarray(params.output_limit))),
        )

    def steps(self, span: Span) -> int:
        """Return the number of samples in a trial."""
        return max(2 * FIRST_STEP, round(span.length * self.plant.episode_steps))

    @property
    def test_steps(self) -> int:
        """The number of samples that `tested` simulates, in all its episodes."""
        return self.steps(TEST) * (TEST_EPISODES + len(self.nominal.point) + len(self.stress.point))

    def drawn(self, key: jax.Array, span: Span, count: int, misses: jax.Array) -> Episodes:
        """Draw `count` episodes: about half of the task, and the others from the cases."""
        key, nominal_key, stress_key = jax.random.split(key, 3)
        ends = np.cumsum([len(self.nominal.point), len(self.stress.point)])
        of_nominal, of_stress, _ = jnp.split(misses, ends)
        nominal = _some(nominal_key, self.nominal, of_nominal, max(1, round(count / 6)))
        stress = _some(stress_key, self.stress, of_stress, max(1, round(count / 3)))
        tasks = max(1, count - len(nominal.point) - len(stress.point))
        return self.with_cases(key, span, tasks, nominal, stress)

    def tested(self, law: Law, params: Params, severity: Severity) -> Scores:
        """Score a law on every case, and on episodes of the task that are always the same."""
        # Or XLA would work out much of this while compiling, far more slowly.
        seed, nominal, stress = jax.lax.optimization_barrier((0, self.nominal, self.stress))
        key = as_splitmix(jax.random.key(seed))
        episodes = self.with_cases(key, TEST, TEST_EPISODES, nominal, stress)
        return self.scores(law, params, episodes, TEST, severity)

    def with_cases(
        self, key: jax.Array, span: Span, tasks: int, nominal: Cases, stress: Cases
    ) -> Episodes:
        """Draw so many episodes of the task, and add these cases."""
        env, params, steps = self.env, self._task(span), self.steps(span)
        cases = jax.tree.map(lambda *parts: jnp.concatenate(parts), nominal, stress)
        count = tasks + len(cases.point)
        is_task: Any = np.arange(count) < tasks
        # Rows for the task's episodes, which are never chosen.
        padded = jax.tree.map(
            lambda leaf: jnp.pad(leaf, [(tasks, 0)] + [(0, 0)] * (leaf.ndim - 1)), cases
        )
        reset_key, noise_key = jax.random.split(key)
        _, drawn = jax.vmap(env.reset_env, (0, None))(jax.random.split(reset_key, count), params)

        calm = jax.tree.map(jnp.zeros_like, drawn.conditions)
        first = jnp.full(count, FIRST_STEP, jnp.float32)
        scripted = calm._replace(
            delay_steps=jax.tree.map(
                lambda least: jnp.full(count, least), params.disturbances.lowest.delay_steps
            ),
            fault=Fault(0 * first, 1 - padded.effect, padded.offset, 1 - padded.rate),
            load=calm.load and Load(first, padded.load * floats(env.model.load_sizes)),
        )
        fault = drawn.conditions.fault or jax.tree.map(jnp.zeros_like, scripted.fault)
        conditions = select_rows(is_task, drawn.conditions._replace(fault=fault), scripted)
        start = drawn.replace(conditions=conditions, plant=drawn.plant * is_task[:, None])

        times: Any = np.arange(1, steps + 1, dtype=np.int32)
        value = jax.vmap(jax.vmap(params.reference.value, (0, None, None)), (None, 0, None))
        stepped = (
            (times >= FIRST_STEP)[:, None, None] * padded.command * floats(env.scales.commands)
        )
        is_reversed = (times > REVERSAL * self.plant.episode_steps)[:, None] * padded.reverses
        stepped *= 1 - 2 * is_reversed[..., None]
        sources = 2 + len(self.noise)
        # Uniform noise of unit variance, which is far cheaper to draw.
        noise = jax.random.uniform(
            noise_key, (steps, count, sources), jnp.float32, -(3**0.5), 3**0.5
        )
        late = max(FIRST_STEP, steps - (span.end + RECOVERY) * self.plant.episode_steps)
        return Episodes(
            start=start,
            plants=self._plants(
                jnp.where(is_task, drawn.model_index, params.num_plants + padded.point)
            ),
            references=jnp.where(
                is_task[:, None], value(drawn.drawn_reference, times, params.dt_s), stepped
            ),
            noise=noise * is_task[:, None],
            gain=jnp.where(is_task[:, None], 1, padded.gain),
            delay=padded.delay,
            offset_step=jnp.where(padded.is_late > 0, late, first),
            cases=cases,
            is_stress=jnp.arange(len(cases.point)) >= len(nominal.point),
        )

    def scores(
        self, law: Law, params: Params, episodes: Episodes, span: Span, severity: Severity
    ) -> Scores:
        """Simulate the episodes under a law with these parameters, and score them."""
        episodes = _as_severe(episodes, jax.lax.stop_gradient(severity))
        task = self._task(TRAINING)
        responses = simulate(self.env, task, law, params, episodes, self.plant.step)
        ending = max(1, round(span.end * self.plant.episode_steps))
        cases, tasks = episodes.cases, len(responses.lost) - len(episodes.is_stress)
        responses, gentler = self._without_wild_gradients(responses, tasks, ending)
        errors, sent, states = responses.errors, responses.sent, responses.states
        # Means are over a whole episode, most of which is at rest.
        mean_errors = jnp.abs(errors).sum(axis=0) / self.plant.episode_steps
        activity = jnp.abs(sent).sum(axis=0) / (self.plant.step * self.plant.episode_steps)
        costs = mean_errors.mean(axis=1) + self.weights.activity * activity.mean(axis=1)
        cost = costs[:tasks].mean() + SCRIPTED_WEIGHT * costs[tasks:].mean()
        if self.weights.settling:
            outside = 1 - 1 / (1 + (errors[:, tasks:] / FINE_BAND) ** 2)
            shares = outside.sum(axis=0).mean(axis=1) / self.plant.episode_steps
            cost += self.weights.settling * shares.mean(where=~episodes.is_stress)

        strict, slightly = span.strictness, 1 - (1 - span.strictness) / 10
        errors, sizes = errors[:, tasks:], jnp.abs(errors[:, tasks:])
        since_step = np.arange(1 - FIRST_STEP, len(errors) + 1 - FIRST_STEP)[:, None, None]
        late_sizes = jnp.where(since_step + 1 >= slightly * cases.band_steps, sizes, 0)
        # A stressed loop may still ring, but its reference model must not.
        moves = responses.model_sent[-ending:, tasks:]
        moves = jnp.where(episodes.is_stress[:, None], moves, sent[-ending:, tasks:])
        chatter = jnp.abs(moves - moves.mean(axis=0)).mean(axis=0) / self.plant.step
        # So near its delay margin, a slow loop rings for long. If no limit acts, that will fade.
        only_rings = (cases.delay > 1).any(axis=1) & ~responses.is_limited[-ending:, tasks:].any(
            axis=0
        )
        rest_band = cases.rest_band * jnp.where(only_rings, RINGING_ROOM, 1)[:, None]
        excesses = [
            _excess((errors * jnp.sign(cases.command)).max(axis=0), strict * cases.overshoot),
            _excess(late_sizes.max(axis=0), strict * cases.band),
            _excess(sizes[-ending:].max(axis=0), strict * rest_band),
            5 * _excess(sizes.max(axis=0), slightly * cases.peak),
            10
            * _excess(
                jnp.abs(states[:, tasks:]).max(axis=0, initial=0),
                slightly * cases.state_limit[:, None],
            ),
            _excess(chatter, strict * CHATTER) / 10,
        ]
        shortfalls = jnp.log1p(sum(one.sum(axis=1) for one in excesses))
        shortfalls += gentler[tasks:]
        cost *= 1 + gentler[:tasks].sum() / tasks**0.5
        of_task = [(mean_errors, self.goals.mean_error), (activity, self.goals.activity)]
        in_task = sum(
            _excess(one[:tasks].mean(axis=0), strict * floats(np.minimum(most, 1e6))).sum()
            for one, most in of_task
        )
        nominal, stress = (
            jnp.sum(shortfalls * one) / one.sum()
            for one in (~episodes.is_stress, episodes.is_stress)
        )
        return Scores(
            cost,
            mean_errors[:tasks].mean(),
            nominal + jnp.log1p(in_task) / 4,
            stress,
            shortfalls > 0,
        )

    def _without_wild_gradients(
        self, responses: Responses, tasks: int, ending: int
    ) -> tuple[Responses, jax.Array]:
        """Cut the gradients of lost episodes and of limit cycles, which are noise.

        The second result is 0 for each episode, with a gradient that asks for a gentler manoeuvre.
        """
        errors, sent, _, states, effort, reach, is_limited, lost = responses
        travel = jnp.abs(jnp.diff(errors[-ending - 1 :], axis=0)).sum(axis=0).max(axis=1)
        swings = (travel > SWINGING * ending * self.plant.step) & is_limited[-ending:].any(axis=0)
        # The task's own commands may still be moving.
        swings &= (np.arange(len(lost)) >= tasks) & (not self.learns_in_limit_cycles)
        is_wild = lost | swings
        errors, sent, states = (
            jnp.where(is_wild[:, None], jax.lax.stop_gradient(one), one)
            for one in (errors, sent, states)
        )
        beyond = jnp.log(jnp.maximum(jnp.nan_to_num(reach).max(axis=0) / self.safe_reach, 1))
        # A stable plant that is lost has overshot, and an unstable one has run away.
        overshoots = jnp.where(lost, not self.plant.is_unstable, ~is_wild)
        gentler = is_wild * jnp.log(1e-6 + effort.sum(axis=0)) + REACH_WEIGHT * overshoots * beyond
        responses = responses._replace(errors=errors, sent=sent, states=states)
        return responses, gentler - jax.lax.stop_gradient(gentler)

    def _task(self, span: Span) -> TrackingParams:
        """The environment's parameters, with all of an episode's events brought into a trial."""
        params, disturbances = self.params, self.params.disturbances
        episode_s, highest = self.plant.episode_steps * params.dt_s, disturbances.highest
        reference = params.reference
        if isinstance(reference, RandomReference):
            starts_s = jnp.array([FIRST_STEP * params.dt_s, episode_s / 16], jnp.float32)
            reference = reference.replace(
                start_range_s=starts_s, width_range_s=reference.width_range_s / 2
            )
        sooner = 0.8 * span.length
        fault = highest.fault and highest.fault._replace(step=highest.fault.step * sooner)
        load = highest.load and highest.load._replace(step=highest.load.step * sooner)
        disturbances = disturbances.replace(
            highest=highest._replace(fault=fault, load=load), noise=self.noise
        )
        return params.replace(reference=reference, disturbances=disturbances)

    def _plants(self, indices: jax.Array) -> PyTree:
        if self.params.num_plants == 1 == len(self.env.model.points):
            return self.params.plants
        both = zip(*map(jax.tree.leaves, (self.params.plants, self.nominal_plants)), strict=True)
        leaves = [jnp.concatenate(pair)[indices][:, None] for pair in both]
        return jax.tree.unflatten(jax.tree.structure(self.params.plants), leaves)


def _some(key: jax.Array, cases: Cases, misses: jax.Array, count: int) -> Cases:
    """Cases of every kind, by stratified sampling, with more of those that were missed."""
    ends = jnp.cumsum(1 + MISSED_WEIGHT * misses)
    places = (jnp.arange(count) + jax.random.uniform(key, (count,))) * ends[-1] / count
    rows = jnp.sum(ends[:-1] <= places[:, None], axis=1)
    return jax.tree.map(lambda leaf: jnp.asarray(leaf)[rows], cases)


def _as_severe(episodes: Episodes, severity: Severity) -> Episodes:
    conditions = episodes.start.conditions
    fault: Any = conditions.fault
    is_stress = jnp.pad(episodes.is_stress, (len(episodes.gain) - len(episodes.is_stress), 0))
    effect = (1 - fault.lost_effect) ** jnp.where(is_stress, severity.share, 1)[:, None]
    conditions = conditions._replace(fault=fault._replace(lost_effect=1 - effect))
    return episodes._replace(
        start=episodes.start.replace(conditions=conditions),
        gain=episodes.gain**severity.share,
        delay=episodes.delay * severity.share * severity.delays_steps,
    )


def _excess(found: jax.Array, limit: Any) -> jax.Array:
    """By what share a limit is exceeded. A limit near 0 counts as a small one."""
    return jnp.maximum(0, found - jnp.maximum(limit, 1e-4)) / jnp.maximum(limit, 0.005)
