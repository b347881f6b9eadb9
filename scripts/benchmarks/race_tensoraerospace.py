"""TensorAeroSpace 0.3.18. Imports, collection and the first calls are left out."""

import tempfile

import numpy as np
import torch
from races import B747_ENVS, B747_STEPS, DSAC_UNTIMED, DSAC_UPDATES, serve, timed
from tensoraerospace.agent import DSAC
from tensoraerospace.envs.b747 import ImprovedB747Env
from tensoraerospace.envs.b747_vec_torch import ImprovedB747VecEnvTorch

BATCH_SIZE, UNTIMED_STEPS = 256, 10


def dsac(seed: int) -> dict[str, float]:
    """At the sizes of its Quick Start."""
    reference_rad = np.deg2rad(5.0) * (np.arange(800) >= 160)
    env = ImprovedB747Env(np.zeros(4), reference_rad[None], number_time_steps=800, dt=0.02)
    with tempfile.TemporaryDirectory() as folder:
        agent = DSAC(
            env,
            batch_size=BATCH_SIZE,
            num_quantiles=32,
            embedding_dim=64,
            hidden_layers=[64, 64],
            log_dir=folder,
            log_every_updates=10 * DSAC_UPDATES,
            seed=seed,
        )
        observation, _ = env.reset()
        for _ in range(2000):
            action = env.action_space.sample()
            following, reward, terminated, truncated, _ = env.step(action)
            agent.memory.push(observation, action, reward, following, float(terminated))
            observation = env.reset()[0] if terminated or truncated else following

        def update(count: int) -> None:
            for index in range(count):
                agent.update_parameters(agent.memory, BATCH_SIZE, 1 + index)

        update(DSAC_UNTIMED)
        return {"per_s": DSAC_UPDATES / timed(lambda: update(DSAC_UPDATES))[1]}


@torch.inference_mode()
def b747(seed: int) -> dict[str, float]:
    env = ImprovedB747VecEnvTorch(num_envs=B747_ENVS, dt=0.02, tn=16, device="cpu", seed=seed)

    def fly(steps: int) -> None:
        observation, _ = env.reset()
        for _ in range(steps):
            observation, *_ = env.step(2 * observation[:, 1:2] - 10 * observation[:, :1])

    fly(UNTIMED_STEPS)
    return {"per_s": B747_ENVS * B747_STEPS / timed(lambda: fly(B747_STEPS))[1]}


serve({"dsac": dsac, "b747": b747})
