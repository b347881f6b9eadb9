import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxrl_flight.losses.distortions import DISTORTIONS

LEVELS = [0.1, 0.25, 0.5, 0.75, 0.9]


# From TensorAeroSpace 0.3.18's functions, in float64.
@pytest.mark.parametrize(
    ("name", "measure", "expected"),
    [
        ("neutral", None, LEVELS),
        ("cvar", 0.25, [0.025, 0.0625, 0.125, 0.1875, 0.225]),
        ("cvar", 2, [0.2, 0.5, 1, 1, 1]),
        ("cpw", 0.71, [0.165612, 0.292863, 0.460588, 0.638882, 0.788143]),
        ("wang", -0.75, [0.021100, 0.077152, 0.226627, 0.469904, 0.702482]),
        ("wang", -0.5, [0.037411, 0.120099, 0.308538, 0.569260, 0.782761]),
        ("wang", 1, [0.389144, 0.627603, 0.841345, 0.952983, 0.988742]),
    ],
)
def test_reference_values(name, measure, expected):
    np.testing.assert_allclose(DISTORTIONS[name](jnp.array(LEVELS), measure), expected, atol=1e-6)


@pytest.mark.parametrize(("name", "measure"), [("cpw", 0.71), ("wang", -0.75)])
def test_the_ends_stay_put(name, measure):
    assert DISTORTIONS[name](jnp.array([0.0, 1.0]), measure).tolist() == [0, 1]


ALL_LEVELS = jnp.linspace(0, 1, 101)
ALLOWED = {"cvar": st.floats(0.001, 1), "wang": st.floats(-5, 5), "cpw": st.floats(0.28, 10)}


@pytest.mark.parametrize("name", ALLOWED)
@given(data=st.data())
def test_any_allowed_measure_keeps_levels_in_range_and_in_order(name, data):
    levels = np.array(DISTORTIONS[name](ALL_LEVELS, data.draw(ALLOWED[name])))
    assert ((levels >= 0) & (levels <= 1)).all() and (np.diff(levels) > -1e-6).all()


@pytest.mark.parametrize(("name", "lowest", "neutral"), [("cvar", 0.001, 1), ("wang", -5, 0)])
@given(data=st.data())
def test_a_lower_measure_is_more_cautious_at_every_level(name, lowest, neutral, data):
    low, high = sorted(data.draw(st.floats(lowest, neutral)) for _ in range(2))
    levels = [DISTORTIONS[name](ALL_LEVELS, float(measure)) for measure in (low, high, neutral)]
    assert (np.diff(levels, axis=0) > -1e-6).all()
    np.testing.assert_allclose(levels[-1], ALL_LEVELS, atol=1e-6)
