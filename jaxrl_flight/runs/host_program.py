"""The loop's pieces, each compiled alone, around machines that are stepped in Python.

A machine is never stepped in a callback: an error there would lose the donated state.
"""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from jaxrl_flight.evaluation.rollouts import Episode
from jaxrl_flight.evaluation.scoring import play_on_host
from jaxrl_flight.policy.controller import Policy
from jaxrl_flight.runs.program import Program
from jaxrl_flight.runs.setup import Setup
from jaxrl_flight.training.host_collector import HostCollector, Stop
from jaxrl_flight.training.keys import Stream
from jaxrl_flight.training.loop import SEED_AXES, Pieces, TrainState
from jaxrl_flight.training.machine import Machine, MachineFailed


def _compiled(piece: Callable[..., Any], arguments: int, out_axes: Any = SEED_AXES) -> Any:
    """`piece(state, ...)` for a state whose axis of seeds has one entry."""
    in_axes = (SEED_AXES, *[None] * arguments)
    return jax.jit(jax.vmap(piece, in_axes, out_axes), donate_argnums=0)


class HostProgram(Program):
    def __init__(self, setup: Setup, machines: Sequence[Machine]) -> None:
        super().__init__(setup, pieces := Pieces(setup.learner))
        self.counts, self._machine = machines[0].counts, machines[0]
        self.counts.update(eval_steps=0, eval_resets=0)
        seed_parts = (self.config.run.seed, Stream.TRAINING)
        self._collector = HostCollector(
            machines, setup.learner.spaces, self.config.plan.action_hold, seed_parts
        )
        self._choose = _compiled(pieces.choose, 2, (SEED_AXES, 0, 0))
        self._record = _compiled(pieces.record, 3)
        self._learn = _compiled(pieces.learn, 2)
        self._end_episodes = _compiled(pieces.end_episodes, 0)
        self._checked = _compiled(pieces.checked, 0)
        self._policy = Policy(setup.learner.controller, None)
        self._episodes_abandoned = True  # as they are on a resume
        self._last_valid_iteration: int | None = None

    def advance(self, state: TrainState, until: int) -> tuple[TrainState, Stop | None]:
        if self._episodes_abandoned:
            state, self._episodes_abandoned = self._end_episodes(state), False
            self._collector.in_episode[:] = False
        plan, stop = self.config.plan, None
        for iteration in range(int(state.iteration), until):
            if iteration >= plan.offline_iterations:
                state, valid, stop = self._collect(state)
                if valid:
                    self._last_valid_iteration = iteration
                elif stop:
                    break
            last = self._last_valid_iteration
            has_experience = last is not None and iteration - last < plan.replay_rows
            state = self._learn(state, self.setup.inputs, has_experience)
            if stop:
                break
        return self._checked(state), stop

    def evaluate(self, state: TrainState) -> Episode:
        """On the first machine, whose training episode it so cuts short."""
        self._episodes_abandoned = True
        self._policy.params = jax.tree.map(lambda leaf: leaf[0], self.pieces.policy_params(state))
        run, before = self.config.run, self.counts.copy()
        try:
            episodes = play_on_host(
                self._machine, self._policy, (run.seed, Stream.EVALUATION), run.eval_episodes or 0
            )
        finally:
            for name in ("steps", "resets"):
                self.counts[f"eval_{name}"] += self.counts[name] - before[name]
        return jax.tree.map(lambda leaf: leaf[None], episodes)

    def _collect(self, state: TrainState) -> tuple[TrainState, bool, Stop | None]:
        """The state, whether it has gained a valid transition, and what stopped the step."""
        try:
            observation = self._collector.observe()
        except (MachineFailed, KeyboardInterrupt) as error:
            return state, False, error
        state, *chosen = self._choose(state, observation, self.setup.inputs.hyper)
        action, extras = jax.tree.map(lambda leaf: np.asarray(leaf)[0], chosen)
        row, episodes, stop = self._collector.step(action)
        valid = bool(np.any(np.asarray(row.valid)))
        if valid or not stop:
            row = row._replace(extras=extras)
            state = self._record(state, row, episodes, self.setup.inputs.hyper)
        return state, valid, stop
