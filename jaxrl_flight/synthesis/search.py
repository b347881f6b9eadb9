"""Search a family of classical controllers by differential evolution."""

from collections.abc import Callable
from contextlib import suppress
from typing import Protocol

import numpy as np
import scipy

from jaxrl_flight.synthesis import loop
from jaxrl_flight.synthesis.goals import Goals
from jaxrl_flight.synthesis.law import Params
from jaxrl_flight.synthesis.lqg import baseline_sizes
from jaxrl_flight.synthesis.plant import DesignPlant

POPULATION = 32
# Beside the logarithm of the error, what it would cost to miss the margins altogether.
MARGIN_COST = 20.0
FAILED = 1e3
# The step at an input, as a share of travel, that stands for disturbances and model errors.
INPUT_STEP = 0.1


class Family(Protocol):
    """A family of classical controllers, which maps a search vector to a law's parameters."""

    @property
    def plant(self) -> DesignPlant:
        """The plant that they are designed for."""

    @property
    def description(self) -> str:
        """A few words for a report."""

    @property
    def feedback_bounds(self) -> np.ndarray:
        """[entry, 2]: the bounds of the first entries, which are all that the margins depend on."""

    @property
    def bounds(self) -> np.ndarray:
        """Those of all entries."""

    def params(self, vectors: np.ndarray) -> Params:
        """Return the law's parameters for each row of `vectors`, along a leading axis."""

    def gains(self, vector: np.ndarray) -> dict[str, np.ndarray]:
        """Return one candidate's gains at trim, by their usual names."""


def evolved(
    costs: Callable[[np.ndarray], np.ndarray],
    bounds: np.ndarray,
    first: np.ndarray,
    generations: int,
) -> tuple[np.ndarray, np.ndarray]:
    """Evolve the rows of `first`, and return the last population and its costs, the best first.

    A candidate for which `costs` raises a numerical error, or gives NaN, ranks last.
    """

    def usable(vectors: np.ndarray) -> np.ndarray:
        with np.errstate(all="ignore"), suppress(np.linalg.LinAlgError):
            return np.nan_to_num(costs(vectors), nan=FAILED, posinf=FAILED)
        # One candidate is enough for that. Repeats keep the batch's size, and so its program.
        if not np.ptp(vectors, axis=0).any():
            return np.full(len(vectors), FAILED)
        return np.array([usable(np.tile(one, (len(vectors), 1)))[0] for one in vectors])

    found = scipy.optimize.differential_evolution(
        lambda columns: usable(columns.T),
        bounds,
        strategy="currenttobest1bin",
        maxiter=generations,
        mutation=(0.4, 0.9),
        recombination=0.9,
        init=first,
        tol=0,
        polish=False,
        vectorized=True,
        updating="deferred",
        rng=np.random.default_rng(0),
    )
    order = np.argsort(found.population_energies)
    return found.population[order], found.population_energies[order]


def spread_over(bounds: np.ndarray, common: int) -> np.ndarray:
    """Return a first population. All but the first `common` entries start near their middles."""
    random = np.random.default_rng(0)
    strata = random.permuted(np.tile(np.arange(POPULATION), (len(bounds), 1)), axis=1).T
    places = (strata + random.random(strata.shape)) / POPULATION - 0.5
    places[:, common:] *= 0.5
    return bounds.mean(axis=1) + places * np.ptp(bounds, axis=1)


def search_feedback(
    family: Family, goals: Goals, clearance: float, activity_weight: float, generations: int
) -> np.ndarray:
    """Search in the frequency domain for feedback that has the margins and rejects disturbances.

    Returns whole search vectors, the best first. The margins are to be `clearance` times the goals.
    """
    plant, count = family.plant.coarse, len(family.feedback_bounds)
    first = spread_over(family.bounds, common=6)

    def costs(vectors: np.ndarray) -> np.ndarray:
        whole = np.hstack([vectors, np.tile(first[0, count:], (len(vectors), 1))])
        return _feedback_costs(
            plant, family.params(whole)["matrix"], goals, clearance, activity_weight
        )

    found, _ = evolved(costs, family.feedback_bounds, first[:, :count], generations)
    return np.hstack([found, first[:, count:]])


def _feedback_costs(
    plant: DesignPlant, matrix: np.ndarray, goals: Goals, clearance: float, activity_weight: float
) -> np.ndarray:
    _, inputs, readings, outputs = plant.counts
    states, points = baseline_sizes(plant).states, plant.searched_points
    noise = np.vstack([np.eye(readings), plant.of_readings]) * plant.noise
    signals = np.concatenate(
        [plant.responses, np.broadcast_to(noise, (*plant.responses.shape[:2], *noise.shape))],
        axis=-1,
    )
    commands = loop.command_response(plant, matrix, states, signals, points, np)
    sensitivity = np.linalg.inv(np.eye(inputs) - commands[..., :inputs])
    commands, pushes = sensitivity @ commands, plant.responses.shape[-1]
    difference = (1 - np.exp(-1j * plant.angles))[:, None, None]
    of_outputs = plant.responses[points, :, readings:]
    errors = (of_outputs + of_outputs[..., :inputs] @ commands[..., :pushes]) / difference
    errors[..., :inputs] *= INPUT_STEP

    def root_sum_of_squares(response: np.ndarray) -> np.ndarray:
        power = (np.abs(response) ** 2).sum(axis=(-2, -1)).mean(axis=1)
        return np.sqrt(np.trapezoid(power, plant.angles) / np.pi)

    error = root_sum_of_squares(errors) * np.sqrt(plant.step / outputs) / 5
    activity = (
        root_sum_of_squares(difference * commands[..., pushes:]) / plant.step / np.sqrt(inputs)
    )
    missing, _ = missing_margins(plant, matrix, goals, clearance, sensitivity)
    return (
        np.log(error + activity_weight * activity) * (missing < clearance) + MARGIN_COST * missing
    )


def missing_margins(
    plant: DesignPlant, matrix: np.ndarray, goals: Goals, clearance: float, sensitivity: np.ndarray
) -> tuple[np.ndarray, loop.Severity]:
    """Return how far each baseline's margins are below `clearance`, and its cases' severity.

    It is further if the loop is unstable. `sensitivity` is that at the plant's `searched_points`.
    """
    clearances, severity = loop.margins(plant, sensitivity, goals, np)
    states, least = baseline_sizes(plant).states, clearances.min(axis=(1, 2, 3))
    matrix = matrix.astype(np.float32)  # twice as quick, and as exact as `apg`'s own check
    unstable = loop.instability(plant, matrix, states, goals, plant.searched_points, np)
    missing = np.where(unstable > 0, clearance + unstable, np.maximum(0, clearance - least))
    return missing, severity
