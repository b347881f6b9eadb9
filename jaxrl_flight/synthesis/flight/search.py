"""Tune a classical flight controller: for its margins alone, or by flying its candidates too."""

import threading
from collections.abc import Callable
from functools import cache, partial

import jax
import jax.numpy as jnp
import numpy as np

from envs_jax.prng import as_splitmix
from jaxrl_flight.compiling import jit_to_simulate
from jaxrl_flight.synthesis import search
from jaxrl_flight.synthesis.flight.classical import PACE_ENTRIES, FlightFamily, Indi, Lqi
from jaxrl_flight.synthesis.flight.flights import Script
from jaxrl_flight.synthesis.flight.law import Params
from jaxrl_flight.synthesis.flight.loops import FlightLoops
from jaxrl_flight.synthesis.flight.trials import FlightTrials
from jaxrl_flight.synthesis.goals import Goals

FLIGHTS, SCRIPTS, ROUNDS = 48, 6, 4
SHORTFALL_WEIGHT, MARGIN_COST = 5.0, 10.0
# Factors on the middle bandwidths of an LQI, from which `apg` may start.
FIRST_BANDWIDTHS = (1.3, 1.0, 0.75, 0.55, 0.4)


def least_clearance(loops: FlightLoops, gains: np.ndarray, goals: Goals) -> np.ndarray:
    """Return each candidate's least margin over that required, or below 0 if it is unstable."""
    with np.errstate(all="ignore"):
        instability = np.nan_to_num(loops.instability(gains, np), nan=search.FAILED)
        found = np.nan_to_num(loops.clearances(np.nan_to_num(gains), goals, np).min(axis=(1, 2, 3)))
    return np.where(instability > 0, -instability, found)


def first_design(loops: FlightLoops, goals: Goals, clearance: float) -> Params:
    """Return the fastest of a few LQIs with `clearance` times the margins, or the nearest."""
    family = Lqi(loops)
    vectors = np.tile(family.bounds.mean(axis=1), (len(FIRST_BANDWIDTHS), 1))
    vectors[:, -PACE_ENTRIES:] = 0
    vectors[:, :3] += np.log(FIRST_BANDWIDTHS)[:, None]
    found = least_clearance(loops, family.params(vectors)["gains"], goals)
    if found.max() < clearance / 2:
        # Flight controls with dynamics of their own are far from the LQI's rigid body.
        vectors, costs = search.evolved(
            lambda each: (
                -np.minimum(least_clearance(loops, family.params(each)["gains"], goals), clearance)
            ),
            family.bounds,
            search.spread_over(family.bounds, len(family.bounds)),
            generations=12,
        )
        found = -costs
    return family.whole_params(vectors[np.minimum(found, clearance).argmax()])


class FlightSearch:
    """Searches families of controllers on the same flights. Threads may share it."""

    def __init__(self, loops: FlightLoops, trials: FlightTrials) -> None:
        self.loops, self.trials = loops, trials
        draw = jit_to_simulate(
            lambda seed: trials.drawn(as_splitmix(jax.random.key(seed)), FLIGHTS), briefly=True
        )
        self.scripts, family = [draw(seed) for seed in range(SCRIPTS)], Indi(loops)
        example = family.whole_params(family.bounds.mean(axis=1))

        def scores(params: Params, script: Script) -> jax.Array:
            found = trials.scores(example | params, script)
            return jnp.stack([found.cost, SHORTFALL_WEIGHT * found.shortfall])

        tuned = {name: example[name] for name in ("gains", "pace")}
        self.program = jit_to_simulate(scores).lower(tuned, self.scripts[0])
        self._compiled, self._compiling = cache(self.program.compile), threading.Lock()

    def best(
        self,
        family: FlightFamily,
        clearance: float,
        generations: int,
        each_generation: Callable[[], None],
    ) -> np.ndarray:
        """Return the best search vector whose margins are `clearance` times the goals.

        Each round flies the script whose steps the best candidate so far misses most. The last
        candidates fly them all.
        """

        def flown(scripts: list[Script], vectors: np.ndarray) -> np.ndarray:
            """[candidate, script, 2]: the cost with any missing margins, and the shortfall."""
            each_generation()
            params = family.params(vectors)
            found = least_clearance(self.loops, params["gains"], self.trials.goals.margins)
            with self._compiling:
                compiled = self._compiled()
            scores = np.full((len(vectors), len(scripts), 2), np.nan)
            for row in np.flatnonzero(found > 0):
                scores[row] = [
                    compiled({name: one[row] for name, one in params.items()}, script)
                    for script in scripts
                ]
            missing = MARGIN_COST * np.maximum(0, clearance - found)
            return np.nan_to_num(scores, nan=search.FAILED / 4) + np.multiply.outer(
                missing, [[1, 0]]
            )

        def costs(script: Script, vectors: np.ndarray) -> np.ndarray:
            return flown([script], vectors).sum(axis=(1, 2))

        population, script = search.spread_over(family.bounds, common=0), self.scripts[0]
        for part in np.array_split(range(generations), min(ROUNDS, generations)):
            population, _ = search.evolved(
                partial(costs, script), family.bounds, population, len(part)
            )
            script = self.scripts[flown(self.scripts, population[:1])[0, :, 1].argmax()]
        return population[flown(self.scripts, population).sum(axis=(1, 2)).argmin()]
