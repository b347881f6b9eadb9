"""jaxrl-flight, through the program that its command line runs."""

from functools import partial
from typing import Any

import jax
import numpy as np
import races
from programs import b747_rollouts, compile_and_train, program_for

DEVICES = jax.device_count()
CONSTANT_RATE = {"final_rate_share": 1.0}
SAC = CONSTANT_RATE | {
    "name": "sac",
    "batch_size": races.SAC_BATCH,
    "learning_rate": races.SAC_RATE,
    "warmup_steps": races.SAC_WARMUP,
}
QUICK_START_SIZES = {
    "name": "dsac",
    "batch_size": 256,
    "num_quantiles": 32,
    "embedding_dim": 64,
    "actor_layers": [64] * 4,
    "critic_layers": [64],
    "quantile_layers": [64] * 3,
    "layer_norm": True,
    "actor_activation": "relu",
    "odd_policy": False,
    "action_hold": 1,
    "warmup_steps": 2000,
}


def measure(work: int, **settings: Any) -> dict[str, float]:
    program = program_for(eval_episodes=races.EPISODES, **settings)
    state, compile_s, seconds = compile_and_train(program)
    reached = np.mean(program.evaluate(state).total_reward)
    return {"per_s": work / seconds, "compile_s": compile_s, "reached": float(reached)}


def dsac(seed: int) -> dict[str, float]:
    """As for the peer, the warm-up and the first updates are left out."""
    env = {"name": "b747", "observation": "tensoraerospace"}
    sizes = {"num_envs": 1, "learner_devices": DEVICES, "eval_episodes": 0}
    program = program_for(agent=QUICK_START_SIZES, env=env, seed=seed, **sizes)
    _, compile_s = races.timed(program.compile)
    first = program.config.plan.warmup_iterations + races.DSAC_UNTIMED
    state, _ = jax.block_until_ready(program.advance(program.initial_state(), first))
    last = first + races.DSAC_UPDATES
    _, seconds = races.timed(lambda: jax.block_until_ready(program.advance(state, last)))
    return {"per_s": races.DSAC_UPDATES / seconds, "compile_s": compile_s}


def b747(seed: int) -> dict[str, float]:
    rollouts, keys, steps = b747_rollouts(races.B747_ENVS, races.B747_STEPS, seed)
    compiled, compile_s = races.timed(lambda: rollouts.lower(keys).compile())
    _, seconds = races.timed(lambda: compiled(keys).block_until_ready())
    return {"per_s": steps / seconds, "compile_s": compile_s}


def sac(width: int, seed: int) -> dict[str, float]:
    steps = races.SAC_STEPS[width]
    agent = SAC | {"actor_layers": [width] * 2, "critic_layers": [width] * 2}
    sizes = {"num_envs": 1, "total_steps": steps, "learner_devices": DEVICES}
    return measure(steps - races.SAC_WARMUP, agent=agent, env="Pendulum-v1", seed=seed, **sizes)


def solve(seed: int) -> dict[str, float]:
    sizes = {"num_envs": 1, "eval_episodes": races.EPISODES}
    rate, batch, gamma, polyak, width = races.quick()
    quick: dict[str, Any] = {
        "learning_rate": rate,
        "batch_size": batch,
        "gamma": gamma,
        "polyak": polyak,
    }
    quick |= {"actor_layers": [width] * 2, "critic_layers": [width] * 2}
    program = program_for(agent=SAC | quick, env="Pendulum-v1", seed=seed, **sizes)
    program.compile()
    state = program.initial_state()
    for until in range(races.SOLVE_EVERY, races.SOLVE_LIMIT, races.SOLVE_EVERY):
        state, _ = program.advance(state, until)
        if (reached := float(np.mean(program.evaluate(state).total_reward))) >= races.SOLVED_RETURN:
            break
    return {"reached": reached}


def ppo(name: str, seed: int) -> dict[str, float]:
    job = races.PPO[name]
    agent = CONSTANT_RATE | {
        "name": "ppo",
        "rollout_size": job["envs"] * job["steps"],
        "epochs": job["epochs"],
        "minibatches": job["minibatches"],
        "learning_rate": job["rate"],
        "entropy_weight": job["entropy"],
    }
    env = {"name": job["env"]} | ({"backend": races.BRAX_BACKEND} if ":" in job["env"] else {})
    sizes = {"num_envs": job["envs"], "num_seeds": job["seeds"], "total_steps": job["total"]}
    sizes["learner_devices"] = DEVICES if job["seeds"] == 1 else 1
    work = job["seeds"] * job["total"]
    return measure(work, agent=agent, env=env, seed=seed * job["seeds"], **sizes)


races.serve(
    {f"sac-{width}": partial(sac, width) for width in races.SAC_STEPS}
    | {name: partial(ppo, name) for name in races.PPO}
    | {"dsac": dsac, "b747": b747, "solve": solve}
)
