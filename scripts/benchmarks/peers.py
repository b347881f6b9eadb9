"""Race the peers on this machine, and write the tables and the plot of docs/performance.md.

Each peer is installed in an environment of its own. Contenders take turns, each in a new process
with an empty compilation cache. Run nothing else meanwhile.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
import time
import venv
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

import numpy as np
import platformdirs
from launch import train
from matplotlib.figure import Figure
from races import QUICK

HERE = Path(__file__).resolve().parent
PAGE = HERE.parent.parent / "docs" / "performance.md"
OURS = "jaxrl-flight"
SAME_JAX = f"jax=={version('jax')}"
REQUIREMENTS = {
    "tensoraerospace": ["tensoraerospace==0.3.18", "torch==2.13.0"],
    "rejax": [
        "rejax==0.1.3",
        "gymnax==0.0.9",
        SAME_JAX,
        "brax==0.14.2",
        "mujoco<4",
        "mujoco-mjx<4",
    ],
    "sbx": ["sbx-rl==0.28.0", "stable-baselines3==2.9.2", "torch==2.13.0", SAME_JAX],
}
# The environment, and the script with any last argument.
CONTENDERS = {
    OURS: (None, "race_ours.py"),
    "TensorAeroSpace": ("tensoraerospace", "race_tensoraerospace.py"),
    "rejax": ("rejax", "race_rejax.py"),
    "sbx": ("sbx", "race_baselines3.py sbx"),
    "SB3": ("sbx", "race_baselines3.py stable_baselines3"),
}
UPSTREAM_UPDATES, SEARCH_SEED = 700, 100
# Compiles in about half the time, to code that is slower.
QUICK_COMPILER = {
    "JAX_DISABLE_MOST_OPTIMIZATIONS": "1",
    "XLA_FLAGS": "--xla_cpu_use_fusion_emitters=false" * SAME_JAX.startswith("jax==0.10."),
}

Figures = dict[str, float]


class Race(NamedTuple):
    title: str
    peers: Sequence[str]


RACES = {
    "dsac": Race("DSAC updates, at the Quick Start's sizes", ["TensorAeroSpace"]),
    "main": Race(f"the main command, against {UPSTREAM_UPDATES} of those", ["TensorAeroSpace"]),
    "b747": Race("B747 steps, 4,096 environments", ["TensorAeroSpace"]),
    "sac-64": Race("SAC updates on Pendulum, 64×64", ["rejax", "sbx", "SB3"]),
    "sac-256": Race("SAC updates on Pendulum, 256×256", ["rejax", "sbx", "SB3"]),
    "solve": Race("from launch to a Pendulum return of −200", ["rejax", "sbx", "SB3"]),
    "cartpole": Race("PPO steps on CartPole, 32 seeds", ["rejax"]),
    "hopper": Race("PPO steps on brax's hopper", ["rejax"]),
}


def python_of(environment: str | None, folder: Path) -> Path:
    if environment is None:
        return Path(sys.executable)
    python, done = folder / environment / "bin" / "python", folder / environment / "installed"
    if not done.exists():
        venv.create(folder / environment, with_pip=True)
        subprocess.run(
            [python, "-m", "pip", "install", "-q", *REQUIREMENTS[environment]], check=True
        )
        done.touch()
    return python


def run(contender: str, job: str, seed: int, folder: Path, **settings: str) -> Figures:
    if job == "main" and contender == OURS:
        with tempfile.TemporaryDirectory() as out:
            launch = train(
                ["--agent", "dsac", "--num-envs", "4096", "--seed", str(seed)], Path(out)
            )
        return {"whole_s": launch.seconds, "memory_mb": launch.peak_memory_mb}
    if job == "main":
        return {"whole_s": UPSTREAM_UPDATES / run(contender, "dsac", seed, folder)["per_s"]}
    environment, command = CONTENDERS[contender]
    python, (script, *rest) = python_of(environment, folder), command.split()
    variables = os.environ | {"JAX_ENABLE_COMPILATION_CACHE": "false"} | settings
    if contender == OURS and job != "solve":
        # As the command line would, for many seeds or for learner_devices.
        cores = len(os.sched_getaffinity(0))
        variables["JAX_NUM_CPU_DEVICES"] = str(max(n for n in (1, 2, 4) if n <= cores))
    started_s = time.time()
    printed = subprocess.check_output(
        [python, HERE / script, job, str(seed), *rest], text=True, env=variables
    )
    figures = json.loads(printed.splitlines()[-1])
    return figures | {"whole_s": figures.pop("ended_at_s") - started_s}


def quickest_to_solve(contender: str, folder: Path) -> dict[str, str]:
    """The environment variables that choose its settings, and its compiler's."""
    compilers = [{}] if contender == "SB3" else [{}, QUICK_COMPILER]
    choices = [{"RACE_SETTINGS": str(n)} | one for n in range(len(QUICK)) for one in compilers]
    times_s = [run(contender, "solve", SEARCH_SEED, folder, **one)["whole_s"] for one in choices]
    print("search", contender, *(f"{seconds:.1f}" for seconds in times_s), flush=True)
    return choices[np.argmin(times_s)]


def lead(by_contender: dict[str, list[Figures]], peer: str) -> float:
    """Our speed over the peer's, repeat by repeat, since a shared machine's own speed drifts."""
    ours, theirs = (
        [one.get("per_s", 1 / one["whole_s"]) for one in by_contender[name]]
        for name in (OURS, peer)
    )
    return float(np.median([one / other for one, other in zip(ours, theirs, strict=False)]))


def cell(runs: Sequence[Figures], name: str) -> str:
    values = [one[name] for one in runs if name in one]
    if values and min(values) > 1e6:
        return ", ".join(f"{value / 1e6:.1f}M" for value in values)
    return ", ".join(f"{value:.0f}" if abs(value) >= 100 else f"{value:.1f}" for value in values)


def table(results: dict[str, dict[str, list[Figures]]]) -> str:
    columns = {"per_s": "per s", "compile_s": "compilation (s)", "whole_s": "in all (s)"}
    columns |= {"memory_mb": "memory (MB)", "reached": "return"}
    rows = [["work", "", *columns.values(), "our speed over theirs"], ["---"] * (len(columns) + 3)]
    for job, by_contender in results.items():
        for contender, runs in by_contender.items():
            ratio = f"**{lead(by_contender, contender):.2f}**" * (contender != OURS)
            title = RACES[job].title * (contender == OURS)
            rows.append([title, contender, *(cell(runs, name) for name in columns), ratio])
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)


def plot(results: dict[str, dict[str, list[Figures]]], path: Path) -> None:
    figure = Figure(figsize=(8, 1 + 0.4 * len(results)), layout="constrained")
    axes = figure.subplots()
    for job, by_contender in reversed(results.items()):
        ratio, fastest = min((lead(by_contender, peer), peer) for peer in RACES[job].peers)
        bars = axes.barh(RACES[job].title, ratio, color="tab:blue" if ratio >= 1 else "tab:orange")
        axes.bar_label(bars, [f"{ratio:.2f} × {fastest}"], padding=4)
    axes.axvline(1, color="k", linewidth=0.8)
    axes.set(xlabel="our speed over the fastest peer's", xlim=(0, 1.6 * axes.get_xlim()[1]))
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("races", nargs="*", help=f"of {', '.join(RACES)} (default: all)")
    parser.add_argument("--repeats", type=int, default=3, help="each with a seed of its own")
    parser.add_argument(
        "--folder",
        type=Path,
        default=platformdirs.user_cache_path("jaxrl-flight-peers"),
        help="for the peers' environments, and the results of races that are not run again",
    )
    options = parser.parse_args()
    kept = options.folder / "results.json"
    results = json.loads(kept.read_text()) if kept.exists() else {}
    for job in options.races or RACES:
        results[job] = {contender: [] for contender in (OURS, *RACES[job].peers)}
        chosen = {
            contender: quickest_to_solve(contender, options.folder) if job == "solve" else {}
            for contender in results[job]
        }
        for seed in range(options.repeats):
            for contender, runs in results[job].items():
                runs.append(run(contender, job, seed, options.folder, **chosen[contender]))
                print(job, contender, runs[-1], flush=True)
        kept.write_text(json.dumps(results))
    results = {job: results[job] for job in RACES if job in results}
    page = re.sub(r"\| work \|.*\n(\|.*\n)*", lambda _: table(results), PAGE.read_text(), count=1)
    PAGE.write_text(page)
    plot(results, PAGE.with_suffix(".png"))


if __name__ == "__main__":
    main()
