"""The requirements that an aircraft's controller is designed for and judged by."""

from typing import NamedTuple, Self

import numpy as np

from envs_jax.aircraft.env import OUTPUT_LABELS
from envs_jax.aircraft.sampled import LOOPS
from jaxrl_flight.config.requirements import Requirements
from jaxrl_flight.synthesis.goals import Goals

# MIL-F-9490D's attitude hold and sideslip in turns, in degrees. The airspeed gives way to those.
STATIC_ERRORS, SIDESLIP_DEG = (0.5, 1.0, 2.0, 1000.0), 2.0


def usual_flight_requirements(
    gain_db: float = 6, phase_deg: float = 45, disk_db: float = 3
) -> Requirements:
    """Return these margins, with attitude held after large steps and no loss of control."""
    return Requirements(
        min_gain_margin_db=(gain_db,),
        min_phase_margin_deg=(phase_deg,),
        min_disk_margin_db=(disk_db,),
        max_static_error=STATIC_ERRORS,
        max_sideslip_deg=(SIDESLIP_DEG,),
        max_failure_percent=(0.0,),
    )


class FlightGoals(NamedTuple):
    """What a design works towards."""

    margins: Goals
    static_error: np.ndarray
    """Of each output after a large step, in degrees and knots."""
    sideslip_deg: float

    @classmethod
    def of(cls, requirements: Requirements, dt_s: float) -> Self:
        """Convert requirements, over the usual ones, for a sample time."""
        requirements.check_fits_flight_report()
        limits = requirements.over(usual_flight_requirements()).limits
        static_error = np.maximum(np.resize(limits["max_static_error"], len(OUTPUT_LABELS)), 1e-3)
        margins = Goals.of_margins(limits, len(LOOPS), dt_s)
        return cls(margins, static_error, max(limits["max_sideslip_deg"][0], 1e-3))
