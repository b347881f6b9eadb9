import shlex
import sys
from pathlib import Path

import nbclient
import nbformat

from jaxrl_flight.cli import main
from tests.support import ROOT, code_blocks, documented_agents


def test_the_page_on_extending_runs(capsys, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])
    Path("my_agents.py").write_text(documented_agents())
    [commands] = code_blocks("extending.md", "sh")
    for command in commands.splitlines():
        assert main(shlex.split(command)[1:]) == 0
    assert "evaluate runs/ddpg --import my_agents" in capsys.readouterr().out
    assert "noise_std = 0.3" in Path("runs/ddpg/config.toml").read_text()

    exec(code_blocks("extending.md", "python")[-1], names := {})
    assert abs(names["torque"].item()) <= 2
    assert names["policy"].params.agent["params"]["Dense_0"]["kernel"].shape == (3, 32)


def test_the_notebook_runs():
    notebook = nbformat.read(ROOT / "docs" / "sweep.ipynb", as_version=4)
    nbclient.NotebookClient(notebook, timeout=600).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert sum("image/png" in output.get("data", {}) for output in outputs) == 2
