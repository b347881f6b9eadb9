"""jaxrl-flight, through the program that its command line runs."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import jax
import jobs
import numpy as np

import envs_jax
import jaxrl_flight as jf
from jaxrl_flight.runs.program import TracedProgram
from jaxrl_flight.runs.setup import Setup
from jaxrl_flight.training.environments import open_traced

CONSTANT_RATE = {"final_rate_share": 1.0}
SAC = CONSTANT_RATE | {
    "name": "sac",
    "batch_size": jobs.SAC_BATCH,
    "learning_rate": jobs.SAC_RATE,
    "warmup_steps": jobs.SAC_WARMUP,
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


def program_for(num_envs: int = 1, **settings: Any) -> TracedProgram:
    config = jf.Config(num_envs=num_envs, eval_episodes=jobs.EPISODES, **settings)
    traced = open_traced(config)
    return TracedProgram(Setup.prepare(config, traced.spaces), traced)


def measure(program: TracedProgram, work: int) -> dict[str, float]:
    def compiled() -> Any:
        program.compile()
        return jax.block_until_ready(program.advance(program.initial_state(), 0)[0])

    state, compile_s = jobs.timed(compiled)
    until = program.config.plan.total_iterations
    (state, _), seconds = jobs.timed(lambda: jax.block_until_ready(program.advance(state, until)))
    reached = np.mean(program.evaluate(state).total_reward)
    return {"per_s": work / seconds, "compile_s": compile_s, "reached": float(reached)}


def dsac(seed: int) -> dict[str, float]:
    env = {"name": "b747", "observation": "tensoraerospace"}
    figures = measure(
        program_for(agent=QUICK_START_SIZES, env=env, total_steps=2199, seed=seed), 200
    )
    return {name: figures[name] for name in ("per_s", "compile_s")}


def b747(seed: int) -> dict[str, float]:
    env, params = envs_jax.make(
        "b747", dt=0.02, observation="tensoraerospace", reward_mode="step_response"
    )

    def fly(key: jax.Array) -> jax.Array:
        def step(carried: Any, key: jax.Array) -> Any:
            (observation, state), total = carried
            action = 2 * observation[1] - 10 * observation[0]
            observation, state, reward, *_ = env.step(key, state, action, params)
            return ((observation, state), total + reward), None

        keys = jax.random.split(key, jobs.B747_STEPS)
        return jax.lax.scan(step, (env.reset(key, params), jax.numpy.zeros(())), keys)[0][1]

    keys = jax.random.split(jax.random.key(seed), jobs.B747_ENVS)
    compiled, compile_s = jobs.timed(lambda: jax.jit(jax.vmap(fly)).lower(keys).compile())
    _, seconds = jobs.timed(lambda: compiled(keys).block_until_ready())
    return {"per_s": jobs.B747_ENVS * jobs.B747_STEPS / seconds, "compile_s": compile_s}


def sac(width: int, seed: int, agent: Mapping[str, Any] = {}, **run: Any) -> dict[str, float]:
    steps, layers = (
        jobs.SAC_STEPS[width],
        dict.fromkeys(("actor_layers", "critic_layers"), [width] * 2),
    )
    program = program_for(
        agent=SAC | layers | dict(agent), env="Pendulum-v1", total_steps=steps, seed=seed, **run
    )
    return measure(program, steps - jobs.SAC_WARMUP)


def solve(seed: int) -> dict[str, float]:
    program = program_for(agent=SAC | jobs.QUICKEST["ours"], env="Pendulum-v1", seed=seed)
    program.compile()
    state = program.initial_state()
    for until in range(jobs.SOLVE_EVERY, jobs.SOLVE_LIMIT, jobs.SOLVE_EVERY):
        state, _ = program.advance(state, until)
        if (reached := float(np.mean(program.evaluate(state).total_reward))) >= jobs.SOLVED_RETURN:
            break
    return {"reached": reached}


def ppo(name: str, seed: int) -> dict[str, float]:
    job = jobs.PPO[name]
    agent = CONSTANT_RATE | {
        "name": "ppo",
        "rollout_size": job["envs"] * job["steps"],
        "epochs": job["epochs"],
        "minibatches": job["minibatches"],
        "learning_rate": job["rate"],
        "entropy_weight": job["entropy"],
    }
    env = {"name": job["env"]} | ({"backend": jobs.BRAX_BACKEND} if ":" in job["env"] else {})
    sizes = {"num_envs": job["envs"], "num_seeds": job["seeds"], "total_steps": job["total"]}
    return measure(
        program_for(agent=agent, env=env, seed=seed * job["seeds"], **sizes),
        job["seeds"] * job["total"],
    )


jobs.serve(
    {f"sac-{width}": partial(sac, width) for width in jobs.SAC_STEPS}
    | {name: partial(ppo, name) for name in jobs.PPO}
    | {"dsac": dsac, "b747": b747, "solve": solve}
)
