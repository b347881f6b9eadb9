"""docs/real-machine.md, on a line whose quadrupoles are not those of its model."""

import json
import shlex
from pathlib import Path

from jaxrl_flight.cli import main
from tests.madx_line import madx_line
from tests.support import code_blocks


def test_a_policy_from_the_model_adapts_to_the_machine(capsys):
    with madx_line(4.0, write="model.tfs"), madx_line(8.0, write="machine.tfs"):
        [commands] = code_blocks("real-machine.md", "sh")
    # The stand-in for the machine is our own environment, with the other optics.
    machine = "envs_jax/Awake-v0 --env.twiss machine.tfs --env.action-scale 1e-3"
    commands = commands.replace("\\\n", "").replace("my_machine:Line-v0", machine).splitlines()

    def run(command, *flags):
        capsys.readouterr()
        assert main([*shlex.split(command, comments=True)[1:], *flags]) == 0
        return capsys.readouterr().out

    train, try_it, adapt, score = commands
    assert "SVD, 3 probes" in run(train, "--total-steps", "300")
    assert Path("runs/model/steering.png").exists()
    Path("model.tfs").unlink()  # the run has its own copy
    on_model = json.loads(run("- evaluate runs/model --json --svd-rank 2"))["steering"]
    assert on_model["seed 0"]["success_rate"] > 0.98 > on_model["random"]["success_rate"]
    assert "SVD, model, rank 2" in on_model

    before = json.loads(run(try_it, "--json", "--episodes", "100"))["held_out"][0]
    assert "made 50 steps" in run(adapt)
    after = json.loads(run(score, "--json", "--episodes", "100"))["held_out"][0]
    assert before["mean_length"] > 2 or before["termination_rate"] < 0.8
    assert after["mean_length"] < 1.5 and after["termination_rate"] >= 0.98
