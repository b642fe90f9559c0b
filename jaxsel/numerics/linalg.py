"""Products of vectors and matrices that have any number of leading batch axes."""

import numpy as np

from jaxsel.numerics.types import Array


def absolute(array: Array) -> Array:
    """`abs`, whose type a checker cannot work out for either kind of array."""
    return array.__abs__()


def dot(left: Array, right: Array) -> Array:
    return (left * right).sum(-1)


def log_determinant(matrix: Array, free: Array | None = None) -> np.ndarray:
    """Of its size, on the host, in the `free` coordinates."""
    if free is not None:
        matrix = np.where(outer(free), matrix, np.eye(free.shape[-1]))
    return np.linalg.slogdet(matrix).logabsdet


def matvec(matrix: Array, vector: Array) -> Array:
    return (matrix @ vector[..., None])[..., 0]


def outer(vector: Array) -> Array:
    return vector[..., :, None] * vector[..., None, :]


def quadratic_form(matrix: Array, vector: Array) -> Array:
    return dot(vector, matvec(matrix, vector))


def scaled(factor: Array, matrix: Array) -> Array:
    return factor[..., None, None] * matrix
