import jax
import numpy as np
import pytest

import envs_jax
import jaxrl_flight as jf
from envs_jax import InputError
from envs_jax.aircraft.simulator import open_jsbsim

SMALL = {"model": "737", "altitude_ft": (5000, 9000), "airspeed_kt": (240, 280)}


def test_the_envelope_is_where_it_trims_with_a_reserve():
    env, _ = envs_jax.make("aircraft", model="c172p")
    envelope = env.envelope
    assert (envelope.trims.obstacles == "").all()
    # The file's clean wing stalls at about 48 kt, and full power gives about 125 kt.
    assert 60 < envelope.airspeed_kt.min() < 70
    assert 115 < envelope.airspeed_kt.max() < 130
    assert 8000 < envelope.altitude_ft.max() < 20_000


def test_readings_and_actions_are_jsbsims_properties():
    env, _ = envs_jax.make("aircraft", **SMALL)
    with open_jsbsim(env.plant.aircraft.path) as fdm:
        manager = fdm.get_property_manager()
        assert all(map(manager.hasNode, (*env.observation_names[4:], *env.action_names)))


def test_gusts_have_their_size_and_faults_their_kinds():
    kinds = ("weakened", "jammed", "engine-out")
    _, params = envs_jax.make(
        "aircraft", **SMALL, turbulence_m_per_s=3, fault_share=0.5, fault_kinds=kinds
    )
    episodes = jax.jit(jax.vmap(params.draw))(jax.random.split(jax.random.key(0), 4000))
    noise = np.random.default_rng(0).normal(size=(4000, 3, 2)).astype(np.float32)
    _, gusts_fps = jax.jit(jax.vmap(params.gust_fps, (0, None, 0)))(episodes, None, noise)
    np.testing.assert_allclose(np.std(gusts_fps, axis=0), 3 / 0.3048, rtol=0.05)
    fault = jax.device_get(episodes.conditions.fault)
    shares = [fault.lost_effect.any(1), (fault.lost_rate == 1).any(1), fault.engines_out.any(1)]
    np.testing.assert_allclose(np.mean(shares, axis=1), 1 / 3, atol=0.03)
    assert np.mean(fault.step < params.max_steps_in_episode) == pytest.approx(0.5, abs=0.03)


def test_a_jam_holds_its_surface_and_a_lost_engine_yaws_the_aircraft():
    env, params = envs_jax.make("aircraft", **SMALL, sensor_noise=0)
    observation, state = jax.jit(env.reset_env)(jax.random.key(0), params)
    conditions, trim = state.episode.conditions, observation[-5:]

    @jax.jit
    def after_a_second(fault, action):
        first = state.replace(
            episode=state.episode._replace(conditions=conditions._replace(fault=fault))
        )

        def sample(state, key):
            return env.step_env(key, state, action, params)[1], None

        readings = jax.lax.scan(sample, first, jax.random.split(jax.random.key(0), 40))[0].readings
        return dict(zip(env.observation_names[4:], readings, strict=True))

    sound = jax.tree.map(np.zeros_like, conditions.fault)
    rolling = trim + np.float32([0, 0.5, 0, 0, 0])
    assert after_a_second(sound, rolling)["attitude/phi-rad"] > 0.05
    jammed = after_a_second(sound._replace(lost_rate=np.float32([0, 1, 0])), rolling)
    assert abs(jammed["attitude/phi-rad"]) < 1e-4
    left_out = after_a_second(sound._replace(engines_out=np.float32([1, 0])), trim)
    assert left_out["velocities/r-rad_sec"] < -0.005


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"airspeed_kt": (100, 280)}, "cannot be trimmed at 5,000 ft and 100 kt: the elevator"),
        ({"dt": 0.02}, "whole number of frames"),
        ({"model": "sgs233"}, "has no engine"),
        ({"properties": ["fcs/flap-cmd-norm"]}, "NAME=NUMBER"),
    ],
)
def test_settings_that_cannot_be_flown_are_refused(settings, message):
    with pytest.raises(InputError, match=message):
        envs_jax.make("aircraft", **SMALL | settings)


def test_only_a_path_is_a_file_of_the_run():
    assert not jf.Config(env={"name": "aircraft", "model": 737}).input_files
    assert [*jf.Config(env={"name": "aircraft", "model": "a.xml"}).input_files] == ["env.model"]


def test_sac_has_the_errors_and_their_integrals():
    train = jf.make_train(jf.Config(agent="sac", env={"name": "aircraft", **SMALL}, num_envs=2))
    state, _ = jax.eval_shape(train, jax.random.key(0))
    assert len(train.environment.spaces.filter.integrals) == 4
    assert state.replay is not None
