"""Stable-Baselines3's SAC on our B747, through Gymnasium. Needs `pip install stable-baselines3`."""

import argparse
import time
from types import SimpleNamespace
from typing import Any

import gymnasium
import numpy as np
from stable_baselines3 import SAC
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor

import envs_jax  # noqa: F401  (registers the environment)


def make_env() -> gymnasium.Env:
    """At 12.5 Hz, the rate at which our own agent decides in training."""
    return gymnasium.make("envs_jax/B747-v0", dt=0.08)


def score(model: Any) -> float:
    env = Monitor(make_env())
    env.reset(seed=10**6)
    return evaluate_policy(model, env, n_eval_episodes=20)[0]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=40_000)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    model = SAC(
        "MlpPolicy",
        # The cost of a crash would swamp a least-squares critic.
        gymnasium.wrappers.ClipReward(make_env(), -10, 0),
        learning_rate=1e-3,
        gamma=0.9,
        target_entropy=-2,
        batch_size=128,
        policy_kwargs={"net_arch": [64, 64]},
        seed=options.seed,
    )
    idle = SimpleNamespace(predict=lambda observation, **_: (np.zeros((1, 1)), None))
    before, started = score(model), time.perf_counter()
    model.learn(options.steps)
    seconds = time.perf_counter() - started
    print(f"return {score(idle):.0f} with no action, {before:.0f} before, {score(model):.0f} after")
    print(f"{options.steps:,} steps in {seconds:.0f} s")
