"""A small transfer line, built in MAD-X."""

from contextlib import contextmanager

import pytest

LINE = """
beam, particle=electron, energy=0.02;
qf: quadrupole, l=0.1, k1={strength};
qd: quadrupole, l=0.1, k1=-{strength};
line: sequence, l=13;
  early: monitor, at=0.2;
  c1: kicker, at=0.5;   qf1: qf, at=1;   m1: monitor, at=2;
  h2: hkicker, at=2.5;  qd1: qd, at=3;   m2: hmonitor, at=4;
  v2: vkicker, at=4.5;  qf2: qf, at=5;   m3: vmonitor, at=6;
  c3: kicker, at=6.5;   qd2: qd, at=7;   m4: monitor, at=8;
  qf3: qf, at=9;  m5: monitor, at=10;  qd3: qd, at=11;  m6: monitor, at=12;
  late: kicker, at=12.5;
endsequence;
use, sequence=line;
"""
START = {"betx": 5, "bety": 3}


@contextmanager
def madx_line(strength=4.0, write=None, columns=None):
    """Yields MAD-X with the line loaded, having written its twiss table if asked to."""
    with pytest.importorskip("cpymad.madx").Madx(stdout=False) as madx:
        madx.input(LINE.format(strength=strength))
        if columns:
            madx.select(flag="twiss", column=columns)
        if write:
            madx.twiss(**START, file=write)
        yield madx
