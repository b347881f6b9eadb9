"""Tune a classical controller by simulating its candidates, with the actuators' limits."""

import threading
from collections.abc import Callable
from functools import cache, partial

import jax
import jax.numpy as jnp
import numpy as np

from envs_jax.prng import as_splitmix
from jaxrl_flight.compiling import jit_to_simulate
from jaxrl_flight.synthesis import loop, search
from jaxrl_flight.synthesis.law import Law, Params
from jaxrl_flight.synthesis.lqg import baseline_sizes
from jaxrl_flight.synthesis.pid import PidDesign
from jaxrl_flight.synthesis.plant import DesignPlant
from jaxrl_flight.synthesis.search import FAILED, POPULATION, Family
from jaxrl_flight.synthesis.simulation import Episodes
from jaxrl_flight.synthesis.trials import TEST, TRAINING, Trials, no_misses, with_misses

EPISODES = 48
FEEDBACK_GENERATIONS = 16
SHORTFALL_WEIGHT = 3.0
# The parameters in which candidates differ.
TUNED = ("matrix", "windup_decay")
SPAN = TEST._replace(length=TRAINING.length)


class SimulatedSearch:
    """Searches families of controllers on the same episodes. Threads may share it.

    Its one program is compiled when it is first needed.
    """

    def __init__(self, plant: DesignPlant, trials: Trials) -> None:
        self.plant, self.trials = plant, trials
        self.law = Law(baseline_sizes(plant), plant.counts[1])
        self._drawn = jit_to_simulate(
            lambda misses: trials.drawn(as_splitmix(jax.random.key(0)), SPAN, EPISODES, misses),
            briefly=True,
        )
        self.episodes = self._drawn(no_misses())
        family = PidDesign(plant)
        example = candidate_params(family, family.bounds.mean(axis=1))

        def cost(params: Params, severity: loop.Severity, episodes: Episodes) -> jax.Array:
            scores = trials.scores(self.law, example | params, episodes, SPAN, severity)
            return jnp.log(scores.cost) + SHORTFALL_WEIGHT * (
                scores.nominal_shortfall + scores.stress_shortfall
            )

        def missed(misses: jax.Array, params: Params, severity: loop.Severity) -> jax.Array:
            return with_misses(misses, trials.tested(self.law, example | params, severity))

        self._missed = jit_to_simulate(missed, briefly=True)
        batch = {
            name: jax.ShapeDtypeStruct((POPULATION, *example[name].shape), np.float32)
            for name in TUNED
        }
        self.program = jit_to_simulate(jax.vmap(cost, (0, 0, None))).lower(
            batch,
            loop.Severity(
                np.ones((POPULATION, plant.counts[1]), np.float32), np.ones(POPULATION, np.float32)
            ),
            self.episodes,
        )
        self._compiled, self._compiling = cache(self.program.compile), threading.Lock()

    def best(
        self,
        family: Family,
        clearance: float,
        generations: int,
        each_generation: Callable[[], None] = lambda: None,
        rounds: int = 1,
        margin_cost: float = search.MARGIN_COST,
    ) -> np.ndarray:
        """Return the best search vector whose margins are `clearance` times the goals.

        The generations are shared among `rounds`. Between those, the best candidate meets every
        case, and the ones that it misses take the place of others in the search's episodes.
        """
        plant, goals = self.plant.coarse, self.trials.goals
        states, points = self.law.sizes.states, plant.searched_points

        def designed(vectors: np.ndarray) -> tuple[Params, np.ndarray, loop.Severity]:
            params = family.params(vectors)
            sensitivity = loop.input_sensitivity(plant, params["matrix"], states, points, np)
            found = search.missing_margins(plant, params["matrix"], goals, clearance, sensitivity)
            return {name: np.float32(params[name]) for name in TUNED}, *found

        def costs(episodes: Episodes, vectors: np.ndarray) -> np.ndarray:
            each_generation()
            params, missing, severity = designed(vectors)
            with self._compiling:
                compiled = self._compiled()
            simulated = np.float64(compiled(params, severity, episodes))
            return np.nan_to_num(simulated, nan=FAILED / 2) + margin_cost * missing

        # On a hard plant, only a long search of the linear loop finds the margins. On an easy one
        # it ends at gains that the limits turn into a limit cycle, so most come from a short one.
        long, short = (
            search.search_feedback(family, goals, clearance, self.trials.weights.activity, count)
            for count in (FEEDBACK_GENERATIONS, 1)
        )
        share = POPULATION // 4
        population = np.vstack([long[:share], short[:-share]])
        episodes, misses, rounds = self.episodes, no_misses(), rounds_made(rounds, generations)
        for index, part in enumerate(np.array_split(range(generations), rounds), 1):
            population, found = search.evolved(
                partial(costs, episodes), family.bounds, population, len(part)
            )
            if index < rounds and found[0] < FAILED:
                params, _, severity = jax.tree.map(lambda leaf: leaf[0], designed(population[:1]))
                episodes = self._drawn(misses := self._missed(misses, params, severity))
        return population[0]


def rounds_made(rounds: int, generations: int) -> int:
    """Return how many of the rounds that were asked for a search of so many generations makes."""
    return max(1, min(rounds, generations // 4))


def candidate_params(family: Family, vector: np.ndarray) -> Params:
    """Return the law's parameters for one search vector, or none if it cannot be designed."""
    try:
        with np.errstate(all="ignore"):
            return {name: np.float32(one[0]) for name, one in family.params(vector[None]).items()}
    except np.linalg.LinAlgError:
        return {}
