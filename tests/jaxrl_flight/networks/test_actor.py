import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from jaxrl_flight.networks.actor import LOG_STD_RANGE, GaussianActor, sample_squashed

KEY = jax.random.key(0)


def test_log_density_is_that_of_a_squashed_gaussian():
    mean, log_std = jnp.array([0.3, -0.2]), jnp.array([-1.0, -0.5])
    action, log_density = sample_squashed(KEY, mean, log_std)
    gaussian = stats.norm.logpdf(np.arctanh(action), mean, np.exp(log_std))
    assert log_density == pytest.approx(np.sum(gaussian - np.log1p(-(action**2))), abs=1e-4)


@pytest.mark.parametrize("mean", [-50.0, 50.0])
@pytest.mark.parametrize("log_std", LOG_STD_RANGE)
def test_saturation_leaves_everything_finite(mean, log_std):
    def loss(policy):
        action, log_density = sample_squashed(KEY, *policy)
        return log_density.sum() + action.sum(), action

    policy = (jnp.full((64, 1), mean), jnp.full((64, 1), log_std))
    (value, action), gradients = jax.value_and_grad(loss, has_aux=True)(policy)
    assert np.isfinite(value) and np.isfinite(gradients).all() and (abs(action) <= 1).all()


def test_odd_actor_has_an_odd_mean_and_an_even_spread():
    actor, observation = GaussianActor(2, (8,), odd=True), jax.random.normal(KEY, (5, 3))
    params = jax.tree.map(lambda leaf: leaf + 0.1, actor.init(KEY, observation))
    mean, log_std = actor.apply(params, observation)
    assert mean.all()
    np.testing.assert_allclose(actor.apply(params, -observation), (-mean, log_std), rtol=1e-6)
