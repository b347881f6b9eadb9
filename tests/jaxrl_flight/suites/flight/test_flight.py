import json
from dataclasses import replace
from pathlib import Path

import jax
import numpy as np
import pytest

import jaxrl_flight as jf
from envs_jax import InputError
from jaxrl_flight.cli import main
from jaxrl_flight.policy.controller import AgentController, PolicyParams
from jaxrl_flight.suites.flight import manoeuvres
from jaxrl_flight.suites.flight.results import FlightMetrics, FlightTests
from jaxrl_flight.synthesis.flight import law
from jaxrl_flight.synthesis.flight.classical import Indi
from jaxrl_flight.synthesis.flight.flights import Flown
from jaxrl_flight.synthesis.flight.loops import FlightLoops
from jaxrl_flight.synthesis.flight.requirements import FlightGoals, usual_flight_requirements
from jaxrl_flight.synthesis.flight.search import first_design, least_clearance
from jaxrl_flight.training.environments import open_traced
from tests.support import code_blocks

LEARNS = True
ENV = {"name": "aircraft", "model": "c172p", "altitude_ft": (3000, 7000), "airspeed_kt": (80, 105)}


@pytest.fixture(scope="module")
def designed():
    traced = open_traced(jf.Config(env=ENV))
    loops = FlightLoops.of(traced.env, traced.params)
    goals = FlightGoals.of(usual_flight_requirements(), 0.025).margins
    return traced, loops, goals


def test_the_law_engages_without_a_jump_in_any_state(designed):
    _, loops, goals = designed
    params = first_design(loops, goals, 1.1)
    readings = [0.1, -0.5, 0.02, 90, 0.05, 0.2, -0.1, 0.08, 160, 4000, 0.05, 1.3]
    positions = [-0.3, 0.2, 0.1, 0.6]
    observation, memory = (
        np.array([0, 0.5, 0, 100, *readings, *positions]),
        law.zero_memory(4, (), np),
    )
    actions = []
    for _ in range(2):
        memory, action = jax.jit(law.step)(params, memory, observation)
        actions.append(action)
    np.testing.assert_allclose(actions[0], positions, atol=1e-6)
    assert np.abs(actions[1] - actions[0]).max() < 0.1


def test_the_report_s_gain_margin_is_where_a_flight_goes_unstable(designed):
    traced, loops, goals = designed
    family, env = Indi(loops), traced.env
    found = family.whole_params(family.bounds.mean(axis=1))
    controller = AgentController(law.FlightLaw(4), replace(traced.spaces, filter=None))
    pilot, test = FlightTests(env, {}, 1).programs(controller)
    params, level = PolicyParams(found, None), manoeuvres.calm(env, env.envelope.trims.state)
    memory, flown = pilot.fly(params, level)
    margins = test.measure(params, memory, np.vstack([flown.commands[-1], flown.readings[-1]]))

    # The design's measure is another, on other models, and is never the more generous.
    [clearance] = least_clearance(loops, found["gains"][None], goals)
    reported = min(margins.gain_db.min() / 6, margins.phase_deg.min() / 45)
    assert 0.8 * reported < clearance < 1.03 * reported

    level.commands[1:, 0] += 1e-4
    for more_db, is_stable in [(-1, True), (1, False)]:
        level.conditions.fault.lost_effect[0] = 1 - 10 ** ((margins.gain_db[:, 0] + more_db) / 20)
        elevator = pilot.fly(params, level)[1].actions[-80:, 0]
        assert ((np.ptp(elevator, axis=0) < 1e-3) == is_stable).all()


def test_seres_s_test_has_its_levels_and_its_measure(designed):
    env = designed[0].env
    seres = manoeuvres.SeresTest.of(env)
    commands = np.degrees(seres.script.commands[:, :2, 0] - seres.script.commands[0, :2, 0])
    at_s = np.array([4, 14, 34, 66, 79])
    expected = [(5, 0), (10, 30), (5, -30), (-7.5, 0), (0, -30)]
    np.testing.assert_allclose(commands[40 * at_s], expected, atol=1e-4)
    errors = np.tile(np.radians([0.175, 1.2, 0.3, 9])[:, None], (10, 1, 1))
    assert seres.nmae_percent(errors) == pytest.approx((1 + 2 + 3) / 3)


def test_a_flight_that_is_not_finite_is_lost(designed):
    env = designed[0].env
    script = manoeuvres.calm(env, env.envelope.trims.at([0, 1]).state)
    readings = np.concatenate([script.commands, np.zeros_like(script.sensor_errors[:, 4:])], 1)
    readings[-1, :, 1] = np.nan
    metrics = FlightMetrics.of(env, Flown(script.commands, readings, 0 * script.commands))
    assert metrics.is_lost.tolist() == [False, True]
    assert metrics.static_error[0].tolist() == [0, np.inf]


def test_a_requirement_that_is_not_tested_is_refused():
    config = jf.Config(env=ENV, requirements={"max_overshoot_percent": 5})
    with pytest.raises(InputError, match="max_overshoot_percent is not among the flight tests"):
        jf.make_train(config)


def test_the_page_goes_from_a_file_to_c_in_jsbsim(capsys):
    train, evaluate, export = (
        line.partition("#")[0].split()[1:]
        for line in code_blocks("aircraft.md", "sh")[0].splitlines()[1:]
    )
    Path("wanted.toml").write_text("max_sideslip_deg = 0.01")
    small = "--env.altitude-ft 3000 7000 --env.airspeed-kt 80 105 --num-envs 12 --num-evaluations 1"
    assert (
        main([*train, *small.split(), "--agent.decay-updates", "40", "--eval-episodes", "4"]) == 0
    )
    assert "All requirements are met" in capsys.readouterr().err

    quick = "--generations 1 --flights 64 --episodes 4 --requirements wanted.toml --json"
    assert main([*evaluate, *quick.split()]) == 1
    report = json.loads(capsys.readouterr().out)
    [failed] = (one for one in report["requirements"] if not one["passed"])
    assert failed["requirement"] == "max_sideslip_deg" and " ft and " in failed["reason"]
    assert [*report["controllers"]] == ["seed 0", "INDI", "LQI"]
    for found in report["controllers"].values():
        assert found["jsbsim: nmae_percent"] == pytest.approx(found["nmae_percent"], rel=0.1)
    ours, *baselines = (one["jsbsim: nmae_percent"] for one in report["controllers"].values())
    assert ours < min(baselines)
    assert "data:image/gif" in Path("runs/c172p/evaluations/1/report.html").read_text()

    assert main(export) == 0
    assert main(["export", "runs/c172p", "--format", "onnx"]) == 0
    exec(code_blocks("aircraft.md", "python")[1], names := {})
    assert names["roll_deg"] == pytest.approx(30, abs=0.3)
