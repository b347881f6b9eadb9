"""The form of every flight controller: scheduled gains on fixed filters, and integrators.

    command = integrators + K(speed, altitude) · terms + network(reference)
    integrators′ = K_I(speed, altitude) · terms

Within this module signals run along the first axis, and further axes are a batch. `xp` is NumPy
for a design, or `jax.numpy`.
"""

from dataclasses import dataclass
from types import ModuleType
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from envs_jax.aircraft.compiler.air import GRAVITY_FPS2
from envs_jax.aircraft.plant import COMMANDS, SENSORS
from envs_jax.tracking.arrays import host_floats
from jaxrl_flight.synthesis.flight.reference import (
    Reference,
    body_rates,
    column,
    followed,
    upright,
)

Params = dict[str, Any]
LOOPS, SURFACES, BASIS = 4, 3, 6
# What the gains multiply, and how many of each. Threes are for pitch, roll and yaw.
FEEDBACK_TERMS = {
    "errors": 4,
    "rate_errors": 3,
    "accelerations": 3,
    "alpha": 1,  # washed out, like the load factor
    "load_factor": 1,
    "side_load": 1,
    "slow_sideslip": 1,
    "speeding": 1,
    "throttling": 1,
    "modelled_positions": 3,  # these two are less the integrators
    "measured_positions": 3,
}
FEEDFORWARD_TERMS = {"rates": 3, "turning": 3, "jerks": 3, "pulls": 2, "sideslip": 1, "climbing": 2}
_COUNTS = FEEDBACK_TERMS | FEEDFORWARD_TERMS
TERMS = dict(
    zip(
        _COUNTS,
        np.split(np.arange(sum(_COUNTS.values())), np.cumsum([*_COUNTS.values()])),
        strict=False,
    )
)
"""The columns of the gains for each kind of term."""
FEEDBACK_COUNT, TERM_COUNT = sum(FEEDBACK_TERMS.values()), sum(_COUNTS.values())
# The time constants of the filters: on the body rates and the surfaces' positions, and then on α
# twice, the load factor twice, the side load, the calibrated and true airspeeds, and the altitude.
INCREMENT_FILTER_S = 0.05
SENSOR_FILTERS_S = host_floats([INCREMENT_FILTER_S] * 6 + [0.2, 4, 0.2, 4, 0.1, 0.5, 0.5, 1])
# On the reference's angular accelerations, the sideslip's error, and the reference's pull twice.
TERM_FILTERS_S = host_floats([0.05] * 3 + [0.3, 0.4, 1.5])
# The time in which the first command's difference from the actuators' positions fades.
ENGAGING_S = 0.5
# How far a schedule extrapolates, as a multiple of half the envelope, and for 1 / q̄.
SCHEDULE_REACH, SPEED_RATIOS = 1.3, (0.4, 2.5)
# Usual sizes of the network's inputs: the feedforward terms, and the bank.
_NETWORK_SIZES = host_floats(
    [0.05, 0.2, 0.05, 0.05, 0.2, 0.05, 0.05, 0.2, 0.05, 0.05, 0.05, 0.02, 0.05, 2, 0.5]
)
NETWORK_INPUTS = len(_NETWORK_SIZES)


class Memory(NamedTuple):
    """The law's state, which is zeros until it is engaged."""

    is_engaged: Any
    sensed: Any
    reference: Reference
    rates: Any
    filtered: Any
    integrators: Any
    positions: Any
    """Those of a model of the actuators."""
    throttling: Any
    jump: Any


class Terms(NamedTuple):
    """What the law makes of one observation."""

    values: Any
    schedule: Any
    """The speed and the altitude, from -1 to 1 over the envelope, and the factor 1 / q̄."""
    bank: Any


def param_shapes(units: int) -> dict[str, tuple[int, ...]]:
    """Return the shape of each parameter, for a network with so many hidden units."""
    return {
        "gains": (BASIS, 2 * LOOPS, TERM_COUNT),  # the commands' rows, and then the integrators'
        "pace": (3, LOOPS),  # of the reference model, at the middle speed
        "input_weights": (units, NETWORK_INPUTS),
        "schedule_weights": (units, 3),
        "output_weights": (LOOPS, units),
        "envelope": (4,),  # the middle and half the range of ln(airspeed), and of the altitude
        "limits": (4,),  # α, both load factors, and the α for a load factor of 1 at middle speed
        "actuators": (3,),  # the sample time, the share of a gap that closes in it, and the reach
    }


def schedule_of(params: Params, airspeed_kt: Any, altitude_ft: Any, xp: ModuleType) -> Any:
    """Return `Terms.schedule` at a calibrated airspeed and an altitude."""
    middle, half, middle_ft, half_ft = params["envelope"]
    faster = xp.log(xp.maximum(airspeed_kt, 1)) - middle
    places = xp.stack([faster / half, (altitude_ft - middle_ft) / half_ft])
    ratio = xp.clip(xp.exp(faster), *SPEED_RATIOS)
    return xp.concatenate([xp.clip(places, -SCHEDULE_REACH, SCHEDULE_REACH), 1 / ratio[None] ** 2])


def basis(schedule: Any, xp: ModuleType) -> Any:
    """Return the polynomials of speed and altitude, of which each gain is a weighted sum."""
    speed, altitude = schedule[:2]
    squares = [speed * speed - 1 / 3, speed * altitude, altitude * altitude - 1 / 3]
    return xp.stack([xp.ones_like(speed), speed, altitude, *squares])


def pressure_factors(schedule: Any, xp: ModuleType) -> tuple[Any, Any]:
    """Return factors on the gains' rows and columns: a surface's effect grows as q̄ does."""
    is_surface = np.arange(2 * LOOPS) % LOOPS < SURFACES
    is_position = np.isin(
        np.arange(TERM_COUNT), [TERMS["modelled_positions"], TERMS["measured_positions"]]
    )
    return (
        xp.where(column(is_surface, schedule), schedule[2], 1),
        xp.where(column(is_position, schedule), 1 / schedule[2], 1),
    )


def observed(
    params: Params, memory: Memory, observation: Any, xp: ModuleType
) -> tuple[Memory, Terms]:
    """Step the law's filters and its reference model. At the first sample they start at rest."""
    commands, outputs, rates, others, positions = xp.split(
        observation, [4, 8, 11, len(COMMANDS) + len(SENSORS)]
    )
    (alpha, speed_fps, altitude_ft, side_load, load), dt_s = others, params["actuators"][0]

    def since(kept: Any, first: Any) -> Any:
        return xp.where(memory.is_engaged > 0, kept, first)

    def lagged(kept: Any, signals: Any, filters_s: np.ndarray) -> tuple[Any, Any]:
        change = column(1 - xp.exp(-dt_s / filters_s), signals) * (signals - since(kept, signals))
        return since(kept, signals) + change, change / dt_s

    slow = [alpha, alpha, load, load, side_load, outputs[3], speed_fps, altitude_ft]
    sensed, sensed_rates = lagged(
        memory.sensed,
        xp.concatenate([rates, positions[:SURFACES], xp.stack(slow)]),
        SENSOR_FILTERS_S,
    )
    calm_alpha, slow_alpha, calm_load, slow_load, side_load, airspeed_kt, speed_fps, altitude_ft = (
        sensed[6:]
    )
    schedule = schedule_of(params, airspeed_kt, altitude_ft, xp)
    turn_rate = GRAVITY_FPS2 / xp.maximum(speed_fps, 10)

    most_alpha, least_load, most_load, alpha_per_load = params["limits"]
    per_load, bank = alpha_per_load * schedule[2], upright(outputs[1], xp)
    up = xp.minimum(most_alpha - calm_alpha, (most_load - calm_load) * per_load)
    down = (least_load - calm_load) * per_load
    pitch = xp.minimum(xp.maximum(commands[0], outputs[0] + bank * down), outputs[0] + bank * up)
    last = memory.reference
    last = last._replace(command=since(last.command, commands), value=since(last.value, outputs))
    allowed = xp.concatenate([pitch[None], commands[1:]])
    reference = followed(last, commands, allowed, _pace(params, schedule, turn_rate, xp), dt_s, xp)

    wanted = body_rates(reference, calm_alpha, turn_rate, xp)
    turning = (wanted - since(memory.rates, wanted)) / dt_s
    errors = reference.value - xp.concatenate([outputs[:3], airspeed_kt[None]])
    pull = wanted[0] + turn_rate * (xp.cos(reference.value[1]) - 1)
    filtered, _ = lagged(
        memory.filtered,
        xp.concatenate([turning, xp.stack([errors[2], pull, pull])]),
        TERM_FILTERS_S,
    )
    held = xp.concatenate([positions[:SURFACES], positions[SURFACES:].mean(axis=0)[None]])
    integrators, modelled = since(memory.integrators, held), since(memory.positions, held)
    moving = reference.rate + reference.approach
    values = [
        errors[:1] / bank,
        errors[1:],
        wanted - rates,
        sensed_rates[:3],
        xp.stack(
            [
                alpha - slow_alpha,
                load - slow_load,
                side_load,
                filtered[3],
                sensed_rates[11],
                memory.throttling[0],
            ]
        ),
        (modelled - integrators)[:SURFACES],
        sensed[3:6] - integrators[:SURFACES],
        wanted,
        turning,
        turning - filtered[:3],
        filtered[4:],
        xp.stack([reference.value[2], moving[0], moving[3]]),
    ]
    memory = memory._replace(
        sensed=sensed,
        reference=reference,
        rates=wanted,
        filtered=filtered,
        integrators=integrators,
        positions=modelled,
    )
    return memory, Terms(xp.concatenate(values), schedule, reference.value[1])


def commanded(
    params: Params, memory: Memory, observation: Any, efforts: Any, xp: ModuleType
) -> tuple[Memory, Any]:
    """Return the next memory and each actuator's command, from what the gains made of the terms.

    The first command is each actuator's position, so the law engages without a jump.
    """
    (dt_s, closing, reach), positions = (
        params["actuators"],
        observation[len(COMMANDS) + len(SENSORS) :],
    )
    engines, wanted = len(positions) - SURFACES, memory.integrators + efforts[:LOOPS]
    each = xp.concatenate([wanted, *[wanted[-1:]] * (engines - 1)])
    jump = xp.where(
        memory.is_engaged > 0, memory.jump * xp.exp(-dt_s / ENGAGING_S), positions - each
    )
    lowest = column(host_floats([-1] * SURFACES + [0] * engines), each)
    commands = xp.clip(each + jump, lowest, 1)
    # An integrator stops while it would drive its command further beyond a limit.
    is_winding = xp.where(efforts[LOOPS:] > 0, wanted > 1, wanted < lowest[:LOOPS])
    moved = xp.clip(closing * (commands[:LOOPS] - memory.positions), -reach, reach)
    memory = memory._replace(
        is_engaged=xp.ones_like(memory.is_engaged),
        integrators=memory.integrators + xp.where(is_winding, 0, dt_s * efforts[LOOPS:]),
        positions=memory.positions + moved,
        throttling=moved[-1:] / dt_s,
        jump=jump,
    )
    return memory, commands


def zero_memory(actions: int, batch: tuple[int, ...], xp: ModuleType) -> Memory:
    """Return the memory before the law is engaged."""
    sizes = Memory(
        1,
        len(SENSOR_FILTERS_S),
        Reference(*[LOOPS] * 5),
        3,
        len(TERM_FILTERS_S),
        LOOPS,
        LOOPS,
        1,
        actions,
    )
    return jax.tree.map(lambda size: xp.zeros((size, *batch), np.float32), sizes)


def step(params: Params, memory: Memory, observation: jax.Array) -> tuple[Memory, jax.Array]:
    """Return the law's next memory and its commands."""
    memory, terms = observed(params, memory, observation, jnp)
    of_rows, of_columns = pressure_factors(terms.schedule, jnp)
    products = jnp.tensordot(params["gains"], of_columns * terms.values, 1)
    efforts = (basis(terms.schedule, jnp)[:, None] * products).sum(axis=0)
    if len(params["input_weights"]):
        efforts += jnp.concatenate([network := _network(params, terms), jnp.zeros_like(network)])
    return commanded(params, memory, observation, of_rows * efforts, jnp)


def _network(params: Params, terms: Terms) -> jax.Array:
    """It sees the reference alone, and gives 0 at rest, so that it changes no margin."""
    signals = jnp.concatenate([terms.values[FEEDBACK_COUNT:], terms.bank[None]])
    place = jnp.tensordot(params["schedule_weights"], basis(terms.schedule, jnp)[:3], 1)
    driven = jnp.tensordot(params["input_weights"], signals / column(_NETWORK_SIZES, signals), 1)
    return jnp.tensordot(params["output_weights"], jnp.tanh(place + driven) - jnp.tanh(place), 1)


def _pace(params: Params, schedule: Any, turn_rate: Any, xp: ModuleType) -> tuple[Any, Any, Any]:
    """The pitch rate's limit is a load factor. Those of roll grow as the ailerons' effect does."""
    gain, fastest, hardest = (column(one, schedule) for one in params["pace"])
    same, pressure = xp.ones_like(turn_rate), 1 / schedule[2]
    return (
        gain,
        fastest * xp.stack([turn_rate, xp.sqrt(pressure), same, same]),
        hardest * xp.stack([pressure, pressure, same, same]),
    )


@dataclass(frozen=True)
class FlightLaw:
    """The law as an agent's policy, whose leading axes are the batch and whose actions are ±1."""

    actions: int

    def initial_memory(self) -> Memory:
        """Return the policy's memory before it is engaged: zeros."""
        return zero_memory(self.actions, (), jnp)

    def policy_step(
        self, params: Params, memory: Memory, observation: jax.Array
    ) -> tuple[Memory, jax.Array]:
        """Return the next memory and the action."""
        signals_first = jax.tree.map(lambda one: jnp.moveaxis(one, -1, 0), (memory, observation))
        memory, commands = jax.tree.map(
            lambda one: jnp.moveaxis(one, 0, -1), step(params, *signals_first)
        )
        return memory, jnp.where(np.arange(self.actions) < SURFACES, commands, 2 * commands - 1)
