"""`jaxrl-flight export`."""

import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from jaxrl_flight.cli.parser import RunParser
from jaxrl_flight.runs.folder import RunFolder
from jaxrl_flight.suites.tracking.options import BASELINES, GENERATIONS


def main(arguments: Sequence[str]) -> int:
    """Run `jaxrl-flight export`, and return the exit status.

    The command writes one seed's policy, or a tuned baseline, as ONNX or C, and prints how closely
    the export's actions match the original's.
    """
    parser = RunParser("export", "Write a whole policy as ONNX or C, checked against JAX.")
    parser.add_argument("--format", choices=("onnx", "c"), required=True)
    parser.add_argument(
        "--out",
        type=Path,
        help="a new file (default: policy.onnx or .c in the run, or the baseline's name)",
    )
    parser.add_seed_index()
    parser.add_task_weights()
    add = parser.add_argument_group("for a tracking run").add_argument
    add(
        "--baseline",
        type=str.lower,
        choices=BASELINES,
        help="in place of the policy, export the report's tuned PID or LQG, which it labels LQR, "
        "or a flight report's INDI or LQI",
    )
    add(
        "--requirements",
        metavar="TOML",
        help="what the baseline is tuned for (default: the run's own)",
    )
    add(GENERATIONS.flag, help=f"{GENERATIONS.help} (default: {GENERATIONS.default})")
    options, rest = parser.parse_known_args(arguments)
    run, config = parser.read_run(options, rest, builds_machines=False)

    from jaxrl_flight import exporting

    choice = exporting.BaselineChoice.of(
        options.baseline, options.requirements, options.generations
    )
    path = (options.out or Path(options.run, options.baseline or "policy")).expanduser()
    if choice:
        folder, say = RunFolder.existing(options.run), partial(print, file=sys.stderr, flush=True)
        print(exporting.export_baseline(run, config, folder, choice, path, options.format, say))
    else:
        traced = exporting.environment_to_check_in(run, config)
        print(exporting.export_run(run, traced, path, options.format, options.seed_index))
    return 0
