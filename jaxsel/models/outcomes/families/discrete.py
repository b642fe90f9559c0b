"""Families of binary outcomes and of counts."""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from jaxsel.models.outcomes.families.base import Family, Start, capped, ratio_to_mean, weighted_mean
from jaxsel.models.outcomes.families.continuous import Gamma
from jaxsel.numerics import random, threefry
from jaxsel.numerics.derivatives import (
    Derivatives,
    difference_of,
    scalar_derivatives,
    stored,
    with_known_derivatives,
)
from jaxsel.numerics.special import LOG_ROOT_TWO_PI, log, log1p, stirling_error
from jaxsel.numerics.types import Array


class Binomial(Family):
    name = "binomial"
    links = ("logit", "probit", "cloglog")
    support = "binary"
    separable = True

    @property
    def sample_average(self) -> Callable[[Array, Array, Array], Array]:
        return self._sample_proportion

    def _sample_proportion(self, key: Array, count: Array, eta: Array) -> Array:
        return random.binomial(key, count, self.mean(eta)) / jnp.maximum(count, 1)

    def log_density(self, y: Array, eta: Array, *auxiliary: Array) -> Array:
        return self.link.log_probability(eta, y > 0.5)

    def sample(self, key: Array, eta: Array, *auxiliary: Array) -> Array:
        return (threefry.uniform(key, jnp.shape(eta)) < self.mean(eta)).astype(float)

    def working(self, y: Array, weights: Array) -> Array:
        # One scoring step from the overall risk, damped when events or their absence are rare.
        total = float(np.sum(weights))
        risk = (weighted_mean(y, weights) * total + 0.5) / (total + 1)
        low, high = self.link.forward(np.array([0.9 * risk, 0.9 * risk + 0.1]))
        return self.link.forward(risk) + (y - risk) * (high - low) / 0.1


def _log_poisson(y: Array, eta: Array) -> Array:
    """Loader's (2000) form, in which the terms that grow with y have already cancelled."""
    positive = jnp.where(y > 0, y, 1.0)
    log_y = log(positive)
    log_ratio = eta - log_y
    excess, mean = stored((jnp.expm1(log_ratio), jnp.exp(eta)))
    at_peak = -0.5 * log_y - LOG_ROOT_TWO_PI - stirling_error(positive)
    return jnp.where(y > 0, at_peak + y * (log_ratio - excess), -mean)


class Poisson(Family):
    name = "poisson"
    links = ("log",)
    support = "count"
    separable = True

    def log_density(self, y: Array, eta: Array, *auxiliary: Array) -> Array:
        return _log_poisson(y, eta)

    def bulk(self, eta: Array, *auxiliary: Array) -> tuple[Array, Array]:
        return jnp.exp(eta), jnp.exp(eta / 2)

    def sample(self, key: Array, eta: Array, *auxiliary: Array) -> Array:
        return random.poisson(key, jnp.exp(eta))


def _mixing_terms(y: Array, mean: Array, size: Array) -> tuple[Array, Array]:
    """A negative binomial's log((size + y) / (size + mean)), and that ratio less one."""
    # Through whichever ratio is above one.
    sign = jnp.where(y > mean, 1.0, -1.0)
    log_ratio = sign * log1p(sign * (y - mean) / (size + jnp.where(y > mean, mean, y)))
    return log_ratio, (y - mean) / (size + mean)


def _log_negative_binomial(eta: Array, log_size: Array, y: Array) -> Array:
    size = jnp.exp(log_size)
    log_ratio, residual = _mixing_terms(y, jnp.exp(eta), size)
    stirling = stirling_error(size + y) - stirling_error(size) - 0.5 * log1p(y / size)
    return _log_poisson(y, eta + log_ratio) + size * (log_ratio - residual) + stirling


@jax.jit
def _negative_binomial_derivatives(eta: Array, log_size: Array, y: Array) -> Derivatives:
    size, mean = jnp.exp(log_size), jnp.exp(eta)
    log_ratio, residual = _mixing_terms(y, mean, size)
    stirling = difference_of(*(scalar_derivatives(stirling_error, x) for x in (size + y, size)))
    of_y, of_mean, rest = y / (size + y), mean / (size + mean), size / (size + y)
    by_size = size * (log_ratio - residual + stirling.gradient) + 0.5 * of_y
    cross = size * residual * of_mean
    twice_by_size = size * residual**2 * rest + size**2 * stirling.hessian - 0.5 * of_y * (1 + rest)
    twice_by_eta = -of_mean * (size + y) * (size / (size + mean))
    hessian = jnp.array([[twice_by_eta, cross], [cross, by_size + twice_by_size]])
    value = _log_negative_binomial(eta, log_size, y)
    return Derivatives(value, jnp.stack([size * residual, by_size]), hessian)


class NegativeBinomial(Family):
    name = "negative_binomial"
    links = ("log",)
    auxiliary = ("alpha",)
    support = "count"
    separable = True

    def log_density(self, y: Array, eta: Array, *auxiliary: Array) -> Array:
        return _log_negative_binomial(eta, capped(-auxiliary[0]), y)

    def quick_log_density(self, y: Array, eta: Array, *auxiliary: Array) -> Array:
        arguments = eta, capped(-auxiliary[0])
        return with_known_derivatives(_negative_binomial_derivatives, arguments, y)

    def bulk(self, eta: Array, *auxiliary: Array) -> tuple[Array, Array]:
        mean = jnp.exp(eta)
        return mean, jnp.sqrt(mean + jnp.exp(auxiliary[0]) * mean**2)

    def sample(self, key: Array, eta: Array, *auxiliary: Array) -> Array:
        for_rate, for_count = jax.random.split(key)
        rate = Gamma(self.link).sample(for_rate, eta, -auxiliary[0])
        return random.poisson(for_count, rate)

    def start(self, y: Array, eta: Array, weights: Array) -> Start:
        _, mean = ratio_to_mean(y, eta, weights)
        square = weighted_mean(mean**2, weights) or 1.0
        alpha = weighted_mean((y - mean) ** 2 - mean, weights) / square
        # The likelihood is flat in log alpha near zero, so start where the variance feels it.
        return 1.0, (math.log(min(max(alpha, 0.1 / (1 + math.sqrt(square))), 20.0)),)
