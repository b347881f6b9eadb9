"""Score a run's policies on episodes that did not pick them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import jax
import numpy as np

from envs_jax.settings.b747 import B747Settings
from jaxrl_flight.config import Config
from jaxrl_flight.evaluation.rollouts import Episode
from jaxrl_flight.evaluation.scoring import play_on_host, play_traced
from jaxrl_flight.policy.controller import Policy
from jaxrl_flight.reports.pitch_steps import PitchSteps
from jaxrl_flight.runs.loading import TrainedRun
from jaxrl_flight.runs.setup import Environment
from jaxrl_flight.training.environments import TracedEnv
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
    def of(
        cls,
        run: TrainedRun,
        environment: Environment,
        episodes: int,
        played_in: Config | None = None,
    ) -> Self:
        """Every seed, of any run, meets the same episodes.

        `played_in` is the config that `environment` came from, if that is not the run's.
        """
        play, scores = _player(run, environment, episodes), []
        for seed, params in run.params_by_seed().items():
            played = jax.device_get(play(params))
            scores.append(
                SeedScore(
                    seed=seed,
                    checkpoint_env_steps=int(run.policies.env_steps[seed - run.config.run.seed]),
                    episodes=episodes,
                    mean_return=float(played.total_reward.mean()),
                    return_standard_error=float(played.total_reward.std() / np.sqrt(episodes)),
                    termination_rate=float(played.terminated.mean()),
                )
            )
        env = (played_in or run.config).env
        return cls(scores, PitchSteps.fly(run, env) if isinstance(env, B747Settings) else None)

    def as_json(self) -> dict[str, Any]:
        steps = {"pitch_steps": self.pitch_steps.as_json()} if self.pitch_steps else {}
        return {"held_out": [vars(score) for score in self.scores], **steps}


def _player(
    run: TrainedRun, environment: Environment, episodes: int
) -> Callable[[PyTree], Episode]:
    if isinstance(environment, TracedEnv):
        key = stream_key(jax.random.key(0), Stream.HELD_OUT)
        return jax.jit(
            lambda params: play_traced(environment, run.controller, params, key, episodes)
        )
    return lambda params: play_on_host(
        environment[0],
        Policy(run.controller, jax.device_put(params)),
        (0, Stream.HELD_OUT),
        episodes,
    )
