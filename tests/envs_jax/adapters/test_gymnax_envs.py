import gymnax
import jax
import pytest
from gymnax.wrappers import LegacyStepAPIWrapper

import envs_jax
import jaxrl_flight as jf
from envs_jax.adapters.gymnax_envs import from_object
from jaxrl_flight.training.collector import Collector
from jaxrl_flight.training.environments import describe_traced
from tests.probes import Probe


# MNISTBandit downloads its images.
@pytest.mark.parametrize("name", [n for n in gymnax.registered_envs if n != "MNISTBandit-bsuite"])
def test_every_gymnax_environment_fits_the_collector(name):
    traced = describe_traced(*envs_jax.make(name))
    collector, key, spaces = Collector(traced, 2, 1), jax.random.key(0), traced.spaces
    shape, dtype = ((2,), "int32") if spaces.discrete else ((2, spaces.action_size), "float32")
    state = jax.eval_shape(collector.init, key)
    after, row, _ = jax.eval_shape(
        collector.step, state, jax.ShapeDtypeStruct(shape, dtype), key, 0
    )
    assert after == state and row.next_observation.shape == (2, spaces.observation_size)


def test_settings_go_to_the_factory_or_else_into_the_parameters():
    env, params = envs_jax.make("tests.probes:Probe", ends_at=2, max_steps_in_episode=7)
    assert (env.ends_at, params.max_steps_in_episode) == (2, 7)
    env, params = envs_jax.make("Catch-bsuite", rows=4, max_steps_in_episode=9)
    assert (env.rows, params.max_steps_in_episode) == (4, 9)


def test_a_step_of_five_values_is_refused_with_the_change_to_make():
    with pytest.raises(jf.InputError, match=r"gymnax 0\.0\.9.*step_env"):
        from_object(LegacyStepAPIWrapper(Probe()), {})
