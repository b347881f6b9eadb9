"""Put a run's policies and the tuned baselines through every test."""

from collections.abc import Mapping
from typing import NamedTuple, Self

import jax
import numpy as np

from jaxrl_flight.evaluation.tracking.campaign import Campaign, Outcome
from jaxrl_flight.evaluation.tracking.flights import Flight, Pilot, Task
from jaxrl_flight.evaluation.tracking.stability import LoopMargins, Stability
from jaxrl_flight.evaluation.tracking.steps import Steps, Worst


class Record(NamedTuple):
    """One controller's."""

    steps: Worst
    after_faults: dict[str, np.ndarray]
    loops: list[LoopMargins]
    campaign: Outcome


class Evidence(NamedTuple):
    campaign: Campaign
    records: dict[str, Record]
    step_flights: dict[str, Flight]
    """Of the first policy and the baselines, as the next."""
    worst_flights: dict[str, Flight]
    """In the flight in which that policy did worst."""

    @classmethod
    def gather(
        cls,
        task: Task,
        campaign: Campaign,
        policies: Mapping[str, Pilot],
        baselines: Mapping[str, Pilot],
    ) -> Self:
        steps, stability, (first, *others) = Steps(task), Stability(task), policies
        shown = {first: policies[first], **baselines}
        outcomes = campaign.fly(shown)
        for label in others:
            outcomes |= campaign.fly({label: policies[label]})
        records = {
            label: Record(
                steps.worst(steps.fly(pilot)),
                steps.static_errors_after_faults(pilot),
                stability.of(pilot),
                outcomes[label],
            )
            for label, pilot in {**policies, **baselines}.items()
        }
        flights = outcomes[first].flights
        errors = (flights.mean_error / task.env.scales.commands).mean(axis=1)
        worst, fly = np.lexsort((errors, flights.lost))[-1], jax.jit(campaign.flight)
        return cls(
            campaign,
            records,
            {label: steps.fly(pilot) for label, pilot in shown.items()},
            {label: jax.device_get(fly(pilot, worst)) for label, pilot in shown.items()},
        )
