"""Settings of the `climb` environment."""

from dataclasses import dataclass
from typing import Annotated

from pydantic import Field

from envs_jax.settings.checking import Settings, StepLimit


@dataclass(frozen=True, kw_only=True)
class ClimbSettings(Settings):
    """Climb as steeply as a light aircraft can, in gusts that may stall it."""

    turbulence_m_per_s: Annotated[float, Field(ge=0, le=6)] = 2.0
    """The standard deviation of the gusts, along the flight path and across it."""
    max_steps: StepLimit = 80
    """The time limit, in steps of 0.25 s."""
