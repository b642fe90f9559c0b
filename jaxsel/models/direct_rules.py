"""Each family's form for the rules that try its chance of going unobserved without a search."""

from collections.abc import Sequence
from functools import partial

import jax.numpy as jnp

from jaxsel.models.families import Family, Gamma, Lognormal, Positive, capped
from jaxsel.models.links import Link
from jaxsel.numerics.derivatives import Derivatives
from jaxsel.numerics.quadrature.pending import where_wanted
from jaxsel.numerics.quadrature.response import (
    TAIL_DEPTH,
    Bulk,
    has_few_counts,
    log_mean_of_counts,
    log_mean_on_line,
)
from jaxsel.numerics.special import log_rising
from jaxsel.numerics.types import Array, ArrayLike

# A density narrower than this share of y is lost in its rounding.
NARROWEST = 1e-12
# The gamma's upper tail, exp(-exp(log y)), is no smoother than this however small its shape.
_WIDEST_GAMMA = 1.5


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
        rule = partial(_of_counts, response_link)
        return where_wanted(rule, wanted & has_few_counts(centre, scale), arguments, refine)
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


def _of_counts(response_link: Link, *inputs: Array) -> Derivatives:
    def log_mass(y: Array, eta: Array, *auxiliary: Array) -> Array:
        """Its logarithms are of y or of a row, never of both. It cancels for large counts."""
        log_factorial = log_rising(jnp.ones(()), y)
        if not auxiliary:
            return y * eta - jnp.exp(eta) - log_factorial
        size = jnp.exp(capped(-auxiliary[0]))
        log_spread = jnp.log1p(jnp.exp(eta) / size)
        return (log_rising(size, y) - log_factorial) + y * eta - (y + size) * log_spread

    def largest_ratio(y: Array, eta: Array, *auxiliary: Array) -> Array:
        mean, alpha = jnp.exp(eta), jnp.exp(auxiliary[0]) if auxiliary else 0.0
        return mean / (1 + alpha * mean) * jnp.maximum((1 + alpha * y) / (1 + y), alpha)

    # The sum is exact but for its tail, so there is no finer rule.
    return log_mean_of_counts(log_mass, largest_ratio, response_link.complement, inputs[:-1])
