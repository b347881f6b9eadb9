"""Open-loop replays of flights recorded in TensorAeroSpace 0.3.18."""

import jax
import numpy as np
import pytest

import envs_jax
from tests.support import recordings

NUM_RECORDINGS = 11


@pytest.mark.parametrize("index", range(NUM_RECORDINGS))
def test_replays_the_recording(index):
    flights = recordings("b747_trajectories.json")["trajectories"]
    assert len(flights) == NUM_RECORDINGS
    flight = flights[index]
    env, params = envs_jax.make("b747", observation="tensoraerospace", **flight["env_args"])
    key = jax.random.key(0)
    first_observation, state = env.reset(key, params)

    def step(state, action):
        _, state, reward, _, _, info = env.step(key, state, action, params)
        return state, (reward, info)

    actions = np.float32(flight["actions"])[:, None]
    before_last, _ = jax.lax.scan(step, state, actions[:-1])
    last_state = env.step_env(key, before_last, actions[-1], params)[1]
    _, (rewards, info) = jax.lax.scan(step, state, actions)

    observations = np.vstack([first_observation, info["final_observation"]])
    np.testing.assert_allclose(observations, flight["observations"], rtol=0, atol=1e-5)
    np.testing.assert_allclose(rewards, flight["rewards"], rtol=1e-5, atol=1e-5)
    np.testing.assert_allclose(info["actuator"][:, 0], flight["elevator_rad"], atol=1e-6)
    np.testing.assert_allclose(last_state.plant, flight["final_state"], rtol=1e-4, atol=1e-5)
    assert info["terminated"].tolist() == flight["terminated"]
    assert info["truncated"].tolist() == flight["truncated"]
    for name, expected in flight["final_info"].items():
        assert float(info[name][-1]) == pytest.approx(float(expected), rel=1e-4, abs=1e-5), name
