"""Install as a user would, outside the checkout and with no constraints, and do the main job."""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent.parent
BRIEF = "--num-envs 8 --agent.decay-updates 8 --eval-episodes 2"
# The last two need the package's data files.
COMMANDS = [
    "train --out first",
    "export first --format c",
    f"train --env linear --env.example motor {BRIEF} --out motor",
    "evaluate motor --flights 8 --generations 1",
]
FOR_EXTRAS = {
    "brax": f"train --agent sac --env brax:inverted_pendulum {BRIEF}",
    "onnx": "export first --format onnx",
    "tensorboard": f"train --agent sac --loggers tensorboard {BRIEF}",
    "tune": f"tune --agent sac --trials 2 {BRIEF}",
    "twiss": f"train --agent naf --env.twiss line.tfs {BRIEF}",
    "wandb": f"train --agent sac --loggers wandb {BRIEF}",
}
LINE = """\
@ TYPE %05s "TWISS"
* NAME KEYWORD BETX MUX
$ %s %s %le %le
"C1" "KICKER" 20 0
"M1" "MONITOR" 20 0.2
"""


def run(*command: object, folder: Path) -> None:
    print("+", *command, flush=True)
    variables = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    variables |= {"JAX_COMPILATION_CACHE_DIR": str(folder / "cache"), "WANDB_MODE": "offline"}
    subprocess.run(list(map(str, command)), cwd=folder, env=variables, check=True)


def built_wheel(pip: list[object], folder: Path) -> Path:
    """From a copy, since setuptools would pack whatever an earlier build left in the checkout."""
    for package in ("envs_jax", "jaxrl_flight"):
        shutil.copytree(ROOT / package, folder / "source" / package)
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, folder / "source")
    run(*pip, "wheel", "--no-deps", "./source", folder=folder)
    shutil.rmtree(folder / "source")
    return next(folder.glob("*.whl"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--python", default=sys.executable)
    parser.add_argument("--git", action="store_true", help="from the last commit, and no wheel")
    parser.add_argument("--extras", nargs="*", choices=FOR_EXTRAS, default=[])
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder, tools = Path(name), Path(name, "venv", "bin")
        pip: list[object] = [tools / "pip", "--quiet"]
        run(options.python, "-m", "venv", "venv", folder=folder)
        source = f"git+{ROOT.as_uri()}" if options.git else built_wheel(pip, folder)
        run(*pip, "install", "--no-compile", source, folder=folder)
        for command in COMMANDS:
            run(tools / "jaxrl-flight", *command.split(), folder=folder)
        (folder / "line.tfs").write_text(LINE)
        for extra in options.extras:
            run(*pip, "install", "--no-compile", f"jaxrl-flight[{extra}]", folder=folder)
            run(tools / "jaxrl-flight", *FOR_EXTRAS[extra].split(), folder=folder)


if __name__ == "__main__":
    main()
