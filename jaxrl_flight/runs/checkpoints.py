"""Checkpoints on disk. docs/runs.md has the format. JAX is imported only for their arrays."""

import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from envs_jax import InputError
from jaxrl_flight.runs.errors import RunFailed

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

    def save(self, about: dict[str, Any], **trees: Any) -> None:
        """Store `about` as JSON, and each tree of arrays as an item of its own."""
        from jaxrl_flight.runs.orbax_items import write_items

        target = self._folder(self._number() + 1)
        self._remove_all_but_the_current()  # what a kill has left
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            write_items(target, {"format_version": FORMAT_VERSION, **about}, trees)
        except (OSError, ValueError) as error:  # tensorstore reports a full disk as a ValueError
            raise RunFailed(
                f"could not save {target}: {_cause(error)}. Earlier saves are kept, and --resume "
                "goes on from them"
            ) from error
        finally:
            self._remove_all_but_the_current()

    def read_about(self) -> dict[str, Any]:
        with self._reading() as folder:
            about = json.loads((folder / "about" / "metadata").read_bytes())
            version = about["format_version"]
        check_version(self.path, version, FORMAT_VERSION)
        return about

    def read_tree(self, name: str, shapes: Any) -> Any:
        """Restore an item onto this machine's first device, wherever it was saved."""
        from jaxrl_flight.runs.orbax_items import read_item

        with self._reading() as folder:
            return read_item(folder, name, shapes)

    def _remove_all_but_the_current(self) -> None:
        current = str(self._number())
        for other in self.path.glob("[0-9]*"):
            if other.name != current:
                shutil.rmtree(other, ignore_errors=True)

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
                f"cannot read the checkpoint {folder}, which may be damaged or only partly "
                f"copied: {_cause(error)}"
            ) from error


def check_version(source: object, found: object, known: int) -> None:
    if found != known:
        raise InputError(
            f"{source} has format version {found!r:.20}, and this jaxrl-flight reads version "
            f"{known}. Upgrade jaxrl-flight"
        )


def _cause(error: Exception) -> str:
    return str(error).partition("\n")[0].partition(" [source locations")[0]
