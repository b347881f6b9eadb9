"""The table of docs/results.md: the main job for several seeds, timed beside TensorAeroSpace.

Flags that this script does not know, such as `--num-envs 64`, go on to `scripts/train.py`.
"""

import argparse
import json
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from launch import print_header, print_row, train

UPSTREAM_UPDATES = 1400
COLUMNS = {
    "return": ("quick_start", "return", ".2f"),
    "overshoot (%)": ("quick_start", "overshoot_percent", ".2f"),
    "settling (s)": ("quick_start", "settling_time_s", ".2f"),
    "static error (°)": ("quick_start", "static_error_deg", ".3f"),
    "worst overshoot (%)": ("sweep_worst", "overshoot_percent", ".2f"),
    "worst static error (°)": ("sweep_worst", "static_error_deg", ".3f"),
    "worst chatter": ("sweep_worst", "chatter", ".1e"),
}


def cells(figures: dict[str, Any]) -> list[str]:
    values = ((figures[test][name], form) for test, name, form in COLUMNS.values())
    return ["failed" if value is None else format(value, form) for value, form in values]


def upstream_seconds(python: str, updates: int) -> float:
    script = Path(__file__).with_name("upstream_updates.py")
    output = subprocess.check_output([python, str(script), "--updates", str(updates)], text=True)
    return json.loads(output.splitlines()[-1])["seconds"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--seeds", type=int, nargs="+", default=range(5))
    parser.add_argument("--upstream-python", help="a Python that has tensoraerospace==0.3.18")
    options, flags = parser.parse_known_args()

    print_header("seed", *COLUMNS, "time (s)", "memory (MB)")
    ours_s, upstream_s = [], 0.0
    for seed in options.seeds:
        with tempfile.TemporaryDirectory() as out:
            launch = train(["--agent", "dsac", "--seed", str(seed), *flags], Path(out))
        steps = launch.summary["pitch_steps"]
        cost = (f"{launch.seconds:.0f}", f"{launch.peak_memory_mb:.0f}")
        print_row(seed, *cells(steps[f"seed {seed}"]), *cost)
        ours_s.append(launch.seconds)
        if options.upstream_python:
            # A share after each seed, so that a change in the machine's load meets both sides.
            share = UPSTREAM_UPDATES // len(options.seeds)
            upstream_s += upstream_seconds(options.upstream_python, share)
    print_row("Quick Start PID", *cells(steps["Quick Start PID"]), "", "")
    if options.upstream_python:
        print(f"\nTensorAeroSpace, {UPSTREAM_UPDATES:,} updates: {upstream_s:.0f} s")
        print(f"Our slowest seed over that: {max(ours_s) / upstream_s:.2f}")


if __name__ == "__main__":
    main()
