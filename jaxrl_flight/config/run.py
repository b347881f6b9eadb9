"""Settings of a run as a whole."""

from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import Field, NonNegativeInt, PositiveInt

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
    total_steps: NonNegativeInt | None = None
    """Environment steps per seed, over all environments. None: enough for agent.decay_updates."""
    num_evaluations: Count = 20
    """Evaluations in the default budget, unless eval_every is set."""
    eval_every: PositiveInt | None = None
    """Environment steps between evaluations. None: by num_evaluations."""
    eval_episodes: Annotated[int, Field(ge=0, le=2**22)] | None = None
    """The same episodes make up each evaluation. None: 256; on the host 0, or 5 with eval_every."""
    save_every: PositiveInt | None = None
    """Environment steps between saves of the whole state. None: five in the default budget."""
    data: str | None = None
    """Transitions to learn from first: a run folder, or an NPZ or CSV file."""
    init_from: str | None = None
    """A run folder whose networks, normaliser and agent settings are the starting point."""
    loggers: tuple[Literal["tensorboard", "wandb"], ...] = ()
    """Where metrics go, beside metrics.csv."""
    wandb_project: str = "jaxrl-flight"
    """The Weights & Biases project, if loggers has wandb."""
