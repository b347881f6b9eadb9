"""Temporal-difference targets, as functions of arrays.

Throughout, `reward` and `discount` have the shape [batch]. For an n-step return, `reward` is the
discounted sum of n rewards, and `discount` is γⁿ, or 0 where the episode terminated. None of these
functions stops gradients: compute a target outside the function that you differentiate.
"""

import functools
from collections.abc import Sequence

import chex
import jax
import jax.numpy as jnp

Scalar = jax.Array | float


def td_target(reward: jax.Array, discount: jax.Array, next_value: jax.Array) -> jax.Array:
    """Compute the bootstrapped target y = r + discount · V(s′).

    Args:
        reward: Of shape [batch], or with as many axes as `next_value`, as features have.
        discount: Of shape [batch].
        next_value: Of shape [batch, ...]. Further axes may hold quantiles or features.
    """
    chex.assert_equal_shape_prefix([reward, discount, next_value], 1)
    return _like(next_value, reward) + _like(next_value, discount) * next_value


def lowest(values: Sequence[jax.Array]) -> jax.Array:
    """Take the elementwise minimum over critics, as clipped double Q-learning does."""
    return functools.reduce(jnp.minimum, values)


def soft_target(
    reward: jax.Array,
    discount: jax.Array,
    next_q: Sequence[jax.Array],
    next_log_prob: jax.Array,
    alpha: Scalar,
) -> jax.Array:
    """Compute SAC's soft Bellman target, with clipped double Q-learning (Haarnoja et al. 2018).

        y = r + discount · (min_i Q_i(s′, a′) − α log π(a′ | s′))

    Args:
        next_q: Each target critic's value at a′ ~ π(· | s′), of shape [batch]. With the shape
            [batch, quantile], the minimum is taken for each quantile, as in DSAC.
        next_log_prob: log π(a′ | s′), of shape [batch].
        alpha: The entropy temperature α.
    """
    chex.assert_equal_shape([reward, next_log_prob])
    value = lowest(next_q)
    return td_target(reward, discount, value - alpha * _like(value, next_log_prob))


def discrete_soft_value(log_policy: jax.Array, q: jax.Array, alpha: Scalar) -> jax.Array:
    """Compute the soft state value of a categorical policy (Christodoulou 2019).

        V(s) = Σ_a π(a | s) · (Q(s, a) − α log π(a | s))

    Args:
        log_policy: log π, of shape [..., action].
        q: Q, of the same shape.
        alpha: The entropy temperature α.
    """
    chex.assert_equal_shape([log_policy, q])
    return jnp.sum(jnp.exp(log_policy) * (q - alpha * log_policy), axis=-1)


def double_q_target(
    reward: jax.Array, discount: jax.Array, next_q: jax.Array, selector_q: jax.Array
) -> jax.Array:
    """Compute Double DQN's target (van Hasselt et al. 2016).

        y = r + discount · Q_target(s′, argmax_a Q_selector(s′, a))

    Args:
        next_q: The target network's values in s′, of shape [batch, action].
        selector_q: The online network's. Passing `next_q` again gives plain Q-learning.
    """
    chex.assert_equal_shape([next_q, selector_q])
    return td_target(reward, discount, value_of_action(next_q, jnp.argmax(selector_q, axis=-1)))


def clipped_value_target(
    reward: jax.Array, discount: jax.Array, next_values: Sequence[jax.Array], max_value: Scalar
) -> jax.Array:
    """Compute NAF's target, y = r + discount · min(min_i V_i(s′), max_value).

    Args:
        next_values: Each target network's V(s′), of shape [batch].
        max_value: An upper bound on any value, or infinity.
    """
    return td_target(reward, discount, jnp.minimum(lowest(next_values), max_value))


def lambda_return(
    rewards: jax.Array,
    discounts: jax.Array,
    next_values: jax.Array,
    included: jax.Array,
    trace_decay: Scalar,
) -> jax.Array:
    """Compute the λ-return of the first of n steps. With greedy values it is Peng's Q(λ).

        G_k = r_k + discount_k · ((1 − λ) V(s_{k+1}) + λ G_{k+1})

    Args:
        rewards: Of shape [n, batch, ...]. Further axes may hold features.
        discounts: γ, or 0 where the episode terminated, of shape [n, batch].
        next_values: V(s_{k+1}), of the rewards' shape.
        included: A mask of the steps that count, [n, batch]. The last of them bootstraps in full.
        trace_decay: λ.
    """
    decays = trace_decay * included
    total = td_target(rewards[-1], discounts[-1], next_values[-1])
    for step in reversed(range(len(rewards) - 1)):
        value = next_values[step]
        mixed = value + _like(value, decays[step + 1]) * (total - value)
        total = td_target(rewards[step], discounts[step], mixed)
    return total


def n_step_discounts(included: Sequence[jax.Array], gamma: Scalar) -> list[jax.Array]:
    """Compute the discount γ^m after each step of an n-step return, with m steps included so far.

    Args:
        included: For each step, a mask of shape [batch]. The first step always counts, and a mask
            that has turned false stays so.
    """
    discounts = [jnp.full(included[0].shape, gamma, jnp.float32)]
    for mask in included[1:]:
        discounts.append(discounts[-1] * jnp.where(mask, gamma, 1))
    return discounts


def n_step_return(
    rewards: jax.Array, included: Sequence[jax.Array], gamma: Scalar
) -> tuple[jax.Array, jax.Array]:
    """Compute the n-step reward Σ_{k<m} γ^k r_k, and the discount γ^m of the value after it.

    Args:
        rewards: The rewards r_k of n successive steps, of shape [n, batch].
        included: For each step, a mask of shape [batch] that says whether it counts. The first
            always does. m is the number that count, which is below n where an episode ends early.
    """
    chex.assert_shape(rewards, (len(included), *included[0].shape))
    discounts = n_step_discounts(included, gamma)
    total = rewards[0]
    for step in range(1, len(included)):
        total += jnp.where(included[step], discounts[step - 1] * rewards[step], 0)
    return total, discounts[-1]


def value_of_action(per_action: jax.Array, actions: jax.Array) -> jax.Array:
    """Pick Q(s, a) out of Q(s, ·), of shape [..., action], for integer actions of shape [...]."""
    # A mask, because the gradient of a gather is a scatter, which is slow on every device.
    return jnp.sum(per_action * jax.nn.one_hot(actions, per_action.shape[-1]), axis=-1)


def _like(other: jax.Array, array: jax.Array) -> jax.Array:
    """Append axes of length 1 to `array` until it has as many as `other`."""
    return jnp.expand_dims(array, range(array.ndim, other.ndim))
