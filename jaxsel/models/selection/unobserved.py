"""What a row with a missing outcome adds to the likelihood of a selection model."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp

from jaxsel.models.outcomes.families import Binomial, Family, Gaussian
from jaxsel.models.outcomes.links import Link
from jaxsel.models.outcomes.ordinal import Ordinal
from jaxsel.models.selection.integrals import Rules, log_integral, mean_if_unobserved
from jaxsel.numerics.quadrature.logistic_normal import log_logistic_normal
from jaxsel.numerics.special import expit, log_expit, log_ndtr
from jaxsel.numerics.types import Array, ArrayLike


def log_unobserved(
    family: Family,
    response_link: Link,
    eta: Array,
    auxiliary: Sequence[Array],
    intercept: Array,
    slope: Array,
    refine: ArrayLike = 0,
    wanted: ArrayLike = True,
    rules: Rules = "all",
    are_few: bool = False,
) -> Array:
    """log P(not observed), where P(observed | y) is the inverse link of intercept + slope * y.

    A row that is not `wanted` may be skipped, and is then zero. One that none of the `rules`
    can serve is NaN. If the wanted rows `are_few`, the rules suit that.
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
    wanted = jnp.broadcast_to(wanted, rows)
    found = log_integral(family, response_link, arguments, wanted, refine, rules, are_few)
    return jnp.where(wanted, found, 0.0)


def needs_rules(family: Family) -> bool:
    return not isinstance(family, Gaussian | Binomial | Ordinal)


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
    arguments = [jnp.asarray(each, float) for each in (intercept, slope, eta, *auxiliary)]
    return mean_if_unobserved(family, response_link, arguments, refine)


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
