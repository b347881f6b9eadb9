"""Each expected number is worked out by hand beside it."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxrl_flight.losses import td

REWARD, DISCOUNT = np.float32([1, 2, 3]), np.float32([0.5, 0.9, 0])


@pytest.fixture(params=[lambda function: function, jax.jit], ids=["eager", "jit"])
def wrap(request):
    return request.param


def test_a_target_broadcasts_over_quantiles_and_features(wrap):
    values = jnp.array([[2.0, 4], [10, 20], [7, 7]])
    by_quantile = wrap(td.td_target)(REWARD, DISCOUNT, values)
    np.testing.assert_allclose(by_quantile, [[1 + 1, 1 + 2], [2 + 9, 2 + 18], [3, 3]])
    by_feature = wrap(td.td_target)(jnp.eye(3)[:, :2], DISCOUNT, values)
    np.testing.assert_allclose(by_feature, [[1 + 1, 2], [9, 1 + 18], [0, 0]])


def test_the_soft_target_takes_the_lower_twin_and_adds_the_entropy_bonus(wrap):
    twins = [jnp.array([4.0, 12, 5]), jnp.array([6.0, 10, 5])]
    targets = wrap(td.soft_target)(REWARD, DISCOUNT, twins, jnp.array([-2.0, 4, 1]), 0.25)
    np.testing.assert_allclose(targets, [1 + 0.5 * (4 + 0.5), 2 + 0.9 * (10 - 1), 3], rtol=1e-6)


def test_with_quantiles_the_lower_twin_is_taken_for_each(wrap):
    twins = [jnp.array([[0.0, 8]]), jnp.array([[2.0, 6]])]
    targets = wrap(td.soft_target)(REWARD[:1], DISCOUNT[:1], twins, jnp.array([-2.0]), 1.0)
    np.testing.assert_allclose(targets, [[1 + 0.5 * (0 + 2), 1 + 0.5 * (6 + 2)]])


def test_the_discrete_soft_value_is_the_mean_q_and_the_entropy(wrap):
    log_policy = jnp.log(jnp.array([0.5, 0.25, 0.25]))
    value = wrap(td.discrete_soft_value)(log_policy, jnp.array([2.0, 4, 8]), 0.1)
    assert value == pytest.approx(1 + 1 + 2 + 0.1 * 1.5 * math.log(2))


def test_double_q_selects_with_one_network_and_evaluates_with_the_other(wrap):
    target, online = jnp.array([[2.0, 8], [10, 0], [1, 1]]), jnp.array([[1.0, 0], [0, 1], [0, 1]])
    double, plain = (
        wrap(td.double_q_target)(REWARD, DISCOUNT, target, one) for one in (online, target)
    )
    np.testing.assert_allclose(double, [1 + 0.5 * 2, 2 + 0, 3])
    np.testing.assert_allclose(plain, [1 + 0.5 * 8, 2 + 9, 3])


@pytest.mark.parametrize(("cap", "expected"), [(np.inf, [-1, 11, 3]), (0.0, [-1, 2, 3])])
def test_the_clipped_value_target_takes_the_lower_twin_up_to_a_cap(wrap, cap, expected):
    twins = [jnp.array([-4.0, 20, 1]), jnp.array([-2.0, 10, 1])]
    targets = wrap(td.clipped_value_target)(REWARD, DISCOUNT, twins, cap)
    np.testing.assert_allclose(targets, expected)


def test_an_n_step_return_stops_with_its_mask(wrap):
    rewards = jnp.array([[1.0, 1, 1], [2, 2, np.nan], [4, np.nan, 4]])
    included = list(jnp.array([[1, 1, 1], [1, 1, 0], [1, 0, 0]], bool))
    total, discount = wrap(td.n_step_return)(rewards, included, 0.5)
    np.testing.assert_allclose(total, [1 + 1 + 1, 1 + 1, 1])
    np.testing.assert_allclose(discount, [0.125, 0.25, 0.5])


def test_the_lambda_return_mixes_the_n_step_returns_until_the_episode_ends():
    # Three rows: a whole window, a termination at its second step, and a time limit at its first.
    rewards, values = (
        np.float32([[1] * 3, [2] * 3, [4] * 3]),
        np.float32([[10] * 3, [20] * 3, [40] * 3]),
    )
    discounts = np.float32([[0.5] * 3, [0.5, 0, 0.5], [0.5] * 3])
    included = np.array([[1, 1, 1], [1, 1, 0], [1, 0, 0]], bool)
    one, two, three = 1 + 10 / 2, 1 + 2 / 2 + 20 / 4, 1 + 2 / 2 + 4 / 4 + 40 / 8
    expected = [0.2 * one + 0.2 * 0.8 * two + 0.64 * three, 0.2 * one + 0.8 * (1 + 2 / 2), one]
    returns = td.lambda_return(rewards, discounts, values, included, 0.8)
    np.testing.assert_allclose(returns, expected, rtol=1e-6)
