"""Run the compiled loop in chunks; between them, report, evaluate and save."""

import time
from collections.abc import Callable, Sequence
from dataclasses import asdict
from typing import NamedTuple

import jax
import numpy as np

from envs_jax import InputError
from jaxrl_flight.config import Config
from jaxrl_flight.config.config import check_same_run
from jaxrl_flight.runs.errors import RunFailed, RunInterrupted
from jaxrl_flight.runs.folder import RunFolder
from jaxrl_flight.runs.loading import TrainedRun, checkpoint_slots
from jaxrl_flight.runs.metrics_log import MetricsLog
from jaxrl_flight.runs.policies import SeedPolicies
from jaxrl_flight.runs.program import Program

# Short enough to answer Ctrl-C promptly. Where chunks end changes no result.
CHUNK_S = 0.5


class Progress(NamedTuple):
    env_steps: int
    updates: int
    eval_return: float | None
    """The median over the sound seeds, if this chunk ended in an evaluation."""
    divergences: Sequence[str]
    """A sentence for each seed that has diverged so far."""


class Driver:
    """Trains in `folder`, from its latest checkpoint if it has one. The caller holds its lock."""

    def __init__(self, program: Program, folder: RunFolder) -> None:
        self._program, self._plan = program, program.config.plan
        self._slots = checkpoint_slots(folder)
        latest = self._slots["latest"]
        about = latest.read_about() if latest.exists() else {}
        if about:
            _check_resumable(program.config, Config(**about["config"]), about["iteration"])
            self.state = latest.read_tree("state", program.state_shapes())
        else:
            folder.write_config(program.config)
            self.state = program.initial_state()
        self._iteration = self._saved_at = about.get("iteration", 0)
        self._evaluated_at = about.get("evaluated_at", 0)
        shapes = program.loop.policy_params(self.state)
        self._policies = {
            name: SeedPolicies.read(slot, shapes)
            if slot.exists()
            else SeedPolicies.none_yet(shapes)
            for name, slot in self._slots.items()
        }
        folder.write_config(program.config)
        self._log = MetricsLog(folder.metrics_file, about.get("metric_rows", 0))

    @property
    def env_steps(self) -> int:
        return self._plan.env_steps(self._iteration)

    def run(self, report: Callable[[Progress], None], signals: Sequence[int] = ()) -> TrainedRun:
        """Train to the end of the budget, and return the best policies.

        A seed that diverges keeps its last good policies while the others go on.

        Raises:
            RunFailed: Every seed diverged, or a save failed.
            RunInterrupted: `signals` gained an entry. The state was saved.
        """
        plan, chunk = self._plan, 1
        while self._evaluated_at < plan.total_iterations:
            if signals:
                if self._saved_at < self._iteration:
                    self._save_latest()
                raise RunInterrupted(signals[0], self.env_steps)
            chunk = self._advance(chunk)
            at_end = self._iteration == plan.total_iterations
            score = None
            if at_end or self._iteration % plan.eval_iterations == 0:
                score = self._evaluate()
            if at_end or self._iteration % plan.save_iterations == 0:
                self._save_latest()
            report(Progress(self.env_steps, plan.updates(self._iteration), score, self.divergences))
        program = self._program
        return TrainedRun(program.config, program.loop.controller, self._policies["best"])

    @property
    def divergences(self) -> list[str]:
        return [
            f"seed {seed} met a NaN or an infinity by step {self._plan.env_steps(int(at)):,}"
            for seed, at in zip(
                self._program.seeds, np.asarray(self.state.diverged_at), strict=True
            )
            if at
        ]

    def _advance(self, chunk: int) -> int:
        """Go on by `chunk` iterations or until something is due. Returns the next chunk."""
        plan, start = self._plan, self._iteration
        periods = (plan.eval_iterations, plan.save_iterations)
        due = [start - start % period + period for period in periods]
        self._iteration = min(start + chunk, plan.total_iterations, *due)
        started_s = time.perf_counter()
        self.state = self._program.advance(self.state, self._iteration)
        self._sound_seeds()
        affordable = CHUNK_S * (self._iteration - start) / (time.perf_counter() - started_s)
        # Warm-up iterations are far cheaper than later ones, and say nothing of their pace.
        if start < plan.warmup_iterations - 1:
            return max(1, min(int(affordable), plan.warmup_iterations - 1 - self._iteration))
        return max(1, int(affordable))

    def _sound_seeds(self) -> np.ndarray:
        sound = np.asarray(self.state.diverged_at) == 0
        if not sound.any():
            kept = any(slot.exists() for slot in self._slots.values())
            raise RunFailed(
                f"{'; '.join(self.divergences)}. "
                + ("The last good checkpoints are kept. " if kept else "")
                + "Check what the environment returns, or lower agent.learning_rate"
            )
        return sound

    def _evaluate(self) -> float:
        metrics = self._program.measure(self.state)
        scores = metrics["eval_return"]
        diverged_at = np.asarray(self.state.diverged_at)
        diverged_at = np.where(
            (diverged_at == 0) & ~np.isfinite(scores), self._iteration, diverged_at
        )
        changes = {"diverged_at": diverged_at.astype(np.int32)}
        # An evaluation at the budget's end must leave the state as a longer run has it there.
        if self._iteration % self._plan.eval_iterations == 0:
            changes["tally"] = jax.tree.map(np.zeros_like, self.state.tally)
        self.state = self.state._replace(**jax.device_put(changes, jax.local_devices()[0]))
        sound = self._sound_seeds()

        clock = {"env_steps": self.env_steps, "updates": self._plan.updates(self._iteration)}
        self._log.append(
            [
                {"seed": int(self._program.seeds[index]), **clock}
                | {name: float(values[index]) for name, values in metrics.items()}
                for index in np.flatnonzero(sound)
            ]
        )
        self._evaluated_at = self._iteration
        improved = sound & (scores > self._policies["best"].eval_return)
        if improved.any():
            self._save("best", improved, scores)
        return float(np.median(scores[sound]))

    def _save_latest(self) -> None:
        self._save("latest", self._sound_seeds(), -np.inf, state=self.state)
        self._saved_at = self._iteration

    def _save(
        self, name: str, seeds: np.ndarray, scores: np.ndarray | float, **trees: object
    ) -> None:
        loop = self._program.loop
        params = jax.device_get(loop.policy_params(self.state))
        self._policies[name] = self._policies[name].updated(seeds, params, self.env_steps, scores)
        about = {
            "config": self._program.config.to_dict(),
            "spaces": asdict(loop.learner.spaces),
            "iteration": self._iteration,
            "evaluated_at": self._evaluated_at,
            "metric_rows": self._log.rows,
        }
        self._policies[name].save(self._slots[name], about, **trees)


def _check_resumable(config: Config, stored: Config, iteration: int) -> None:
    check_same_run(config, stored)
    if config.plan.total_iterations < iteration:
        raise InputError(
            f"total_steps = {config.run.total_steps:,}, but the run has already made "
            f"{config.plan.env_steps(iteration):,} steps"
        )
