"""Open a config's environment, and describe its spaces."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from gymnax.wrappers.purerl import GymnaxWrapper

from envs_jax import InputError
from envs_jax.adapters.gymnax_envs import from_object
from envs_jax.registry import build
from jaxrl_flight.config import Config
from jaxrl_flight.config.config import ENV_OBJECT
from jaxrl_flight.policy.spaces import named_leaves
from jaxrl_flight.types import ObservationPart, PyTree, Spaces


class TracedEnv(NamedTuple):
    """A gymnax environment."""

    env: Any
    params: PyTree
    spaces: Spaces

    def for_task(self, weights: jax.Array | None) -> Self:
        """Paying `weights` · features in place of its own reward, if there are any weights."""
        if weights is not None and not self.spaces.feature_size:
            raise InputError('the task has weights, but this environment has no info["features"]')
        return self if weights is None else self._replace(env=_Reweighted(self.env, weights))


class _Reweighted(GymnaxWrapper):
    def __init__(self, env: Any, weights: jax.Array) -> None:
        super().__init__(env)
        self._weights = weights

    def step(self, key: jax.Array, state: Any, action: jax.Array, params: Any) -> tuple[Any, ...]:
        observation, state, _, *ends, info = self._env.step(key, state, action, params)
        return observation, state, jnp.sum(info["features"] * self._weights), *ends, info


def open_traced(config: Config) -> TracedEnv:
    if config.on_host:
        raise InputError(
            f"{config.env_name} cannot be traced, so it cannot be part of a compiled function. "
            "Use run_training, or the command line"
        )
    if config.env_object is not None:
        return describe_traced(*from_object(config.env_object, {}))
    if config.env_name == ENV_OBJECT:
        raise InputError(
            "this run's environment was a Python object. Name it as --env module:factory"
        )
    return describe_traced(*build(config.env_name, config.env))


def describe_traced(env: Any, params: PyTree) -> TracedEnv:
    # What reset gives is what counts: some environments declare another shape, or none.
    observation, state = jax.eval_shape(lambda: env.reset(jax.random.key(0), params))
    try:
        declared = leaf_spaces(env.observation_space(params))
    except (AttributeError, NotImplementedError):
        declared = {}
    shapes = {name: leaf.shape for name, leaf in named_leaves(observation).items()}
    spaces = describe(shapes, declared, env.action_space(params))
    spaces = replace(spaces, filter=getattr(env, "observation_filter", None))
    if hasattr(env, "num_players"):
        spaces = _with_players(spaces, env.num_players)
    action = jax.ShapeDtypeStruct(spaces.action_shape, np.int32 if spaces.discrete else np.float32)
    info = jax.eval_shape(lambda s, a: env.step(jax.random.key(0), s, a, params)[-1], state, action)
    if getattr(info.get("features"), "ndim", 0) == 1:
        spaces = replace(spaces, feature_size=info["features"].size)
    needs_rewards = "rewards" in info or getattr(env, "competitive", False)
    if spaces.num_players and needs_rewards and np.shape(info.get("rewards")) != (env.num_players,):
        raise InputError(
            f"info['rewards'] should have a number for each of {env.num_players} players"
        )
    return TracedEnv(env, params, spaces)


def _with_players(spaces: Spaces, players: int) -> Spaces:
    """From spaces that have all the players' observations, and one player's actions."""
    first, *others = spaces.observation_parts
    if others or first.shape[:1] != (players,):
        raise InputError(
            f"with num_players = {players}, the observation should be one array with a leading "
            f"axis of {players}, and not {[part.shape for part in spaces.observation_parts]}"
        )
    repeats = 1 if spaces.discrete else players
    return replace(
        spaces,
        action_shape=(players, *spaces.action_shape),
        action_low=spaces.action_low * repeats,
        action_high=spaces.action_high * repeats,
        num_players=players,
    )


def leaf_spaces(space: Any) -> dict[str, Any]:
    """The plain spaces in a gymnax or Gymnasium space, named as `named_leaves` names values."""

    def as_tree(space: Any) -> PyTree:
        inner = getattr(space, "spaces", None)
        if isinstance(inner, Mapping):
            return {name: as_tree(one) for name, one in inner.items()}
        return space if inner is None else tuple(map(as_tree, inner))

    return named_leaves(as_tree(space))


def describe(
    shapes: Mapping[str, tuple[int, ...]], declared: Mapping[str, Any], actions: Any
) -> Spaces:
    """Spaces for observations of these shapes and declared spaces, and this action space."""
    parts = tuple(
        ObservationPart(name, shape, *_categories(declared.get(name)) if shape == () else ())
        for name, shape in shapes.items()
    )
    count, first = _categories(actions)
    if count:
        return Spaces(parts, (), (first,), (first + count - 1,), discrete=True)
    if not hasattr(actions, "low") or not np.issubdtype(actions.dtype, np.floating):
        raise InputError(
            f"the action space is a {type(actions).__name__} that no agent takes. Wrap the "
            "environment so that it has one Discrete space, or one Box of floats"
        )
    low, high = (
        np.broadcast_to(np.asarray(bound, np.float32), actions.shape).ravel()
        for bound in (actions.low, actions.high)
    )
    # The largest float32 is the usual stand-in for no bound.
    if not (np.abs([low, high]) < 1e30).all() or (low > high).any():
        raise InputError(
            f"the action bounds are {low.tolist()} to {high.tolist()}. Actions are scaled to "
            "their bounds, so give the Box a finite low and high: the actuator's real limits"
        )
    return Spaces(parts, tuple(actions.shape), tuple(low.tolist()), tuple(high.tolist()))


def _categories(space: Any) -> tuple[int, int]:
    """How many integers a Discrete space has, and its first. Zeros for any other space."""
    if hasattr(space, "n") and space.shape == ():
        return int(space.n), int(getattr(space, "start", 0))
    return 0, 0


def check_same_spaces(found: Spaces, wanted: Spaces, source: object, target: str) -> None:
    """Refuse to carry what was learned or logged in `source` over to another interface."""
    if found.filter and wanted.filter and not np.isclose(found.filter.dt_s, wanted.filter.dt_s):
        raise InputError(
            f"{source} was made for a sample time of {found.filter.dt_s:g} s, but {target} has "
            f"{wanted.filter.dt_s:g} s. Give --env.dt {found.filter.dt_s:g}"
        )
    for name, ours in vars(wanted).items():
        theirs = getattr(found, name)
        # A policy brings its filter along. Features are no part of it, so one side may have none.
        if theirs != ours and name != "filter" and (name != "feature_size" or (theirs and ours)):
            what = name.replace("_", " ")
            raise InputError(f"{source} has the {what} {theirs}, but {target} has {ours}")
