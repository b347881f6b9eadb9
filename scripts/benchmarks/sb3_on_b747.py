"""Stable-Baselines3's SAC on our B747, through Gymnasium. Needs `pip install stable-baselines3`."""

import argparse
import time

import gymnasium
from stable_baselines3 import SAC
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor

import envs_jax  # noqa: F401  (registers the environment)

ENV_ID = "envs_jax/B747-v0"


def score(model: SAC) -> float:
    env = Monitor(gymnasium.make(ENV_ID))
    env.reset(seed=10**6)
    return evaluate_policy(model, env, n_eval_episodes=20)[0]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=40_000)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    model = SAC(
        "MlpPolicy",
        gymnasium.make(ENV_ID),
        learning_rate=1e-3,
        gamma=0.97,
        batch_size=128,
        policy_kwargs={"net_arch": [64, 64]},
        seed=options.seed,
    )
    before, started = score(model), time.perf_counter()
    model.learn(options.steps)
    seconds = time.perf_counter() - started
    print(f"return {before:.0f} before, {score(model):.0f} after, in {seconds:.0f} s")
