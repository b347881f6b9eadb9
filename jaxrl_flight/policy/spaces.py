"""Between an environment's observations and actions, and the flat ones that an agent handles.

Each function takes `xp`, the array module to use: NumPy is far quicker for one value on the host.
"""

from types import ModuleType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from envs_jax import InputError
from jaxrl_flight.types import PyTree, Spaces


def named_leaves(tree: PyTree) -> dict[str, Any]:
    """A tree's leaves by their keys, in the order of those. A list counts as an array."""
    leaves, _ = jax.tree.flatten_with_path(tree, is_leaf=lambda node: isinstance(node, list))
    named = {jax.tree_util.keystr(path, simple=True, separator="/"): leaf for path, leaf in leaves}
    return dict(sorted(named.items()))


def observation_parts(observation: PyTree, spaces: Spaces, xp: ModuleType = jnp) -> dict[str, Any]:
    """A raw observation as arrays by name, checked against `spaces`. Leading axes are a batch."""
    names = [part.name for part in spaces.observation_parts]
    if names == [""] and not isinstance(observation, dict):
        observation = {"": observation}
    parts = {name: xp.asarray(leaf) for name, leaf in named_leaves(observation).items()}
    if list(parts) != names:
        wanted = "one array" if names == [""] else names
        raise InputError(f"the observation has the parts {list(parts)}; expected {wanted}")
    for name, shape, *_ in spaces.observation_parts:
        found = parts[name].shape
        if found[len(found) - len(shape) :] != shape:
            raise InputError(f"{name or 'the observation'} has shape {found}; expected {shape}")
    return parts


def flatten_observation(observation: PyTree, spaces: Spaces, xp: ModuleType = jnp) -> Any:
    parts, columns = observation_parts(observation, spaces, xp), []
    for part in spaces.observation_parts:
        values = parts[part.name]
        values = values.reshape(*values.shape[: values.ndim - len(part.shape)], -1)
        if part.categories:
            values = values == part.first_category + xp.arange(part.categories)
        columns.append(values.astype(np.float32))
    return xp.concatenate(columns, axis=-1)


def to_env_units(action: Any, spaces: Spaces, xp: ModuleType = jnp) -> Any:
    """An agent's action as the environment takes it."""
    if spaces.discrete:
        return action + int(spaces.action_low[0])
    low, high = np.array([spaces.action_low, spaces.action_high], np.float32)
    scaled = xp.clip((high + low) / 2 + action * (high - low) / 2, low, high)
    return scaled.reshape(action.shape[:-1] + spaces.action_shape)


def from_env_units(actions: np.ndarray, spaces: Spaces) -> np.ndarray:
    """Rows of flattened actions within the environment's bounds, as an agent would give them."""
    low, high = np.array([spaces.action_low, spaces.action_high])
    if spaces.discrete:
        return (actions - low)[:, 0].astype(np.int32)
    half_range = np.where(high > low, (high - low) / 2, 1)
    return np.clip((actions - (high + low) / 2) / half_range, -1, 1).astype(np.float32)
