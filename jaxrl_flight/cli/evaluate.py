"""`jaxrl-flight evaluate`."""

import json
from collections.abc import Sequence

from envs_jax.settings import build_settings
from jaxrl_flight.cli.parser import Parser
from jaxrl_flight.cli.printing import print_assessment, print_sweep
from jaxrl_flight.config.run import RunSettings
from jaxrl_flight.runs.folder import RunFolder


def main(arguments: Sequence[str]) -> int:
    parser = Parser(
        prog="jaxrl-flight evaluate",
        description="Score a run's deterministic policies on episodes that did not pick them.",
    )
    parser.add_argument("run", help="a run folder")
    parser.add_argument("--checkpoint", choices=("best", "latest"), default="best")
    parser.add_argument("--episodes", default=1000, help="for each seed (default: %(default)s)")
    parser.add_argument("--json", action="store_true", help="print JSON in place of tables")
    options = parser.parse_args(arguments)
    episodes = build_settings(RunSettings, {"eval_episodes": options.episodes}).eval_episodes
    folder = RunFolder.existing(options.run)

    # These import JAX, which takes seconds: a mistake in the flags has been answered by now.
    from jaxrl_flight.reports.assessment import Assessment
    from jaxrl_flight.runs.compilation_cache import enable_compilation_cache
    from jaxrl_flight.runs.loading import TrainedRun

    enable_compilation_cache()
    assessment = Assessment.of(TrainedRun.read(folder, options.checkpoint), episodes)
    if options.json:
        print(json.dumps(assessment.as_json(), indent=2))
    else:
        print_assessment(assessment)
        print_sweep(assessment)
    return 0
