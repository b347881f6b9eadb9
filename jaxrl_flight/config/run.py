"""Settings of a run as a whole."""

from dataclasses import dataclass
from typing import Annotated

from pydantic import Field, PositiveInt

from envs_jax.settings import Settings

Count = Annotated[int, Field(ge=1, le=2**22)]


@dataclass(frozen=True, kw_only=True)
class RunSettings(Settings):
    """The run."""

    seed: Annotated[int, Field(ge=0, lt=2**31)] = 0
    """Fixes every random draw of the run."""
    num_seeds: Count = 1
    """Agents trained side by side in one program, with seeds seed, seed + 1, and so on."""
    num_envs: Count = 64
    """Environments that each agent steps at once."""
    total_steps: PositiveInt | None = None
    """Environment steps per seed, over all environments. None: enough for agent.decay_updates."""
    eval_every: PositiveInt | None = None
    """Environment steps between evaluations. None: a twentieth of the default budget."""
    eval_episodes: Count = 256
    """Episodes in an evaluation. They are the same ones each time."""
    save_every: PositiveInt | None = None
    """Environment steps between saves of the whole state. None: every fourth evaluation."""
