"""Simulate a batch of episodes under a law, so that the result can be differentiated."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from envs_jax.tracking.arrays import floats
from envs_jax.tracking.env import TrackingEnv, TrackingParams, TrackingState
from envs_jax.tracking.references import RecordedReference
from jaxrl_flight.pytrees import select_rows
from jaxrl_flight.synthesis.cases import Cases
from jaxrl_flight.synthesis.law import Law, Params
from jaxrl_flight.types import PyTree

# The error that stands for a lost episode, as a share of the largest command.
LOST_ERROR = 3.0
# One episode's gradient by a command, per response time, is cut off here, so that none
# outweighs all others. A cut opens the loop for the gradient, so it has to be rare.
LARGEST_GRADIENT = 50.0
# So many are within 1 % of a delay's phase at a lag of 60°.
DELAY_SECTIONS = 3


class Episodes(NamedTuple):
    """All that is fixed beforehand in a batch of trials: the task's episodes, then the cases."""

    start: TrackingState
    plants: PyTree
    """With a leading axis of episodes, unless all have the one plant."""
    references: jax.Array
    """[time, episode, output]"""
    noise: jax.Array
    gain: jax.Array
    delay: jax.Array
    offset_step: jax.Array
    cases: Cases
    is_stress: jax.Array


class Responses(NamedTuple):
    """What happened in each episode, as [time, episode, ...]."""

    errors: jax.Array
    """As shares of the largest commands."""
    sent: jax.Array
    """The commands' changes."""
    model_sent: jax.Array
    """Those of the reference model's own commands."""
    states: jax.Array
    """Those that have limits, as shares of them."""
    effort: jax.Array
    """That of the law's reference model."""
    reach: jax.Array
    """The largest output as a share of its limit, until the episode is lost."""
    is_limited: jax.Array
    """Whether an actuator is near the end of its travel, or at half its rate limit."""
    lost: jax.Array
    """[episode]: whether an output passed its limit."""


def simulate(
    env: TrackingEnv,
    task: TrackingParams,
    law: Law,
    params: Params,
    episodes: Episodes,
    response_step: float,
) -> Responses:
    """Fly the episodes under a law. `response_step` is the sample time, in response times."""
    model, key, commands = env.model, jax.random.key(0), floats(env.scales.commands)
    limited, limits = (
        np.array(list(model.state_limits), int),
        floats(list(model.state_limits.values())),
    )
    low, high = floats(0.9 * model.command_range)
    is_shared = len(jax.tree.leaves(episodes.plants)[0]) == 1

    def stepped(
        time: Any,
        state: TrackingState,
        command: Any,
        plants: PyTree,
        reference: Any,
        noise: Any,
    ) -> Any:
        given = task.replace(
            plants=plants,
            reference=RecordedReference(reference[None]),
            disturbances=task.disturbances.replace(drawn_noise=noise),
        )
        state = state.replace(time=time, model_index=0)
        observation, state, _, failed, info = env.step_env(
            key, state, env.interface.as_action(command), given
        )
        return observation, _moving(state), failed, (info["output"] - reference) / commands

    def step(carried: PyTree, given: PyTree) -> PyTree:
        (state, observation, memory, line, lost), (time, reference, noise) = carried, given
        memory = law.step(params, memory, observation)
        line, command = _delayed(
            line,
            _with_bounded_gradient(memory.feedback.command, LARGEST_GRADIENT * response_step),
            episodes.delay,
        )
        command *= episodes.gain
        conditions, position = episodes.start.conditions, state.actuator
        fault: Any = conditions.fault
        offset = fault.offset * (time + 1 >= episodes.offset_step)[:, None]
        state = state.replace(conditions=conditions._replace(fault=fault._replace(offset=offset)))
        axes = (None, 0, 0, None if is_shared else 0, 0, 0)
        observation, state, failed, error = jax.vmap(stepped, axes)(
            time, state, command, episodes.plants, reference, noise
        )
        reach = jnp.where(
            lost, 0, jnp.abs((error * commands + reference) / task.output_limit).max(axis=1)
        )
        # A lost plant is put back at trim, where its equations have a value.
        lost = lost | failed
        state = state.replace(plant=select_rows(lost, jnp.zeros_like(state.plant), state.plant))
        error = jnp.where(lost[:, None], LOST_ERROR, error)
        model = memory.model
        effort = (
            jnp.sum(model.recent**2 + model.sent**2 / response_step, axis=1)
            if model
            else 0.0 * lost
        )
        is_fast = jnp.abs(state.actuator - position) > task.actuator.rate_per_s * task.dt_s / 2
        is_limited = (is_fast | (command < low) | (command > high)).any(axis=1)
        states = state.plant[:, limited] / limits
        return (state, observation, memory, line, lost), (
            error,
            memory.feedback.sent,
            model.sent if model else jnp.zeros_like(command),
            states,
            effort,
            reach,
            is_limited,
        )

    count, steps = len(episodes.gain), len(episodes.noise)
    memory = jax.tree.map(
        lambda leaf: jnp.zeros((count, *leaf.shape), jnp.float32), law.initial_memory()
    )
    at_trim = jnp.tile(params["observation_at_trim"], (count, 1))
    first = (
        _moving(episodes.start),
        at_trim,
        memory,
        jnp.zeros((DELAY_SECTIONS, *episodes.gain.shape), jnp.float32),
        jnp.zeros(count, bool),
    )
    given = (jnp.arange(steps, dtype=jnp.int32), episodes.references, episodes.noise)
    # Computing a step again is quicker than storing each of its small arrays.
    last, kept = jax.lax.scan(jax.checkpoint(step, prevent_cse=False), first, given)
    return Responses._make((*kept, last[-1]))


def _delayed(line: jax.Array, command: jax.Array, steps: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Step Thiran's all-pass filters, which stand for a delay of any length in little memory."""
    pole, stepped = (DELAY_SECTIONS - steps) / (DELAY_SECTIONS + steps), []
    for state in line:
        delayed = pole * command + state
        stepped.append(command - pole * delayed)
        command = delayed
    return jnp.stack(stepped), command


def _moving(state: TrackingState) -> TrackingState:
    return state.replace(time=None, model_index=None, conditions=None, drawn_reference=None)


@partial(jax.custom_vjp, nondiff_argnums=(1,))
def _with_bounded_gradient(values: jax.Array, bound: float) -> jax.Array:
    return values


_with_bounded_gradient.defvjp(
    lambda values, bound: (values, None),
    lambda bound, _, gradient: (
        jnp.where(gradient == gradient, jnp.clip(gradient, -bound, bound), 0),
    ),
)
