"""The gamma, beta and t distribution functions, from their continued fractions.

Each finds whichever tail its fraction gives quickly, which is never the far larger one, and so
keeps its relative accuracy. Call them through `tail_probability`, which adds reverse derivatives.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxsel.numerics.derivatives import Derivatives, elementwise_derivatives, with_known_derivatives
from jaxsel.numerics.special import LOG_ROOT_TWO_PI, as_floats, log_rising, stirling_error
from jaxsel.numerics.types import Array, ArrayLike

# Below rounding, since a term's second derivative can be a thousand times the term.
_TOLERANCE = 1e-17
# At the mean, the terms needed grow as the cube root of the shape. This many serve 1e12.
_MOST_TERMS = 100_000
# With more degrees of freedom, t is normal to within rounding, however far into a tail.
_NORMAL_DF = 1e30
# Above this a number's square overflows.
_LARGEST = 1e150


class Tail(NamedTuple):
    """The log of one tail's probability, and which tail that is."""

    log: Array
    is_upper: Array

    def probability(self, upper: bool, log: bool) -> Array:
        wanted, mass = self.is_upper == upper, jnp.exp(self.log)
        if log:
            return jnp.where(wanted, self.log, jnp.log1p(-mass))
        return jnp.where(wanted, mass, 1 - mass)

    def bounded(self, below: Array, above: Array, valid: Array) -> "Tail":
        """With no mass beyond the ends of the support, and NaN where a parameter is not valid."""
        log = jnp.where(below | above, -jnp.inf, self.log)
        return Tail(jnp.where(valid, log, jnp.nan), above | self.is_upper & ~below)


def _fraction(
    first: Array, shape: Array, terms: Callable[[Array], tuple[Array, Array, Array]]
) -> Array:
    """first + a₁ / (b₁ + a₂ / (b₂ + …)), by Steed's method, or NaN if it does not converge.

    `terms(m)` gives a factor, whether aₘ is that factor times (shape - m) or the factor alone,
    and bₘ. A whole shape ends the fraction but not its derivatives, so convergence is judged by
    a bound on the steps in which (shape - m) is never small.
    """

    def advance(state: tuple[Array, ...]) -> tuple[Array, ...]:
        m, total, step, ratio, bound = state
        factor, has_root, denominator = terms(m)
        gap = jnp.where(has_root, shape - m, 1.0)
        latest = 1 / (denominator + jnp.where(m > 1, factor * gap * ratio, 0.0))
        change = -factor * latest * ratio
        step = step * change * gap
        bound *= jax.lax.stop_gradient(jnp.abs(change) * jnp.maximum(jnp.abs(gap), 1.0))
        return m + 1, total + step, step, latest, bound

    def is_pending(state: tuple[Array, ...]) -> Array:
        return state[-1] > _TOLERANCE * jnp.abs(state[1])

    one = jnp.ones_like(first)
    start: tuple[Array, ...] = jnp.ones(()), first, one, -one, jnp.abs(first) + 1
    end = jax.lax.while_loop(lambda s: is_pending(s).any() & (s[0] < _MOST_TERMS), advance, start)
    return jnp.where(is_pending(end), jnp.nan, end[1])


def _log_ratio(ratio: Array, excess: Array) -> Array:
    """log(ratio), given ratio - 1 without its rounding error."""
    return jnp.where(jnp.abs(excess) < 0.5, jnp.log1p(excess), jnp.log(ratio))


def gamma_tail(x: Array, a: Array) -> Tail:
    """The upper tail is Legendre's fraction, and the lower is the beta's as b grows."""
    below, above, valid = x <= 0, x > _LARGEST, (a > 0) & (a < jnp.inf)
    x = jnp.where(below | above | ~valid, 0.5, x)
    is_upper, gap = x > a + 1, a - x

    def terms(m: Array) -> tuple[Array, Array, Array]:
        share = x / (a + 2 * m - 1)
        lower = m + m * share + (a + m) * (gap + 1 + 2 * m) / (a + 2 * m + 1)
        factor = jnp.where(is_upper, m, m * (a + m - 1) * share * share)
        return factor, is_upper, jnp.where(is_upper, 2 * m + 1 - gap, lower)

    fraction = _fraction(jnp.where(is_upper, 1 - gap, a * (gap + 1) / (a + 1)), a, terms)
    log_power = a * _log_ratio(x / a, -gap / a) + gap - stirling_error(a) - LOG_ROOT_TWO_PI
    return Tail(log_power + jnp.log(jnp.sqrt(a) / fraction), is_upper).bounded(below, above, valid)


def _beta_fraction(x: Array, y: Array, a: Array, b: Array) -> tuple[Array, Array]:
    """xᵃ yᵇ / B(a, b) over one tail, for y = 1 - x, and whether that is the upper tail.

    This form of the fraction (DiDonato and Morris 1992) does not cancel when a shape is large.
    """
    is_upper = x * (b + 1) > y * (a + 1)
    x, y, a, b = (jnp.where(is_upper, *pair) for pair in ((y, x), (x, y), (b, a), (a, b)))
    gap = a * y - b * x + 1

    def terms(m: Array) -> tuple[Array, Array, Array]:
        share = x / (a + 2 * m - 1)
        factor = m * (a + m - 1) * (a + b + m - 1) * share * share
        denominator = m + m * (b - m) * share + (a + m) * (gap + m * (1 + y)) / (a + 2 * m + 1)
        return factor, jnp.array(True), denominator

    return _fraction(a * gap / (a + 1), b, terms), is_upper


def beta_tail(x: Array, a: Array, b: Array) -> Tail:
    return _beta_tail(x, 1 - x, a, b)


def beta_odds_tail(odds: Array, a: Array, b: Array) -> Tail:
    """The same for x / (1 - x), which keeps the digits of an x that is near one."""
    y = 1 / (1 + odds)
    return _beta_tail(jnp.where(odds < 1, odds * y, 1 - y), y, a, b)


def _beta_tail(x: Array, y: Array, a: Array, b: Array) -> Tail:
    below, above, valid = x <= 0, y <= 0, (a > 0) & (b > 0) & (a + b < jnp.inf)
    x, y = (jnp.where(below | above | ~valid, 0.5, each) for each in (x, y))
    total = a + b
    fraction, is_upper = _beta_fraction(x, y, a, b)
    gap = a * y - b * x
    log_power = a * _log_ratio(x * total / a, -gap / a) + b * _log_ratio(y * total / b, gap / b)
    errors = stirling_error(jnp.stack([total, a, b]))
    log_power += errors[0] - errors[1] - errors[2] - LOG_ROOT_TWO_PI
    log_tail = log_power + jnp.log(jnp.sqrt(a * b / total) / fraction)
    return Tail(log_tail, is_upper).bounded(below, above, valid)


def t_tail(t: Array, df: Array) -> Tail:
    below, above, valid = t < -_LARGEST, t > _LARGEST, df > 0
    t = jnp.where(below | above | ~valid, 0.0, t)
    df = jnp.where(df > _NORMAL_DF, _NORMAL_DF, df)
    a, total = df / 2, df + t * t
    fraction, is_central = _beta_fraction(df / total, t * t / total, a, jnp.full_like(a, 0.5))
    log_power = log_rising(a, 0.5) - a * jnp.log1p(t * t / df)
    # The mass between 0 and t keeps its factor of t outside any root or log, so is smooth at 0.
    factor = t * jnp.sqrt(a / total) / (2 * math.sqrt(math.pi) * fraction)
    central = jnp.log(0.5 + factor * jnp.exp(log_power))
    log_tail = jnp.where(is_central, central, log_power + jnp.log(jnp.abs(factor)))
    return Tail(log_tail, ~is_central & (t > 0)).bounded(below, above, valid)


@partial(jax.jit, static_argnums=(0, 1, 2))
def _derivatives(tail: Callable[..., Tail], upper: bool, log: bool, *at: Array) -> Derivatives:
    return elementwise_derivatives(lambda *varied: tail(*varied).probability(upper, log), at)


def tail_probability(
    tail: Callable[..., Tail], *arguments: ArrayLike, upper: bool = False, log: bool = False
) -> Array:
    """Either tail of `tail(*arguments)`, or its log, with two derivatives in either mode."""
    return with_known_derivatives(partial(_derivatives, tail, upper, log), as_floats(*arguments))
