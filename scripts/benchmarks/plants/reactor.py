"""Seborg's exothermic stirred tank reactor, at its unstable equilibrium of 0.5 mol/L and 350 K.

The equations and constants are those of B. Lie's Modelica model ModSeborgCSTRorg, in OMJulia's
documentation. The jacket's travel, lag and rate, the sensor, the ranges and the commands are ours.
"""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp

import envs_jax

VOLUME_L, FLOW_L_PER_MIN, HEAT_CAPACITY_J_PER_L_K, REACTION_HEAT_J_PER_MOL = 100, 100, 239, 5e4


def dynamics(x: jax.Array, u: jax.Array, p: Mapping[str, Any]) -> jax.Array:
    concentration, temperature = x
    rate = jnp.exp(8750 / 350 * (temperature - 350) / temperature) * concentration
    dilution = FLOW_L_PER_MIN / VOLUME_L
    heat = REACTION_HEAT_J_PER_MOL * rate + p["UA"] / VOLUME_L * (u[0] - temperature)
    warming = dilution * (p["feed_K"] - temperature) + heat / HEAT_CAPACITY_J_PER_L_K
    return jnp.array([dilution * (1 - concentration) - rate, warming]) / 60


plant = envs_jax.NonlinearPlant(
    dynamics=dynamics,
    outputs=lambda x, p: x[1],
    parameters={"UA": (4.75e4, 5.25e4), "feed_K": (347.0, 353.0)},
    disturbances=["feed_K"],
    trim_state=[0.5, 350.0],
    trim_input=[300.0],
    input_low=[275.0],
    input_high=[330.0],
    lags_s=2,
    rate_limits=5,
    output_limits=[20.0],
    largest_commands=[5.0],
    sensor_noise=0.02,
    sensor_delays_s=0.5,
    name="exothermic reactor",
    input_names=["jacket temperature"],
    input_units=["K"],
    output_names=["temperature"],
    output_units=["K"],
)
