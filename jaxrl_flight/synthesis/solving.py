"""Solve many small linear systems at once, in NumPy or JAX.

`jax.numpy.linalg` will not do. On a CPU, jaxlib 0.10 splits a batch among XLA's threads and blocks
one of them meanwhile, so as many such calls at once as there are cores wait for ever.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy


def solve(matrices: Any, right: Any) -> Any:
    """Return matrices⁻¹ · right, differentiably. Leading axes are a batch."""
    if isinstance(matrices, np.ndarray):
        return np.linalg.solve(matrices, right)
    inverses = _gauss_jordan(jax.lax.stop_gradient(matrices))
    right = jnp.broadcast_to(right, (*matrices.shape[:-1], right.shape[-1])).astype(matrices.dtype)
    return jax.lax.custom_linear_solve(
        lambda x: matrices @ x, right, lambda _, b: inverses @ b, lambda _, b: inverses.mT @ b
    )


def inverse(matrices: Any) -> Any:
    """Return the inverse of each matrix, differentiably."""
    return solve(matrices, np.eye(matrices.shape[-1], dtype=matrices.dtype))


def shifted_solve(a: np.ndarray, z: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Return (zI − a)⁻¹ · right at each z, as [..., z, row, column], through a's Schur form.

    `a` is [..., row, row], and `right` broadcasts to the result. A matrix that is not finite
    gives NaN.
    """
    size, is_finite = a.shape[-1], np.isfinite(a).all(axis=(-2, -1), keepdims=True)
    forms = [
        scipy.linalg.schur(one, "complex")
        for one in np.where(is_finite, a, 0).reshape(-1, size, size)
    ]
    triangle, basis = (np.reshape(one, a.shape) for one in zip(*forms, strict=True))
    right = np.broadcast_to(right, (*a.shape[:-2], len(z), *right.shape[-2:])).swapaxes(-3, -2)
    x = basis.conj().mT @ right.reshape(*a.shape[:-1], -1)
    shifts = np.repeat(z, right.shape[-1])
    for row in reversed(range(size)):
        x[..., row, :] += (triangle[..., row, None, row + 1 :] @ x[..., row + 1 :, :])[..., 0, :]
        x[..., row, :] /= shifts - triangle[..., row, row, None]
    return np.where(is_finite, basis @ x, np.nan).reshape(right.shape).swapaxes(-3, -2)


def coupled_states(a: np.ndarray, b: np.ndarray, c: np.ndarray) -> np.ndarray:
    """Return which states an input can move and an output can show, by the entries that are not 0.

    Leading axes are a batch of systems, of which any one counts.
    """
    links, moved, shown = (
        (np.abs(one) > 1e-9).reshape(-1, *one.shape[-2:]).any(axis=0) for one in (a, b, c)
    )
    moved, shown = moved.any(axis=1), shown.any(axis=0)
    for _ in links:
        moved, shown = moved | (links @ moved), shown | (shown @ links)
    return moved & shown


def _gauss_jordan(matrices: jax.Array) -> jax.Array:
    """The inverses, by elimination with partial pivoting. The batch is last, to vectorise."""
    size = matrices.shape[-1]
    rows = np.arange(size)[:, None]

    def eliminated(index: jax.Array, both: jax.Array) -> jax.Array:
        column = both[:, index]
        largest = jnp.where(rows >= index, column.real**2 + column.imag**2, -1).argmax(axis=0)
        pivot_row = jnp.take_along_axis(both, largest[None, None], axis=0)[0]
        pivot_row = pivot_row * (1 / pivot_row[index])
        both = jnp.where((rows == largest)[:, None], both[index], both)
        column = jnp.where(rows == largest, column[index], column)
        return jnp.where((rows == index)[:, None], pivot_row, both - column[:, None] * pivot_row)

    last = jnp.moveaxis(matrices.reshape(-1, size, size), 0, -1)
    same = jnp.broadcast_to(jnp.eye(size, dtype=last.dtype)[..., None], last.shape)
    both = jax.lax.fori_loop(0, size, eliminated, jnp.concatenate([last, same], axis=1))
    return jnp.moveaxis(both[:, size:], -1, 0).reshape(matrices.shape)
