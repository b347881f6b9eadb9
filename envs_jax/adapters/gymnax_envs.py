"""gymnax environments: by id, from the user's factory, or as an object."""

import dataclasses
import inspect
import math
import numbers
from collections.abc import Callable, Mapping
from typing import Any

import gymnasium
import gymnax
import jax
import numpy as np

from envs_jax.adapters.conforming import Conforming
from envs_jax.importing import import_named
from envs_jax.registry import ENVIRONMENTS
from envs_jax.settings import InputError, look_up


def from_id(name: str, options: Mapping[str, Any]) -> tuple[Any, Any]:
    if name.endswith(".py"):
        raise InputError(f"{name} is a file. Name it as module:factory, as in my_env:make")
    look_up("environment", name, dict.fromkeys([*ENVIRONMENTS, *gymnax.registered_envs]))
    # gymnax does not show its factories, so the constructor is found through an instance.
    made = gymnax.make(name)
    arguments, rest = _split(options, type(made[0]))
    return from_object(gymnax.make(name, **arguments) if arguments else made, rest)


def from_factory(name: str, options: Mapping[str, Any]) -> tuple[Any, Any]:
    factory = import_named(name)
    if not callable(factory):
        return from_object(factory, options)
    arguments, rest = _split(options, factory)
    try:
        inspect.signature(factory).bind(**arguments)
    except TypeError as error:
        raise InputError(f"{name}: {error}. Give it as --env.NAME VALUE") from None
    return from_object(factory(**arguments), rest)


def from_object(made: Any, options: Mapping[str, Any]) -> tuple[Any, Any]:
    """`made` is an environment, or a pair of one and its parameters, which `options` amend."""
    if isinstance(made, gymnasium.Env):
        raise InputError(
            "this is a Gymnasium environment, which cannot be traced. Register it with "
            "gymnasium.register, and name it as gymnasium:ID or gymnasium:module:ID"
        )
    env, params = made if isinstance(made, tuple) else (made, getattr(made, "default_params", None))
    if not all(hasattr(env, method) for method in ("reset", "step", "action_space")):
        raise InputError(
            f"expected a gymnax environment or (env, params), not {type(env).__name__}"
        )
    if options:
        fields = {f"env.{field.name}": field.name for field in dataclasses.fields(params)}
        for name, value in options.items():
            look_up("setting", f"env.{name}", fields)
            _check_like(name, value, getattr(params, name))
        params = dataclasses.replace(params, **options)
    return Conforming(env, params), params


def _check_like(name: str, value: Any, default: Any) -> None:
    """Where a parameter is a number, or an array of them, its new value must be one too."""
    if isinstance(default, int | float | np.ndarray | jax.Array):
        given = np.array(value, dtype=object)
        numeric = all(
            isinstance(entry, numbers.Real) and math.isfinite(entry) for entry in given.flat
        )
        if not numeric or given.shape != np.shape(default):
            wanted = f"numbers of shape {np.shape(default)}" if np.ndim(default) else "a number"
            raise InputError(f"env.{name} = {value!r}: it should be {wanted}")


def _split(
    options: Mapping[str, Any], factory: Callable[..., Any]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The options that `factory` takes, and the rest."""
    parameters = inspect.signature(factory).parameters
    takes_any = any(one.kind is one.VAR_KEYWORD for one in parameters.values())
    taken = {name: value for name, value in options.items() if takes_any or name in parameters}
    return taken, {name: value for name, value in options.items() if name not in taken}
