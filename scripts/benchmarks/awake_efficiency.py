"""The AWAKE table of docs/results.md: interactions until NAF has learned to steer.

Solved means that the greedy policy succeeds within 10 steps on at least 95 % of 300 unsolved
starts, and averages at most 2 steps, where a failure counts as 10. It is checked every 10
interactions, and must hold three times in a row; the first of the three counts.
"""

import argparse
import itertools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from launch import print_header, print_row

import jaxrl_flight as jf
from jaxrl_flight.config.defaults import NAF_SWITCHES
from jaxrl_flight.evaluation.scoring import play_traced
from jaxrl_flight.training.keys import Stream, stream_key
from jaxrl_flight.training.loop import TrainState

CHECK_EVERY, STARTS, MAX_STEPS = 10, 300, 10


def checks(settings: dict[str, Any], seeds: range, interactions: int) -> tuple[np.ndarray, ...]:
    """The share of successes and the mean steps, each as [seed, check]."""
    train = jf.make_train({**settings, "num_envs": 1})
    loop, traced = train.loop, train.loop.collector.traced
    short = traced._replace(params=traced.params.replace(max_steps_in_episode=MAX_STEPS))

    def check(state: TrainState, until: jax.Array) -> tuple[TrainState, Any]:
        state = loop.advance(state, until, train.inputs)
        key = stream_key(state.key, Stream.HELD_OUT)
        played = play_traced(short, loop.learner.controller, loop.policy_params(state), key, STARTS)
        steps = jnp.where(played.terminated, played.length, MAX_STEPS)
        return state, (played.terminated.mean(), steps.mean())

    def run(seed: jax.Array) -> Any:
        ends = jnp.arange(CHECK_EVERY, interactions + 1, CHECK_EVERY)
        return jax.lax.scan(check, loop.init(jax.random.key(seed), train.inputs), ends)[1]

    return jax.device_get(jax.jit(jax.vmap(run))(jnp.array(seeds)))


def interactions_until_solved(success: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """For each seed; infinite if it never was."""
    passed = (success >= 0.95) & (steps <= 2)
    held = passed[:, :-2] & passed[:, 1:-1] & passed[:, 2:]
    return np.where(held.any(axis=1), CHECK_EVERY * (held.argmax(axis=1) + 1), np.inf)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--agents", nargs="+", default=list(NAF_SWITCHES))
    parser.add_argument("--planes", nargs="+", default=["horizontal", "vertical"])
    parser.add_argument("--interactions", type=int, default=600, help="where to give up")
    options = parser.parse_args()
    print_header("plane", "scale", "agent", "median", "each seed, sorted")
    for plane, scale, agent in itertools.product(options.planes, (3e-4, 1e-3), options.agents):
        env = {"name": "awake", "plane": plane, "action_scale": scale}
        found = checks({"agent": agent, "env": env}, range(20), options.interactions)
        solved = np.sort(interactions_until_solved(*found))
        each = " ".join(f"{count:.0f}" if np.isfinite(count) else "never" for count in solved)
        print_row(plane, f"{1e6 * scale:.0f} µrad", f"`{agent}`", f"{np.median(solved):.0f}", each)


if __name__ == "__main__":
    main()
