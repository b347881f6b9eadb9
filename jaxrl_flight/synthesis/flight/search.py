"""Tune a classical flight controller: for its margins alone, or by flying its candidates too."""

import threading
from collections.abc import Callable
from functools import cache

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

FLIGHTS = 48
SHORTFALL_WEIGHT, MARGIN_COST = 3.0, 10.0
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
            lambda: trials.drawn(as_splitmix(jax.random.key(0)), FLIGHTS), briefly=True
        )
        self.script, family = draw(), Indi(loops)
        example = family.whole_params(family.bounds.mean(axis=1))

        def cost(params: Params, script: Script) -> jax.Array:
            scores = trials.scores(example | params, script)
            return scores.cost + SHORTFALL_WEIGHT * scores.shortfall

        self.program = jit_to_simulate(cost).lower(
            {name: example[name] for name in ("gains", "pace")}, self.script
        )
        self._compiled, self._compiling = cache(self.program.compile), threading.Lock()

    def best(
        self,
        family: FlightFamily,
        clearance: float,
        generations: int,
        each_generation: Callable[[], None],
    ) -> np.ndarray:
        """Return the best search vector whose margins are `clearance` times the goals."""

        def costs(vectors: np.ndarray) -> np.ndarray:
            each_generation()
            params = family.params(vectors)
            missing = clearance - least_clearance(
                self.loops, params["gains"], self.trials.goals.margins
            )
            with self._compiling:
                cost = self._compiled()
            flown = [
                cost({name: one[row] for name, one in params.items()}, self.script)
                if missing[row] < clearance
                else jnp.nan
                for row in range(len(vectors))
            ]
            return np.nan_to_num(flown, nan=search.FAILED / 2) + MARGIN_COST * np.maximum(
                0, missing
            )

        first = search.spread_over(family.bounds, common=0)
        return search.evolved(costs, family.bounds, first, generations)[0][0]
