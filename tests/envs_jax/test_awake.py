import jax
import jax.numpy as jnp
import numpy as np
import pytest

import envs_jax
from tests.support import recordings

KEY = jax.random.key(0)
NUM_RECORDINGS = 14
ONE_KICK = [1e-3] + [0] * 9


def steps(actions, **settings):
    """The first observation, then each step's (observation, reward, info)."""
    env, params = envs_jax.make("awake", **settings)
    first, state = env.reset(KEY, params)
    results = []
    for index, action in enumerate(np.float32(actions)):
        _, state, reward, _, _, info = env.step(jax.random.key(index), state, action, params)
        results.append((info["final_observation"], reward, info))
    return first, results


def starts(**settings):
    env, params = envs_jax.make("awake", **settings)
    return jax.vmap(lambda key: env.reset(key, params))(jax.random.split(KEY, 4000))


# Computed from the same optics outside this project.
@pytest.mark.parametrize(
    ("plane", "corners", "norm", "condition"),
    [
        ("horizontal", [0.910305, -6.518650, 1.034500], 50.81629, 280.3),
        ("vertical", [0.963945, -4.147591, 1.034500], 16.77720, 83.1),
    ],
)
def test_response_matrix(plane, corners, norm, condition):
    matrix = np.asarray(envs_jax.make("awake", plane=plane)[1].response_matrix, float)
    np.testing.assert_allclose(matrix[[0, 9, 9], [0, 0, 9]], corners, atol=1e-6)
    assert np.linalg.norm(matrix) == pytest.approx(norm, abs=1e-5)
    assert np.linalg.cond(matrix) == pytest.approx(condition, abs=0.05)
    assert not np.triu(matrix, 1).any()


@pytest.mark.parametrize("index", range(NUM_RECORDINGS))
def test_replays_the_recording(index):
    episodes = recordings("awake_trajectories.json")["trajectories"]
    assert len(episodes) == NUM_RECORDINGS
    episode = episodes[index]
    settings = {name: episode[name] for name in ("plane", "action_scale")}
    first, results = steps(
        episode["actions"], rules="recorded", initial_kicks=episode["initial_kicks_rad"], **settings
    )
    observations, rewards, infos = zip(*results, strict=True)
    np.testing.assert_allclose(first, episode["initial_observation"], atol=1e-5)
    np.testing.assert_allclose(observations, episode["observations"], atol=1e-5)
    np.testing.assert_allclose(rewards, episode["rewards"], atol=1e-5)
    for flag in ("terminated", "truncated"):
        assert [bool(info[flag]) for info in infos] == episode[flag]
    assert infos[-1]["success"] == (episode["outcome"] == "success")
    assert infos[-1]["wall"] == (episode["outcome"] == "wall")


@pytest.mark.parametrize("plane", ["horizontal", "vertical"])
def test_every_start_needs_steering_and_is_inside_the_limit(plane):
    readings, _ = starts(plane=plane)
    assert np.sqrt(np.mean(readings**2, axis=1)).min() > 0.2 and abs(readings).max() <= 2
    assert len(np.unique(readings[:, 0])) > 3990


def test_the_recorded_rules_allow_the_published_share_of_solved_starts():
    readings, _ = starts(rules="recorded")
    assert np.mean(np.mean(readings**2, axis=1) < 0.2**2) == pytest.approx(0.127, abs=0.02)


def test_each_ending_is_reported_apart_and_only_success_terminates():
    def ending(actions, **settings):
        info = steps(actions, initial_kicks=ONE_KICK, action_scale=1e-3, **settings)[1][-1][2]
        names = ("success", "wall", "time_limit", "terminated", "truncated")
        return [name for name in names if info[name]]

    assert ending([-np.eye(10)[0]]) == ["success", "terminated"]
    assert ending([np.ones(10)]) == ["wall", "truncated"]
    assert ending(np.zeros((2, 10)), max_steps=2) == ["time_limit", "truncated"]
    assert ending(np.zeros((1, 10)), max_steps=2) == []


def test_the_wall_scores_below_the_worst_flight_inside_it():
    _, [(_, reward, info)] = steps([np.ones(10)], initial_kicks=ONE_KICK, action_scale=1e-3)
    assert reward - info["forfeit"] == pytest.approx(reward - 49 * 3)


def test_actions_and_kicks_keep_to_their_limits():
    def last_monitor(**settings):
        return steps([5 * np.eye(10)[9]], initial_kicks=np.zeros(10), **settings)[1][0][0][9]

    cm_per_rad = 103.45
    assert last_monitor() == pytest.approx(3e-4 * cm_per_rad, rel=1e-4)
    assert last_monitor(clip_actions=False) == pytest.approx(15e-4 * cm_per_rad, rel=1e-4)
    assert last_monitor(corrector_limit=1e-4) == pytest.approx(1e-4 * cm_per_rad, rel=1e-4)
    assert abs(starts(corrector_limit=2e-4)[1].kicks_rad).max() <= np.float32(2e-4)


def test_noise_reaches_live_monitors_and_dead_ones_are_left_out():
    settings = {"initial_kicks": ONE_KICK, "dead_monitors": [6]}
    readings, _ = starts(monitor_noise_cm=0.05, **settings)
    np.testing.assert_allclose(readings.std(axis=0), 0.05 * (np.arange(10) != 6), atol=0.003)
    _, [(reading, reward, _)] = steps(np.zeros((1, 10)), **settings)
    assert reading[6] == 0 and reward == pytest.approx(-jnp.sqrt(jnp.sum(reading**2) / 9))


def test_success_is_at_the_target_orbit_and_not_at_zero():
    target, _ = steps([], initial_kicks=ONE_KICK)
    settings = {"target_orbit_cm": target, "initial_kicks": np.zeros(10), "action_scale": 1e-3}
    first, results = steps([np.zeros(10), np.eye(10)[0]], **settings)
    np.testing.assert_allclose(first, -target)
    assert [bool(info["success"]) for *_, info in results] == [False, True]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"action_scale": 1e-6}, r"100% are solved already\. Try \d\.\de-04 for env\.action_scale"),
        ({"action_scale": 1.0}, r"100% of them pass env\.start_limit_cm"),
        ({"initial_kicks": [0, 0]}, "2 values, for 10 correctors"),
        ({"dead_monitors": [10]}, "from 0 to 9"),
        ({"dead_monitors": range(10)}, "leave one alive"),
        ({"target_orbit_cm": np.ones(10), "corrector_limit": 1e-4}, "cannot be reached"),
        ({"monitors": ["BMP*"]}, r"env.monitors = 'BMP\*' matches none of: BPM.430039"),
        ({"monitors": ["*430039"], "correctors": ["*412349"]}, "no corrector is usable"),
    ],
)
def test_bad_settings_are_named(settings, message):
    with pytest.raises(envs_jax.InputError, match=message):
        envs_jax.make("awake", **settings)
