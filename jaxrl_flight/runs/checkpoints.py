"""Checkpoints on disk. This is the only module that knows orbax. docs/runs.md has the format."""

import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp

from envs_jax import InputError
from jaxrl_flight.runs.errors import RunFailed
from jaxrl_flight.types import PyTree

FORMAT_VERSION = 1


@dataclass(frozen=True)
class CheckpointSlot:
    """A folder with one current checkpoint: the highest of its numbered subfolders.

    Orbax writes under a temporary name and then renames, and only after that is the previous
    checkpoint removed. A kill at any moment so leaves a whole one.
    """

    path: Path

    def exists(self) -> bool:
        return self._number() > 0

    def save(self, about: dict[str, Any], **trees: PyTree) -> None:
        """Store `about` as JSON, and each tree of arrays as an item of its own."""
        target = self._folder(self._number() + 1)
        items = {
            name: ocp.args.StandardSave(jax.device_get(_storable(tree)))
            for name, tree in trees.items()
        }
        about_item = ocp.args.JsonSave({"format_version": FORMAT_VERSION, **about})
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            with _checkpointer() as checkpointer:
                checkpointer.save(target, args=ocp.args.Composite(about=about_item, **items))
        except (OSError, ValueError) as error:  # tensorstore reports a full disk as a ValueError
            raise RunFailed(f"could not save {target}: {_first_line(error)}") from error
        for older in self.path.glob("[0-9]*"):
            if older.name != target.name:
                shutil.rmtree(older, ignore_errors=True)

    def read_about(self) -> dict[str, Any]:
        with self._reading() as folder:
            about = json.loads((folder / "about" / "metadata").read_bytes())
            version = about["format_version"]
        if version != FORMAT_VERSION:
            raise InputError(
                f"{self.path} has format version {version}, and this jaxrl-flight reads version "
                f"{FORMAT_VERSION}. Upgrade jaxrl-flight"
            )
        return about

    def read_tree(self, name: str, shapes: PyTree) -> PyTree:
        """Restore an item onto this machine's first device, wherever it was saved."""
        plain = jax.eval_shape(_storable, shapes)
        target = jax.tree.map(lambda leaf: np.empty(leaf.shape, leaf.dtype), plain)
        wanted = ocp.args.Composite(**{name: ocp.args.StandardRestore(target)})
        with self._reading() as folder, _checkpointer() as reader:
            arrays = jax.tree.leaves(reader.restore(folder, args=wanted)[name])
            if [one.shape for one in arrays] != [one.shape for one in jax.tree.leaves(plain)]:
                raise ValueError("its arrays do not have the shapes that its settings give")
        restored = iter(arrays)

        def placed(leaf: Any) -> jax.Array:
            values = next(restored) if leaf.size else np.zeros(leaf.shape, leaf.dtype)
            array = jax.device_put(values, jax.local_devices()[0])
            return jax.random.wrap_key_data(array) if _is_key(leaf) else array

        return jax.tree.map(placed, shapes)

    def _number(self) -> int:
        names = (entry.name for entry in self.path.glob("[0-9]*"))
        return max((int(name) for name in names if name.isdigit()), default=0)

    def _folder(self, number: int) -> Path:
        return self.path.resolve() / str(number)  # orbax takes only absolute paths

    @contextmanager
    def _reading(self) -> Iterator[Path]:
        folder = self._folder(self._number())
        try:
            yield folder
        except Exception as error:  # orbax wraps a failed read in a bare Exception
            raise InputError(
                f"cannot read the checkpoint {folder}: {_first_line(error)}"
            ) from error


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


def _first_line(error: Exception) -> str:
    return str(error).partition("\n")[0].partition(" [source locations")[0]
