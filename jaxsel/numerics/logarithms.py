"""Logarithms of ratios that are 0/0 at zero, with two derivatives that are right there too."""

import jax
import jax.numpy as jnp
import numpy as np

from jaxsel.numerics.derivatives import Derivatives, scalar_derivatives, with_known_derivatives
from jaxsel.numerics.special import log_ndtr, polynomial
from jaxsel.numerics.types import TINY, Array, ArrayLike

# Below this a series is used. Above it, a second derivative loses no more than four digits.
_SMALL = 0.02
# log(sinh(x / 2) / (x / 2)) in powers of x², and log1p(x) / x in powers of x.
_LOG_SINH = np.array([0.0, 1 / 24, -1 / 2880, 1 / 181440])
_LOG1P = (-1.0) ** np.arange(9) / np.arange(1, 10)
# From exp(this) on, adding one changes no digit.
_LARGE_LOG = 40.0
# Two probabilities whose logs are closer than this differ only by rounding.
_LEAST_GAP = 1e-15


def _with_axes(known: Derivatives) -> Derivatives:
    return Derivatives(known.value, known.gradient[None], known.hessian[None, None])


def _log_exprel(x: Array) -> Array:
    is_small = jnp.abs(x) < _SMALL
    size, small = jnp.where(is_small, 1.0, jnp.abs(x)), jnp.where(is_small, x, 0.0)
    direct = jnp.maximum(x, 0.0) + jnp.log((1 - jnp.exp(-size)) / size)
    return jnp.where(is_small, small / 2 + polynomial(_LOG_SINH, small * small), direct)


@jax.jit
def _log_exprel_derivatives(x: Array) -> Derivatives:
    return _with_axes(scalar_derivatives(_log_exprel, x))


def log_exprel(x: Array) -> Array:
    """log((exp(x) - 1) / x)."""
    return with_known_derivatives(_log_exprel_derivatives, (x,))


def log_one_minus_exp(log_x: Array) -> Array:
    """log(1 - exp(-x)), from log x."""
    return log_x + log_exprel(-jnp.exp(log_x))


def log_difference(log_larger: Array, log_smaller: Array) -> Array:
    """log(larger - smaller) of two probabilities. It is finite even if rounding has tied them."""
    return log_larger + jnp.log(-jnp.expm1(jnp.minimum(log_smaller - log_larger, -_LEAST_GAP)))


def log_log1p(factor: ArrayLike, log_x: Array) -> Array:
    """log(log1p(factor x) / factor), from log x. The product must be above -1."""
    is_large = log_x + jnp.log(jnp.maximum(jax.lax.stop_gradient(factor), TINY)) > _LARGE_LOG
    product = factor * jnp.exp(jnp.where(is_large, 0.0, log_x))
    is_small = (jnp.abs(product) < _SMALL) & ~is_large
    divisor = jnp.where(is_small, 1.0, factor)
    large = log_x + jnp.log(jnp.where(is_large, factor, 1.0))
    numerator = jnp.where(is_large, large, jnp.log1p(jnp.where(is_small | is_large, 1.0, product)))
    series = polynomial(_LOG1P, jnp.where(is_small, product, 0.0))
    ratio = jnp.where(is_small, series, numerator / divisor)
    return jnp.log(ratio) + jnp.where(is_small, log_x, 0.0)


def _log_minus_log_ndtr(x: Array) -> Array:
    tail = log_ndtr(jnp.where(x < 0, x, -x))
    return jnp.where(x < 0, jnp.log(-tail), log_log1p(-1.0, tail))


@jax.jit
def _log_minus_log_ndtr_derivatives(x: Array) -> Derivatives:
    return _with_axes(scalar_derivatives(_log_minus_log_ndtr, x))


def log_minus_log_ndtr(x: Array) -> Array:
    """log(-log Φ(x))."""
    return with_known_derivatives(_log_minus_log_ndtr_derivatives, (x,))
