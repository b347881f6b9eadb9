"""Tune PID and LQR for the return of the very task that the agent trained on."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import jax
import numpy as np
import scipy.optimize
import scipy.stats

from envs_jax.tracking.plant import floats
from jaxrl_flight.evaluation.tracking.flights import Pilot, Task
from jaxrl_flight.evaluation.tracking.lqr import LqrDesign
from jaxrl_flight.evaluation.tracking.pid import PidDesign
from jaxrl_flight.types import PyTree

POPULATION, EPISODES = 48, 48


class Design(Protocol):
    @property
    def controller(self) -> Any: ...

    @property
    def bounds(self) -> Sequence[Any]: ...

    def gains(self, vector: np.ndarray) -> PyTree: ...


DESIGNS: dict[str, Callable[[Task], Design]] = {"PID": PidDesign, "LQR": LqrDesign}


class Tuned(NamedTuple):
    pilot: Pilot
    env_steps: int
    """What the search took."""


def tune(design: Design, task: Task, generations: int) -> Tuned:
    """By differential evolution. Every candidate meets the same episodes."""
    keys = jax.random.split(jax.random.key(0), EPISODES)

    @jax.jit
    @jax.vmap
    def mean_return(gains: PyTree) -> jax.Array:
        pilot = Pilot(design.controller, gains)
        return jax.vmap(lambda key: task.fly(pilot, key).reward.sum())(keys).mean()

    def costs(vectors: np.ndarray) -> np.ndarray:
        gains = jax.tree.map(lambda *ones: floats(ones), *map(design.gains, vectors.T))
        return np.nan_to_num(-np.array(mean_return(gains), float), nan=np.inf)

    random = np.random.default_rng(0)
    first = scipy.stats.qmc.LatinHypercube(len(design.bounds), rng=random).random(POPULATION)
    best = scipy.optimize.differential_evolution(
        costs,
        design.bounds,
        maxiter=generations,
        init=scipy.stats.qmc.scale(first, *np.transpose(design.bounds)),
        tol=0,
        polish=False,
        vectorized=True,
        updating="deferred",
        rng=random,
    )
    gains = jax.tree.map(np.float32, design.gains(best.x))
    return Tuned(
        Pilot(design.controller, gains), (best.nit + 1) * POPULATION * EPISODES * task.steps
    )
