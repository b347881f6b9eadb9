"""The items of one checkpoint. This is the only module that knows orbax."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp

from jaxrl_flight.types import PyTree

# Each of orbax's threads logs a traceback for a failed write, which is then raised to us anyway.
logging.getLogger("absl").addFilter(
    lambda record: "run() raised an exception" not in str(record.msg)
)


def write_items(folder: Path, about: dict[str, Any], trees: Mapping[str, PyTree]) -> None:
    items = {
        name: ocp.args.StandardSave(jax.device_get(_storable(tree))) for name, tree in trees.items()
    }
    with _checkpointer() as writer:
        writer.save(folder, args=ocp.args.Composite(about=ocp.args.JsonSave(about), **items))


def read_item(folder: Path, name: str, shapes: PyTree) -> PyTree:
    plain = jax.eval_shape(_storable, shapes)
    target = jax.tree.map(lambda leaf: np.empty(leaf.shape, leaf.dtype), plain)
    wanted = ocp.args.Composite(**{name: ocp.args.StandardRestore(target)})
    with _checkpointer() as reader:
        arrays = jax.tree.leaves(reader.restore(folder, args=wanted)[name])
    if [one.shape for one in arrays] != [one.shape for one in jax.tree.leaves(plain)]:
        raise ValueError("its arrays do not have the shapes that its settings give")
    restored = iter(arrays)

    def placed(leaf: Any) -> jax.Array:
        values = next(restored) if leaf.size else np.zeros(leaf.shape, leaf.dtype)
        array = jax.device_put(values, jax.local_devices()[0])
        return jax.random.wrap_key_data(array) if _is_key(leaf) else array

    return jax.tree.map(placed, shapes)


def _checkpointer() -> ocp.Checkpointer:
    """It waits for no other process: one alone writes a run, and each reads for itself."""
    own = jax.process_index()
    alone = ocp.options.MultiprocessingOptions(primary_host=own, active_processes={own})
    handlers = ocp.handlers.create_default_handler_registry(
        about=ocp.JsonCheckpointHandler(multiprocessing_options=alone)
    )
    trees = ocp.StandardCheckpointHandler(multiprocessing_options=alone)
    handlers.add(None, ocp.args.StandardSave, trees)
    handlers.add(None, ocp.args.StandardRestore, trees)
    options = ocp.CompositeOptions(multiprocessing_options=alone)
    handler = ocp.CompositeCheckpointHandler(composite_options=options, handler_registry=handlers)
    return ocp.Checkpointer(handler, multiprocessing_options=alone)


def _is_key(leaf: Any) -> bool:
    return jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def _storable(tree: PyTree) -> PyTree:
    """With keys as numbers, and without its empty arrays, which orbax refuses."""
    tree = jax.tree.map(lambda leaf: jax.random.key_data(leaf) if _is_key(leaf) else leaf, tree)
    return jax.tree.map(lambda leaf: leaf if leaf.size else None, tree)
