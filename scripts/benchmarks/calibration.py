"""How often DSAC's realised returns lie inside its critic's central 95 % and 50 % bands."""

import argparse

import jax
import numpy as np
from launch import print_header, print_row

import jaxrl_flight as jf
from jaxrl_flight.suites.tracking.forecasts import LEVELS, check_forecasts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "plants", nargs="*", default=["b747"], help="b747, or a linear plant's file"
    )
    parser.add_argument("--seeds", type=int, nargs="+", default=range(5))
    options = parser.parse_args()
    print_header("plant", "inside 95 %", "inside 50 %")
    for plant in options.plants:
        env = plant if plant == "b747" else {"name": "linear", "plant": plant}
        train = jf.make_train({"agent": "dsac", "env": env})
        trained, inside = jax.jit(train), []
        for seed in options.seeds:
            learned = trained(jax.random.key(seed))[0].learned
            below = check_forecasts(train.loop, learned, train.environment).fractions_below
            ends = np.interp([[0.025, 0.975], [0.25, 0.75]], LEVELS, below)
            inside.append(100 * np.diff(ends)[:, 0])
        print_row(
            plant, *(", ".join(f"{one:.0f}" for one in band) for band in np.transpose(inside))
        )


if __name__ == "__main__":
    main()
