import signal
import subprocess
import sys

import numpy as np
import pytest

from jaxrl_flight.runs.checkpoints import CheckpointSlot

TREE = {"values": np.arange(1000, dtype=np.float32)}

# Dies once everything is written, just before the rename that would make it count.
KILLED_SAVE = """
import os, signal, sys, pathlib, numpy
from jaxrl_flight.runs.checkpoints import CheckpointSlot

def die_on_rename(event, arguments):
    if event == "os.rename" and pathlib.Path(os.fspath(arguments[1])).name == "2":
        os.kill(os.getpid(), signal.SIGKILL)

sys.addaudithook(die_on_rename)
CheckpointSlot(pathlib.Path(sys.argv[1])).save({"n": 2}, tree={"values": numpy.ones(1000)})
"""


@pytest.fixture
def slot(tmp_path):
    slot = CheckpointSlot(tmp_path / "slot")
    slot.save({"n": 1}, tree=TREE)
    return slot


def test_a_kill_during_a_save_leaves_the_previous_checkpoint(slot):
    killed = subprocess.run([sys.executable, "-c", KILLED_SAVE, slot.path], check=False)
    assert killed.returncode == -signal.SIGKILL
    assert len(list(slot.path.iterdir())) == 2
    assert slot.read_about()["n"] == 1
    np.testing.assert_array_equal(slot.read_tree("tree", TREE)["values"], TREE["values"])

    slot.save({"n": 3}, tree=TREE)
    assert slot.read_about()["n"] == 3
    assert len(list(slot.path.iterdir())) == 1
