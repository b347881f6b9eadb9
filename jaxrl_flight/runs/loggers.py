"""TensorBoard and Weights & Biases. Only the setting `loggers` switches either on."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from envs_jax.importing import import_extra
from jaxrl_flight.config import Config
from jaxrl_flight.runs.errors import RunFailed

Rows = Sequence[Mapping[str, float]]
Log = Callable[[dict[str, float], int], None]
MODULES = {"tensorboard": "tensorboardX", "wandb": "wandb"}


def check_installed(config: Config) -> None:
    for name in config.run.loggers:
        import_extra(MODULES[name], name)


@contextmanager
def open_loggers(config: Config, folder: Path) -> Iterator[Callable[[Rows], None]]:
    """Yields a function that sends rows of metrics.csv to each of the config's loggers."""
    openers = {"tensorboard": _tensorboard, "wandb": _wandb}
    clock = "env_steps" if config.run.total_steps else "updates"
    with ExitStack() as stack:
        logs = [
            stack.enter_context(openers[name](config, folder)) for name in {*config.run.loggers}
        ]

        def send(rows: Rows) -> None:
            values = {
                name if config.run.num_seeds == 1 else f"{name}/seed_{row['seed']}": value
                for row in rows
                for name, value in row.items()
                if name not in ("seed", clock) and math.isfinite(value)
            }
            for log in logs:
                log(values, int(rows[0][clock]))

        yield send


@contextmanager
def _tensorboard(config: Config, folder: Path) -> Iterator[Log]:
    import tensorboardX

    with closing(tensorboardX.SummaryWriter(str(folder / "tensorboard"))) as writer:

        def log(values: dict[str, float], step: int) -> None:
            for name, value in values.items():
                writer.add_scalar(name, value, step)
            writer.flush()

        yield log


@contextmanager
def _wandb(config: Config, folder: Path) -> Iterator[Log]:
    import wandb

    name = folder.resolve().name
    # Metrics and settings are what was asked for: no code, console, git state or host details.
    settings = wandb.Settings(
        console="off", disable_git=True, save_code=False, x_disable_meta=True, x_disable_stats=True
    )
    try:
        run = wandb.init(
            project=config.run.wandb_project,
            name=name,
            group=name,  # a resume is another W&B run in the same group
            dir=folder,
            config=config.to_dict(),
            settings=settings,
        )
    except wandb.Error as error:
        raise RunFailed(f"Weights & Biases could not start: {error}") from error
    with run:
        run.define_metric("*", step_metric="step")
        yield lambda values, step: run.log(values | {"step": step})
