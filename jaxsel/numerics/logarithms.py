"""Logarithms of ratios that are 0/0 at zero, with two derivatives that are right there too."""

import jax
import jax.numpy as jnp
import numpy as np
from numpy.polynomial import Polynomial

from jaxsel.numerics.derivatives import (
    Derivatives,
    scalar_derivatives,
    stored,
    with_known_derivatives,
)
from jaxsel.numerics.special import log_ndtr, polynomial
from jaxsel.numerics.types import TINY, Array, ArrayLike

# Below this a series is used. Above it, a second derivative loses no more than four digits.
_SMALL = 0.02
# The Taylor series of log(expm1(x) / x), and of log1p(x) / x and its log.
_LOG_EXPREL = Polynomial([0.0, 1 / 2, 1 / 24, 0, -1 / 2880, 0, 1 / 181440])
_LOG1P = Polynomial((-1.0) ** np.arange(11) / np.arange(1, 12))
_LOG_LOG1P = ((_LOG1P - 1) * _LOG1P(_LOG1P - 1)).truncate(len(_LOG1P))
# From exp(this) on, adding one changes no digit.
_LARGE_LOG = 40.0
# Two probabilities whose logs are closer than this differ only by rounding.
_LEAST_GAP = 1e-15


def _with_axes(value: Array, first: Array, second: Array) -> Derivatives:
    return Derivatives(value, first[None], second[None, None])


@jax.jit
def _log_exprel_derivatives(x: Array) -> Derivatives:
    decay = stored(jnp.exp(-jnp.abs(x)))
    rest = 1 - decay
    direct = (
        jnp.maximum(x, 0.0) + stored(jnp.log(rest / jnp.abs(x))),
        jnp.where(x > 0, 1.0, -decay) / rest - 1 / x,
        1 / (x * x) - decay / (rest * rest),
    )
    series = (polynomial(_LOG_EXPREL.deriv(order).coef, x) for order in range(3))
    return _with_axes(
        *(jnp.where(jnp.abs(x) < _SMALL, a, b) for a, b in zip(series, direct, strict=True))
    )


def log_exprel(x: Array) -> Array:
    """log((exp(x) - 1) / x)."""
    return with_known_derivatives(_log_exprel_derivatives, (x,))


def log_one_minus_exp(log_x: Array) -> Array:
    """log(1 - exp(-x)), from log x."""
    return log_x + log_exprel(-jnp.exp(log_x))


def log_difference(log_larger: Array, log_smaller: Array) -> Array:
    """log(larger - smaller) of two probabilities. It is finite even if rounding has tied them."""
    return log_larger + jnp.log(-jnp.expm1(jnp.minimum(log_smaller - log_larger, -_LEAST_GAP)))


@jax.jit
def _log_log1p_derivatives(factor: Array, log_x: Array) -> Derivatives:
    log_factor = jnp.log(jnp.maximum(factor, TINY))
    is_large = log_x + log_factor > _LARGE_LOG
    x = stored(jnp.exp(jnp.where(is_large, 0.0, log_x)))
    product = factor * x
    is_small = (jnp.abs(product) < _SMALL) & ~is_large
    total = stored(jnp.where(is_large, log_x + log_factor, jnp.log1p(product)))
    logarithm = stored(jnp.log(jnp.where(is_small, 1.0, total / factor)))

    series, slope, bend = (polynomial(_LOG_LOG1P.deriv(k).coef, product) for k in range(3))
    mixed = slope + product * bend
    rest = jnp.where(is_large, 0.0, 1 / (1 + product))
    by_log = jnp.where(is_large, 1.0, product * rest) / total
    by_logs = by_log * (rest - by_log)
    value, in_f, in_log, in_ff, in_both, in_logs = (
        jnp.where(is_small, *pair)
        for pair in [
            (log_x + series, logarithm),
            (x * slope, (by_log - 1) / factor),
            (1 + product * slope, by_log),
            (x * x * bend, (by_logs - by_log + 1) / (factor * factor)),
            (x * mixed, by_logs / factor),
            (product * mixed, by_logs),
        ]
    )
    hessian = jnp.array([[in_ff, in_both], [in_both, in_logs]])
    return Derivatives(value, jnp.stack([in_f, in_log]), hessian)


def log_log1p(factor: ArrayLike, log_x: Array) -> Array:
    """log(log1p(factor x) / factor), from log x. The product must be above -1."""
    return with_known_derivatives(_log_log1p_derivatives, (jnp.asarray(factor, float), log_x))


@jax.jit
def _log_minus_log_ndtr_derivatives(x: Array) -> Derivatives:
    """By the chain rule, from the log of the smaller tail."""
    tail, slope, bend = stored(scalar_derivatives(log_ndtr, -jnp.abs(x)))
    mass = stored(jnp.maximum(jnp.exp(tail), TINY))
    total = stored(jnp.where(x < 0, -tail, -jnp.log1p(-mass) / mass))
    growth = jnp.where(x < 0, -1.0, 1 / (1 - mass))
    by_tail = growth / total
    by_tails = by_tail * (jnp.maximum(growth, 0.0) - by_tail)
    return _with_axes(
        jnp.log(total) + jnp.where(x < 0, 0.0, tail),
        by_tail * jnp.where(x < 0, slope, -slope),
        by_tail * bend + by_tails * slope * slope,
    )


def log_minus_log_ndtr(x: Array) -> Array:
    """log(-log Φ(x))."""
    return with_known_derivatives(_log_minus_log_ndtr_derivatives, (x,))
