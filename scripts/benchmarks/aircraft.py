"""An agent's seeds on aircraft beside the tuned INDI and LQI: over the envelope, and in JSBSim.

It prints a line of JSON for each controller, with the figures that report.json would have.
"""

import argparse
import json
from collections.abc import Iterator
from typing import Any

import jax
from threadpoolctl import threadpool_limits

import jaxrl_flight as jf
from envs_jax.registry import find_env
from jaxrl_flight.policy.controller import Controller
from jaxrl_flight.suites.flight.baselines import FAMILIES, FlightTuner
from jaxrl_flight.suites.flight.in_jsbsim import measure_in_jsbsim
from jaxrl_flight.suites.flight.metrics import as_section, metrics_of
from jaxrl_flight.suites.flight.options import FLIGHTS
from jaxrl_flight.suites.flight.results import FlightTests
from jaxrl_flight.suites.tracking.options import GENERATIONS
from jaxrl_flight.synthesis.flight.requirements import usual_flight_requirements
from jaxrl_flight.synthesis.metric_definitions import ACTIVITY_WEIGHT


def measurements(model: str, options: argparse.Namespace) -> Iterator[dict[str, Any]]:
    train = jf.make_train(jf.Config(agent=options.agent, env={"name": "aircraft", "model": model}))
    env, trained = train.environment.env, jax.jit(train)
    tests = FlightTests(env, find_env("aircraft").test_conditions or {}, FLIGHTS)

    def measured(label: str, controller: Controller, params: Any) -> dict[str, Any]:
        found = tests.measure(controller, params, with_faults=True)
        metrics = metrics_of(tests, found, measure_in_jsbsim(tests, controller, params))
        return {"controller": label, **as_section({label: metrics}).data["controllers"][label]}

    yield {"envelope": env.envelope.summary, "airspeed_kt": tests.seres.airspeed_kt}
    for seed in options.seeds:
        policy = train.policy(trained(jax.random.key(seed))[0])
        yield measured(f"{options.agent} {seed}", policy.controller, policy.params)
    if options.baselines:
        tuner = FlightTuner(train.environment, usual_flight_requirements(), ACTIVITY_WEIGHT)
        for label in options.baselines:
            yield measured(label, tuner.controller, tuner.tune(label, GENERATIONS.default).params)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", help="names or files")
    parser.add_argument("--agent", default="apg")
    parser.add_argument("--seeds", type=int, nargs="+", default=range(5))
    parser.add_argument("--baselines", nargs="*", choices=FAMILIES, default=list(FAMILIES))
    options = parser.parse_args()
    with threadpool_limits(1, "blas"):
        for model in options.models:
            for line in measurements(model, options):
                print(json.dumps({"model": model, **line}), flush=True)
            jax.clear_caches()


if __name__ == "__main__":
    main()
