"""What a row with a missing outcome adds to the likelihood of a selection model."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp

from jaxsel.models.families import Family
from jaxsel.models.links import Link
from jaxsel.numerics.jets import Array
from jaxsel.numerics.logistic_normal import log_logistic_normal
from jaxsel.numerics.special import log_expit, log_ndtr


def log_unobserved(
    family: Family,
    response_link: Link,
    eta: Array,
    extras: Sequence[Array],
    intercept: Array,
    slope: Array,
    refine: Array = 0,
) -> Array:
    """log P(not observed), where P(observed | y) is the inverse link of intercept + slope * y."""
    if family.name == "gaussian":
        centre, spread = intercept + slope * family.mean(eta), slope * jnp.exp(extras[0])
        if response_link.name == "probit":
            return log_ndtr(-centre * jax.lax.rsqrt(1 + spread * spread))
        return log_logistic_normal(centre, spread, refine)
    if family.name == "binomial":
        zero, one = (
            family.link.log_probability(eta, bool(y))
            + response_link.log_probability(intercept + slope * y, False)
            for y in (0, 1)
        )
        return jnp.where(one > zero, one, zero) - log_expit(
            jnp.where(one > zero, 1, -1) * (one - zero)
        )
    raise NotImplementedError(family.name)
