import jax
import jax.numpy as jnp
import numpy as np
import pytest

import envs_jax

pytest.importorskip("brax")


def test_resets_are_fresh_and_the_last_observation_is_brax_own():
    env, params = envs_jax.make("brax:inverted_pendulum", max_steps_in_episode=1)
    action = jnp.array([0.5])

    def step(state, key):
        expected = env._inner.step(state.inner, action).obs
        observation, state, _, _, _, info = env.step(key, state, action, params)
        return state, (observation, info, expected)

    keys = jax.random.split(jax.random.key(0), 20)
    _, (starts, info, expected) = jax.lax.scan(step, env.reset(keys[0], params)[1], keys)
    assert len(np.unique(starts, axis=0)) == 20
    assert info["truncated"].all() and not info["terminated"].any()
    np.testing.assert_allclose(info["final_observation"], expected, atol=1e-6)


def test_a_misspelt_name_gets_the_nearest():
    with pytest.raises(envs_jax.InputError, match="Did you mean 'brax:hopper'"):
        envs_jax.make("brax:hoper")
