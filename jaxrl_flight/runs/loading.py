"""Policies from a run folder."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Self

import jax
import pydantic

from envs_jax.settings import InputError, look_up
from jaxrl_flight.config import Config
from jaxrl_flight.policy.controller import AgentController, Policy
from jaxrl_flight.runs.checkpoints import CheckpointSlot
from jaxrl_flight.runs.folder import RunFolder
from jaxrl_flight.runs.policies import SeedPolicies
from jaxrl_flight.training.learner import Inputs, Learner, LearnerState
from jaxrl_flight.training.loop import default_hyper
from jaxrl_flight.types import PyTree, Spaces

CheckpointName = Literal["best", "latest"]


def checkpoint_slots(folder: RunFolder) -> dict[str, CheckpointSlot]:
    return {name: CheckpointSlot(folder.checkpoints / name) for name in ("best", "latest")}


def open_checkpoint(folder: RunFolder, name: str) -> tuple[CheckpointSlot, dict[str, Any], Learner]:
    """A checkpoint, what it says about itself, and the learner that wrote it."""
    slots = checkpoint_slots(folder)
    slot = look_up("checkpoint", name, slots)
    if not slot.exists():
        others = "".join(f"; it has {other!r}" for other in slots if slots[other].exists())
        raise InputError(f"{folder.path} has no {name!r} checkpoint yet{others}")
    about = slot.read_about()
    spaces = pydantic.TypeAdapter(Spaces).validate_python(about["spaces"])
    config = folder.with_own_files(Config.from_checkpoint(about["config"]))
    return slot, about, Learner.build(config, spaces)


def state_shapes(learner: Learner) -> LearnerState:
    """With a leading axis of seeds. Nothing is allocated."""
    config = learner.config
    keys = jax.ShapeDtypeStruct((config.run.num_seeds,), jax.eval_shape(jax.random.key, 0).dtype)
    return jax.eval_shape(jax.vmap(learner.init, (0, None)), keys, Inputs(default_hyper(config)))


@dataclass(frozen=True)
class TrainedRun:
    """One checkpoint's policies, with the settings that they were trained under."""

    config: Config
    controller: AgentController
    policies: SeedPolicies

    @classmethod
    def read(cls, folder: RunFolder, checkpoint: str = "best") -> Self:
        slot, _, learner = open_checkpoint(folder, checkpoint)
        policies = SeedPolicies.read(slot, learner.policy_params(state_shapes(learner).learned))
        return cls(learner.config, learner.controller, policies)

    def params_by_seed(self) -> dict[int, PyTree]:
        """Leaves out a seed that diverged before it had a policy."""
        return {
            self.config.run.seed + index: self.policies.params_of(index)
            for index, env_steps in enumerate(self.policies.env_steps)
            if env_steps >= 0
        }

    def policy(self, seed_index: int) -> Policy:
        num_seeds = self.config.run.num_seeds
        if not 0 <= seed_index < num_seeds:
            raise InputError(f"seed_index = {seed_index}: it should be from 0 to {num_seeds - 1}")
        if self.policies.env_steps[seed_index] < 0:
            raise InputError(f"seed_index = {seed_index} diverged before it had a policy to save")
        return Policy(self.controller, jax.device_put(self.policies.params_of(seed_index)))


def load(path: str | Path, checkpoint: CheckpointName = "best", seed_index: int = 0) -> Policy:
    """Load a trained policy. This builds no environment and runs nothing that the folder holds.

    Args:
        path: A run folder.
        checkpoint: The policy that scored "best" in evaluation, or the "latest" one.
        seed_index: Which of the run's `num_seeds` agents, counted from 0.

    Raises:
        InputError: There is no such run, checkpoint or seed, or the files cannot be read.
    """
    return TrainedRun.read(RunFolder.existing(path), checkpoint).policy(seed_index)
