"""Frames per second of many copies of an aircraft in JAX, against JSBSim. Run it on one core."""

import argparse
import statistics
import time
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from envs_jax.aircraft import load_aircraft
from envs_jax.aircraft.simulator import open_jsbsim, start

TRIMS = {"737": (20_000, 280), "B747": (20_000, 280), "c172p": (3000, 100), "f16": (15_000, 350)}
FRAMES, JSBSIM_FRAMES, PAIRS = 120, 12_000, 5


def seconds(work: Callable[[], Any]) -> float:
    started_s = time.perf_counter()
    work()
    return time.perf_counter() - started_s


def measure(model: str, copies: int) -> str:
    aircraft = load_aircraft(model)
    state, commands = aircraft.trim(*TRIMS[model])
    states = jax.tree.map(lambda one: jnp.full(copies, one), state)
    each = {name: one + jnp.linspace(-0.05, 0.05, copies) for name, one in commands.items()}

    def flown(states: Any, commands: Any) -> Any:
        step = jax.vmap(aircraft.step)
        return jax.lax.fori_loop(0, FRAMES, lambda _, states: step(states, commands), states)

    started_s = time.perf_counter()
    compiled = jax.jit(flown).lower(states, each).compile()
    compiling_s, rates = time.perf_counter() - started_s, []
    with open_jsbsim(aircraft.path) as fdm:
        start(fdm, aircraft, state)
        for _ in range(PAIRS):
            ours_s = seconds(lambda: jax.block_until_ready(compiled(states, each)))
            theirs_s = seconds(lambda: [fdm.run() for _ in range(JSBSIM_FRAMES)])
            rates.append((copies * FRAMES / ours_s, JSBSIM_FRAMES / theirs_s))
    ours, theirs = (statistics.median(one) / 1000 for one in zip(*rates, strict=True))
    ratio = statistics.median(one / other for one, other in rates)
    return f"| {model} | {ours:,.0f} | {theirs:,.0f} | {ratio:.1f} | {compiling_s:.1f} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--copies", type=int, default=4096)
    copies = parser.parse_args().copies
    print("| aircraft | ours (1,000 frames/s) | JSBSim | ratio | compiling (s) |")
    for model in TRIMS:
        print(measure(model, copies), flush=True)


if __name__ == "__main__":
    main()
