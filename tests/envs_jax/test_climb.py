import jax
import numpy as np
import pytest
import scipy.optimize

import envs_jax


def flown(pitch_deg, turbulence, flights=1, steps=240):
    env, params = envs_jax.make("climb", turbulence_m_per_s=turbulence, max_steps=steps)

    def step(state, key):
        seen, state, reward, stall, _ = env.step_env(key, state, np.radians([pitch_deg]), params)
        return state, (seen, reward, stall)

    def fly(key):
        return jax.lax.scan(step, env.reset_env(key, params)[1], jax.random.split(key, steps))[1]

    return jax.device_get(jax.jit(jax.vmap(fly))(jax.random.split(jax.random.key(0), flights)))


def test_in_calm_air_it_settles_where_the_forces_balance():
    def unbalanced_n(unknown):
        speed, path = unknown
        lift, force = 0.3 + 4.7 * (np.radians(18) - path), 0.5 * 1.225 * speed**2 * 16
        drag = force * (0.03 + 0.055 * lift**2)
        return 85e3 / speed - drag - 9810 * np.sin(path), force * lift - 9810 * np.cos(path)

    speed, path = scipy.optimize.fsolve(unbalanced_n, [35, 0.1])
    seen, reward, stall = flown(18, turbulence=0)
    assert seen[0, -1, 0] == pytest.approx(speed, rel=1e-3) and not stall.any()
    assert reward[0, -1] == pytest.approx(np.tan(path), rel=1e-3)


def test_a_steeper_climb_pays_more_until_a_gust_stalls_it():
    (_, gentle, rarely), (seen, steep, often) = (flown(pitch, 2, 500, 80) for pitch in (13, 20))
    assert np.median(steep) > 1.3 * np.median(gentle)
    assert rarely.any(axis=1).mean() < 0.01 < 0.2 < often.any(axis=1).mean()
    np.testing.assert_array_equal(often, seen[..., 1] > np.float32(np.radians(16)))
    assert (steep[often] < -5).all()
