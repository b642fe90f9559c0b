"""What a row with a missing outcome adds to the likelihood of a selection model."""

from collections.abc import Callable, Sequence
from functools import partial

import jax
import jax.numpy as jnp

from jaxsel.models.outcomes.families import Binomial, Family, Gaussian, Positive
from jaxsel.models.outcomes.links import Link
from jaxsel.models.outcomes.ordinal import Ordinal
from jaxsel.models.selection.direct_rules import NARROWEST, log_unobserved_directly
from jaxsel.numerics.derivatives import Derivatives, pairwise_derivatives
from jaxsel.numerics.quadrature.adaptive import (
    Counts,
    Domain,
    LogIntegrands,
    RealLine,
    adaptive_derivatives,
    log_integrals,
)
from jaxsel.numerics.quadrature.logistic_normal import log_logistic_normal
from jaxsel.numerics.quadrature.pending import where_wanted
from jaxsel.numerics.special import expit, log_expit, log_ndtr
from jaxsel.numerics.types import Array, ArrayLike

# Keeps y and its square finite at the farthest nodes.
_LARGEST_LOG = 300.0


def log_unobserved(
    family: Family,
    response_link: Link,
    eta: Array,
    auxiliary: Sequence[Array],
    intercept: Array,
    slope: Array,
    refine: ArrayLike = 0,
    wanted: ArrayLike = True,
    may_search: bool = True,
) -> Array:
    """log P(not observed), where P(observed | y) is the inverse link of intercept + slope * y.

    A row that is not `wanted` may be skipped, and is then zero. Unless it `may_search`, a row that
    needs the adaptive rule is NaN.
    """
    if isinstance(family, Gaussian):
        centre, spread = intercept + slope * family.mean(eta), slope * jnp.exp(auxiliary[0])
        if response_link.name == "probit":
            return log_ndtr(-centre * jax.lax.rsqrt(1 + spread * spread))
        return log_logistic_normal(centre, spread, refine)
    if isinstance(family, Binomial):
        zero, one = _binary_terms(family, response_link, eta, intercept, slope)
        return jnp.where(one > zero, one, zero) - log_expit(
            jnp.where(one > zero, one - zero, zero - one)
        )
    if isinstance(family, Ordinal):
        terms = _ordinal_terms(family, response_link, eta, auxiliary, intercept, slope)
        return jax.nn.logsumexp(terms, axis=0)
    arguments = [jnp.asarray(each, float) for each in (intercept, slope, eta, *auxiliary)]
    rows = jnp.broadcast_shapes(*(each.shape for each in arguments))
    arguments = [jnp.broadcast_to(each, rows) if each.ndim else each for each in arguments]
    # The rules count their rows by the intercept's.
    arguments[0], wanted = jnp.broadcast_to(arguments[0], rows), jnp.broadcast_to(wanted, rows)
    found = log_unobserved_directly(family, response_link, arguments, wanted, refine)
    if may_search:
        rule, failed = partial(_adaptively, family, response_link), wanted & jnp.isnan(found)
        found = jnp.where(failed, where_wanted(rule, failed, arguments, refine), found)
    return jnp.where(wanted, found, 0.0)


def can_need_search(family: Family) -> bool:
    return not isinstance(family, Gaussian | Binomial | Ordinal)


def _adaptively(family: Family, response_link: Link, *inputs: Array) -> Derivatives:
    *arguments, refine = inputs
    integrands = _log_integrands(family, response_link, lambda *_: [])
    domain = _domain(family, *arguments)
    found = adaptive_derivatives(pairwise_derivatives, integrands, *arguments, domain, (), refine)
    return Derivatives(*(part[..., 0, :] for part in found))


def unobserved_mean(
    family: Family,
    response_link: Link,
    eta: Array,
    auxiliary: Sequence[Array],
    intercept: Array,
    slope: Array,
    refine: ArrayLike = 0,
) -> Array:
    """E[y | not observed]; NaN where a heavy tail leaves it undefined."""
    if isinstance(family, Gaussian):
        # Stein's lemma: the shift in the mean is the variance times the score of the mean.
        def at(shift: Array) -> Array:
            moved = intercept + slope * shift
            return log_unobserved(family, response_link, eta, auxiliary, moved, slope, refine)

        return family.mean(eta) + jnp.exp(2 * auxiliary[0]) * jax.jvp(at, (0.0,), (1.0,))[1]
    if isinstance(family, Binomial):
        zero, one = _binary_terms(family, response_link, eta, intercept, slope)
        return expit(one - zero)
    if isinstance(family, Ordinal):
        terms = _ordinal_terms(family, response_link, eta, auxiliary, intercept, slope)
        return (family.each_score(eta) * jax.nn.softmax(terms, axis=0)).sum(0)
    unit = family.bulk(eta, *auxiliary)[1]

    def log_factors(x: Array, parameters: Sequence[Array]) -> list[Array]:
        if family.support != "real":
            return [x if isinstance(family, Positive) else jnp.log(x)]
        # A signed deviation is the difference of two positive terms: z = sinh(asinh(z)).
        centre, scale = family.bulk(*parameters)
        angle = jnp.arcsinh((x - centre) / scale)
        return [angle, -angle]

    arguments = [jnp.asarray(each, float) for each in (intercept, slope, eta, *auxiliary)]
    integrands = _log_integrands(family, response_link, log_factors)
    logs = log_integrals(integrands, arguments, _domain(family, *arguments), refine=refine)
    means = jnp.exp(logs[1:] - logs[0])
    return eta + unit * (means[0] - means[1]) / 2 if family.support == "real" else means[0]


def _binary_terms(
    family: Family, response_link: Link, eta: Array, intercept: Array, slope: Array
) -> list[Array]:
    return [
        family.link.log_probability(eta, event) + response_link.log_probability(predictor, False)
        for event, predictor in ((False, intercept), (True, intercept + slope))
    ]


def _ordinal_terms(
    family: Ordinal,
    response_link: Link,
    eta: Array,
    auxiliary: Sequence[Array],
    intercept: Array,
    slope: Array,
) -> Array:
    y = family.each_score(eta)
    missing = response_link.log_probability(intercept + slope * y, False)
    return family.log_density(y, eta, *auxiliary) + missing


def _log_integrands(
    family: Family,
    response_link: Link,
    log_factors: Callable[[Array, Sequence[Array]], list[Array]],
) -> LogIntegrands:
    """That of P(not observed), and then the same with each factor in it."""

    def log_integrands(x: Array, varied: Sequence[Array], _: object) -> Array:
        intercept, slope, *parameters = varied
        if isinstance(family, Positive):
            y: Array = jnp.exp(jnp.minimum(x, _LARGEST_LOG))
            log_density = family.log_density_of_log(x, *parameters)
        else:
            y, log_density = x, family.quick_log_density(x, *parameters)
        joint = log_density + response_link.log_probability(intercept + slope * y, False)
        return jnp.stack([joint, *(joint + factor for factor in log_factors(x, parameters))])

    return log_integrands


def _domain(family: Family, intercept: Array, slope: Array, *parameters: Array) -> Domain:
    # Where the response turns, a long tail can hold a second peak.
    centre, scale, turn = jnp.broadcast_arrays(*family.bulk(*parameters), -intercept / slope)
    if family.support == "count":
        return Counts(centre, scale)
    if isinstance(family, Positive):
        return RealLine(centre, jnp.where(scale > NARROWEST, scale, jnp.nan), jnp.log(turn))
    return RealLine(centre, scale, turn)
