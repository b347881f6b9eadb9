"""Tune PID and LQG for the cost, the episodes and the requirements that `apg` designs for."""

import threading
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from typing import Any, NamedTuple, Self

import numpy as np

from envs_jax import InputError
from jaxrl_flight.config.requirements import Requirements
from jaxrl_flight.hooks import Designs
from jaxrl_flight.policy.controller import AgentController, PolicyParams
from jaxrl_flight.reports.suite import Subject
from jaxrl_flight.reports.threads import stop_if_abandoned
from jaxrl_flight.runs.playing import config_as_trained
from jaxrl_flight.suites.tracking import stored_searches
from jaxrl_flight.suites.tracking.simulation import ControlLaw
from jaxrl_flight.suites.tracking.stored_searches import Found
from jaxrl_flight.synthesis.goals import Goals, usual_requirements
from jaxrl_flight.synthesis.lqg import LqgDesign
from jaxrl_flight.synthesis.pid import PidDesign
from jaxrl_flight.synthesis.plant import DesignPlant
from jaxrl_flight.synthesis.search import POPULATION, Family
from jaxrl_flight.synthesis.simulated_search import SimulatedSearch, candidate_params, rounds_made
from jaxrl_flight.synthesis.trials import CostWeights, Trials
from jaxrl_flight.training.environments import TracedEnv, open_traced

# The margins, as a multiple of those required. It allows for the grid of frequencies.
CLEARANCE = 1.02
ROUNDS = 3
USUAL_WEIGHTS = CostWeights()

DESIGNS: dict[str, Callable[[DesignPlant], Family]] = {"PID": PidDesign, "LQR": LqgDesign}


class BaselineFailed(Exception):
    """Raised when a baseline controller cannot be designed or tuned for the plant."""


class TunedBaseline(NamedTuple):
    """A baseline controller, such as a PID, with the best gains that tuning found."""

    law: ControlLaw
    env_steps: int
    """The environment steps that the search took."""
    description: str
    gains: dict[str, np.ndarray]
    """Its gains at trim, by their usual names."""


class Tuner:
    """Tunes baselines for a tracking environment, all on the same episodes.

    `requirements` lie over 6 dB and 45°. Each search takes `generations` of differential evolution.
    Its result is stored in the user's cache, so the same search is never made twice. Threads may
    share a tuner.
    """

    def __init__(
        self,
        traced: TracedEnv,
        requirements: Requirements,
        generations: int,
        weights: CostWeights = USUAL_WEIGHTS,
    ) -> None:
        self._spaces, self._generations = traced.spaces, generations
        self._preparing = threading.Lock()
        self._search = cache(partial(_search, traced.env, traced.params, requirements, weights))

    @classmethod
    def beside(
        cls, subject: Subject, traced: TracedEnv, requirements: Requirements, generations: int
    ) -> Self:
        """Return the tuner of a subject's baselines, for the cost that its agent designs for."""
        agent = subject.run.controller.agent
        weights = agent.cost_weights if isinstance(agent, Designs) else ()
        return cls(traced, requirements, generations, CostWeights(*weights))

    def tune(self, make_family: Callable[[DesignPlant], Family]) -> TunedBaseline:
        """Search a family of controllers, such as `LqgDesign`, and return the best.

        A candidate whose gains cannot be computed ranks last.

        Raises:
            BaselineFailed: The plant has no design model, the family cannot be designed for it,
                or no candidate has gains.
        """
        with self._preparing:
            search = self._search()
        plant = search.plant
        try:
            family = make_family(plant)
        except np.linalg.LinAlgError as error:
            raise BaselineFailed(f"its design failed: {error}") from error

        def searched() -> Found:
            best = search.best(family, CLEARANCE, self._generations, stop_if_abandoned, ROUNDS)
            return Found(best.tolist(), self._generations + rounds_made(ROUNDS, self._generations))

        # The program has the plant and the law, and one candidate stands for the family.
        first = candidate_params(family, family.bounds.mean(axis=1))
        problem = (search.program.as_text(), search.episodes, search.trials.goals, plant.responses)
        found = stored_searches.recalled_or_made(
            (problem, first, family.bounds, self._generations), searched
        )
        vector = np.array(found.vector)
        params = candidate_params(family, vector)
        if not (params and all(np.isfinite(one).all() for one in params.values())):
            raise BaselineFailed("no candidate has finite gains")
        agent: Any = search.law
        controller = AgentController(agent, replace(self._spaces, filter=None, law=agent.sizes))
        env_steps = found.generations * POPULATION * search.episodes.noise[..., 0].size
        description = family.description + (
            ", scheduled on the outputs" if agent.sizes.points > 1 else ""
        )
        law = ControlLaw(controller, PolicyParams(params, None))
        return TunedBaseline(law, env_steps, description, family.gains(vector))


def training_task(subject: Subject) -> TracedEnv:
    """Return the environment that the subject's baselines are tuned in: the one it trained in.

    The baselines, like the agent, know nothing of a change that is made for a test.
    """
    trained = config_as_trained(subject.run.config, subject.config)
    return subject.traced if trained.env == subject.config.env else open_traced(trained)


def _search(
    env: Any, params: Any, requirements: Requirements, weights: CostWeights
) -> SimulatedSearch:
    try:
        plant = DesignPlant.of(env, params)
    except InputError as error:
        raise BaselineFailed(str(error)) from error
    goals = Goals.of(requirements.over(usual_requirements(env)), env, params.dt_s)
    return SimulatedSearch(plant, Trials.of(env, params, plant, goals, weights))
