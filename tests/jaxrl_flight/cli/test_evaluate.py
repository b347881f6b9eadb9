import json
import re
from pathlib import Path

import control
import jax
import jax.numpy as jnp
import numpy as np
import onnxruntime
import pytest
import scipy.io
import tomli_w

import jaxrl_flight as jf
from envs_jax import InputError
from envs_jax.linear.env import Linear
from jaxrl_flight.cli import main
from jaxrl_flight.cli.flags import parse_settings
from jaxrl_flight.reports.suite import Section
from jaxrl_flight.suites.tracking.baselines import DESIGNS
from jaxrl_flight.suites.tracking.suite import TrackingSuite
from tests.support import tiny_on

NAME = "<script>$\\level$ [b]"
LIMITS = {"input_limits": 100, "output_limits": 5, "largest_commands": 2}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    plant = control.ss(-1, 1, 1, 0, outputs=[NAME])
    settings = tiny_on({"name": "linear", "plant": plant, **LIMITS}, "dsac")
    settings["agent"]["actor_learning_rate"] = 1e-6  # so that the policy stays an untrained one
    return str(jf.run_training(settings, tmp_path_factory.mktemp("run")).path)


def test_a_state_space_object_trains_into_a_folder_that_stands_alone(run):
    [steps] = json.loads(Path(run, "summary.json").read_text())["plant_steps"]
    assert steps["output"] == NAME and Path(run, "step_response.png").exists()
    assert "oscillation_percent" in steps


def test_the_scores_that_end_training_are_those_that_evaluate_finds(run, monkeypatch):
    monkeypatch.setattr(TrackingSuite, "evaluate", lambda *arguments: Section())
    [trained] = json.loads(Path(run, "summary.json").read_text())["held_out"]
    [again] = jf.evaluate(run, episodes=trained["episodes"], out="again").scores
    assert again.mean_return == pytest.approx(trained["mean_return"], rel=1e-5)


def test_a_run_ends_with_the_verdicts_that_evaluate_gives_from_its_own_copy(
    run, capsys, monkeypatch
):
    monkeypatch.setattr("jaxrl_flight.suites.tracking.robustness.DESIGNS", {})
    monkeypatch.setattr("jaxrl_flight.reports.report.as_png", lambda figure: b"")
    Path("wants.toml").write_text("max_settling_time_s = 0.001\nmax_disturbance_peak = 1e9")
    Path("boiler.toml").write_text(tomli_w.dumps({"A": -1, "B": 1, "C": 1}))
    flags = "--env.plant boiler.toml --requirements wants.toml --out judged"
    assert main(["train", "--config", f"{run}/config.toml", *flags.split()]) == 1
    printed = capsys.readouterr()
    assert printed.err.count("max_settling_time_s = 0.001") == 1
    assert "max_settling_time_s: the plant rules this out" in printed.out
    verdicts = json.loads(Path("judged/summary.json").read_text())["requirements"]
    assert (verdicts[0]["stated"], verdicts[0]["passed"]) == (True, False)

    Path("wants.toml").unlink()
    report = jf.evaluate("judged", flights=8, episodes=4)
    assert not report.passed and report.to_dict()["requirements"] == verdicts
    page = Path(report.path, "report.html").read_text(encoding="utf-8")
    assert re.search(r"(?s)<h1>boiler: .*Not met.*<h2>Requirements.*rules this out.*<h2>", page)

    # The first two samples after a nudge of each reading are D, and then C B + D.
    policy, saved = jf.load("judged"), scipy.io.loadmat(report.path / "controller.mat")
    nudges = 1e-3 * np.eye(len(policy.observation_names), dtype=np.float32)
    first, second = (
        np.subtract(*np.split(policy(np.vstack([nudges, -nudges])), 2)).T / 2e-3 for _ in "12"
    )
    assert first == pytest.approx(saved["D"], abs=2e-3) and saved["Ts"] == policy.dt_s
    assert second == pytest.approx(saved["C"] @ saved["B"] + saved["D"], abs=2e-3)


@pytest.mark.parametrize(
    ("env", "requirements", "message"),
    [
        ("Pendulum-v1", {"min_gain_margin_db": 6}, "does nothing on Pendulum-v1"),
        ("b747", {"max_static_error": [1, 2]}, "has 2 values"),
        ("b747", {"max_state_limit_violation_percent": 0}, "needs state_limits"),
        ("b747", "missing.toml", "cannot read"),
    ],
)
def test_requirements_that_do_not_fit_are_refused_before_training(env, requirements, message):
    with pytest.raises(InputError, match=message):
        jf.run_training({"env": env, "requirements": requirements}, "refused")
    assert not Path("refused").exists()


def test_the_flags_name_a_plant_and_win_over_its_file():
    flags = ["--env.plant", "plant.mat", "--env.input-limits", "1", "2"]
    env = parse_settings(flags, {"env": {"name": "linear", "input_limits": 9}}, "", "").env
    assert (env.plant, env.input_limits) == (str(Path("plant.mat").resolve()), (1, 2))


def test_an_untrained_policy_fails_its_requirements_in_a_page_that_stands_alone(
    run, capsys, monkeypatch
):
    monkeypatch.setitem(DESIGNS, "singular design", lambda task: np.linalg.inv([[0]]))
    monkeypatch.setattr(Linear, "report_warnings", ("It was misread.",))
    Path("wants.toml").write_text("max_static_error = 0.01\nMAX_ACTIVITY_PER_S = 1e12")
    Path("r.csv").write_text("0,0\n0.01,1\n0.4,1")
    flags = "--requirements wants.toml --reference r.csv --flights 8 --episodes 4 --generations 3"
    assert main(["evaluate", run, *flags.split(), "--env.sensor-noise", "0.001"]) == 1
    printed = capsys.readouterr()
    assert printed.err.endswith("Not met: max_static_error\n") and "$\\level$" in printed.out

    whole = json.loads(Path(run, "evaluations/1/report.json").read_text())
    report = whole["robustness"]
    assert [one["passed"] for one in report["requirements"]] == [True, False]
    assert report["conditions"]["sensor_noise"] == 0.001 and "forecasts" in report
    [errors] = (one["values"] for one in report["figures"] if one["name"] == "static_error")
    assert max(errors["PID"], errors["LQR"]) < errors["seed 0"]
    assert list(errors) == ["seed 0", "PID", "LQR"] and "seed 0" in report["failing_controllers"]
    assert report["missing_baselines"] == {"singular design": "its design failed: Singular matrix"}
    assert "There is no singular design, since its design failed" in printed.out

    page = Path(run, "evaluations/1/report.html").read_text(encoding="utf-8")
    assert whole["warnings"] == ["It was misread."] and "Warning: It was misread." in page
    assert "<script" not in page and "&lt;script&gt;$\\level$" in page
    assert re.findall(r'(?:src|href)="(\w+)', page) == ["data"] * 9
    assert re.search(r"steady-state error \(units\)</td>(<td>[^<]*</td>){3}<td>(PID|LQR)", page)


def test_an_exported_baseline_has_the_gains_in_the_report(run, monkeypatch):
    monkeypatch.setattr("jaxrl_flight.reports.report.as_png", lambda figure: b"")
    monkeypatch.delitem(DESIGNS, "LQR")
    Path("wants.toml").write_text("min_phase_margin_deg = 70")
    options = {"requirements": "wants.toml", "generations": 3}
    report = jf.evaluate(run, flights=8, episodes=4, out="report", **options).to_dict()
    flags = "--baseline PID --format onnx --requirements wants.toml --generations 3"
    assert main(["export", run, *flags.split()]) == 0

    # While a small error is held, each sample adds its integral to the action.
    session = onnxruntime.InferenceSession(Path(run, "pid.onnx"))
    error, policy = np.float32(1e-4), jf.load(run)
    given = {end.name: np.zeros((1, end.shape[1]), np.float32) for end in session.get_inputs()}
    given["observation"][0, 0], actions = error, []
    for _ in range(300):
        action, given["memory"] = session.run(None, given)
        actions.append(action.item())
    [[integral_per_s]] = report["robustness"]["baselines"]["PID"]["integral_per_s"]
    slope_per_s = (actions[-1] - actions[-2]) / policy.dt_s
    assert slope_per_s == pytest.approx(integral_per_s * error, rel=2e-3)


def test_lqr_and_lqg_export_the_same_baseline(run):
    first, second = (
        jf.export(run, f"{name}/law", baseline=name, generations=3) for name in ("lqg", "LQR")
    )
    assert first.from_episodes and first.files[0].read_text() == second.files[0].read_text()
    assert "an LQG controller" in first.files[1].read_text()


@pytest.mark.parametrize(
    ("env", "options", "message"),
    [
        ("Pendulum-v1", {"baseline": "pid"}, "Pendulum-v1 has no baselines"),
        ("Pendulum-v1", {"baseline": "mpc"}, "unknown baseline 'mpc'"),
        ("Pendulum-v1", {"generations": 3}, "tune a baseline, so name one"),
        ({"name": "b747", "observation": "tensoraerospace"}, {"baseline": "pid"}, "standard obs"),
    ],
)
def test_a_baseline_that_is_not_there_is_refused(env, options, message):
    train = jf.make_train(jf.Config(**tiny_on(env, "dsac")))
    shapes = jax.eval_shape(train, jax.random.key(0))[0]
    policy = train.policy(jax.tree.map(lambda one: jnp.zeros(one.shape, one.dtype), shapes))
    with pytest.raises(InputError, match=message):
        jf.export(policy, "law", **options)
    assert not list(Path().glob("law.*"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("min_gain_margin = 6", "Did you mean 'min_gain_margin_db'"),
        ("max_static_error = 'small'", "max_static_error = .*number"),
        ("", "states no requirement"),
        ("max_static_error = [1, 2]", "max_static_error has 2 values"),
    ],
)
def test_bad_requirements_are_named_and_leave_nothing(run, capsys, text, message):
    Path("wants.toml").write_text(text)
    assert main(["evaluate", run, "--requirements", "wants.toml", "--out", "report"]) == 2
    assert re.search(message, capsys.readouterr().err) and not Path("report").exists()
