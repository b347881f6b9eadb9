"""Where `--agent naf` ends with its defaults, for several numbers of environments."""

import json
import tempfile
from pathlib import Path

from launch import print_header, print_row, run_command, train

if __name__ == "__main__":
    print_header("`--num-envs`", "interactions", "success (%), each seed", "steps, each seed")
    for num_envs in ("1", "64", "4096"):
        with tempfile.TemporaryDirectory() as out:
            launch = train(
                ["--agent", "naf", "--num-envs", num_envs, "--num-seeds", "5"], Path(out)
            )
            scores = json.loads(run_command("evaluate", out, "--checkpoint", "latest", "--json"))
        seeds = [score for label, score in scores["steering"].items() if label.startswith("seed")]
        success = ", ".join(f"{100 * seed['success_rate']:.1f}" for seed in seeds)
        steps = ", ".join(f"{seed['steps_to_success']:.2f}" for seed in seeds)
        print_row(num_envs, f"{launch.summary['env_steps']:,}", success, steps)
    for label, score in list(scores["steering"].items())[len(seeds) :]:
        print_row(
            label, "", f"{100 * score['success_rate']:.1f}", f"{score['steps_to_success']:.2f}"
        )
