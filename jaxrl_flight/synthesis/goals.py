"""Requirements in the units of a design."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import numpy as np

from envs_jax import InputError
from envs_jax.tracking.env import TrackingEnv
from jaxrl_flight.config.requirements import Requirements
from jaxrl_flight.synthesis.bounds import ruled_out

# What counts as no steady-state error, as a share of the largest command.
NO_ERROR = 0.005
# The share of the gain margin at which a loop must still come to rest: 1.9 of 2.
RESTING_GAIN = 0.953
# A margin that nothing asks for still needs a size, for the loop to be stable at all.
LEAST_GAIN_DB, LEAST_PHASE_DEG = 1.0, 5.0
# A requirement that no controller can meet is eased to the plant's bound, and by this factor more.
BOUND_ROOM = 1.5


def usual_requirements(
    env: TrackingEnv,
    gain_db: float = 6,
    phase_deg: float = 45,
    disk_db: float = 3,
    overshoot_percent: float | None = None,
) -> Requirements:
    """Return these margins, with no steady-state error, no limit cycle and no state off limits."""
    model = env.model
    largest = env.scales.commands * [one.per_model_unit for one in model.outputs]
    return Requirements(
        min_gain_margin_db=(gain_db,),
        min_phase_margin_deg=(phase_deg,),
        min_disk_margin_db=(disk_db,) if len(model.inputs) > 1 else None,
        max_overshoot_percent=None if overshoot_percent is None else (overshoot_percent,),
        max_static_error=tuple(float(f"{NO_ERROR * one:.2g}") for one in largest),
        max_step_oscillation_percent=(0.0,),
        max_state_limit_violation_percent=(0.0,) if model.state_limits else None,
    )


def check_stabilisable(env: TrackingEnv) -> None:
    """Raise `InputError` if the plant rules out even the least margins that a loop needs."""
    least = Requirements(
        min_gain_margin_db=(LEAST_GAIN_DB,), min_phase_margin_deg=(LEAST_PHASE_DEG,)
    )
    for bound in ruled_out(env, least).values():
        raise InputError(
            f"no controller can hold this plant with even {LEAST_GAIN_DB:g} dB and "
            f"{LEAST_PHASE_DEG:g}° of margin: {bound.reason}"
        )


class Goals(NamedTuple):
    """Limits for each input or output, infinite or 0 where there is none.

    Errors are shares of the largest command, times are in samples, and rates are per response time.
    """

    gain: np.ndarray
    """The factor by which each input's gain may rise or fall."""
    phase_rad: np.ndarray
    delay_steps: np.ndarray
    disk: float
    """The size α of the disk."""
    overshoot: np.ndarray
    settling_steps: np.ndarray
    static_error: np.ndarray
    error_after_fault: np.ndarray
    disturbance_peak: np.ndarray
    recovery_steps: np.ndarray
    state_limit: float
    """The multiple of its limit that a state may reach."""
    mean_error: np.ndarray
    activity: np.ndarray

    @classmethod
    def of_margins(cls, limits: Mapping[str, Any], inputs: int, dt_s: float) -> Self:
        """Convert the margins among the limits of `Requirements`, and set no other goal."""

        def least(name: str, floor: float = 0) -> Any:
            return np.maximum(limits.get(f"min_{name}", 0), floor) * np.ones(inputs)

        disk_gain = 10 ** (min(least("disk_margin_db")[0], 40) / 20)
        margins: dict[str, Any] = {
            "gain": 10 ** (np.minimum(least("gain_margin_db", LEAST_GAIN_DB), 40) / 20),
            "phase_rad": np.radians(np.minimum(least("phase_margin_deg", LEAST_PHASE_DEG), 120)),
            "delay_steps": least("delay_margin_s") / dt_s,
            "disk": 2 * (disk_gain - 1) / (disk_gain + 1),
        }
        return cls._make(margins.get(name, np.inf) for name in cls._fields)

    @classmethod
    def of(cls, requirements: Requirements, env: TrackingEnv, dt_s: float) -> Self:
        """Convert requirements for a tracking environment that is sampled every `dt_s`."""
        model, limits = env.model, dict(requirements.limits)
        requirements.check_fits(model)
        # Chasing what the plant rules out would only spoil the rest.
        for name, bound in ruled_out(env, requirements).items():
            is_least = name.startswith("min_")
            near = bound.best * BOUND_ROOM ** (-1 if is_least else 1)
            limits[name] = tuple((min if is_least else max)(one, near) for one in limits[name])
        largest = env.scales.commands * [one.per_model_unit for one in model.outputs]
        travel = model.input_limits * [one.per_model_unit for one in model.inputs]

        def most(name: str, signals: np.ndarray = largest) -> Any:
            return np.maximum(limits.get(f"max_{name}", np.inf), 0) * np.ones(len(signals))

        return cls.of_margins(limits, len(travel), dt_s)._replace(
            overshoot=most("overshoot_percent") / 100,
            settling_steps=most("settling_time_s") / dt_s,
            static_error=most("static_error") / largest,
            error_after_fault=most("static_error_after_fault") / largest,
            disturbance_peak=most("disturbance_peak") / largest,
            recovery_steps=most("recovery_time_s") / dt_s,
            state_limit=1 + most("state_limit_violation_percent")[0] / 100,
            mean_error=most("mean_error") / largest,
            activity=most("activity_per_s", travel) / travel * env.scales.time_s,
        )
