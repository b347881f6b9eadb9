import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces as gym
from hypothesis import given
from hypothesis import strategies as st

from jaxrl_flight import InputError
from jaxrl_flight.policy.spaces import flatten_observation, from_env_units, to_env_units
from jaxrl_flight.training.environments import describe, leaf_spaces


def spaces_for(observations, actions):
    declared = leaf_spaces(observations)
    return describe({name: space.shape for name, space in declared.items()}, declared, actions)


NESTED = spaces_for(
    gym.Dict(z=gym.Box(0, 9, (2, 2)), a=gym.Tuple([gym.Discrete(3, start=5), gym.Box(0, 9, ())])),
    gym.Box(np.float32([[0, -1]]), np.float32([[10, 3]])),
)


def test_parts_are_flattened_in_the_order_of_their_names():
    flat = flatten_observation({"z": [[1, 2], [3, 4]], "a": (6, 9)}, NESTED)
    assert flat.tolist() == [0, 1, 0, 9, 1, 2, 3, 4]


def test_a_missing_part_is_named():
    with pytest.raises(InputError, match=r"\['z'\]; expected \['a/0', 'a/1', 'z'\]"):
        flatten_observation({"z": np.ones((2, 2))}, NESTED)


def test_actions_map_to_lopsided_bounds_and_back():
    actions = np.float32([[-1, 1], [0, 0.5]])
    assert to_env_units(actions, NESTED).tolist() == [[[0, 3]], [[5, 2]]]
    np.testing.assert_array_equal(from_env_units(np.array([[0, 3], [5, 2]]), NESTED), actions)


@given(
    bounds=st.lists(st.floats(-1e9, 1e9, width=32, allow_subnormal=False), min_size=2, max_size=2),
    action=st.floats(-3, 3, width=32),
)
def test_any_action_lands_in_any_bounds_at_its_share_of_them(bounds, action):
    (low, high), rounding = sorted(bounds), 4e-7 * max(map(abs, bounds)) + 1e-37
    spaces = spaces_for(gym.Box(0, 1), gym.Box(low, high))
    expected = np.interp(action, [-1, 1], [low, high])
    for xp in (np, jnp):
        scaled = np.array(to_env_units(xp.array([action], np.float32), spaces, xp), float)
        assert low <= scaled.item() <= high and abs(scaled.item() - expected) <= rounding
    back = from_env_units(scaled[None], spaces).item()
    assert abs(back - np.clip(action, -1, 1)) * (high - low) / 2 <= 2 * rounding


def test_discrete_actions_start_where_the_space_does():
    spaces = spaces_for(gym.Box(0, 1), gym.Discrete(3, start=-1))
    assert (spaces.action_size, to_env_units(np.arange(3), spaces).tolist()) == (3, [-1, 0, 1])


@pytest.mark.parametrize(
    ("actions", "message"),
    [
        (gym.Box(0, np.inf), "finite low and high"),
        (gym.Box(0, np.finfo(np.float32).max), "finite low and high"),
        (gym.MultiDiscrete([2, 2]), "MultiDiscrete that no agent takes"),
        (gym.MultiBinary(2), "MultiBinary that no agent takes"),
    ],
)
def test_unusable_action_spaces_are_refused(actions, message):
    with pytest.raises(InputError, match=message):
        spaces_for(gym.Box(0, 1), actions)
