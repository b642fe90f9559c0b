"""Each family's distribution, split at a threshold.

These have two forward derivatives in the predictor and the auxiliary parameters. The threshold of a
discrete family is a whole number.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxsel.models.outcomes.families import Family, capped
from jaxsel.models.outcomes.ordinal import Ordinal
from jaxsel.numerics.incomplete import Tail, beta_odds_tail, gamma_tail, t_tail
from jaxsel.numerics.special import LOG_ROOT_TWO_PI, as_floats, log_ndtr, ndtr
from jaxsel.numerics.types import Array

# This many standard deviations out, a normal tail is zero, and farther its square could overflow.
_FAR = 1e3


class Split(NamedTuple):
    """P(Y ≤ v) and P(Y > v), each with its relative accuracy, and E[Y; Y ≤ v]."""

    lower: Array
    upper: Array
    partial_mean: Array


def _standardised(v: Array, centre: Array, log_sigma: Array) -> Array:
    return jnp.clip((v - centre) * jnp.exp(-log_sigma), -_FAR, _FAR)


def _sides(tail: Tail) -> tuple[Array, Array]:
    return tail.probability(upper=False, log=False), tail.probability(upper=True, log=False)


def _gaussian(family: Family, v: Array, eta: Array, log_sigma: Array) -> Split:
    mean = family.mean(eta)
    z = _standardised(v, mean, log_sigma)
    shortfall = jnp.exp(log_sigma - z * z / 2 - LOG_ROOT_TWO_PI)
    return Split(ndtr(z), ndtr(-z), mean * ndtr(z) - shortfall)


def _lognormal(family: Family, v: Array, eta: Array, log_sigma: Array) -> Split:
    z, sigma = _standardised(jnp.log(v), eta, log_sigma), jnp.exp(log_sigma)
    return Split(ndtr(z), ndtr(-z), jnp.exp(eta + sigma * sigma / 2 + log_ndtr(z - sigma)))


def _binomial(family: Family, v: Array, eta: Array) -> Split:
    risk = family.mean(eta)
    lower = jnp.where(v < 1, family.link.complement(eta), 1.0)
    return Split(lower, jnp.where(v < 1, risk, 0.0), jnp.where(v < 1, 0.0, risk))


# For the rest, as for the normal, E[Y; Y ≤ v] is the mean times P(Y ≤ v), less a multiple of the
# density at v. So one continued fraction gives all three.


def _student_t(family: Family, v: Array, eta: Array, log_sigma: Array, log_df: Array) -> Split:
    df = jnp.exp(capped(log_df))
    lower, upper = _sides(t_tail(*as_floats((v - eta) * jnp.exp(-log_sigma), df)))
    density = jnp.exp(family.log_density(v, eta, log_sigma, log_df))
    multiple = (df * jnp.exp(2 * log_sigma) + (v - eta) ** 2) / jnp.where(df > 1, df - 1, jnp.nan)
    return Split(lower, upper, eta * lower - multiple * density)


def _gamma(family: Family, v: Array, eta: Array, log_shape: Array) -> Split:
    shape = jnp.exp(capped(log_shape))
    lower, upper = _sides(gamma_tail(*as_floats(v * shape * jnp.exp(-eta), shape)))
    density = jnp.exp(family.log_density(v, eta, log_shape))
    return Split(lower, upper, jnp.exp(eta) * (lower - v * density / shape))


def _poisson(family: Family, v: Array, eta: Array) -> Split:
    upper, lower = _sides(gamma_tail(*as_floats(jnp.exp(eta), v + 1)))
    return Split(lower, upper, jnp.exp(eta) * (lower - jnp.exp(family.log_density(v, eta))))


def _negative_binomial(family: Family, v: Array, eta: Array, log_alpha: Array) -> Split:
    size = jnp.exp(capped(-log_alpha))
    lower, upper = _sides(beta_odds_tail(*as_floats(size * jnp.exp(-eta), size, v + 1)))
    mass = jnp.exp(family.log_density(v, eta, log_alpha))
    return Split(lower, upper, jnp.exp(eta) * (lower - (1 + v / size) * mass))


def _ordinal(family: Ordinal, v: Array, eta: Array, *auxiliary: Array) -> Split:
    latent = family.latent(v, eta, *auxiliary)
    lower, upper = family.link.inverse(latent), family.link.complement(latent)
    return Split(lower, upper, family.restricted_mean(v, eta, *auxiliary) - v * upper)


def weibull(v: Array, scale: Array, shape: Array) -> Split:
    hazard, power = (v / scale) ** shape, 1 + 1 / shape
    share = gamma_tail(*as_floats(hazard, power)).probability(upper=False, log=True)
    partial_mean = scale * jnp.exp(jax.lax.lgamma(power) + share)
    return Split(-jnp.expm1(-hazard), jnp.exp(-hazard), partial_mean)


def exponential(v: Array, rate: Array) -> Split:
    lower, upper = -jnp.expm1(-rate * v), jnp.exp(-rate * v)
    return Split(lower, upper, lower / rate - v * upper)


_SPLITS: dict[str, Callable[..., Split]] = {
    "gaussian": _gaussian,
    "lognormal": _lognormal,
    "binomial": _binomial,
    "student_t": _student_t,
    "gamma": _gamma,
    "poisson": _poisson,
    "negative_binomial": _negative_binomial,
    "ordinal": _ordinal,
}


def has_continued_fraction(family: Family) -> bool:
    return _SPLITS[family.name] not in (_gaussian, _lognormal, _binomial, _ordinal)


def split(family: Family, v: Array, eta: Array, *auxiliary: Array) -> Split:
    return _SPLITS[family.name](family, v, eta, *auxiliary)
