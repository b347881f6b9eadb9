"""SIGKILL `train` at random moments, resume it each time, and compare with an unbroken run.

Half of the kills wait until a save is under way. Each is of a run of its own.
"""

import argparse
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import jax
import numpy as np
import orbax.checkpoint as ocp

TRAIN = [sys.executable, str(Path(__file__).resolve().parent.parent / "train.py")]
SHORT_MAIN_JOB = ["--num-envs", "64", "--agent.decay-updates", "2000", "--eval-episodes", "16"]


def started(flags: list[str], out: Path) -> subprocess.Popen:
    """Once the folder is a run's. Before that, nothing has been written that could be resumed."""
    process = subprocess.Popen([*TRAIN, *flags, "--out", out], stdout=subprocess.DEVNULL)
    while process.poll() is None and not (out / "config.toml").exists():
        time.sleep(0.01)
    return process


def is_saving(run: Path) -> bool:
    return any(run.glob("checkpoints/*/*tmp*"))


def contents(run: Path) -> list[bytes]:
    items = sorted(path.parent for path in run.glob("checkpoints/*/*/*/_METADATA"))
    with ocp.PyTreeCheckpointer() as reader:
        arrays = jax.tree.leaves([reader.restore(item) for item in items])
    texts = [(run / name).read_bytes() for name in ("metrics.csv", "summary.json", "config.toml")]
    return texts + [np.asarray(one).tobytes() for one in arrays]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other flags go to train.")
    parser.add_argument("--kills", type=int, default=20)
    options, flags = parser.parse_known_args()
    flags, moments, faults = flags or SHORT_MAIN_JOB, random.Random(0), 0
    with tempfile.TemporaryDirectory() as folder:
        for name in ("compiles", "whole"):
            process, began_s = started(flags, Path(folder, name)), time.monotonic()
            if process.wait():
                sys.exit("the unbroken run failed")
        run_s, expected = time.monotonic() - began_s, contents(Path(folder, "whole"))
        for number in range(options.kills):
            process = started(flags, run := Path(folder, str(number)))
            time.sleep(wait_s := moments.uniform(0, (0.5 if number % 2 else 0.9) * run_s))
            while number % 2 and process.poll() is None and not is_saving(run):
                time.sleep(0.001)
            process.kill()
            moment = "in a save" if process.wait() and is_saving(run) else "between saves"
            moment = moment if process.returncode else "too late"
            subprocess.run([*TRAIN, "--resume", run], stdout=subprocess.DEVNULL, check=True)
            faults += (differs := contents(run) != expected)
            verdict = "DIFFERS" if differs else f"all {len(expected)} files and arrays are the same"
            print(f"killed after {wait_s:.2f} s, {moment}: {verdict}", flush=True)
    sys.exit(bool(faults))


if __name__ == "__main__":
    main()
