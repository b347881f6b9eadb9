import jax
import jax.numpy as jnp
import numpy as np
from gymnax.environments.environment import Environment

import envs_jax
from tests.support import leaves

KEY = jax.random.key(0)


def test_results_are_gymnaxs_however_many_end():
    env, params = envs_jax.make("b747", number_time_steps=10, turbulence_m_per_s=3, model_error=0.1)
    keys = jax.random.split(KEY, (3, 100))
    _, states = jax.vmap(jax.vmap(env.reset))(keys)
    # None end in the first row, a few in the second, and all in the third.
    states = states.replace(
        time=jnp.stack([0 * np.arange(100), np.arange(100) % 9, np.full(100, 8)])
    )
    ours, theirs = (
        jax.jit(jax.vmap(jax.vmap(lambda key, state, f=step: f(env, key, state, 0.1, params))))(
            keys, states
        )
        for step in (type(env).step, Environment.step)
    )
    assert ours[4].sum(axis=1).tolist() == [0, 11, 100]
    for one, other in zip(leaves(ours), leaves(theirs), strict=True):
        np.testing.assert_allclose(one, other, rtol=1e-5, atol=1e-7)


def test_gradients_pass_through_a_step():
    env, params = envs_jax.make("b747", use_initial_action_on_first_step=False)
    _, state = env.reset(KEY, params)
    slope = jax.vmap(jax.grad(lambda action: env.step(KEY, state, action, params)[0][2]))
    np.testing.assert_allclose(slope(jnp.array([0.01, 0.9])), [np.radians(25), 0], rtol=1e-5)
