"""`jaxrl_flight.export`, on which the `export` command is built."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self

from numpy.typing import ArrayLike

from envs_jax.origins import is_unknown
from envs_jax.settings import InputError, look_up
from jaxrl_flight.config import Config
from jaxrl_flight.exporters.checked import write_checked
from jaxrl_flight.exporters.formats import WRITERS, files_of
from jaxrl_flight.policy.controller import AgentController, Policy
from jaxrl_flight.progress import show_stages
from jaxrl_flight.reports.suite import Subject
from jaxrl_flight.runs import playing
from jaxrl_flight.runs.folder import RunFolder
from jaxrl_flight.runs.trained_run import TrainedRun
from jaxrl_flight.suites.tracking.options import BASELINES, GENERATIONS
from jaxrl_flight.training.environments import TracedEnv, open_traced


@dataclass(frozen=True, repr=False)
class Export:
    """The result of `export`: the files written, and how closely their actions match the policy."""

    files: list[Path]
    """The .onnx file, or the .c file and its header."""
    observations: int
    """On how many observations the export was compared with the policy."""
    from_episodes: bool
    """Whether those came from closed-loop episodes. Otherwise they were sampled."""
    worst_error: float
    """The largest error as a fraction of the action's range, or the rate of other choices."""
    discrete: bool
    """Whether the action is a discrete choice."""

    def __repr__(self) -> str:
        kind = "observations from episodes" if self.from_episodes else "drawn observations"
        found = f"it is within {self.worst_error:.1e} of the action's range"
        if self.discrete:
            found = f"it makes the same choice on {1 - self.worst_error:.2%}"
        return (
            f"Wrote {' and '.join(map(str, self.files))}\n"
            f"Against JAX on {self.observations:,} {kind}, {found}"
        )


class BaselineChoice(NamedTuple):
    """A baseline of the tracking report, and the options of `evaluate` that its tuning takes."""

    label: str
    requirements: Path | None
    generations: int

    @classmethod
    def of(
        cls, baseline: str | None, requirements: str | Path | None, generations: int | str | None
    ) -> Self | None:
        """Check these arguments of `export`, and return None if they name no baseline."""
        if baseline is None:
            if requirements is not None or generations is not None:
                raise InputError("requirements and generations tune a baseline, so name one")
            return None
        return cls(
            look_up("baseline", str(baseline).lower(), BASELINES),
            None if requirements is None else Path(requirements).expanduser(),
            GENERATIONS.checked(GENERATIONS.default if generations is None else generations),
        )


def export(
    policy: Policy | str | Path,
    path: str | Path,
    format: Literal["c", "onnx"] | None = None,
    *,
    env: Any = None,
    checkpoint: Literal["best", "latest", "offline"] = "best",
    seed_index: int = 0,
    task_weights: ArrayLike | None = None,
    baseline: str | None = None,
    requirements: str | Path | None = None,
    generations: int | None = None,
    overwrite: bool = False,
) -> Export:
    """Write a policy as C99 or ONNX, keeping the files only if they reproduce its actions.

    This is `jaxrl-flight export`. The files include the observation filter, the normalisation and
    the action scaling. They are run beside the policy on normal, perturbed and faulty inputs.

    Args:
        policy: A `Policy`, a run folder, or any path that `load` takes.
        path: The file, with or without its suffix. C also gets a header of that name.
        format: "c" or "onnx". The default is "onnx" if the path ends so, and otherwise "c".
        env: Where the observations for the check come from, as for `evaluate`. A Gymnasium
            environment is never stepped. For one, or if the policy's own environment cannot be
            built, they are sampled with the statistics of the training data.
        checkpoint: Which of a run folder's checkpoints to export.
        seed_index: Which of a run folder's seeds, counted from 0.
        task_weights: For an agent with successor features, the task to act for.
        baseline: "pid" or "lqg", to export that tuned baseline of a tracking report in place of
            the policy. "lqr", the report's label, is the same as "lqg". On an aircraft, "indi" or
            "lqi". Case is ignored.
        requirements: A file of requirements for tuning the baseline, as for `evaluate`.
        generations: Of the search that tunes the baseline, as for `evaluate`.
        overwrite: Whether to replace files that exist.

    Example:
        >>> export(train.policy(state), "controller", format="c").files
        [PosixPath('controller.c'), PosixPath('controller.h')]

    Raises:
        InputError: A file exists, there is no C compiler, the policy uses an operation that
            cannot be exported, or its environment has no baselines.
        RunFailed: The export failed a check, or the baseline cannot be designed.
    """
    path = Path(path).expanduser()
    format_name = format or ("onnx" if path.suffix.lower() == ".onnx" else "c")
    look_up("format", format_name, WRITERS)
    choice = BaselineChoice.of(baseline, requirements, generations)
    run = playing.policies_of(policy, checkpoint)
    config = run.config if env is None else playing.config_to_play(run, env)
    run = playing.for_asked_task(run, config, env, task_weights)
    with show_stages() as announce:
        if choice:
            config = config if config.on_host else playing.config_to_play(run, env)
            folder = playing.folder_of(policy)
            return export_baseline(
                run, config, folder, choice, path, format_name, announce, overwrite
            )
        announce("Exporting, and checking the export")
        traced = _own_environment(run) if env is None else environment_to_check_in(run, config)
        return export_run(run, traced, path, format_name, seed_index, overwrite)


def export_run(
    run: TrainedRun,
    traced: TracedEnv | None,
    path: Path,
    format_name: str,
    seed_index: int,
    overwrite: bool = False,
) -> Export:
    """Export one seed of a loaded run to `path`, and check the files against the JAX policy.

    This is the core of `export`. `format_name` is "c" or "onnx". The check uses observations from
    episodes in the gymnax environment `traced`, or sampled ones if `traced` is None.
    """
    files = _new_files(format_name, path, overwrite)
    run.check_can_act_for_task()
    config = run.config
    title = f"{config.agent_name} on {config.env_name}, seed {config.run.seed + seed_index}"
    return _written(run.policy(seed_index), title, traced, format_name, files)


def export_baseline(
    run: TrainedRun,
    config: Config,
    folder: RunFolder | None,
    choice: BaselineChoice,
    path: Path,
    format_name: str,
    announce: Callable[[str], None],
    overwrite: bool = False,
) -> Export:
    """Tune a baseline as `evaluate` does, export it to `path`, and check the files against JAX.

    The check uses episodes in `config`'s environment. `folder` is the run's, if it has one, and
    `announce` is called with the name of each slow stage.
    """
    files = _new_files(format_name, path, overwrite)
    traced = environment_to_check_in(run, config)
    if traced is None:
        raise InputError(
            f"a baseline is tuned on a tracking environment's equations, and {config.env_name} "
            "gives none. If the run's environment was an object, pass it as env"
        )
    # This imports much of SciPy, which the export of a policy need not wait for.
    from jaxrl_flight.suites.tracking.one_baseline import tune_baseline

    subject = Subject(run, traced, config, episodes=0, folder=folder, announce=announce)
    law, description = tune_baseline(subject, choice.label, choice.requirements, choice.generations)
    announce("Exporting, and checking the export")
    assert isinstance(law.controller, AgentController)
    policy = Policy(law.controller, law.params)
    title = f"{choice.label} on {config.env_name}, {description}"
    return _written(policy, title, traced, format_name, files)


def _new_files(format_name: str, path: Path, overwrite: bool) -> list[Path]:
    files = files_of(format_name, path)
    for file in files:
        if file.exists() and not overwrite:
            raise InputError(f"{file} exists, and is never overwritten")
    return files


def _written(
    policy: Policy, title: str, traced: TracedEnv | None, format_name: str, files: list[Path]
) -> Export:
    agreement, from_episodes = write_checked(policy, title, traced, format_name, files)
    discrete = policy.controller.spaces.discrete
    return Export(files, agreement.observations, from_episodes, agreement.worst, discrete)


def environment_to_check_in(run: TrainedRun, config: Config) -> TracedEnv | None:
    """Open the gymnax environment whose episodes supply observations for checking an export.

    Returns None for a Gymnasium environment, since a real machine is never stepped for an export,
    and for a run whose environment is absent or not registered.
    """
    # The run's own was a Python object, or is registered by a module that is not imported.
    is_own = config.env_name == run.config.env_name
    is_lost = is_own and config.env_object is None and is_unknown(config.env_name)
    if config.on_host or config.is_offline or is_lost or config.env.lacks_an_object:
        return None
    traced = open_traced(config)
    run.check_fits(traced.spaces, config.env_name)
    return traced


def _own_environment(run: TrainedRun) -> TracedEnv | None:
    if run.config.on_host:
        return None
    try:
        return environment_to_check_in(run, playing.config_to_play(run))
    except InputError as error:
        logging.getLogger("jaxrl_flight").warning(
            "The export is checked on drawn observations, since its environment was not built: %s",
            error,
        )
        return None
