"""The default agent beside the tuned PID and LQG on plants: margins, rest and tracking error.

It prints a line of JSON for each seed and baseline. plants_table.py makes a table of those lines.
"""

import argparse
import json
import time
import tomllib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import jax
from plants_in_scipy import difference_of_export
from plants_trials import GAINS, OFFSET_SHARE, HeldOutErrors, RestTest
from threadpoolctl import threadpool_limits

import jaxrl_flight as jf
from envs_jax.nonlinear.examples import EXAMPLES
from jaxrl_flight.reports.suite import Subject
from jaxrl_flight.runs.errors import RunFailed
from jaxrl_flight.runs.trained_run import TrainedRun
from jaxrl_flight.suites.tracking.baselines import DESIGNS, BaselineFailed, Tuner
from jaxrl_flight.suites.tracking.judging import Judge
from jaxrl_flight.suites.tracking.metrics_table import MetricsTable
from jaxrl_flight.suites.tracking.options import OPTIONS
from jaxrl_flight.suites.tracking.results import OF_LOOPS
from jaxrl_flight.suites.tracking.simulation import ControlLaw, Scenario
from jaxrl_flight.suites.tracking.steps import Steps
from jaxrl_flight.suites.tracking.verdicts import Wanted

[GENERATIONS] = (one.default for one in OPTIONS if one.name == "generations")
MARGINS = {*OF_LOOPS, "min_disk_margin_db"}


class Bench:
    """One plant's tests, which are the same for every controller."""

    def __init__(self, subject: Subject, gains: Sequence[float], offset_share: float) -> None:
        scenario = Scenario(subject.traced.env, subject.traced.params)
        self.requirements = Wanted.of(subject).merged
        self.tests = Judge(subject, Steps(scenario)).tests
        self._rest, self._errors = RestTest(scenario, gains, offset_share), HeldOutErrors(scenario)

    def measure(self, law: ControlLaw) -> dict[str, Any]:
        """A flown margin is sought only up to the small-signal one, so it may be a lower bound."""
        found, model = self.tests.measure(law), self.tests.scenario.env.model
        table = MetricsTable.from_results({"law": found}, model, "law", ["law"])
        failed = {one.requirement for one in table.verdicts(self.requirements) if not one.passed}
        return {
            "gain_db": min(loop.least.gain_db for loop in found.loops),
            "phase_deg": min(loop.least.phase_deg for loop in found.loops),
            "flown_gain_db": min(loop.gain_db for loop in found.large_signal),
            "flown_phase_deg": min(loop.phase_deg for loop in found.large_signal),
            "disk_db": found.disk.gain_db if found.disk and len(model.inputs) > 1 else None,
            "meets_margins": failed.isdisjoint(MARGINS),
            "failed_verdicts": sorted(failed),
            **self._rest.measure(law),
            **self._errors.measure(law),
        }


def config_of(plant: str, settings: dict[str, Any]) -> jf.Config:
    env = {"name": "nonlinear" if plant in EXAMPLES or ":" in plant else "linear"}
    env["plant" if Path(plant).suffix or ":" in plant else "example"] = plant
    env = {"name": plant} if plant == "b747" else env
    agent = {"name": "apg", **settings.get("agent", {})}
    return jf.Config(**settings | {"agent": agent, "env": env | settings.get("env", {})})


def measurements(config: jf.Config, options: argparse.Namespace) -> Iterator[dict[str, Any]]:
    train = jf.make_train(config)
    trained, traced, bench = jax.jit(train), train.environment, None
    for seed in options.seeds:
        policy = train.policy(trained(jax.random.key(seed))[0])
        run, law = TrainedRun.from_policy(policy), ControlLaw(policy.controller, policy.params)
        subject = Subject(run, traced, train.config, episodes=0)
        bench = bench or Bench(subject, options.gains, options.offset)
        line = {"controller": "apg", "seed": seed, **bench.measure(law)}
        if options.export:
            try:
                difference = difference_of_export(run, traced, bench.tests.steps, law)
                line["export_difference"] = difference
            except RunFailed as error:
                line["export_failure"] = str(error)
        yield line
    assert bench
    tuner = Tuner.beside(subject, traced, bench.requirements, options.generations)
    for name in options.baselines:
        try:
            yield {"controller": name, **bench.measure(tuner.tune(DESIGNS[name]).law)}
        except BaselineFailed as error:
            yield {"controller": name, "meets_margins": False, "failure": str(error)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("plants", nargs="+", help="files, module:name, examples, or b747")
    parser.add_argument("--seeds", type=int, nargs="+", default=range(5))
    parser.add_argument(
        "--set", nargs="+", default=[], metavar="TOML", help="settings, such as env.dt=0.1"
    )
    parser.add_argument("--baselines", nargs="*", choices=DESIGNS, default=list(DESIGNS))
    parser.add_argument("--generations", type=int, default=GENERATIONS, help="for each baseline")
    parser.add_argument("--gains", type=float, nargs="+", default=GAINS, help="of the rest test")
    parser.add_argument("--offset", type=float, default=OFFSET_SHARE, help="of the rest test")
    parser.add_argument("--export", action="store_true", help="fly each seed's C against SciPy")
    options = parser.parse_args()
    settings = tomllib.loads("\n".join(options.set))
    # The matrices are small, and BLAS's idle threads would only spin.
    with threadpool_limits(1, "blas"):
        for plant in options.plants:
            started_s = time.process_time()
            for line in measurements(config_of(plant, settings), options):
                cpu_s, started_s = time.process_time() - started_s, time.process_time()
                line = {"plant": Path(plant).stem, **line, "cpu_s": round(cpu_s, 1)}
                print(json.dumps(line, default=float), flush=True)
            jax.clear_caches()


if __name__ == "__main__":
    main()
