"""The batched linear solver, against NumPy."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxrl_flight.synthesis.solving import inverse, shifted_solve, solve


def drawn(kind, *shape, seed=0):
    real, imaginary = np.random.default_rng(seed).normal(size=(2, *shape))
    return (real + 1j * imaginary if kind is np.complex64 else real).astype(kind)


@pytest.mark.parametrize(
    ("kind", "shape"), [(np.float32, (1, 1)), (np.float32, (2, 3, 5, 5)), (np.complex64, (6, 4, 4))]
)
def test_a_batch_is_solved_and_inverted(kind, shape):
    matrices, right = drawn(kind, *shape), drawn(kind, shape[-1], 2, seed=1)
    solved, inverted = jax.jit(lambda a, b: (solve(a, b), inverse(a)))(matrices, right)
    assert solved.dtype == inverted.dtype == kind
    np.testing.assert_allclose(solved, np.linalg.solve(matrices, right), rtol=1e-3, atol=1e-4)
    np.testing.assert_allclose(inverted, np.linalg.inv(matrices), rtol=1e-3, atol=1e-4)


def test_each_matrix_has_its_own_pivots_and_a_singular_one_spoils_no_other():
    matrices = np.complex64(
        [
            [[0, 2, 1], [0, 0, 3], [4, 1, 0]],
            [[1e-10, 1, 0], [1j, 1, 0], [0, 0, 1]],
            [[1, 1, 0], [1, 1, 1], [0, 1, 1]],  # elimination makes the second pivot 0
            np.ones((3, 3)),
        ]
    )
    inverses = jax.jit(inverse)(matrices)
    np.testing.assert_allclose(inverses[:3], np.linalg.inv(matrices[:3]), atol=1e-6)
    assert not np.isfinite(inverses[3]).all()


@pytest.mark.parametrize("differentiate", [jax.grad, jax.jacfwd])
def test_the_derivative_is_that_of_finite_differences(differentiate):
    matrices, of_matrices = drawn(np.complex64, 2, 3, 4, 4)
    right, of_right = drawn(np.complex64, 2, 4, 2, seed=1)

    def size(distance, solver):
        solved = solver(matrices + distance * of_matrices, right + distance * of_right)
        return (abs(solved) ** 2).sum()

    above, below = (size(np.float64(one), np.linalg.solve) for one in (1e-6, -1e-6))
    found = jax.jit(differentiate(lambda distance: size(distance, solve)))(jnp.float32(0))
    assert found == pytest.approx((above - below) / 2e-6, rel=1e-3)


def test_a_shifted_solve_is_the_resolvent_at_each_point_and_nan_for_a_broken_matrix():
    random = np.random.default_rng(0)
    # The second has no basis of eigenvectors.
    a = np.array([random.normal(size=(4, 4)), np.eye(4, k=1), np.full((4, 4), np.nan)])
    z, right = np.exp(1j * np.array([0.1, 1, 3])), random.normal(size=(3, 4, 2))
    found = shifted_solve(a, z, right)
    expected = np.linalg.solve(z[:, None, None] * np.eye(4) - a[:2, None], right)
    np.testing.assert_allclose(found[:2], expected, atol=1e-10)
    assert np.isnan(found[2]).all()
