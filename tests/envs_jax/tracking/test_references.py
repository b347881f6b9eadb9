import jax
import jax.numpy as jnp
import numpy as np
import pytest

from envs_jax.tracking.references import RandomReference, RecordedReference


def signals(kinds, count, sizes=(2, 2), starts=(1, 1)):
    """[episode, second] for the first nine seconds."""
    reference = RandomReference(
        jnp.float32(sizes)[:, None], jnp.float32(starts), jnp.float32([2, 2]), kinds
    )

    def signal(key):
        drawn = reference.draw(key)
        return jax.vmap(lambda step: reference.value(drawn, step, 1.0)[0])(jnp.arange(9))

    return np.asarray(jax.vmap(signal)(jax.random.split(jax.random.key(0), count)))


@pytest.mark.parametrize(
    ("kind", "expected"),
    [
        ("step", [0, 2, 2, 2, 2, 2, 2, 2, 2]),
        ("ramp", [0, 0, 1, 2, 2, 2, 2, 2, 2]),
        ("doublet", [0, 2, 2, -2, -2, 0, 0, 0, 0]),
        ("sine", [0, 0, 2**0.5, 2, 2**0.5, 0, -(2**0.5), -2, -(2**0.5)]),
    ],
)
def test_shapes(kind, expected):
    [signal] = signals((kind,), 1)
    np.testing.assert_allclose(signal * np.sign(signal[2]), expected, atol=1e-5)


def test_steps_come_in_either_sign_any_size_and_at_any_time():
    drawn = signals(("step",), 4000, sizes=(1, 8), starts=(0, 8))
    sizes = drawn[:, -1]
    assert np.mean(sizes > 0) == pytest.approx(0.5, abs=0.03)
    np.testing.assert_allclose(np.quantile(abs(sizes), [0, 0.5, 1]), [1, 4.5, 8], atol=0.2)
    np.testing.assert_allclose(np.mean(drawn != 0, axis=0), np.arange(9) / 8, atol=0.03)


def test_a_kind_listed_twice_comes_twice_as_often():
    ends_away_from_zero = signals(("step", "doublet", "step"), 4000)[:, -1] != 0
    assert ends_away_from_zero.mean() == pytest.approx(2 / 3, abs=0.03)


def test_the_last_recorded_sample_holds():
    reference = RecordedReference(jnp.array([[1.0], [2.0]]))
    assert [reference.value(None, step, 1.0)[0] for step in (0, 1, 7)] == [1, 2, 2]
