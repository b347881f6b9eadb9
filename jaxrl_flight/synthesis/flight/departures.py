"""What `apg` adds to a classical flight law, in units in which one learning rate suits it all."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from envs_jax.tracking.arrays import host_floats
from jaxrl_flight.synthesis.flight.law import (
    BASIS,
    LOOPS,
    SURFACES,
    TERM_COUNT,
    TERMS,
    Params,
    param_shapes,
)
from jaxrl_flight.synthesis.flight.loops import FlightLoops

# The usual gain of a surface on each kind of term, as the angular acceleration that it asks for.
_ON_SURFACES: dict[str, Any] = {
    "errors": (8, 8, 4, 0),
    "rate_errors": 3,
    "accelerations": 0.15,
    "alpha": 2,
    "load_factor": 0.03,
    "side_load": 0.3,
    "slow_sideslip": 4,
    "rates": 1.5,
    "turning": 0.6,
    "jerks": 0.6,
    "pulls": 1.5,
    "sideslip": 2,
}
# Likewise for the integrators. No surface answers the airspeed's error: attitude comes first.
_ON_INTEGRATORS: dict[str, Any] = {
    "errors": (8, 8, 4, 0),
    "climbing": (0.1, 0),
}
# For the throttle and its integrator, in kt/s.
_ON_THROTTLE: dict[str, Any] = {"errors": (0, 0, 0, 0.1), "pulls": 10, "climbing": (10, 0.5)}
_ON_ITS_INTEGRATOR: dict[str, Any] = {"errors": (0, 0, 0, 0.02), "climbing": (6, 0.05)}
# The axis of the terms that have one: 0 for pitch, 1 for roll and 2 for yaw.
_AXES = {
    "alpha": 0,
    "load_factor": 0,
    "pulls": 0,
    "side_load": 2,
    "slow_sideslip": 2,
    "sideslip": 2,
}
# [surface, axis]: a gain across axes is smaller, and more so between pitch and the others.
_COUPLING = np.array([[1, 0.03, 0.03], [0.03, 1, 0.4], [0.03, 0.3, 1]])
POSITION_GAIN, TRIM_SHARE, NETWORK_ACCELERATION, PACE_SCALE = 0.2, 0.4, 0.03, 0.5
# Of each polynomial of the schedule, so that what is common to the envelope is learnt first.
_BASIS_SCALES = np.array([1, 0.6, 0.4, 0.4, 0.25, 0.25])


def first_departure(key: jax.Array, units: int) -> Params:
    """Return a departure that changes nothing yet."""
    shapes, keys = param_shapes(units), jax.random.split(key)
    departure = {
        name: jnp.zeros(shapes[name], jnp.float32) for name in ("gains", "pace", "output_weights")
    }
    for name, key in zip(("input_weights", "schedule_weights"), keys, strict=True):
        departure[name] = jax.random.normal(key, shapes[name], jnp.float32)
    return departure


def departed(loops: FlightLoops, start: Params, departure: Params) -> Params:
    """Return the parameters of the law that departs so from `start`."""
    effects = np.abs(np.diagonal(loops.effects, axis1=1, axis2=2))
    effects[:, :SURFACES] *= loops.schedule[2, :, None]
    per_effect = 1 / (np.median(effects, axis=0) + 1e-6)
    of_network = host_floats(per_effect * [NETWORK_ACCELERATION] * ([1] * SURFACES + [0]))[:, None]
    return start | {
        "gains": start["gains"] + _gain_scales(loops, per_effect) * departure["gains"],
        "pace": start["pace"] * jnp.exp(PACE_SCALE * departure["pace"]),
        "input_weights": 0.3 * departure["input_weights"],
        "schedule_weights": 0.5 * departure["schedule_weights"],
        "output_weights": of_network
        * departure["output_weights"]
        / len(departure["input_weights"]) ** 0.5,
    }


def _gain_scales(loops: FlightLoops, per_effect: np.ndarray) -> np.ndarray:
    scales = np.zeros((2, LOOPS, TERM_COUNT))
    for half, usual in zip(scales, (_ON_SURFACES, _ON_INTEGRATORS), strict=True):
        for name, sizes in usual.items():
            axes = np.resize(_AXES.get(name, np.arange(SURFACES)), len(TERMS[name]))
            is_coupled = name != "climbing"
            half[:SURFACES, TERMS[name]] = np.multiply(
                sizes, _COUPLING[:, axes] if is_coupled else 1
            )
    for half, usual in zip(scales, (_ON_THROTTLE, _ON_ITS_INTEGRATOR), strict=True):
        for name, sizes in usual.items():
            half[-1, TERMS[name]] = sizes
    scales[1, :SURFACES, TERMS["errors"][:SURFACES]] *= np.where(np.eye(SURFACES), 1, 0.3)
    scales *= per_effect[:, None]
    of_trim = [*TERMS["speeding"], *TERMS["throttling"]]
    scales[1, :SURFACES][:, of_trim] = TRIM_SHARE * np.median(np.abs(loops.trim_slopes), axis=0)
    scales[0, range(SURFACES), TERMS["modelled_positions"]] = POSITION_GAIN
    return host_floats(_BASIS_SCALES.reshape(BASIS, 1, 1) * scales.reshape(2 * LOOPS, TERM_COUNT))
