"""Stalls and mean return on `climb`, for DSAC with and without risk aversion, and for SAC."""

import argparse

import jax
import numpy as np
from launch import print_header, print_row

import jaxrl_flight as jf

AGENTS = {
    "dsac": {"name": "dsac"},
    "dsac, cvar": {"name": "dsac", "risk_distortion": "cvar"},
    "sac": {"name": "sac"},
}
FLIGHTS = 4000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=range(5))
    seeds = parser.parse_args().seeds
    print_header("agent", "stalls (%)", "each seed", "mean return", "each seed")
    for label, agent in AGENTS.items():
        train = jf.make_train({"agent": agent, "env": "climb"})
        trained, cells = jax.jit(train), []
        policies = (train.policy(trained(jax.random.key(seed))[0]) for seed in seeds)
        scores = [
            jf.evaluate(one, "climb", episodes=FLIGHTS).to_dict()["held_out"][0] for one in policies
        ]
        stalls = [100 * one["outcome_rates"]["stall"] for one in scores]
        for values in (stalls, [one["mean_return"] for one in scores]):
            cells += [f"{np.mean(values):.1f}", ", ".join(f"{one:.1f}" for one in values)]
        print_row(label, *cells)


if __name__ == "__main__":
    main()
