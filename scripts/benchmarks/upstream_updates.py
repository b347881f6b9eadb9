"""Time TensorAeroSpace's DSAC updates at its Quick Start sizes, and print the result as JSON.

Run this with the Python of an environment that has `tensoraerospace==0.3.18`. Only the updates
are timed: imports, environment steps and the first few calls are left out, in its favour.
"""

import argparse
import json
import tempfile
import time

import numpy as np
import torch
from tensoraerospace.agent import DSAC
from tensoraerospace.envs.b747 import ImprovedB747Env

BATCH_SIZE = 256
UNTIMED_UPDATES = 10


def seconds_for(updates: int, log_folder: str) -> float:
    reference_rad = np.deg2rad(5.0) * (np.arange(800) >= 160)
    env = ImprovedB747Env(
        initial_state=np.zeros(4),
        reference_signal=reference_rad[None],
        number_time_steps=800,
        dt=0.02,
    )
    agent = DSAC(
        env,
        batch_size=BATCH_SIZE,
        num_quantiles=32,
        embedding_dim=64,
        hidden_layers=[64, 64],
        log_dir=log_folder,
        log_every_updates=updates,
    )
    observation, _ = env.reset()
    for _ in range(2000):
        action = env.action_space.sample()
        next_observation, reward, terminated, truncated, _ = env.step(action)
        agent.memory.push(observation, action, reward, next_observation, float(terminated))
        observation = env.reset()[0] if terminated or truncated else next_observation

    for index in range(UNTIMED_UPDATES):
        agent.update_parameters(agent.memory, BATCH_SIZE, index)
    started = time.perf_counter()
    for index in range(updates):
        agent.update_parameters(agent.memory, BATCH_SIZE, UNTIMED_UPDATES + index)
    return time.perf_counter() - started


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--updates", type=int, default=1400)
    updates = parser.parse_args().updates
    with tempfile.TemporaryDirectory() as folder:
        seconds = seconds_for(updates, folder)
    print(json.dumps({"updates": updates, "seconds": seconds, "threads": torch.get_num_threads()}))
