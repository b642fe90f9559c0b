"""Quicker forms of JAX's special functions, for any argument that a user's code may give them."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from scipy.special import factorial

from jaxsel.numerics.derivatives import stored
from jaxsel.numerics.special import LOG_ROOT_TWO_PI, STIRLING, log_expit, log_ndtr, ndtr, polynomial
from jaxsel.numerics.types import Array

# Smaller arguments are raised by this much, to where Stirling's series is accurate.
_RAISED_BY = 8
# With u = z (z + 7), the product z (z + 1) ... (z + 7) is u (u + 6) (u + 10) (u + 12).
_PRODUCT = np.polynomial.Polynomial.fromroots([0, -6, -10, -12])
# Taylor series in x², to rounding for |x| up to a half: sin(πx) / πx, cos(πx) and erf(x) / x.
_TERMS = np.arange(12)
_SINC = (-(math.pi**2)) ** _TERMS / factorial(2 * _TERMS + 1)
_COS = (-(math.pi**2)) ** _TERMS / factorial(2 * _TERMS)
_ERF = 2 / math.sqrt(math.pi) * (-1.0) ** _TERMS / factorial(_TERMS) / (2 * _TERMS + 1)
# The complementary error function underflows here.
_FAR = 28.0


@jax.custom_jvp
@jax.jit
def _log_gamma_parts(x: Array) -> tuple[Array, Array, Array]:
    """log Γ(x) and its two derivatives."""
    is_reflected = x <= 0
    z = jnp.where(is_reflected, 1 - x, x)
    is_small = z < _RAISED_BY
    raised = jnp.where(is_small, z + _RAISED_BY, z)
    u, rate = z * (z + 7), 2 * z + 7
    product, by_u, by_uu = (polynomial(_PRODUCT.deriv(order).coef, u) for order in range(3))
    product = jnp.where(is_small, product, 1.0)
    first = jnp.where(is_small, by_u * rate, 0.0) / product
    second = jnp.where(is_small, by_uu * rate * rate + 2 * by_u, 0.0) / product

    # Γ(x) Γ(1 - x) = π / sin(πx). Polynomials are quicker than XLA's sine, and vectorise.
    offset = jnp.where(is_reflected, x - jnp.round(x), 0.5)
    cosecant = 1 / (offset * polynomial(_SINC, offset * offset))
    cotangent = cosecant * polynomial(_COS, offset * offset)

    # A kernel with a logarithm in it is not vectorised, so those get one to themselves.
    divisor = product * jnp.where(is_reflected, jnp.abs(cosecant), 1.0)
    log, log_divisor = stored(jnp.log(stored(jnp.stack([raised, divisor]))))
    up = 1 / raised
    series = [polynomial(each, up * up) * up ** (k + 1) for k, each in enumerate(STIRLING)]
    value = (raised - 0.5) * (log - 1) + (LOG_ROOT_TWO_PI - 0.5) + series[0] - log_divisor
    slope = log - up / 2 + series[1] - first
    curvature = up + up * up / 2 + series[2] + first * first - second
    # Callers count on log(0!) = log(1!) = 0.
    value = jnp.where((x == 1) | (x == 2), 0.0, value)
    return stored(
        (
            jnp.where(jnp.isinf(x), jnp.inf, jnp.where(is_reflected, -value, value)),
            jnp.where(is_reflected, slope - cotangent, slope),
            jnp.where(is_reflected, cosecant * cosecant - curvature, curvature),
        )
    )


@_log_gamma_parts.defjvp
def _log_gamma_jvp(primals: tuple[Array], tangents: tuple[Array]) -> Any:
    parts = _log_gamma_parts(*primals)
    # JAX's own function gives any third derivative. Nothing is compiled for one that is not taken.
    rates = (*parts[1:], jax.lax.polygamma(2.0, *primals))
    return parts, tuple(rate * tangents[0] for rate in rates)


def log_gamma(x: Array) -> Array:
    """log |Γ(x)|."""
    return _log_gamma_parts(jnp.asarray(x, float))[0]


@jax.custom_jvp
@jax.jit
def _error_functions(x: Array) -> tuple[Array, Array]:
    beyond = stored(2 * ndtr(-math.sqrt(2) * jnp.clip(x, -_FAR, _FAR)))
    return stored(jnp.where(jnp.abs(x) < 0.5, x * polynomial(_ERF, x * x), 1 - beyond)), beyond


@_error_functions.defjvp
def _error_functions_jvp(primals: tuple[Array], tangents: tuple[Array]) -> Any:
    (x,), (tangent,) = primals, tangents
    change = 2 / math.sqrt(math.pi) * jnp.exp(-x * x) * tangent
    return _error_functions(x), (change, -change)


def erf(x: Array) -> Array:
    return _error_functions(x)[0]


def erfc(x: Array) -> Array:
    return _error_functions(x)[1]


def log_ndtr_anywhere(x: Array) -> Array:
    """log Φ(x), which may be infinite."""
    is_infinite = jnp.isinf(x)
    return jnp.where(is_infinite, jnp.minimum(x, 0.0), log_ndtr(jnp.where(is_infinite, 0.0, x)))


def log_add_exp(a: Array, b: Array) -> Array:
    """log(exp(a) + exp(b)), from one exponential. JAX's takes five with two derivatives."""
    larger, smaller = jnp.where(a > b, a, b), jnp.where(a > b, b, a)
    return larger - log_expit(jnp.where(jnp.isinf(a) & (a == b), jnp.inf, larger - smaller))
