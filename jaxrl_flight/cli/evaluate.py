"""`jaxrl-flight evaluate`."""

import json
from collections.abc import Sequence

from jaxrl_flight.cli.parser import RunParser, in_range
from jaxrl_flight.cli.printing import print_assessment, print_machine_counts
from jaxrl_flight.runs.errors import RunFailed

TRACED_EPISODES, HOST_EPISODES = 1000, 10


def main(arguments: Sequence[str]) -> int:
    parser = RunParser(
        "evaluate", "Score a run's deterministic policies on episodes that did not pick them."
    )
    parser.add_argument(
        "--episodes",
        type=in_range(int, 1, 2**22),
        help=f"for each seed (default: {TRACED_EPISODES}, or {HOST_EPISODES} on the host)",
    )
    parser.add_argument(
        "--svd-rank",
        type=in_range(int, 1, 2**22),
        help="for awake, the modes that SVD steering uses (default: the best number)",
    )
    parser.add_argument("--json", action="store_true", help="print JSON in place of tables")
    options, rest = parser.parse_known_args(arguments)
    run, config = parser.read_run(options, rest)

    from jaxrl_flight.reports.assessment import Assessment
    from jaxrl_flight.runs.setup import open_environment_for
    from jaxrl_flight.training.machine import MachineFailed

    episodes = options.episodes or (HOST_EPISODES if config.on_host else TRACED_EPISODES)
    with open_environment_for(run, config) as environment:
        try:
            assessment = Assessment.of(run, environment, episodes, config, options.svd_rank)
        except MachineFailed as error:
            raise RunFailed(str(error)) from error
    counts = environment[0].counts if isinstance(environment, list) else {}
    if options.json:
        print(json.dumps(assessment.as_json() | ({"machine": counts} if counts else {}), indent=2))
    else:
        print_assessment(assessment, in_full=True)
        print_machine_counts(counts)
    return 0
