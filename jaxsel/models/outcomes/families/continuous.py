"""Families on the real line, and on its positive half."""

import math
from abc import abstractmethod

import jax.numpy as jnp
import numpy as np

from jaxsel.models.outcomes.families.base import Family, Start, capped, ratio_to_mean, weighted_mean
from jaxsel.numerics import random, threefry
from jaxsel.numerics.special import LOG_ROOT_TWO_PI, log, log1p, log_rising, stirling_error
from jaxsel.numerics.types import Array


def _spread(y: Array, fitted: Array, weights: Array) -> float:
    """The residuals' root mean square, or the size of y if the fit is exact."""
    size = math.sqrt(weighted_mean(y**2, weights))
    spread = math.sqrt(weighted_mean((y - fitted) ** 2, weights))
    return spread if spread > 1e-14 * size else size or 1.0


def _log_normal_density(y: Array, mean: Array, log_sigma: Array) -> Array:
    return -0.5 * ((y - mean) * jnp.exp(-log_sigma)) ** 2 - (log_sigma + LOG_ROOT_TWO_PI)


class Gaussian(Family):
    name = "gaussian"
    links = ("identity", "log")
    auxiliary = ("sigma",)
    support = "real"
    has_scale = True

    @property
    def concave(self) -> bool:
        return self.linear_mean

    def log_density(self, y: Array, eta: Array, *auxiliary: Array) -> Array:
        return _log_normal_density(y, self.mean(eta), *auxiliary)

    def sample(self, key: Array, eta: Array, *auxiliary: Array) -> Array:
        return self.mean(eta) + jnp.exp(auxiliary[0]) * threefry.normal(key, jnp.shape(eta))

    def start(self, y: Array, eta: Array, weights: Array) -> Start:
        mean = eta if self.linear_mean else np.exp(eta)
        sigma = _spread(y, mean, weights)
        unit = sigma if self.linear_mean else sigma / max(weighted_mean(mean, weights), sigma)
        return unit, (math.log(sigma),)


class StudentT(Family):
    name = "student_t"
    links = ("identity",)
    auxiliary = ("sigma", "df")
    support = "real"
    has_scale = True

    @property
    def concave(self) -> bool:
        return False

    def log_density(self, y: Array, eta: Array, *auxiliary: Array) -> Array:
        log_sigma, log_df = auxiliary[0], capped(auxiliary[1])
        df = jnp.exp(log_df)
        constant = log_rising(df / 2, 0.5) - log_sigma - LOG_ROOT_TWO_PI
        return constant - (df + 1) / 2 * log1p((y - eta) ** 2 * jnp.exp(-2 * log_sigma - log_df))

    def sample(self, key: Array, eta: Array, *auxiliary: Array) -> Array:
        # Bailey's (1994) polar method, which needs no rejection in this form.
        df = jnp.exp(capped(auxiliary[1]))
        radial, angular = threefry.uniform(key, (2, *jnp.shape(eta)))
        radius = jnp.sqrt(df * jnp.expm1(-2 / df * jnp.log1p(-radial)))
        return eta + jnp.exp(auxiliary[0]) * radius * jnp.cos(math.pi * angular)

    def start(self, y: Array, eta: Array, weights: Array) -> Start:
        sigma = _spread(y, eta, weights)
        if np.sum(weights) > 0:
            # Outliers rule the mean square. With 5 df, the quartiles are 1.45 scales apart.
            low, high = np.quantile(y - eta, [0.25, 0.75], weights=weights, method="inverted_cdf")
            sigma = float(high - low) / 1.45 if high - low > 1e-9 * sigma else sigma
        return sigma, (math.log(sigma), math.log(5.0))


class Positive(Family):
    """A family defined through log y, which stays finite where y itself underflows."""

    support = "positive"

    @abstractmethod
    def log_density_of_log(self, log_y: Array, eta: Array, *auxiliary: Array) -> Array:
        """The log density of log y."""

    def log_density(self, y: Array, eta: Array, *auxiliary: Array) -> Array:
        log_y = log(y)
        return self.log_density_of_log(log_y, eta, *auxiliary) - log_y


class Lognormal(Positive):
    name = "lognormal"
    links = ("identity",)
    auxiliary = ("sigma",)
    has_scale = True

    def log_density_of_log(self, log_y: Array, eta: Array, *auxiliary: Array) -> Array:
        return _log_normal_density(log_y, eta, *auxiliary)

    def mean(self, eta: Array, *auxiliary: Array) -> Array:
        return jnp.exp(eta + jnp.exp(2 * auxiliary[0]) / 2)

    def sample(self, key: Array, eta: Array, *auxiliary: Array) -> Array:
        return jnp.exp(Gaussian(self.link).sample(key, eta, *auxiliary))

    def working(self, y: Array, weights: Array) -> Array:
        return np.log(y)

    def start(self, y: Array, eta: Array, weights: Array) -> Start:
        return Gaussian(self.link).start(np.log(y), eta, weights)


class Gamma(Positive):
    name = "gamma"
    links = ("log",)
    auxiliary = ("shape",)

    def log_density_of_log(self, log_y: Array, eta: Array, *auxiliary: Array) -> Array:
        log_shape, log_ratio = capped(auxiliary[0]), log_y - eta
        shape = jnp.exp(log_shape)
        constant = 0.5 * log_shape - LOG_ROOT_TWO_PI - stirling_error(shape)
        return constant + shape * (log_ratio - jnp.expm1(log_ratio))

    def bulk(self, eta: Array, *auxiliary: Array) -> tuple[Array, Array]:
        return eta, jnp.exp(-0.5 * capped(auxiliary[0]))

    def sample(self, key: Array, eta: Array, *auxiliary: Array) -> Array:
        ratio = random.gamma(key, jnp.exp(capped(auxiliary[0])), jnp.shape(eta))
        return jnp.maximum(jnp.exp(eta) * ratio, np.finfo(float).tiny)

    def start(self, y: Array, eta: Array, weights: Array) -> Start:
        ratio, _ = ratio_to_mean(y, eta, weights)
        gap = weighted_mean(ratio - 1 - np.log(ratio), weights)
        # The usual approximate root of log(shape) - digamma(shape) = gap.
        shape = (3 - gap + math.sqrt((gap - 3) ** 2 + 24 * gap)) / (12 * gap) if gap > 1e-14 else 1
        return min(shape**-0.5, 1.0), (math.log(shape),)
