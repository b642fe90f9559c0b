"""Products of vectors and matrices that have any number of leading batch axes."""

from jaxsel.numerics.types import Array


def absolute(array: Array) -> Array:
    """`abs`, whose type a checker cannot work out for either kind of array."""
    return array.__abs__()


def dot(left: Array, right: Array) -> Array:
    return (left * right).sum(-1)


def matvec(matrix: Array, vector: Array) -> Array:
    return (matrix @ vector[..., None])[..., 0]


def outer(vector: Array) -> Array:
    return vector[..., :, None] * vector[..., None, :]


def quadratic_form(matrix: Array, vector: Array) -> Array:
    return dot(vector, matvec(matrix, vector))


def scaled(factor: Array, matrix: Array) -> Array:
    return factor[..., None, None] * matrix
