"""Each family's form for the rules that try its chance of going unobserved without a search."""

from collections.abc import Sequence
from functools import partial

import jax.numpy as jnp
import numpy as np
from scipy.special import gammaln

from jaxsel.models.outcomes.families import Family, Gamma, Lognormal, Positive, capped
from jaxsel.models.outcomes.links import Link
from jaxsel.numerics.derivatives import Derivatives
from jaxsel.numerics.quadrature.pending import where_wanted
from jaxsel.numerics.quadrature.response import (
    MOST_COUNTS,
    TAIL_DEPTH,
    Bulk,
    has_few_counts,
    log_mean_on_line,
    log_sum_of_counts,
)
from jaxsel.numerics.special import log1p, log_rising
from jaxsel.numerics.types import Array, ArrayLike

# A density narrower than this share of y is lost in its rounding.
NARROWEST = 1e-12
# The gamma's upper tail, exp(-exp(log y)), is no smoother than this however small its shape.
_WIDEST_GAMMA = 1.5
_LOG_FACTORIALS = gammaln(np.arange(MOST_COUNTS) + 1.0)


def log_unobserved_directly(
    family: Family,
    response_link: Link,
    arguments: Sequence[Array],
    wanted: Array,
    refine: ArrayLike,
) -> Array:
    """From the response's intercept and slope and the family's parameters; NaN where it fails."""
    intercept, slope, eta, *auxiliary = arguments
    centre, scale = family.bulk(eta, *auxiliary)
    if family.support == "count":
        # log P(y) is a term in y and alpha, plus y times a tilt, less the log of their total.
        log_alpha = -capped(-auxiliary[0]) if auxiliary else jnp.zeros(())
        log_spread = log1p(jnp.exp(eta + log_alpha)) if auxiliary else 0.0
        log_total = log_spread * jnp.exp(-log_alpha) if auxiliary else jnp.exp(eta)
        tilted = intercept, slope, log_alpha, jnp.broadcast_to(eta - log_spread, wanted.shape)
        rule = partial(_of_counts, bool(auxiliary), response_link)
        return (
            where_wanted(rule, wanted & has_few_counts(centre, scale), tilted, refine) - log_total
        )
    # The location, and a Student's scale, move into the response. One parameter is left.
    if isinstance(family, Positive):
        line, wanted = (intercept, slope * jnp.exp(eta)), wanted & (scale > NARROWEST)
    else:
        line = intercept + slope * eta, slope * scale
        wanted &= scale > NARROWEST * jnp.abs(centre)
    rule = partial(_on_line, family, response_link)
    return where_wanted(rule, wanted, (*line, auxiliary[-1]), refine)


def _on_line(
    family: Family, response_link: Link, a: Array, b: Array, parameter: Array, refine: Array
) -> Derivatives:
    def log_density(x: Array, varied: Array) -> Array:
        zero = jnp.zeros(())
        if isinstance(family, Positive):
            return family.log_density_of_log(x, zero, varied)
        return family.log_density(x, zero, zero, varied)

    bulk, in_logs = _bulk(family, jnp.exp(capped(parameter))), isinstance(family, Positive)
    weight = response_link.complement
    return log_mean_on_line(log_density, bulk, in_logs, weight, (a, b, parameter), refine)


def _bulk(family: Family, size: Array) -> Bulk:
    """`size` is a lognormal's sigma, a gamma's shape or a Student's degrees of freedom."""
    if isinstance(family, Lognormal):
        reach = size * (2 * TAIL_DEPTH) ** 0.5
        return Bulk(-reach, reach, 2 * size)
    if isinstance(family, Gamma):
        # Chernoff's bound on each tail.
        reach = TAIL_DEPTH / size + jnp.sqrt(2 * TAIL_DEPTH / size)
        return Bulk(-reach, jnp.log1p(reach), jnp.minimum(2 / jnp.sqrt(size), _WIDEST_GAMMA))
    reach = jnp.sqrt(size * jnp.expm1(2 * TAIL_DEPTH / size))
    return Bulk(-reach, reach, jnp.minimum(jnp.sqrt(size), 2.0))


def _of_counts(is_dispersed: bool, response_link: Link, *inputs: Array) -> Derivatives:
    # The sum is exact but for its tail, so there is no finer rule.
    *arguments, _ = inputs
    alpha, rate = jnp.exp(arguments[2]) * is_dispersed, jnp.exp(arguments[3])

    def log_base(y: Array, log_alpha: Array) -> Array:
        log_factorial = jnp.asarray(_LOG_FACTORIALS)[y.astype(int)]
        return (log_rising(jnp.exp(-log_alpha), y) if is_dispersed else 0.0) - log_factorial

    def largest_ratio(y: Array) -> Array:
        return rate * jnp.maximum((1 + alpha * y) / (1 + y), alpha)

    log_total = -jnp.log1p(-alpha * rate) / alpha if is_dispersed else rate
    return log_sum_of_counts(
        log_base, largest_ratio, log_total, response_link.complement, arguments
    )
