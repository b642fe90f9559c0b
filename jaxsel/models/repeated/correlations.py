"""Correlation matrices with a pattern, and their first two derivatives. Lags count visits.

Each takes numbers between -1 and 1, any of which give a positive-definite matrix. The derivatives
in those numbers lie on the axes before the matrix's own.
"""

import numpy as np

from jaxsel.models.repeated.matrices import flat, namespace, plus_transpose, product
from jaxsel.numerics.derivatives import Derivatives
from jaxsel.numerics.types import Array


def lags(visits: int) -> np.ndarray:
    return np.abs(np.subtract.outer(np.arange(visits), np.arange(visits)))


def compound_symmetry(values: Array, visits: int) -> Derivatives:
    """The correlation runs from -1 / (visits - 1) to 1."""
    value, slope = values[..., None], (lags(visits) > 0) * visits / (2 * (visits - 1))
    gradient = 0 * value[..., None] + slope
    return Derivatives(1 + slope * (value - 1), gradient, 0 * gradient[..., None, :, :])


def ar1(values: Array, visits: int) -> Derivatives:
    xp, lag = namespace(values), lags(visits)
    powers = xp.cumprod(xp.where(np.arange(visits) > 0, values, 1.0), axis=-1)
    gradient = lag * powers[..., None, lag - 1]
    return Derivatives(
        powers[..., lag], gradient, lag * (lag - 1) * powers[..., None, None, lag - 2]
    )


def antedependence(values: Array, visits: int) -> Derivatives:
    """`values` are the correlations of adjacent visits, and the rest are products of those."""
    xp = namespace(values)
    is_later = np.triu(np.ones((visits, visits), bool), 1)
    factors = xp.where(is_later, values[..., None, np.arange(visits) - 1], 1.0)
    upper = xp.cumprod(factors, axis=-1) * ~is_later.T
    # Without one factor, a product is that of the run before it and the run after it.
    before, after, between = upper.mT[..., :-1, :], upper[..., 1:, :], upper[..., 1:, :-1]
    twice = product(before[..., :, None, :], after[..., None, :, :]) * between[..., None, None]
    return Derivatives(
        plus_transpose(upper) - np.eye(visits),
        plus_transpose(product(before, after)),
        plus_transpose(twice + twice.swapaxes(-3, -4)),
    )


def _times(left: Array, right: Array, size: int) -> Array:
    """The product rule, for a value, its gradient and its flat Hessian along one last axis."""
    first, second = left[..., :1], right[..., :1]
    cross = flat(plus_transpose(product(left[..., 1 : 1 + size], right[..., 1 : 1 + size])))
    rest = first * right + second * left
    parts = [first * second, rest[..., 1 : 1 + size], rest[..., 1 + size :] + cross]
    return namespace(left).concatenate(parts, -1)


def toeplitz(values: Array, visits: int) -> Derivatives:
    """`values` are partial autocorrelations, which Durbin and Levinson's recursion inverts."""
    xp, size = namespace(values), visits - 1
    axes = np.eye(1 + size + size**2, visits).T
    partials = values[..., None] * axes[0] + axes[1:]
    slopes = by_lag = partials[..., :1, :]
    unexplained = _times(axes[0] + partials, axes[0] - partials, size)
    variance = unexplained[..., :1, :]
    for lag in range(1, size):
        partial = partials[..., lag : lag + 1, :]
        terms = _times(
            xp.concatenate([slopes, variance], -2),
            xp.concatenate([by_lag[..., ::-1, :], partial], -2),
            size,
        )
        by_lag = xp.concatenate([by_lag, terms.sum(-2, keepdims=True)], -2)
        slopes = xp.concatenate([slopes - _times(slopes[..., ::-1, :], partial, size), partial], -2)
        variance = _times(variance, unexplained[..., lag : lag + 1, :], size)
    table = xp.concatenate([0 * variance + axes[0], by_lag], -2).mT[..., lags(visits)]
    hessian = table[..., 1 + size :, :, :].reshape(*values.shape, size, visits, visits)
    return Derivatives(table[..., 0, :, :], table[..., 1 : 1 + size, :, :], hessian)
