"""The chance of going unobserved, for the families in which it is an integral or an endless sum.

Each row goes to the first of these rules that vouches for it:

    continuous outcomes   one grid for all rows, a grid for each, the adaptive rule
    counts                panels for all rows, the adaptive rule
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Literal, TypeAlias

import jax
import jax.numpy as jnp

from jaxsel.models.outcomes.families import Family, Gamma, Lognormal, Positive, capped
from jaxsel.models.outcomes.links import Link
from jaxsel.numerics.derivatives import (
    Derivatives,
    elementwise_derivatives,
    pairwise_derivatives,
    with_known_derivatives,
)
from jaxsel.numerics.quadrature import adaptive
from jaxsel.numerics.quadrature.pending import Rule, where_wanted
from jaxsel.numerics.quadrature.response import line
from jaxsel.numerics.quadrature.response.counts import Counts, over_counts
from jaxsel.numerics.special import log1p
from jaxsel.numerics.types import Array, ArrayLike

# The first rule alone, those that need no search, or all.
Rules: TypeAlias = Literal["quickest", "direct", "all"]
_LAST_RULE = {"quickest": 1, "direct": -1, "all": None}

# Rows that a CPU takes together: many if they share their nodes, and otherwise about as many as a
# small trial has missing.
_SHARING_ROWS, _SEPARATE_ROWS = 64, 16
# Up to this many rows gain too little from a shared grid to repay compiling it.
FEW_ROWS = 32
# A density narrower than this share of y is lost in its rounding.
_NARROWEST = 1e-12
# The gamma's upper tail, exp(-exp(log y)), is no smoother than this however small its shape.
_WIDEST_GAMMA = 1.5
# Keeps y and its square finite at the farthest nodes.
_LARGEST_LOG = 300.0
# A count whose log mean is outside these would spoil the panels of the other rows.
_USUAL_LOG_MEANS = -100.0, 20.0


def log_integral(
    family: Family,
    response_link: Link,
    arguments: Sequence[Array],
    wanted: Array,
    refine: ArrayLike,
    chosen: Rules,
    are_few: bool,
) -> Array:
    """From the response's intercept and slope and the family's parameters; NaN where it fails."""
    if family.support == "count":
        at_once = FEW_ROWS if are_few else _SHARING_ROWS
        rules = [Rule(partial(_over_counts, family, response_link), at_once, _has_usual_mean)]
    else:
        arguments, is_resolved = _standardised(family, *arguments)
        wanted &= is_resolved
        integrand = line.Integrand(
            lambda x, parameter: _log_density(family, x, *_standard(family, parameter)),
            partial(_bulk, family),
            isinstance(family, Positive),
            response_link.complement,
        )
        rules = [Rule(partial(line.on_own_grids, integrand), _SEPARATE_ROWS)]
        if not are_few:
            is_gentle = partial(line.has_gentle_turn, integrand)
            rules.insert(0, Rule(partial(line.on_shared_grid, integrand), _SHARING_ROWS, is_gentle))
    rules.append(Rule(partial(_adaptively, family, response_link), _SEPARATE_ROWS))
    # The rules count their rows by the intercept's.
    arguments = [jnp.broadcast_to(arguments[0], wanted.shape), *arguments[1:]]
    return where_wanted(rules[: _LAST_RULE[chosen]], wanted, arguments, refine)


def mean_if_unobserved(
    family: Family, response_link: Link, arguments: Sequence[Array], refine: ArrayLike
) -> Array:
    """From the same arguments, by the adaptive rule; NaN where a heavy tail leaves it undefined."""

    def log_factors(x: Array, parameters: Sequence[Array]) -> list[Array]:
        if family.support != "real":
            return [x if isinstance(family, Positive) else jnp.log(x)]
        # A signed deviation is the difference of two positive terms: z = sinh(asinh(z)).
        centre, scale = family.bulk(*parameters)
        angle = jnp.arcsinh((x - centre) / scale)
        return [angle, -angle]

    integrands = _log_integrands(family, response_link, log_factors)
    logs = adaptive.log_integrals(integrands, arguments, _domain(family, *arguments), refine=refine)
    means, (centre, scale) = jnp.exp(logs[1:] - logs[0]), family.bulk(*arguments[2:])
    return centre + scale * (means[0] - means[1]) / 2 if family.support == "real" else means[0]


def _standardised(
    family: Family, intercept: Array, slope: Array, eta: Array, *auxiliary: Array
) -> tuple[list[Array], Array]:
    """The location, and a Student's scale, move into the response. One parameter is left."""
    centre, scale = family.bulk(eta, *auxiliary)
    if isinstance(family, Positive):
        return [intercept, slope * jnp.exp(eta), auxiliary[-1]], scale > _NARROWEST
    is_resolved = scale > _NARROWEST * jnp.abs(centre)
    return [intercept + slope * eta, slope * scale, auxiliary[-1]], is_resolved


def _standard(family: Family, parameter: Array) -> list[Array]:
    """All of a family's parameters, from the one that `_standardised` leaves."""
    return [*(jnp.zeros(()) for _ in family.auxiliary), parameter]


def _log_density(family: Family, x: Array, *parameters: Array) -> Array:
    """That of log y for a positive family."""
    if isinstance(family, Positive):
        return family.log_density_of_log(x, *parameters)
    return family.quick_log_density(x, *parameters)


def _bulk(family: Family, parameter: Array, depth: ArrayLike) -> line.Bulk:
    size = jnp.exp(capped(parameter))  # sigma, the shape or the degrees of freedom
    if isinstance(family, Lognormal):
        reach: Array = size * jnp.sqrt(2 * depth)
        return line.Bulk(-reach, reach, 2 * size)
    if isinstance(family, Gamma):
        # Chernoff's bound on each tail.
        reach = depth / size + jnp.sqrt(2 * depth / size)
        return line.Bulk(-reach, jnp.log1p(reach), jnp.minimum(2 / jnp.sqrt(size), _WIDEST_GAMMA))
    reach = jnp.sqrt(size * jnp.expm1(2 * depth / size))
    return line.Bulk(-reach, reach, jnp.minimum(jnp.sqrt(size), 2.0))


def _has_usual_mean(intercept: Array, slope: Array, eta: Array, *auxiliary: Array) -> Array:
    is_finite = jnp.isfinite(intercept + slope + sum(auxiliary))
    return is_finite & (eta > _USUAL_LOG_MEANS[0]) & (eta < _USUAL_LOG_MEANS[1])


def _over_counts(family: Family, response_link: Link, *inputs: Array) -> Derivatives:
    """Each row's distribution is a tilt of that with the least mean, whose terms they share."""
    *arguments, refine = inputs
    least = arguments[2].min()
    base_mean = jnp.exp(least)

    def log_base(y: Array, log_alpha: Array) -> Array:
        return family.quick_log_density(y, least, *[log_alpha][: len(family.auxiliary)])

    def tilted(a: Array, b: Array, log_alpha: Array, tilt: Array, *held: Array) -> Derivatives:
        counts = Counts(log_base, *held)
        return over_counts(counts, response_link.complement, a, b, log_alpha, tilt, refine)

    def log_sum(a: Array, b: Array, eta: Array, *auxiliary: Array) -> Array:
        excess, mean = jnp.expm1(eta - least), jnp.exp(eta)
        if auxiliary:
            log_alpha = -capped(-auxiliary[0])
            alpha = jnp.exp(log_alpha)
            tilt = log1p(excess / (1 + alpha * mean))
            log_total = log1p(excess * (alpha * base_mean / (1 + alpha * base_mean))) / alpha
        else:
            log_alpha = alpha = jnp.zeros(())
            tilt, log_total = eta - least, excess * base_mean
        held = jax.lax.stop_gradient((log_total, mean, alpha))
        found = with_known_derivatives(tilted, (a, b, log_alpha, tilt), *held)
        return found - (log_total - held[0])

    found = elementwise_derivatives(log_sum, arguments)
    return Derivatives(found.value, *(jnp.where(jnp.isnan(found.value), 0.0, x) for x in found[1:]))


def _adaptively(family: Family, response_link: Link, *inputs: Array) -> Derivatives:
    *arguments, refine = inputs
    integrands = _log_integrands(family, response_link, lambda *_: [])

    def whole(own: Sequence[Array]) -> Sequence[Array]:
        return own if family.support == "count" else [*own[:2], *_standard(family, own[2])]

    found = adaptive.adaptive_derivatives(
        pairwise_derivatives,
        lambda x, varied, constants: integrands(x, whole(varied), constants),
        *arguments,
        _domain(family, *whole(arguments)),
        (),
        refine,
    )
    return Derivatives(*(part[..., 0, :] for part in found))


def _log_integrands(
    family: Family,
    response_link: Link,
    log_factors: Callable[[Array, Sequence[Array]], list[Array]],
) -> adaptive.LogIntegrands:
    """That of P(not observed), and then the same with each factor in it."""

    def log_integrands(x: Array, varied: Sequence[Array], _: object) -> Array:
        intercept, slope, *parameters = varied
        y = jnp.exp(jnp.minimum(x, _LARGEST_LOG)) if isinstance(family, Positive) else x
        joint = _log_density(family, x, *parameters)
        joint += response_link.log_probability(intercept + slope * y, False)
        return jnp.stack([joint, *(joint + factor for factor in log_factors(x, parameters))])

    return log_integrands


def _domain(family: Family, intercept: Array, slope: Array, *parameters: Array) -> adaptive.Domain:
    # Where the response turns, a long tail can hold a second peak.
    centre, scale, turn = jnp.broadcast_arrays(*family.bulk(*parameters), -intercept / slope)
    if family.support == "count":
        return adaptive.Counts(centre, scale)
    if isinstance(family, Positive):
        scale, turn = jnp.where(scale > _NARROWEST, scale, jnp.nan), jnp.log(turn)
    return adaptive.RealLine(centre, scale, turn)
