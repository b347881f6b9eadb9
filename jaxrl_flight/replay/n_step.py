"""n-step returns from windows of successive transitions."""

import operator
from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxrl_flight.losses.td import n_step_discounts, n_step_return
from jaxrl_flight.pytrees import select_rows
from jaxrl_flight.types import Batch, Transition


class Window(NamedTuple):
    """Runs of n successive transitions. Both fields have the leading axes [step, batch]."""

    transitions: Transition
    usable: jax.Array
    """False past the write position, and for an invalid observation."""


def fold_window(window: Window, gamma: jax.Array | float, keeps_steps: bool = False) -> Batch:
    """Reduce each window of n transitions to one n-step transition, with reward Σ_{k<m} γ^k r_k.

    m is n, or less where the episode ends or a step is not usable. The discount is γ^m, or 0
    after a termination. With `keeps_steps`, the batch holds the single steps too.
    """
    steps = window.transitions
    first = last = jax.tree.map(lambda leaf: leaf[0], steps)
    included = [jnp.ones_like(first.terminated)]
    for index in range(1, len(window.usable)):
        step = jax.tree.map(operator.itemgetter(index), steps)
        included.append(included[-1] & window.usable[index] & ~last.terminated & ~last.truncated)
        last = select_rows(included[-1], step, last)
    reward, discount = n_step_return(steps.reward, included, gamma)
    features = first.features
    if steps.features is not None:
        for index, before in enumerate(n_step_discounts(included, gamma)[:-1], 1):
            features += (included[index] * before)[:, None] * steps.features[index]
    return Batch(
        observation=first.observation,
        action=first.action,
        reward=reward,
        discount=jnp.where(last.terminated, 0, discount),
        bootstrap_observation=last.next_observation,
        next_observation=first.next_observation,
        terminated=first.terminated,
        weight=jnp.ones_like(reward),
        extras=first.extras,
        bootstrap_extras=last.extras,
        features=features,
        truncated=first.truncated,
        player_rewards=first.player_rewards,
        steps=steps._replace(valid=jnp.stack(included)) if keeps_steps else None,
    )
