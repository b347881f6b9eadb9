from pathlib import Path

import numpy as np
import pytest

import envs_jax
from envs_jax.beamline.measured import measured_line

MATRIX = [[1.5, 0], [-4.25, 2], [8, 9.5]]
FORMS = {
    "plain": "1.5,0\n-4.25,2\n8,9.5\n",
    "numpy": "1.5e+00 0.0e+00\n-4.25e+00 2.0e+00\n8.0e+00 9.5e+00\n",
    "pandas": ",0,1\n0,1.5,0\n1,-4.25,2\n2,8,9.5\n",
    "pandas with names": ",C1,C2\n0,1.5,0\n1,-4.25,2\n3,8,9.5\n",
    "positions": "bpm,0.29,1.35\nBPM.1,1.5,0\nBPM.2,-4.25,2\nBPM.3,8,9.5\n",
    "row names alone": "BPM.1,1.5,0\nBPM.2,-4.25,2\nBPM.3,8,9.5\n",
    "column names alone": "C1,C2\n1.5,0\n-4.25,2\n8,9.5\n",
    "names": "bpm,C1,C2\nBPM.1,1.5,0\nBPM.2,-4.25,2\nBPM.3,8,9.5\n",
    "spreadsheet": "\ufeffResponse in m/rad;;\r\n;;\r\n1,5;0;\r\n;;\r\n-4,25;2;\r\n8;9,5;\r\n",
    "a title with a number": "Shift 12\n1.5,0\n-4.25,2\n8,9.5\n",
    "tabs": "1,5\t0\n-4,25\t2\n8\t9,5\n",
}


@pytest.mark.parametrize("form", FORMS)
def test_a_file_as_it_is_really_saved_reads_the_same(form):
    Path("r.csv").write_bytes(FORMS[form].encode())
    assert measured_line(Path("r.csv")).response_m_per_rad.tolist() == MATRIX


def test_an_archive_makes_an_environment_that_is_not_square():
    np.savez("r.npz", MATRIX)
    env, params = envs_jax.make("awake", response_matrix="r.npz")
    assert params.response_matrix.tolist() == MATRIX
    assert (env.observation_space(params).shape, env.action_space(params).shape) == ((3,), (2,))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1.5,0\n-4.25,\n", "column 2, row 2: '' should be a number"),
        ("nan,nan\n1.5,2\n", "column 1, row 1: 'nan'"),
        ("n/a,n/a,1.5\n1.5,2,3\n", "column 1, row 1: 'n/a'"),
        ("1.5,0\n2,inf\n", "monitor 1 to corrector 1 is not finite"),
        ("1.5,0\n1,2,3\n", "Expected 2 fields in row 2"),
        ("1.5,,0\n2,,3\n", "column 2, row 1: ''"),
        ("0,1,2\n1.5,2,3\n", "first row, 0, 1, 2, …, could be labels"),
        ("BPM.1,1.5,2\nTotal,1.5,2\n", "row 2: 'Total' is no monitor"),
        ("n/a,n/a,n/a\n1.5,2,3\n", "column 1, row 1: 'n/a'"),
        ("0,1.5\n1,2.5\n3,4\n", "first column, 0, 1, 3, …, could be labels"),
        ("a,b\n", "no row of numbers"),
    ],
)
def test_a_fault_is_named(text, message):
    Path("r.csv").write_text(text)
    with pytest.raises(envs_jax.InputError, match=message):
        measured_line(Path("r.csv"))
