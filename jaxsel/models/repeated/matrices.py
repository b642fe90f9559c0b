"""Stacks of small matrices, in NumPy on the host and in JAX in compiled code."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import solve_triangular

from jaxsel.numerics.types import Array


def namespace(array: Array) -> Any:
    return np if isinstance(array, np.ndarray) else jnp


def inverse_lower(lower: Array) -> Array:
    if isinstance(lower, np.ndarray):
        return _or_nan(np.linalg.inv, lower)
    identity = jnp.broadcast_to(jnp.eye(lower.shape[-1]), lower.shape)
    return solve_triangular(lower, identity, lower=True)


def cholesky(matrix: Array) -> Array:
    """NaN for each matrix that is not positive definite."""
    if isinstance(matrix, np.ndarray):
        return _or_nan(np.linalg.cholesky, matrix)
    return jnp.linalg.cholesky(matrix)


def whitener(matrix: Array) -> Array:
    """The lower-triangular W for which W'W is the inverse of `matrix`."""
    return inverse_lower(cholesky(matrix))


def _or_nan(function: Any, matrices: np.ndarray) -> np.ndarray:
    """NumPy refuses a whole stack for one bad matrix, which bisection then finds."""
    try:
        return function(matrices)
    except np.linalg.LinAlgError:
        stack = matrices.reshape(-1, *matrices.shape[-2:])
        if len(stack) == 1:
            return np.full_like(matrices, np.nan)
        halves = [_or_nan(function, half) for half in np.array_split(stack, 2)]
        return np.concatenate(halves).reshape(matrices.shape)


def diagonal(matrix: Array) -> Array:
    return matrix.diagonal(0, -2, -1)


def flat(matrix: Array) -> Array:
    """With the last two axes as one."""
    return matrix.reshape(*matrix.shape[:-2], matrix.shape[-2] * matrix.shape[-1])


def stacked(matrices: Array) -> Array:
    """Those along the third axis from the end, one below another."""
    *batch, count, rows, columns = matrices.shape
    return matrices.reshape(*batch, count * rows, columns)


def product(left: Array, right: Array) -> Array:
    """The outer product of two vectors."""
    return left[..., :, None] * right[..., None, :]


def plus_transpose(matrix: Array) -> Array:
    return matrix + matrix.mT


def symmetric_blocks(first: Array, below: Array, last: Array) -> Array:
    xp = namespace(last)
    rows = xp.concatenate([first, below.mT], -1), xp.concatenate([below, last], -1)
    return xp.concatenate(rows, -2)


def padded(array: Array, axes: int, before: int, after: int) -> Array:
    """With zeros on each of the last `axes`."""
    if not isinstance(array, np.ndarray):
        return (
            jnp.pad(array, [(0, 0)] * (array.ndim - axes) + [(before, after)] * axes)
            if axes
            else array
        )
    # NumPy's own `pad` takes many times as long on a small array.
    batch, own = array.shape[: array.ndim - axes], array.shape[array.ndim - axes :]
    found = np.zeros((*batch, *(before + size + after for size in own)))
    inside = [slice(None)] * len(batch) + [slice(before, before + size) for size in own]
    found[tuple(inside)] = array
    return found


def block_diagonal(blocks: Array) -> Array:
    *batch, count, size, _ = blocks.shape
    if count == 1:
        return blocks[..., 0, :, :]
    spread = blocks[..., None, :] * np.eye(count)[:, None, :, None]
    return spread.reshape(*batch, count * size, count * size)
