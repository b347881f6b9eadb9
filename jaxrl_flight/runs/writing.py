"""Write files so that a kill or a full disk leaves the old contents or the new."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from jaxrl_flight.runs.errors import RunFailed


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Names the file, which the system's error for a failed write does not."""
    try:
        yield
    except OSError as error:
        raise RunFailed(f"could not write {path}: {error.strerror or error}") from error


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a path to write, which then replaces `path`."""
    partial = path.with_name(f".{path.name}.partial")
    with writing(path):
        try:
            yield partial
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)


def write_whole(path: Path, text: str) -> None:
    with replacing(path) as partial:
        partial.write_text(text, encoding="utf-8")
