import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from jaxrl_flight.losses.policy_gradient import clipped_surrogate, generalised_advantages

REWARDS, VALUES, NEXT_VALUES = jnp.array([[1.0, 2, 4], [10, 20, 40], [20, 60, 80]])


# With γ = 0.5 the errors are 1, 12 and 4, but the second is −18 if the episode terminates there.
@pytest.mark.parametrize(
    ("terminated", "cut_off", "gae_lambda", "expected"),
    [
        (False, False, 0.0, [1, 12, 4]),
        (False, False, 0.5, [1 + 13 / 4, 13, 4]),
        (False, True, 0.5, [1 + 12 / 4, 12, 4]),
        (True, False, 0.5, [1 - 18 / 4, -18, 4]),
        (True, True, 1.0, [1 + 2 / 2 - 10, 2 - 20, 4]),
    ],
)
def test_advantages_go_through_a_time_limit_and_stop_at_an_ending(
    terminated, cut_off, gae_lambda, expected
):
    discounts, cuts = (
        jnp.array([0.5, 0.5 * (not terminated), 0.5]),
        jnp.array([False, cut_off, False]),
    )
    advantages = generalised_advantages(REWARDS, discounts, VALUES, NEXT_VALUES, cuts, gae_lambda)
    np.testing.assert_allclose(advantages, expected)


@given(
    numbers=arrays(float, (3, 8), elements=st.floats(-10, 10), fill=st.nothing()),
    ends=arrays(bool, (2, 8), fill=st.nothing()),
    gamma=st.floats(0, 1),
    gae_lambda=st.floats(0, 1),
)
def test_an_advantage_is_the_weighted_sum_of_errors_to_the_episodes_end(
    numbers, ends, gamma, gae_lambda
):
    (rewards, values, next_values), (terminated, cut_off) = numbers, ends
    errors = rewards + np.where(terminated, 0, gamma * next_values) - values
    lasts = [*np.flatnonzero(terminated | cut_off), 7]
    expected = [
        np.polyval(errors[time : 1 + min(n for n in lasts if n >= time)][::-1], gamma * gae_lambda)
        for time in range(8)
    ]
    found = jax.jit(generalised_advantages)(
        rewards, gamma * ~terminated, values, next_values, cut_off, gae_lambda
    )
    np.testing.assert_allclose(found, expected, atol=1e-4)


def test_the_surrogate_clips_only_a_gain():
    ratios, advantages = jnp.array([[1.5, 1.5, 0.5, 0.5, 1.1], [2, -2, 2, -2, 2]])
    np.testing.assert_allclose(clipped_surrogate(ratios, advantages, 0.2), [2.4, -3, 1, -1.6, 2.2])
