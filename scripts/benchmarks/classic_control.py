"""Twenty seeds of each agent on CartPole, Acrobot and the Pendulum, and how many of them fail."""

import argparse
import os
import statistics
import tempfile
from pathlib import Path

from launch import print_header, print_row, run_command, train

# A seed fails if its best checkpoint's mean return on held-out episodes is below this.
PASS_MARKS = {"CartPole": 475, "Acrobot": -120, "Pendulum": -200}
TEACHER = "--agent sac --env Pendulum-v1 --num-envs 1 --total-steps 20000"
ROWS = [
    *(f"--agent {name} --env CartPole-v1" for name in ("dqn", "reinforce", "a2c", "ppo", "sac")),
    *(f"--agent {name} --env Acrobot-v1" for name in ("dqn", "ppo")),
    *(f"--agent {name} --env Pendulum-v1" for name in ("ppo", "dsac", "apg")),
    TEACHER,
    "--agent sac --env Pendulum-v1 --num-envs 4096",
    "--agent sac --env Pendulum-v1 --data logged.npz --total-steps 0",
    *(
        f"--agent {name} --env Pendulum-v1 --num-envs 1 --total-steps 40000"
        for name in ("naf", "naf2", "per-naf", "per-naf2")
    ),
    *(
        f"--agent {name} --env hidden_velocities:CartPolePositions"
        for name in ("recurrent-ppo", "ppo")
    ),
]


def measure(flags: str, seeds: int, out: Path) -> None:
    if "--data" in flags:
        train([*TEACHER.split(), "--seed", "1000"], Path("teacher"))
        run_command("record", "teacher", "--out", "logged.npz")
    summary = train([*flags.split(), "--num-seeds", str(seeds)], out).summary
    returns = [seed["mean_return"] for seed in summary["held_out"]]
    [mark] = (mark for name, mark in PASS_MARKS.items() if name in flags)
    failed, each = sum(one < mark for one in returns), " ".join(f"{one:.0f}" for one in returns)
    median, steps = f"{statistics.median(returns):.0f}", f"{summary['env_steps']:,}"
    print_row(f"`{flags}`", steps, median, failed, each)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", default=[""], help="parts of their flags")
    parser.add_argument("--seeds", type=int, default=20)
    options = parser.parse_args()
    paths = (str(Path(__file__).resolve().parent), os.environ.get("PYTHONPATH"))
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, paths))  # for hidden_velocities
    print_header("flags", "transitions", "median", "failed", "each seed")
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        for index, flags in enumerate(ROWS):
            if any(part in flags for part in options.rows):
                measure(flags, options.seeds, Path(f"run-{index}"))


if __name__ == "__main__":
    main()
