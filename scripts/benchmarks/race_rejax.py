"""rejax, on gymnax 0.0.9. Its evaluations are left out of steady speeds."""

from functools import partial
from typing import Any

import jax
import races
import rejax
from rejax.evaluate import evaluate


def _without_evaluation(algorithm: Any) -> Any:
    return algorithm.replace(eval_callback=lambda *_: (), skip_initial_evaluation=True)


def _score(algorithm: Any, state: Any, episodes: int = races.EPISODES) -> jax.Array:
    """rejax's own evaluation, which samples actions."""
    act, key = algorithm.make_act(state), jax.random.PRNGKey(1)
    steps = algorithm.env_params.max_steps_in_episode
    return evaluate(act, key, algorithm.env, algorithm.env_params, episodes, steps)[1].mean()


def _measure(algorithm: Any, keys: jax.Array, work: int) -> dict[str, float]:
    train = _without_evaluation(algorithm).train
    train, score = (
        jax.vmap(f) if keys.ndim > 1 else f for f in (train, partial(_score, algorithm))
    )
    compiled, compile_s = races.timed(lambda: jax.jit(train).lower(keys).compile())
    (state, _), seconds = races.timed(lambda: jax.block_until_ready(compiled(keys)))
    return {
        "per_s": work / seconds,
        "compile_s": compile_s,
        "reached": jax.jit(score)(state).mean(),
    }


def _sac(steps: int, width: int, **changes: Any) -> Any:
    settings = {
        "env": "Pendulum-v1",
        "hidden_layer_sizes": (width, width),
        "total_timesteps": steps,
        "eval_freq": steps,
        "batch_size": races.SAC_BATCH,
        "learning_rate": races.SAC_RATE,
        "fill_buffer": races.SAC_WARMUP,
        # Its draw takes time in proportion to the capacity, so this is the least that will do.
        "buffer_size": steps,
    }
    return rejax.SAC.create(**settings | changes)


def sac(width: int, seed: int) -> dict[str, float]:
    steps = races.SAC_STEPS[width]
    return _measure(_sac(steps, width), jax.random.PRNGKey(seed), steps - races.SAC_WARMUP)


def solve(seed: int) -> dict[str, float]:
    rate, batch, gamma, polyak, width = races.quick()
    quick = {"learning_rate": rate, "batch_size": batch, "gamma": gamma, "polyak": 1 - polyak}
    algorithm = _sac(races.SOLVE_EVERY, width, buffer_size=8000, **quick)

    @jax.jit
    def stretch(state: Any) -> Any:
        state, _ = _without_evaluation(algorithm).train(train_state=state)
        return state, _score(algorithm, state)

    # With the types that it will have afterwards, so that it compiles once.
    state = jax.jit(algorithm.init_state)(jax.random.PRNGKey(seed))
    state = jax.tree.map(lambda leaf: leaf.astype(leaf.dtype), state)
    for _ in range(races.SOLVE_LIMIT // races.SOLVE_EVERY):
        state, reached = stretch(state)
        if reached >= races.SOLVED_RETURN:
            break
    return {"reached": reached}


def ppo(name: str, seed: int) -> dict[str, float]:
    job = races.PPO[name]
    algorithm = rejax.PPO.create(
        env=job["env"].replace(":", "/"),
        env_params={"backend": races.BRAX_BACKEND} if ":" in job["env"] else {},
        agent_kwargs={"activation": "relu"},
        total_timesteps=job["total"],
        eval_freq=job["total"],
        num_envs=job["envs"],
        num_steps=job["steps"],
        num_epochs=job["epochs"],
        num_minibatches=job["minibatches"],
        learning_rate=job["rate"],
        ent_coef=job["entropy"],
        max_grad_norm=1.0,
        normalize_observations=True,
        normalize_rewards=True,
    )
    keys = jax.random.split(jax.random.PRNGKey(seed), job["seeds"]).squeeze()
    return _measure(algorithm, keys, job["seeds"] * job["total"])


races.serve(
    {f"sac-{width}": partial(sac, width) for width in races.SAC_STEPS}
    | {name: partial(ppo, name) for name in races.PPO}
    | {"solve": solve}
)
