"""What a learning agent's policy makes of an aircraft's readings: errors, and their integrals."""

import numpy as np

from envs_jax.aircraft.envelope import Envelope
from envs_jax.aircraft.plant import COMMANDS, AircraftPlant
from envs_jax.filters import Integral, Magnified, ObservationFilter, Observer

# For pitch, roll, sideslip and airspeed: a large error, and one that is still worth removing.
LARGE_ERRORS, SMALL_ERRORS = np.array([0.1, 0.4, 0.05, 15]), np.array([0.015, 0.04, 0.015, 4])
# The reading that stops each integral while it is large, and its size then.
RATE_INDICES, RATE_SIZES = (4, 5, 6, 4), (0.03, 0.06, 0.1, 0.1)
INTEGRAL_S = 3.0


def policy_filter(plant: AircraftPlant, envelope: Envelope) -> ObservationFilter:
    """Return the filter that scales the observation, and adds the errors and the last action."""
    trims, outputs, actions = envelope.trims.state, len(COMMANDS), len(plant.lowest)
    at_trim = np.array([plant.aircraft.read(trims, name) for name in plant.reading_names])
    sizes = plant.sensors[1] + at_trim.std(axis=1)
    middle, sizes = (np.append(one[:outputs], one) for one in (at_trim.mean(axis=1), sizes))
    kept, seen = np.vsplit(np.eye(actions + len(sizes)), [actions])
    errors = seen[:outputs] - seen[outputs : 2 * outputs]
    observer = Observer(
        offsets=tuple(middle.tolist()),
        correction=tuple(map(tuple, np.vstack([kept, errors, kept]).tolist())),
        prediction=tuple(map(tuple, np.eye(actions, 3 * actions + 1, actions).tolist())),
    )
    gains = (1 / SMALL_ERRORS).tolist()
    return ObservationFilter(
        dt_s=plant.dt_s,
        gains=tuple((1 / np.concatenate([sizes, LARGE_ERRORS, np.ones(actions)])).tolist()),
        magnified=tuple(Magnified(*one) for one in enumerate(gains, len(sizes))),
        integrals=tuple(
            Integral(
                len(sizes) + n,
                gains[n] / 2,
                outputs + RATE_INDICES[n],
                1 / RATE_SIZES[n],
                plant.dt_s / INTEGRAL_S,
            )
            for n in range(outputs)
        ),
        observer=observer,
    )
