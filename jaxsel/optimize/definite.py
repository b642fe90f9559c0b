"""Cholesky's method on a batch of matrices, of which some may not be positive definite."""

from contextlib import suppress
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from scipy.linalg import lapack

from jaxsel.numerics.linalg import outer
from jaxsel.numerics.types import Array

# A pivot below this share of its own diagonal entry shows a direction without information.
_LEAST_PIVOT = 1e-8
# Up to this many matrices, a call to LAPACK for each is quicker than NumPy's calls for them all.
_MOST_ONE_BY_ONE = 4


def _restricted(matrix: Array, free: Array) -> Array:
    xp = matrix.__array_namespace__()
    return xp.where(outer(free), matrix, xp.eye(free.shape[-1]))


def _factor(matrix: Array) -> Array:
    """NaN where there is none. NumPy would raise for the whole batch."""
    if not isinstance(matrix, np.ndarray):
        return jnp.linalg.cholesky(matrix)
    with suppress(np.linalg.LinAlgError):
        return np.linalg.cholesky(matrix)
    if matrix.ndim == 2 or len(matrix) == 1:
        return np.full_like(matrix, np.nan)
    return np.concatenate([_factor(part) for part in np.array_split(matrix, min(len(matrix), 8))])


def _has_pivots(matrix: Array, factor: Array) -> Any:
    pivots, diagonal = factor.diagonal(0, -2, -1) ** 2, matrix.diagonal(0, -2, -1)
    return (pivots > _LEAST_PIVOT * diagonal).all(-1)


def is_definite(matrix: Array, free: Array) -> Array:
    """Whether each matrix is positive definite in the `free` coordinates."""
    matrix = _restricted(matrix, free)
    return _has_pivots(matrix, _factor(matrix))


def _solve_one(matrix: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """One call to LAPACK, where NumPy's two would spend longer on their arguments."""
    factor, solved, failed = lapack.dposv(matrix, columns, lower=True)
    return solved if not failed and _has_pivots(matrix, factor) else np.full_like(solved, np.nan)


def solve_definite(matrix: Array, free: Array, columns: Array) -> Array:
    """The inverse times `columns`, in the `free` coordinates. NaN unless `is_definite`."""
    xp = matrix.__array_namespace__()
    if xp is not np or not free.all():
        matrix, columns = _restricted(matrix, free), xp.where(free[..., None], columns, 0.0)
    is_batch = matrix.ndim == 3 and matrix.shape[:-2] == columns.shape[:-2]
    if isinstance(matrix, np.ndarray) and is_batch and 0 < len(matrix) <= _MOST_ONE_BY_ONE:
        return np.array(list(map(_solve_one, matrix, np.asarray(columns))))
    factor = _factor(matrix)
    is_usable = _has_pivots(matrix, factor)[..., None, None]
    solved: Array
    if isinstance(matrix, np.ndarray):
        # NumPy has no triangular solve for a batch.
        solved = np.linalg.solve(np.where(is_usable, matrix, np.eye(free.shape[-1])), columns)
    else:
        solved = jax.scipy.linalg.cho_solve((factor, True), columns)
    return xp.where(is_usable, solved, xp.nan)
