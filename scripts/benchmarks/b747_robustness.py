"""Five seeds on the B747 through `evaluate`: the defaults, without CAPS, with CVaR, and APG."""

import argparse
import json
import tempfile
from collections.abc import Sequence
from pathlib import Path

from b747_main_job import COLUMNS, cells
from launch import print_header, print_row, run_command, train

VARIANTS = {
    "default": "",
    "no-caps": "--agent.caps-spatial-weight None --agent.caps-temporal-weight None",
    "cvar": "--agent.risk-distortion cvar",
    "apg": "--agent apg --env b747",
}
NOISE_ALONE = (
    "--env.sensor-noise 0.001 --env.turbulence-m-per-s 0 --env.delay-s 0 --env.model-error 0"
)


def print_figures(figures: Sequence[dict], suffix: str = "") -> None:
    for row in figures:
        values = ("∞" if one is None else f"{one:.3g}" for one in row["values"].values())
        print_row(row["title"].replace("|", "\\|") + suffix, *values, ", ".join(row["best"]))


def measure(variant: str, run: Path) -> None:
    train(["--num-seeds", "5", *VARIANTS[variant].split()], run)
    # The baselines are the same for every variant, so only the first tunes them in earnest.
    search = [] if variant == "default" else ["--generations", "1"]
    report = json.loads(run_command("evaluate", run, "--json", *search))
    figures = report["robustness"]["figures"]
    print(f"\n{variant}\n")
    print_header("", *figures[0]["values"], "best")
    print_figures(figures)
    noisy = json.loads(
        run_command("evaluate", run, "--json", "--flights", 1000, *search, *NOISE_ALONE.split())
    )
    activity = [row for row in noisy["robustness"]["figures"] if row["name"] == "activity_per_s"]
    print_figures(activity, ", with noise alone")
    for kind in ("failing_controllers", "missing_baselines"):
        print(f"\n{kind}:", report["robustness"][kind])
    print()
    print_header("", *COLUMNS)
    for label, steps in report["pitch_steps"].items():
        print_row(label, *cells(steps))
    print("\nheld-out returns:", [round(one["mean_return"], 1) for one in report["held_out"]])
    print("forecasts:", report["robustness"].get("forecasts"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("variants", nargs="*", help=f"of {', '.join(VARIANTS)} (default: all)")
    for variant in parser.parse_args().variants or VARIANTS:
        with tempfile.TemporaryDirectory() as folder:
            measure(variant, Path(folder))


if __name__ == "__main__":
    main()
