"""Special functions whose first two derivatives are right at ties and in the tails."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.polynomial import Chebyshev, Polynomial
from scipy.special import bernoulli, erfcx

from jaxsel.numerics.derivatives import Derivatives, stored, stored_apart, with_known_derivatives
from jaxsel.numerics.types import Array, ArrayLike

LOG_ROOT_TWO_PI = 0.5 * math.log(2 * math.pi)

# (x + 5) Φ(-x) exp(x² / 2) is smooth in (x - 5) / (x + 5), so one polynomial covers x ≥ 0.
_PIVOT = 5.0
_TAIL = (
    Chebyshev.interpolate(
        lambda t: erfcx(_PIVOT * (1 + t) / (1 - t) / 2**0.5) * _PIVOT / (1 - t), 22
    )
    .convert(kind=Polynomial)
    .coef
)
# Stirling's series and its two derivatives, in powers of 1 / x².
_POWERS = np.arange(1, 15, 2)
STIRLING = np.cumprod([bernoulli(14)[2::2] / (_POWERS * (_POWERS + 1)), -_POWERS, -_POWERS - 1], 0)
# m (m² - 1) (m² - 4) (m² - 9) over m, its first derivative, and its second over m, in powers of m².
_PAIRED = np.array([[-36.0, 49, -14, 1], [-36, 147, -70, 7], [294, -280, 42, 0]])
_STIRLING_FROM = 8
# log(1 + x) = 2 atanh(r) for r = x / (2 + x). Over r and in powers of r², to rounding for x ≤ 1.
_TWICE_ATANH = 2 / np.arange(1, 33, 2)
# This many terms serve for 1 + x within a factor of √2 of one.
_NEAR_ONE_TERMS = 11
_MANTISSA_BITS, _ROOT_HALF_BITS = 52, np.sqrt(0.5).view(np.int64)


def as_floats(*arguments: ArrayLike) -> list[jax.Array]:
    """In float64, and broadcast to one shape."""
    return jnp.broadcast_arrays(*(jnp.asarray(each, float) for each in arguments))


def polynomial(coefficients: Array, x: Array) -> Array:
    total = coefficients[-1]
    for coefficient in coefficients[-2::-1]:
        total = jax.lax.add(jax.lax.mul(total, x), coefficient)
    return total


def _scaled_tail(x: Array) -> Array:
    """Φ(-x) exp(x² / 2) for x ≥ 0."""
    inverse = 1 / (x + _PIVOT)
    return polynomial(_TAIL, (x - _PIVOT) * inverse) * inverse


@jax.custom_jvp
def scaled_ndtr(x: Array, shift: ArrayLike) -> Array:
    """Φ(x) exp(shift), for a constant shift that is zero wherever x is positive."""
    tail = _scaled_tail(jnp.abs(x)) * jnp.exp(shift - 0.5 * x * x)
    return jnp.where(x <= 0, tail, 1 - tail)


@scaled_ndtr.defjvp
def _scaled_ndtr_jvp(primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> Any:
    x, shift = primals
    density = jnp.exp(shift - 0.5 * x * x) / math.sqrt(2 * math.pi)
    return scaled_ndtr(x, shift), density * tangents[0]


def ndtr(x: Array) -> Array:
    """Φ(x)."""
    return scaled_ndtr(x, 0.0)


@jax.custom_jvp
def _log_ndtr_and_slope(x: Array) -> tuple[Array, Array]:
    # A kernel with a logarithm in it is not vectorised, so the polynomial is kept out of that one.
    tail, bell = stored((_scaled_tail(jnp.abs(x)), jnp.exp(-0.5 * x * x)))
    below = x < 0
    mass = jnp.where(below, tail, 1 - tail * bell)
    # The last term restores what rounding took from 1 - tail * bell.
    value = jnp.log(mass) + jnp.where(below, -0.5 * x * x, (1 - mass) - tail * bell)
    return value, jnp.where(below, 1.0, bell) / (mass * math.sqrt(2 * math.pi))


@_log_ndtr_and_slope.defjvp
def _log_ndtr_jvp(primals: tuple[Array], tangents: tuple[Array]) -> Any:
    (x,), (tangent,) = primals, tangents
    value, slope = _log_ndtr_and_slope(x)
    # x + slope cancels far below zero, where its expansion takes over.
    inverse = 1 / jnp.minimum(x, -100.0)
    excess = jnp.where(
        x < -100, polynomial(np.array([-1.0, 2, -10]), inverse**2) * inverse, x + slope
    )
    return (value, slope), (slope * tangent, -slope * excess * tangent)


def log_ndtr(x: Array) -> Array:
    """log Φ(x)."""
    return _log_ndtr_and_slope(x)[0]


@jax.custom_jvp
def _log_expit_parts(x: Array) -> tuple[Array, Array, Array]:
    small = jnp.exp(-jnp.abs(x))
    large = 1 / (1 + small)
    # XLA does not vectorise a kernel with a logarithm in it, which is then five times as slow.
    ratio = small / (2 + small)
    value = jnp.minimum(x, 0.0) - ratio * polynomial(_TWICE_ATANH, ratio * ratio)
    return value, jnp.where(x < 0, large, small * large), jnp.where(x < 0, small * large, large)


@_log_expit_parts.defjvp
def _log_expit_jvp(primals: tuple[Array], tangents: tuple[Array]) -> Any:
    value, complement, probability = _log_expit_parts(*primals)
    change = complement * tangents[0]
    return (value, complement, probability), (change, -probability * change, probability * change)


def log_expit(x: Array) -> Array:
    """log(1 / (1 + exp(-x)))."""
    return _log_expit_parts(x)[0]


def expit(x: Array) -> Array:
    """1 / (1 + exp(-x)), with derivatives that do not round to zero for large x."""
    return _log_expit_parts(x)[2]


@jax.jit
def _log_of(x: Array, less_one: Array) -> Array:
    """Near one, `less_one` has digits that x has lost."""
    bits = jax.lax.bitcast_convert_type(x, np.int64)
    # x is a power of two times a number within a factor of √2 of one, whose log the series gives.
    power = (bits - _ROOT_HALF_BITS) >> _MANTISSA_BITS
    excess = jax.lax.bitcast_convert_type(bits - (power << _MANTISSA_BITS), float) - 1
    excess = jnp.where(power == 0, less_one, excess)
    series = excess * polynomial(_TWICE_ATANH[:_NEAR_ONE_TERMS], (excess / (2 + excess)) ** 2)
    at_ends = jnp.where(x == 0, -jnp.inf, jnp.where(x > 0, x, jnp.nan))
    scaled = jnp.where(
        (x > 0) & (x < jnp.inf), power * math.log(2) * (2 + excess) + series, at_ends
    )
    # XLA computes a quotient once, and would repeat a sum for each use of it.
    return scaled / (2 + excess)


@jax.custom_jvp
def log(x: Array) -> Array:
    """The logarithm, in operations that XLA vectorises, as it does not its own."""
    x = jnp.asarray(x, float)
    return _log_of(x, x - 1)


@log.defjvp
def _log_jvp(primals: tuple[Array], tangents: tuple[Array]) -> Any:
    return log(*primals), tangents[0] / primals[0]


@jax.custom_jvp
def log1p(x: Array) -> Array:
    """log(1 + x), in the same way."""
    x = jnp.asarray(x, float)
    return _log_of(1 + x, x)


@log1p.defjvp
def _log1p_jvp(primals: tuple[Array], tangents: tuple[Array]) -> Any:
    return log1p(*primals), tangents[0] / (1 + primals[0])


# Under `jit`, a shape is traced once, however many derivatives are taken of its callers.
@jax.jit
def _stirling_derivatives(x: Array) -> Derivatives:
    # Small arguments are raised, by Γ(x + 1) = x Γ(x), to where the series is accurate.
    is_small = x < _STIRLING_FROM
    small = jnp.where(is_small, x, 1.0)
    raised = small + _STIRLING_FROM
    up = 1 / jnp.where(is_small, raised, x)
    log_growth = log(raised / small)
    # The factors (small + k) for k from 1 to 7 pair off around the middle one.
    middle = small + 4
    square = middle * middle
    product, first_derivative, second_derivative = (polynomial(each, square) for each in _PAIRED)
    first, second = first_derivative / (middle * product), second_derivative / product
    down, powers = 1 / small, log(up**7 * middle * product)
    recurrence = (
        (small + 0.5) * log_growth - powers - _STIRLING_FROM,
        log_growth - (up + down) / 2 - first,
        up - down + (up * up + down * down) / 2 + first * first - second,
    )
    value, gradient, hessian = (
        polynomial(series, up * up) * up ** (order + 1) + jnp.where(is_small, extra, 0.0)
        for order, (series, extra) in enumerate(zip(STIRLING, recurrence, strict=True))
    )
    return Derivatives(stored_apart(value), gradient[None], hessian[None, None])


def stirling_error(x: Array) -> Array:
    """log Γ(x) less Stirling's (x - ½) log x - x + ½ log 2π; differences of it do not cancel."""
    return with_known_derivatives(_stirling_derivatives, (x,))


def log_rising(base: Array, count: ArrayLike) -> Array:
    """log(Γ(base + count) / (Γ(base) base^count)), which tends to zero as the base grows."""
    return (
        (base + count - 0.5) * jnp.log1p(count / base)
        - count
        + stirling_error(base + count)
        - stirling_error(base)
    )
