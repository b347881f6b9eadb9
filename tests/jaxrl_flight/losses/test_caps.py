import jax.numpy as jnp
import pytest

from jaxrl_flight.losses.caps import spatial_smoothness_loss, temporal_smoothness_loss

ACTIONS = jnp.array([[0.0, 0.5], [1.0, -1.0]])
OTHERS = jnp.array([[0.2, 0.1], [0.0, -1.0]])


def test_spatial_term_is_the_mean_square():
    assert spatial_smoothness_loss(ACTIONS, OTHERS) == pytest.approx((0.04 + 0.16 + 1) / 4)


def test_temporal_term_leaves_out_terminations():
    loss = temporal_smoothness_loss(ACTIONS, OTHERS, jnp.array([False, True]))
    assert loss == pytest.approx((0.04 + 0.16) / 4)
