"""Animate a rollout, as a GIF or as a page with a player."""

import base64
import io
import json
from dataclasses import dataclass
from importlib import resources
from pathlib import Path
from string import Template
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from PIL import Image

from envs_jax import InputError
from jaxrl_flight.evaluation.frames import render_states

if TYPE_CHECKING:
    from jaxrl_flight.evaluation.trajectory import Trajectory

MAX_FRAMES = 100
# An episode plays in real time if that lies within these. Browsers slow shorter frames down.
SHORTEST_FRAME_S = 0.03
LONGEST_FRAME_S = 0.5
LONGEST_ANIMATION_S = 20.0
SUFFIXES = (".gif", ".html")


@dataclass(frozen=True, repr=False)
class Animation:
    """The rendered frames of a rollout, which play as a GIF in a notebook."""

    frames: list[np.ndarray]
    """Images as [height, width, RGB]."""
    frame_s: float
    """How long each frame is shown, in seconds."""

    def save(self, path: str | Path) -> None:
        """Save the animation as a .gif, or as a self-contained .html page with a slider.

        Raises:
            InputError: The path has another suffix, or cannot be written.
        """
        path = _checked(path)
        contents = self.as_gif() if path.suffix.lower() == ".gif" else self._as_page().encode()
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(contents)
        except OSError as error:
            raise InputError(f"cannot write {path}: {error.strerror}") from None

    def __repr__(self) -> str:
        return f"<Animation: {len(self.frames)} frames of {self.frame_s:.2g} s>"

    def _repr_html_(self) -> str:
        return f'<img alt="An animation of the rollout" src="{_as_url(self.as_gif(), "gif")}">'

    def as_gif(self) -> bytes:
        """Return the contents of a GIF file that plays in a loop."""
        first, *others = map(Image.fromarray, self.frames)
        durations_ms = [round(1000 * self.frame_s)] * len(others) + [1000]
        durations = durations_ms if others else durations_ms[0]
        return _encoded(
            first, "GIF", save_all=True, append_images=others, duration=durations, loop=0
        )

    def _as_page(self) -> str:
        urls = [_as_url(_encoded(Image.fromarray(frame), "PNG"), "png") for frame in self.frames]
        page = (resources.files(__package__) / "player.html").read_text(encoding="utf-8")
        return Template(page).substitute(
            first=urls[0], frames=json.dumps(urls), frame_ms=round(1000 * self.frame_s)
        )


def animate(trajectory: "Trajectory", path: str | Path | None = None) -> Animation:
    """Animate a trajectory in at most 100 frames, and save it if a .gif or .html path is given.

    Args:
        trajectory: What `rollout` returns. Its `frames` are used if it has any, and otherwise its
            `env` draws its `states`.

    Raises:
        InputError: The environment has no way to draw itself, or the path cannot be used.
    """
    path = None if path is None else _checked(path)
    dt_s = trajectory.spaces.dt_s
    if trajectory.frames is not None and len(trajectory.frames):
        shown = _steps_to_show(len(trajectory.frames))
        frames = [np.asarray(trajectory.frames[step]) for step in shown]
    elif trajectory.states is not None:
        states = trajectory.states
        if trajectory.final_state is not None:
            states = jax.tree.map(_appended, states, trajectory.final_state)
        shown = _steps_to_show(len(jax.tree.leaves(states)[0]))
        frames = render_states(trajectory.env, trajectory.env_params, states, shown, dt_s)
    else:
        raise InputError('to animate a Gymnasium environment, make it with render_mode="rgb_array"')
    stride = max(1, shown[-1]) / max(1, len(shown) - 1)
    real_s = stride * dt_s if dt_s else LONGEST_FRAME_S
    frame_s = min(real_s, LONGEST_FRAME_S, LONGEST_ANIMATION_S / len(shown))
    animation = Animation(list(map(_as_bytes, frames)), max(frame_s, SHORTEST_FRAME_S))
    if path:
        animation.save(path)
    return animation


def _appended(rows: Any, row: Any) -> Any:
    is_key = jax.dtypes.issubdtype(rows.dtype, jax.dtypes.prng_key)  # which NumPy cannot hold
    return (jnp if is_key else np).concatenate([rows, row[None]])


def _steps_to_show(count: int) -> list[int]:
    """Evenly spaced, and always with the last."""
    stride = -(-count // (MAX_FRAMES - 1))
    return [*range(0, count - 1, stride), count - 1]


def _checked(path: str | Path) -> Path:
    if Path(path).suffix.lower() not in SUFFIXES:
        raise InputError(f"{path}: an animation's name should end in {' or '.join(SUFFIXES)}")
    return Path(path).expanduser()


def _as_bytes(frame: np.ndarray) -> np.ndarray:
    """An image of floats goes from 0 to 1."""
    return (255 * frame.clip(0, 1) if frame.dtype.kind == "f" else frame).astype(np.uint8)


def _encoded(image: Image.Image, format_name: str, **options: Any) -> bytes:
    file = io.BytesIO()
    image.save(file, format_name, **options)
    return file.getvalue()


def _as_url(contents: bytes, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(contents).decode()}"
