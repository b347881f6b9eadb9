"""`jaxrl-flight train`."""

import sys
from collections.abc import Sequence
from pathlib import Path

from envs_jax import InputError
from jaxrl_flight.cli.flags import parse_settings
from jaxrl_flight.cli.parser import Parser
from jaxrl_flight.cli.printing import command_line, print_assessment, print_plan
from jaxrl_flight.cli.progress import show_progress
from jaxrl_flight.config import Config
from jaxrl_flight.config.config import check_same_run, overlay
from jaxrl_flight.config.files import read_config_file
from jaxrl_flight.runs.errors import RunFailed, RunInterrupted
from jaxrl_flight.runs.folder import RunFolder
from jaxrl_flight.runs.signals import stop_requests

DESCRIPTION = """Train an agent. Flags win over the config file, and that over the tuned defaults.

  --agent NAME     the agent, whose settings are listed below (default: dsac)
  --env NAME       the environment, likewise (default: the agent's home environment)
  --config FILE    a TOML file: run settings at the top, then tables [agent] and [env]
  --out DIR        the run folder to create (default: a new one under runs/)
  --resume DIR     go on with that run; --total-steps may extend it
"""


def main(arguments: Sequence[str]) -> int:
    parser = Parser(add_help=False, allow_abbrev=False)
    parser.add_argument("--agent")
    parser.add_argument("--env")
    parser.add_argument("--config", type=Path)
    parser.add_argument("--out", type=Path)
    parser.add_argument("--resume", type=Path)
    first, rest = parser.parse_known_args(arguments)

    folder, stored = None, None
    if first.resume:
        folder = RunFolder.existing(first.resume)
        stored = folder.read_config()
        if first.out and first.out.resolve() != folder.path.resolve():
            raise InputError("--resume goes on in the run's own folder, so leave out --out")
    below = overlay(
        stored.to_dict() if stored else {},
        read_config_file(first.config) if first.config else {},
        {"agent": first.agent, "env": first.env},
    )
    config = parse_settings(rest, below, "jaxrl-flight train", DESCRIPTION)
    if stored:
        check_same_run(config, stored)
    elif first.out:
        folder = RunFolder(first.out.expanduser())
        folder.check_unused()
    return _train(config, folder, resume=stored is not None)


def _train(config: Config, folder: RunFolder | None, resume: bool) -> int:
    # These import JAX, which takes seconds: a mistake in the flags has been answered by now.
    from jaxrl_flight.reports.assessment import Assessment
    from jaxrl_flight.reports.run_report import write_report
    from jaxrl_flight.runs.compilation_cache import enable_compilation_cache
    from jaxrl_flight.runs.driver import Driver
    from jaxrl_flight.runs.program import Program

    enable_compilation_cache()
    program = Program(config)
    folder = folder or RunFolder.under_new_name(config)
    with folder.locked():
        if not resume:
            folder.check_unused()  # another run may have come and gone since the first check
        print_plan(config, folder, program.device_name)
        try:
            with stop_requests() as signals:
                driver = Driver(program, folder)
                with show_progress(config.plan, driver.env_steps) as report:
                    best = driver.run(report, signals)
        except RunInterrupted as stop:
            again = command_line("train", "--resume", folder.path)
            print(f"{stop}. To go on:\n  {again}", file=sys.stderr)
            return 128 + stop.signal_number
        assessment = Assessment.of(best, config.run.eval_episodes)
        write_report(folder, config, assessment, driver.divergences)

    print_assessment(assessment)
    print(f"\nRun folder, with its plots: {folder.path}")
    print(f"Next: {command_line('evaluate', folder.path)}")
    if driver.divergences:
        raise RunFailed(f"{'; '.join(driver.divergences)}. The other seeds finished")
    return 0
