"""What a run keeps in its folder as it trains: rows of metrics, and its two checkpoints."""

from collections.abc import Sequence
from dataclasses import asdict
from datetime import datetime
from typing import Any

import jax
import numpy as np

from envs_jax import InputError
from jaxrl_flight.config import Config
from jaxrl_flight.config.config import check_same_run
from jaxrl_flight.config.files import PATH_SETTINGS
from jaxrl_flight.runs.data.files import write_table
from jaxrl_flight.runs.folder import RunFolder
from jaxrl_flight.runs.metrics_log import MetricsLog
from jaxrl_flight.runs.policies import SeedPolicies
from jaxrl_flight.runs.program import Program
from jaxrl_flight.runs.stored_state import as_items, read_state, replay_as_table
from jaxrl_flight.training.loop import TrainState
from jaxrl_flight.types import PyTree


class RunStore:
    """Takes up where the folder's latest checkpoint left off. The caller holds its lock."""

    def __init__(self, program: Program, folder: RunFolder) -> None:
        self._program, self._folder, self._slots = program, folder, folder.checkpoints
        config, latest = program.config, self._slots["latest"]
        about = latest.read_about() if latest.exists() else {}
        self._resumed: TrainState | None = None
        # Before anything is written, since they may be unreadable.
        if about:
            _check_resumable(config, about)
            self._resumed = read_state(latest, program.state_shapes())
        shapes = program.pieces.policy_params(program.state_shapes())
        self.policies = {
            name: SeedPolicies.read(slot, shapes)
            if slot.exists()
            else SeedPolicies.none_yet(shapes)
            for name, slot in self._slots.items()
        }

        if not about:
            folder.keep_copies(config)
            if program.setup.data is not None:
                write_table(program.setup.data, folder.data_file)
        folder.write_config(config)
        program.counts.update(about.get("counts", {}))
        self.reported_at: int = about.get("reported_at", 0)
        """The iteration of the last rows in metrics.csv."""
        self._log = MetricsLog(folder.metrics_file, about.get("metric_rows", 0))
        if self.reported_at < config.plan.total_iterations:
            folder.summary_file.unlink(missing_ok=True)  # it stands for a finished run

    @property
    def has_checkpoint(self) -> bool:
        return any(slot.exists() for slot in self._slots.values())

    @property
    def _chooses_best(self) -> bool:
        """Scores on different tasks cannot be compared."""
        run = self._program.config.run
        return bool(run.eval_episodes) and not run.num_tasks

    def starting_state(self) -> TrainState:
        program, resumed, self._resumed = self._program, self._resumed, None
        if resumed is not None:
            return resumed
        state = program.initial_state()
        if program.setup.start is not None:
            self.save_latest(state)  # from here on, the run that it started from may go
        return state

    def add_rows(self, state: TrainState, rows: Sequence[dict[str, float]]) -> None:
        self._log.append(rows)
        self.reported_at = int(state.iteration)

    def save_if_best(self, state: TrainState, scores: np.ndarray) -> None:
        # Of equal scores, as at a ceiling, the later policy has learned from more.
        improved = _sound(state) & (scores >= self.policies["best"].eval_return)
        if improved.any() and self._chooses_best:
            self._save("best", state, improved, scores)

    def save_latest(self, state: TrainState) -> None:
        """A seed that has diverged keeps the policy that it had."""
        if not self._chooses_best:
            # With nothing to choose by, the newest policy stands for the best. It goes first,
            # since a resume repeats only what came after the latest checkpoint.
            self._save("best", state, _sound(state), -np.inf)
        self._save("latest", state, _sound(state), -np.inf, **as_items(self._program.whole(state)))

    def save_transitions(self, state: TrainState) -> None:
        """The replay as a file for `--data`. It is worth keeping even if the agent has diverged."""
        learner, iteration = self._program.setup.learner, int(state.iteration)
        if learner.plan.env_steps(iteration):
            table = replay_as_table("the replay", state.learner.replay, learner, iteration)
            path, latest = self._folder.transitions_file, self._slots["latest"]
            if not latest.exists() or latest.read_about()["iteration"] < iteration:
                # A resume would go back before these, and must not write over them.
                path = path.with_stem(f"{path.stem}-{datetime.now():%Y%m%d-%H%M%S}")
            write_table(table, path)

    def _save(
        self, name: str, state: TrainState, seeds: np.ndarray, scores: Any, **trees: PyTree
    ) -> None:
        program, iteration = self._program, int(state.iteration)
        params = jax.device_get(program.pieces.policy_params(state))
        env_steps = program.config.plan.env_steps(iteration)
        self.policies[name] = self.policies[name].updated(seeds, params, env_steps, scores)
        about = {
            "config": program.config.to_dict(),
            "spaces": asdict(program.setup.learner.spaces),
            "iteration": iteration,
            "reported_at": self.reported_at,
            "metric_rows": self._log.rows,
            "counts": dict(program.counts),
        }
        self.policies[name].save(self._slots[name], about, **trees)


def _sound(state: TrainState) -> np.ndarray:
    return np.asarray(state.diverged_at) == 0


def _check_resumable(config: Config, about: dict[str, Any]) -> None:
    check_same_run(
        config,
        Config.from_checkpoint(about["config"]),
        ignored=(*PATH_SETTINGS, *config.input_files),
    )
    if config.plan.total_iterations < about["iteration"]:
        raise InputError(
            f"total_steps = {config.run.total_steps:,}, but the run has already made "
            f"{config.plan.env_steps(about['iteration']):,} steps"
        )
