import json
import signal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import jaxrl_flight as jf
from jaxrl_flight.cli import main
from jaxrl_flight.runs.store import RunStore
from tests.probes import Rig
from tests.support import tiny_on


def on_rig(run=None, **faults):
    settings = tiny_on({"name": "gymnasium:Rig-v0", **faults}, num_envs=1, total_steps=40)
    settings["agent"] |= {"warmup_steps": 4, "replay_capacity": 100, "n_step": 2}
    del settings["eval_every"], settings["eval_episodes"]
    return settings | (run or {})


def saved_steps():
    """The rig's own number for each transition that was saved."""
    return np.load("run/transitions.npz")["next_observation"][:, 0].tolist()


def test_every_call_is_counted_and_none_is_spent_on_evaluation():
    outcome = jf.run_training(on_rig(), "run")
    rig, summary = Rig.newest, json.loads(Path("run/summary.json").read_text())
    assert (rig.steps, rig.resets, rig.closed) == (40, 8, True)
    assert (summary["machine"]["steps"], summary["machine"]["resets"]) == (40, 8)
    assert saved_steps() == list(range(1, 41))
    assert pd.read_csv("run/metrics.csv").episode_return.tolist() == [5]
    assert 0 <= jf.load(outcome.path)([3, 3]).item() <= 4


def test_evaluation_on_request_is_counted_and_ends_the_training_episode():
    counts = jf.run_training(on_rig({"eval_every": 22}, nan_steps=[25]), "run").machine_counts
    assert (counts["steps"], counts["eval_steps"], counts["eval_resets"]) == (90, 50, 10)
    assert (Rig.newest.steps, Rig.newest.resets) == (counts["steps"], counts["resets"])
    assert pd.read_csv("run/metrics.csv").eval_return.tolist() == [5, 5]
    assert np.load("run/transitions.npz")["truncated"][21]


def test_a_nan_reading_is_left_out_and_reported():
    outcome = jf.run_training(on_rig(nan_steps=[1, 2, 3, 4, 12, 20], nan_resets=[2]), "run")
    assert outcome.machine_counts["bad_readings"] == 7 and Rig.newest.resets == 9
    # 5 and 13 start from a reading that was not had. 21 starts from a reset.
    assert saved_steps() == [n for n in range(6, 41) if n not in (12, 13, 20)]
    assert np.isfinite(jf.load("run")([3, 3])).all()


def test_a_dead_sensor_stops_the_run():
    with pytest.raises(jf.RunFailed, match="last 100 readings"):
        jf.run_training(on_rig(nan_resets=list(range(3, 200))), "run")
    assert saved_steps() == list(range(1, 11))


def test_an_error_loses_nothing_and_the_run_resumes(capsys):
    with pytest.raises(jf.RunFailed, match=r"SystemExit: interlock tripped\. All 27 steps"):
        jf.run_training(on_rig(fail_at=28), "run")
    assert saved_steps() == list(range(1, 28)) and Rig.newest.closed

    assert main(["train", "--resume", "run"]) == 0
    assert "41 steps and 9 resets" in capsys.readouterr().out
    assert saved_steps() == [*range(1, 28), *range(1, 14)]
    assert np.load("run/transitions.npz")["truncated"][26]


def test_ctrl_c_makes_no_further_step_and_loses_none():
    with pytest.raises(jf.RunInterrupted):
        jf.run_training(on_rig(interrupt_at=17), "run")
    assert Rig.newest.steps == 17 and saved_steps() == list(range(1, 18))

    assert main(["record", "run", "--out", "log.csv", "--env.fail-at", "8"]) == 1
    assert pd.read_csv("log.csv").next_observation_0.tolist() == list(range(1, 8))


def test_a_second_ctrl_c_does_not_abort_the_save(monkeypatch):
    save = RunStore.save_latest

    def interrupted_save(store, state):
        signal.raise_signal(signal.SIGINT)
        save(store, state)

    monkeypatch.setattr(RunStore, "save_latest", interrupted_save)
    with pytest.raises(jf.RunInterrupted, match="saved at step 17"):
        jf.run_training(on_rig(interrupt_at=17), "run")


def test_transitions_outlive_a_divergence_under_a_name_that_no_resume_writes():
    settings = on_rig()
    settings["agent"]["learning_rate"] = 1e38
    with pytest.raises(jf.RunFailed, match="NaN"):
        jf.run_training(settings, "run")
    [kept] = Path("run").glob("transitions-*.npz")
    assert len(np.load(kept)["reward"]) == Rig.newest.steps


def test_make_train_says_what_to_use_instead():
    with pytest.raises(jf.InputError, match="run_training"):
        jf.make_train(on_rig())
