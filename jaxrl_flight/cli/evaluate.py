"""`jaxrl-flight evaluate`."""

import argparse
import json
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from envs_jax import InputError
from jaxrl_flight.cli.flags import split_env_flags
from jaxrl_flight.cli.parser import RunParser, in_range
from jaxrl_flight.cli.printing import print_assessment, print_machine_counts, print_verdicts
from jaxrl_flight.config.config import EVAL_STEPS_ON_A_MACHINE
from jaxrl_flight.reports.options import COMPILED_EPISODES, HOST_EPISODES
from jaxrl_flight.runs.folder import RunFolder
from jaxrl_flight.suites import known_options


def _parser() -> RunParser:
    parser = RunParser(
        "evaluate",
        "Score a run's policies on held-out episodes, make the environment's own tests, such as "
        "step responses and stability margins, and write a report.",
    )
    add = parser.add_argument
    add(
        "--episodes",
        type=in_range(int, 1, 2**22),
        help=f"held-out episodes for each seed (default: {COMPILED_EPISODES}, or {HOST_EPISODES} "
        "in a Gymnasium environment)",
    )
    add("--out", type=Path, metavar="DIR", help="a new folder (default: RUN/evaluations/NUMBER)")
    add("--json", action="store_true", help="print JSON in place of tables")
    add(
        "--max-eval-steps",
        type=in_range(int, 1, 10**12),
        help="the most steps to make in a Gymnasium environment, over all seeds "
        f"(default: {EVAL_STEPS_ON_A_MACHINE} on a real machine)",
    )
    parser.add_simulator()
    parser.add_task_weights()
    _add_suite_options(parser)
    return parser


def _add_suite_options(parser: RunParser) -> None:
    """Add a flag for each option of a registered environment's suite, which checks the text."""
    groups = {}
    for option, environments in known_options().items():
        title = f"for {' and '.join(environments)}"
        if title not in groups:
            groups[title] = parser.add_argument_group(title)
        default = "" if option.default is None else f" (default: {option.default})"
        text = (option.help + default).replace("%", "%%")
        kind: dict[str, Any] = {"metavar": option.metavar}
        if option.type is bool:
            kind, text = {"action": "store_true", "default": None}, option.help
        try:
            groups[title].add_argument(option.flag, help=text, **kind)
        except argparse.ArgumentError:
            raise InputError(f"the report {title} needs another name for {option.flag}") from None


def main(arguments: Sequence[str]) -> int:
    """Run `jaxrl-flight evaluate`, which evaluates a training run and prints the report.

    Returns the exit status: 1 if a stated requirement is not met, and otherwise 0.
    """
    parser = _parser()
    options, rest = parser.parse_known_args(arguments)
    run, config = parser.read_run(options, rest)

    from jaxrl_flight.evaluating import evaluate_run

    report = evaluate_run(
        run,
        config,
        folder=RunFolder.existing(options.run),
        episodes=options.episodes,
        out=options.out,
        overridden=split_env_flags(rest)[0],
        options={option.name: getattr(options, option.name) for option in known_options()},
        announce=_say,
        warn=_say,
    )
    if options.json:
        print(json.dumps(report.to_dict(), indent=2))
    else:
        print_assessment(report)
        print("", *report.section.notes, sep="\n")
        print_verdicts(report)
        print_machine_counts(report.machine_counts)
        print(f"\nReport: {Path(str(report.path), 'report.html')}")
    if report.verdict:
        _say(report.verdict)
    return int(not report.passed)


def _say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)
