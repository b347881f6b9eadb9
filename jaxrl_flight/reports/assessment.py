"""Score a run's policies on episodes that did not pick them."""

from dataclasses import dataclass
from typing import Any, Self

import jax
import numpy as np

from envs_jax.registry import build
from jaxrl_flight.evaluation.rollouts import ClosedLoop, Episode
from jaxrl_flight.reports.pitch_steps import PitchSteps
from jaxrl_flight.runs.loading import TrainedRun
from jaxrl_flight.training.keys import Stream, stream_key
from jaxrl_flight.types import PyTree


@dataclass(frozen=True)
class SeedScore:
    seed: int
    checkpoint_env_steps: int
    episodes: int
    mean_return: float
    return_standard_error: float
    termination_rate: float


@dataclass(frozen=True)
class Assessment:
    scores: list[SeedScore]
    pitch_steps: PitchSteps | None

    @classmethod
    def of(cls, run: TrainedRun, episodes: int) -> Self:
        """Every seed, of any run, meets the same episodes."""
        config = run.config
        env, env_params = build(config.env_name, config.env)

        @jax.jit
        def score(params: PyTree) -> Episode:
            keys = jax.random.split(stream_key(jax.random.key(0), Stream.HELD_OUT), episodes)
            return jax.vmap(ClosedLoop(env, env_params, run.controller, params).score)(keys)

        scores = []
        for seed, params in run.params_by_seed().items():
            played = jax.device_get(score(params))
            scores.append(
                SeedScore(
                    seed=seed,
                    checkpoint_env_steps=int(run.policies.env_steps[seed - config.run.seed]),
                    episodes=episodes,
                    mean_return=float(played.total_reward.mean()),
                    return_standard_error=float(played.total_reward.std() / np.sqrt(episodes)),
                    termination_rate=float(played.terminated.mean()),
                )
            )
        return cls(scores, PitchSteps.fly(run) if config.env_name == "b747" else None)

    def as_json(self) -> dict[str, Any]:
        steps = {"pitch_steps": self.pitch_steps.as_json()} if self.pitch_steps else {}
        return {"held_out": [vars(score) for score in self.scores], **steps}
