"""Run a program in chunks; between them, report, evaluate and save."""

import signal
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple, NoReturn

import jax
import numpy as np

from jaxrl_flight.runs.errors import RunFailed, RunInterrupted
from jaxrl_flight.runs.folder import RunFolder
from jaxrl_flight.runs.program import Program
from jaxrl_flight.runs.store import RunStore
from jaxrl_flight.runs.trained_run import TrainedRun
from jaxrl_flight.training.devices import on_device
from jaxrl_flight.training.machine import MachineFailed

# Short enough to answer Ctrl-C promptly. Where chunks end changes no result.
CHUNK_S = 0.5
# A machine's steps cannot be made again, so a kill must not cost many.
MACHINE_SAVE_EVERY_S = 60.0


class Progress(NamedTuple):
    iteration: int
    rows: Sequence[dict[str, float]]
    """The rows that this chunk added to metrics.csv."""
    divergences: Sequence[str]
    """A sentence for each seed that has diverged so far."""
    bad_readings: int


class Driver:
    """Trains in `folder`, from its latest checkpoint if it has one. The caller holds its lock."""

    def __init__(self, program: Program, folder: RunFolder) -> None:
        self._program, self._plan = program, program.config.plan
        self._store = RunStore(program, folder)
        program.compile()
        self.state = self._store.starting_state()
        self._saved_at_s = time.monotonic()

    @property
    def iteration(self) -> int:
        return int(self.state.iteration)

    @property
    def divergences(self) -> list[str]:
        seeds, plan = self._program.seeds, self._plan
        return [
            f"seed {seed} met a NaN or an infinity by step {plan.env_steps(at):,} "
            f"(update {plan.updates(at):,})"
            for seed, at in zip(seeds, np.asarray(self.state.diverged_at).tolist(), strict=True)
            if at
        ]

    def run(self, report: Callable[[Progress], None], signals: Sequence[int] = ()) -> TrainedRun:
        """Train to the end of the budget, and return the best policies.

        A seed that diverges keeps its last good policies while the others go on.

        Raises:
            RunFailed: Every seed diverged, a machine failed, or a save did.
            RunInterrupted: `signals` gained an entry. The state was saved.
        """
        program, chunk = self._program, 1
        try:
            while self._store.reported_at < self._plan.total_iterations:
                if signals:
                    self._stop(KeyboardInterrupt(), signals)
                chunk = self._run_chunk(chunk, report, signals)
        finally:
            if program.config.on_host:
                self._store.save_transitions(self.state)
        controller = program.setup.learner.controller
        return TrainedRun(program.config, controller, self._store.policies["best"])

    def _run_chunk(
        self, chunk: int, report: Callable[[Progress], None], signals: Sequence[int]
    ) -> int:
        """Go on by `chunk` iterations or until something is due. Returns the next chunk."""
        plan, start, started_s = self._plan, self.iteration, time.monotonic()
        report_at = min(plan.next_due(start, plan.eval_iterations), plan.total_iterations)
        save_at = min(plan.next_due(start, plan.save_iterations), plan.total_iterations)
        self.state, stop = self._program.advance(self.state, min(start + chunk, report_at, save_at))
        self._check_some_seed_is_sound()
        if stop:
            self._stop(stop, signals)
        affordable = int(CHUNK_S * (self.iteration - start) / (time.monotonic() - started_s + 1e-9))

        try:
            rows = self._report() if self.iteration == report_at else []
        except (MachineFailed, KeyboardInterrupt) as error:
            self._stop(error, signals)
        overdue = time.monotonic() - self._saved_at_s > MACHINE_SAVE_EVERY_S
        if self.iteration == save_at or (self._program.config.on_host and overdue):
            self._store.save_latest(self.state)
            self._saved_at_s = time.monotonic()
        bad_readings = self._program.counts["bad_readings"]
        report(Progress(self.iteration, rows, self.divergences, bad_readings))

        # Warm-up iterations are far cheaper than later ones, and say nothing of their pace.
        first_learning = plan.offline_iterations + plan.warmup_iterations - 1
        if start < first_learning:
            affordable = min(affordable, first_learning - self.iteration)
        return max(1, affordable)

    def _report(self) -> list[dict[str, float]]:
        """Evaluate, add the rows of metrics.csv, and keep any policy that is the best so far."""
        program, plan, iteration = self._program, self._plan, self.iteration
        metrics = jax.device_get(program.metrics(self.state))
        rates = [f"eval_{end}_rate" for end in ("termination", *program.outcomes)]
        blank = np.full(len(program.seeds), np.nan)
        evaluated = dict.fromkeys(["eval_return", "eval_length", *rates], blank)
        changes = {}
        # Evaluating during offline updates would pick a policy by stepping the environment.
        if program.config.run.eval_episodes and iteration >= plan.offline_iterations:
            played = program.evaluate(self.state)
            outcomes = (played.outcomes[name] for name in program.outcomes)
            means = np.mean([played.total_reward, played.length, played.terminated, *outcomes], -1)
            evaluated = dict(zip(evaluated, means, strict=True))
            before = np.asarray(self.state.diverged_at)
            changes["diverged_at"] = np.where(before | np.isfinite(means[0]), before, iteration)
        # A report at the budget's end must leave the state as a longer run has it there.
        if plan.next_due(iteration - 1, plan.eval_iterations) == iteration:
            changes["tally"] = jax.tree.map(np.zeros_like, self.state.tally)
        self.state = self.state._replace(**on_device(changes))
        self._check_some_seed_is_sound()

        clock = {"env_steps": plan.env_steps(iteration), "updates": plan.updates(iteration)}
        counts = {f"machine_{name}": count for name, count in program.counts.items()}
        rows = [
            {"seed": int(program.seeds[index]), **clock}
            | {name: float(values[index]) for name, values in (evaluated | metrics).items()}
            | counts
            for index in np.flatnonzero(np.asarray(self.state.diverged_at) == 0)
        ]
        self._store.add_rows(self.state, rows)
        self._store.save_if_best(self.state, evaluated["eval_return"])
        program.check_metrics(rows)
        return rows

    def _check_some_seed_is_sound(self) -> None:
        if np.asarray(self.state.diverged_at).all():
            raise RunFailed(
                f"{'; '.join(self.divergences)}. "
                + ("The last good checkpoints are kept. " if self._store.has_checkpoint else "")
                + "Check what the environment returns, or lower agent.learning_rate"
            )

    def _stop(self, cause: BaseException, signals: Sequence[int]) -> NoReturn:
        self._store.save_latest(self.state)
        env_steps = self._plan.env_steps(self.iteration)
        if isinstance(cause, KeyboardInterrupt):
            raise RunInterrupted(signals[0] if signals else signal.SIGINT, env_steps) from None
        raise RunFailed(
            f"{cause}. All {env_steps:,} steps so far are saved, and --resume goes on from them"
        ) from cause
