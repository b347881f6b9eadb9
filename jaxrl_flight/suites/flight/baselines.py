"""Tune INDI and LQI on the flights, the cost and the requirements that `apg` designs for."""

from dataclasses import replace
from typing import Any, NamedTuple, Self

import jax
import numpy as np

from jaxrl_flight.config.requirements import Requirements
from jaxrl_flight.hooks import Designs
from jaxrl_flight.policy.controller import AgentController, PolicyParams
from jaxrl_flight.reports.suite import Subject
from jaxrl_flight.reports.threads import stop_if_abandoned
from jaxrl_flight.suites.tracking import stored_searches
from jaxrl_flight.suites.tracking.baselines import training_task
from jaxrl_flight.suites.tracking.stored_searches import Found
from jaxrl_flight.synthesis.flight.classical import FlightFamily, Indi, Lqi
from jaxrl_flight.synthesis.flight.law import FlightLaw
from jaxrl_flight.synthesis.flight.loops import FlightLoops
from jaxrl_flight.synthesis.flight.requirements import FlightGoals
from jaxrl_flight.synthesis.flight.search import FlightSearch
from jaxrl_flight.synthesis.flight.trials import FlightTrials
from jaxrl_flight.synthesis.metric_definitions import ACTIVITY_WEIGHT
from jaxrl_flight.training.environments import TracedEnv

FAMILIES: dict[str, type[FlightFamily]] = {"INDI": Indi, "LQI": Lqi}
# The margins, as a multiple of those required. It allows for the points between the design's.
CLEARANCE = 1.05


class TunedFlightLaw(NamedTuple):
    """A baseline with the best gains that its search found."""

    params: PolicyParams
    description: str
    entries: dict[str, list[float]]
    """Those of its search vector that set its gains, by name."""


class FlightTuner:
    """Tunes baselines by differential evolution. Results are kept in the user's cache."""

    def __init__(
        self, traced: TracedEnv, requirements: Requirements, activity_weight: float
    ) -> None:
        env, params = traced.env, traced.params
        goals = FlightGoals.of(requirements, params.dt_s)
        self._search = FlightSearch(
            FlightLoops.of(env, params), FlightTrials(env, params, goals, activity_weight)
        )
        law: Any = FlightLaw(env.num_actions)
        self.controller = AgentController(law, replace(traced.spaces, filter=None))

    @classmethod
    def beside(cls, subject: Subject, requirements: Requirements) -> Self:
        """Return the tuner of a subject's baselines, in the environment that it trained in."""
        agent = subject.run.controller.agent
        weight = agent.cost_weights[0] if isinstance(agent, Designs) else ACTIVITY_WEIGHT
        return cls(training_task(subject), requirements, weight)

    def tune(self, label: str, generations: int) -> TunedFlightLaw:
        """Search the family of `FAMILIES` that has this label."""
        search = self._search
        family = FAMILIES[label](search.loops)

        def searched() -> Found:
            return Found(
                search.best(family, CLEARANCE, generations, stop_if_abandoned).tolist(), generations
            )

        # The program has the aircraft and the law, and one candidate stands for the family.
        first = family.whole_params(family.bounds.mean(axis=1))
        problem = (
            search.program.as_text(),
            search.scripts,
            search.trials.goals,
            search.loops.responses,
        )
        vector = np.array(
            stored_searches.recalled_or_made(
                (problem, first, family.bounds, generations), searched
            ).vector
        )
        entries = jax.tree.map(np.ndarray.tolist, family.named(vector))
        return TunedFlightLaw(
            PolicyParams(family.whole_params(vector), None), family.description, entries
        )
