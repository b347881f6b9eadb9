"""The AWAKE table of docs/results.md: interactions until NAF has learned to steer.

Solved means that the greedy policy succeeds within 10 steps on at least 95 % of 300 unsolved
starts, and averages at most 2 steps, where a failure counts as 10. It is checked after every
interaction, and must hold three times in a row; the first of the three counts.
"""

import argparse
import itertools
import tempfile
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.stats
from launch import print_header, print_row

import jaxrl_flight as jf
from jaxrl_flight.evaluation.scoring import play_traced
from jaxrl_flight.training.keys import Stream, stream_key
from jaxrl_flight.training.state import TrainState

STARTS, MAX_STEPS, IN_A_ROW, GIVE_UP_AT = 300, 10, 3, 600
# The defaults were tuned on seeds from 100 on.
SEEDS = range(20)
AGENTS: dict[str, dict[str, Any]] = {
    **{name: {"name": name} for name in ("naf", "naf2", "per-naf", "per-naf2")},
    # The best settings found without imagination.
    "model-free": {
        "name": "naf",
        "imagined_share": None,
        "gamma": 0.9,
        "learning_rate": 2e-3,
        "updates_per_step": 20,
        "warmup_steps": 10,
        "decay_updates": 20_000,
        "noise_std": 0.3,
    },
}


def lines(folder: Path) -> dict[str, dict[str, Any]]:
    """The settings of each line. One has six monitors and singular values from 5 to 12 m/rad."""
    left, right = scipy.stats.ortho_group.rvs(6, size=2, random_state=1)
    np.save(matrix := folder / "response.npy", left * np.linspace(12, 5, 6) @ right)
    cases = itertools.product(("horizontal", "vertical"), (300, 1000), (0.0, 0.01))
    return {
        f"{plane}, {scale} µrad{', noise' if noise else ''}": {
            "plane": plane,
            "action_scale": 1e-6 * scale,
            "monitor_noise_cm": noise,
        }
        for plane, scale, noise in cases
    } | {
        "full rank": {"response_matrix": str(matrix), "action_scale": 1e-3, "start_scale": 5e-4},
        "saturating": {"action_scale": 1e-3, "corrector_limit": 1e-3},
    }


def measure(settings: dict[str, Any]) -> list[float]:
    """For each seed, the interactions until it was solved; infinite if it never was."""
    train = jf.make_train({**settings, "num_envs": 1})
    loop, traced = train.loop, train.environment
    short = traced._replace(params=traced.params.replace(max_steps_in_episode=MAX_STEPS))

    def interact(carried: tuple[TrainState, jax.Array]) -> tuple[TrainState, jax.Array]:
        state = loop.advance(carried[0], carried[0].iteration + 1, train.inputs)
        key = stream_key(state.key, Stream.HELD_OUT)
        played = play_traced(short, loop.controller, loop.policy_params(state), key, STARTS)
        steps = jnp.where(played.terminated, played.length, MAX_STEPS)
        passed = (played.terminated.mean() >= 0.95) & (steps.mean() <= 2)
        return state, passed * (carried[1] + 1)

    @jax.jit
    def until_solved(key: jax.Array) -> jax.Array:
        state, in_a_row = jax.lax.while_loop(
            lambda carried: (carried[1] < IN_A_ROW) & (carried[0].iteration < GIVE_UP_AT),
            interact,
            (loop.init(key, train.inputs), jnp.int32(0)),
        )
        return jnp.where(in_a_row == IN_A_ROW, state.iteration + 1 - IN_A_ROW, jnp.inf)

    return [float(until_solved(jax.random.key(seed))) for seed in SEEDS]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--agents", nargs="+", choices=AGENTS, default=["naf", "model-free"])
    parser.add_argument("--lines", nargs="+", default=[""], help="parts of their labels")
    options = parser.parse_args()
    print_header("line", "agent", "median", "each seed, sorted")
    with tempfile.TemporaryDirectory() as folder:
        for (label, env), agent in itertools.product(lines(Path(folder)).items(), options.agents):
            if any(part in label for part in options.lines):
                solved = np.sort(measure({"agent": AGENTS[agent], "env": {"name": "awake", **env}}))
                each = " ".join(f"{n:.0f}" if np.isfinite(n) else "never" for n in solved)
                print_row(label, agent, f"{np.median(solved):g}", each)


if __name__ == "__main__":
    main()
