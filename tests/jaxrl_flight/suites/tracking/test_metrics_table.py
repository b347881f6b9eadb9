from types import SimpleNamespace

import numpy as np
import pytest

from envs_jax.linear.model import load_model
from envs_jax.settings import InputError
from envs_jax.settings.linear import LinearSettings
from envs_jax.tracking.model import Signal
from jaxrl_flight.config.requirements import Requirements
from jaxrl_flight.suites.tracking.disk_margin import DiskMargin
from jaxrl_flight.suites.tracking.margins import Margins
from jaxrl_flight.suites.tracking.metrics_table import MetricsTable
from jaxrl_flight.suites.tracking.monte_carlo import MonteCarloResult, RunMetrics
from jaxrl_flight.suites.tracking.results import ControllerResults
from jaxrl_flight.suites.tracking.stability import LoopMargins
from jaxrl_flight.suites.tracking.steps import StepResults, WorstStep

INF, MONTE_CARLO = np.inf, np.arange(100)
GOOD, UNBOUNDED = Margins(12, INF, 60, 0.2), Margins(INF, INF, INF, INF)


def steps(overshoot=3.0, settling_s=2.0, oscillating=0):
    worst = WorstStep(*np.array([[overshoot], [settling_s], [0.01], [1]]))
    return StepResults(worst, np.arange(4)[:, None] < oscillating)


def record(size=1.0, small=GOOD, large_signal=GOOD, alpha=1.0, lost=0, oscillating=0, **results):
    """`size` is that of its errors and its activity. The runs that fail are the first ones."""
    runs = RunMetrics(*np.full((3, 100, 1), size), lost > MONTE_CARLO, oscillating > MONTE_CARLO)
    return ControllerResults(
        results.get("nominal", steps()),
        {"a fault": results.get("after_fault", steps())},
        [LoopMargins(SimpleNamespace(margins=lambda: small), small, small, 1.0)],
        [large_signal],
        DiskMargin(alpha),
        MonteCarloResult(runs, None, None),
    )


def metrics_table(ours, **baselines):
    model = SimpleNamespace(inputs=[Signal("u")], outputs=[Signal("y")])
    return MetricsTable.from_results({"seed 0": ours, **baselines}, model, "dsac", ["seed 0"])


def figures(card):
    return {row["name"]: row for row in card.as_json()}


def verdict(ours, **limit):
    [one] = metrics_table(ours).verdicts(Requirements(**{k: (v,) for k, v in limit.items()}))
    return one.found, one.passed


@pytest.mark.parametrize(
    "failure",
    [
        {"nominal": steps(INF, INF)},
        {"nominal": steps(settling_s=INF)},
        {"nominal": steps(oscillating=1)},
        {"alpha": 0},
        {"lost": 100},
        {"oscillating": 10},
    ],
)
def test_a_controller_that_fails_wins_no_row_and_has_no_infinite_margin(failure):
    idle = record(0.001, UNBOUNDED, UNBOUNDED, **{"alpha": 2} | failure)
    card = metrics_table(record(1), PID=idle, LQR=record(2))
    rows = figures(card)
    assert list(card.failures) == ["PID"] and rows["activity_per_s"]["best"] == ["dsac"]
    assert not any("PID" in cells[-1] for table in card.tables() for cells in table.rows)
    assert {row.values["PID"] for row in card.rows if row.more_is_better} <= {0, 90}
    assert rows["flown_gain_down_db"]["values"] == {"seed 0": None, "PID": 0, "LQR": None}


def test_the_only_controller_that_works_is_not_called_best_where_it_is_not():
    rows = figures(metrics_table(record(1, lost=50), PID=record(2)))
    assert (rows["mean_error"]["best"], rows["failure_percent"]["best"]) == ([], ["PID"])


def test_no_margin_requirement_passes_on_small_signals_alone():
    ours = record(large_signal=Margins(INF, 4, 30, 0.1))
    assert figures(metrics_table(ours))["gain_margin_db"]["values"] == {"seed 0": 12}
    assert verdict(ours, min_gain_margin_db=6) == (4, False)
    assert verdict(ours, min_phase_margin_deg=45) == (30, False)
    assert verdict(ours, min_delay_margin_s=0.15) == (0.1, False)
    assert verdict(record(large_signal=UNBOUNDED), min_gain_margin_db=6) == (12, True)
    # α = 2/3 is the disk from half the gain to twice it.
    assert verdict(record(alpha=2 / 3), min_disk_margin_db=7) == (pytest.approx(6.0206), False)


def test_an_oscillation_is_a_failure_wherever_it_occurs_and_has_its_own_count():
    rows = figures(metrics_table(record(lost=1, oscillating=3)))
    names = ("failure_percent", "loss_of_control_percent", "oscillation_percent")
    assert [rows[name]["values"]["seed 0"] for name in names] == [3, 1, 3]
    assert verdict(record(), max_failure_percent=0) == (0, True)
    assert verdict(record(oscillating=3), max_failure_percent=0) == (3, False)
    for test in ("nominal", "after_fault"):
        assert verdict(record(**{test: steps(oscillating=1)}), max_failure_percent=0) == (25, False)


def test_a_step_that_runs_away_does_not_pass_for_free_of_oscillation():
    assert verdict(record(), max_step_oscillation_percent=0) == (0, True)
    assert verdict(record(nominal=steps(INF, INF)), max_step_oscillation_percent=0) == (INF, False)


def test_requirements_say_what_was_read_and_take_one_disk_margin(tmp_path, capsys):
    path = tmp_path / "wants.toml"
    path.write_text("Min_Disk_Margin_dB = [3, 4.5]")
    requirements = Requirements.read(path)
    requirements.print_as_read_from(path)
    assert capsys.readouterr().err == f"Read {path}:\n  min_disk_margin_db = 3, 4.5\n"
    with pytest.raises(InputError, match="Give one, for the whole loop"):
        requirements.check_fits(load_model(LinearSettings(example="lateral")))
