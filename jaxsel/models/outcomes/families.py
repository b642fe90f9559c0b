"""Distributions of an outcome, given a predictor `eta` and the logs of auxiliary parameters."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar, Literal, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from jaxsel.errors import DataError, check_choice
from jaxsel.models.outcomes.links import LINKS, Link
from jaxsel.models.parameters import POSITIVE, Parameter
from jaxsel.numerics import random, threefry
from jaxsel.numerics.derivatives import (
    Derivatives,
    difference_of,
    scalar_derivatives,
    stored,
    with_known_derivatives,
)
from jaxsel.numerics.matrices import block_diag
from jaxsel.numerics.special import LOG_ROOT_TWO_PI, log, log1p, log_rising, stirling_error
from jaxsel.numerics.types import Array

FamilyName: TypeAlias = Literal[
    "gaussian",
    "binomial",
    "poisson",
    "negative_binomial",
    "lognormal",
    "gamma",
    "student_t",
    "ordinal",
]
Support: TypeAlias = Literal["real", "positive", "count", "binary", "ordinal"]
Start: TypeAlias = tuple[float, tuple[float, ...]]

# Past exp(this), a shape, df or 1/alpha is at its limit to rounding, and its powers could overflow.
_LOG_LIMIT = 100.0


@dataclass(frozen=True)
class Family(ABC):
    """A distribution with its link."""

    link: Link

    name: ClassVar[str]
    # The first is the default.
    links: ClassVar[tuple[str, ...]]
    auxiliary: ClassVar[tuple[str, ...]] = ()
    support: ClassVar[Support]
    # Whether the first auxiliary parameter scales the residuals, of y or of its log.
    has_scale: ClassVar[bool] = False
    separable: ClassVar[bool] = False
    # Inside every family's support, so it can stand in for a missing outcome.
    safe_value: ClassVar[float] = 1.0

    @property
    def concave(self) -> bool:
        """Whether a regression has a single maximum."""
        return True

    @property
    def is_continuous(self) -> bool:
        return self.support in ("real", "positive")

    @property
    def is_least_squares(self) -> bool:
        """Whether a regression is one of y, or of its log, with normal errors."""
        return self.auxiliary == ("sigma",) and self.link.name == "identity"

    @property
    def linear_mean(self) -> bool:
        """Whether the mean is `eta` itself."""
        return self.link.name == "identity" and self.support == "real"

    @property
    def mean_bounds(self) -> tuple[float, float]:
        return -math.inf if self.linear_mean else 0.0, 1.0 if self.support == "binary" else math.inf

    @property
    def sample_average(self) -> Callable[[Array, Array, Array], Array] | None:
        """A sampler `(key, count, eta)` of the mean of `count` outcomes, if that is sufficient."""
        return None

    def parameters(
        self, names: list[str], to_natural: np.ndarray
    ) -> tuple[list[Parameter], np.ndarray]:
        """Those of a predictor and the family's own, and their linear forms in the coefficients."""
        own = [Parameter(name, POSITIVE, "dispersion") for name in self.auxiliary]
        return [*map(Parameter, names), *own], block_diag(to_natural, np.eye(len(own)))

    @abstractmethod
    def log_density(self, y: Array, eta: Array, *auxiliary: Array) -> Array:
        """The log density or probability of y, with all its constants."""

    def quick_log_density(self, y: Array, eta: Array, *auxiliary: Array) -> Array:
        """The same, for callers that take two derivatives at most, and none in y."""
        return self.log_density(y, eta, *auxiliary)

    def pooled_log_density(self, y: Array, eta: Array) -> Array:
        """The mean log probability of 0/1 outcomes whose average is y."""
        event, none = (self.link.log_probability(eta, side) for side in (True, False))
        return y * event + (1 - y) * jnp.where(y < 1, none, 0.0)

    def mean(self, eta: Array, *auxiliary: Array) -> Array:
        return self.link.inverse(eta)

    def bulk(self, eta: Array, *auxiliary: Array) -> tuple[Array, Array]:
        """A rough centre and width of y, or of log y for a positive family."""
        return self.link.inverse(eta), jnp.exp(auxiliary[0])

    @abstractmethod
    def sample(self, key: Array, eta: Array, *auxiliary: Array) -> Array:
        """One outcome, as a float, for each element of `eta`."""

    def check(self, y: Array, column: str) -> None:
        """Refuse observed outcomes that the family cannot produce."""
        y = np.asarray(y, float)
        self._refuse(y, ~np.isfinite(y), column, "finite", "Correct them or set them to missing.")
        if self.support == "positive":
            advice = "For counts use 'poisson' or 'negative_binomial'; else 'gaussian' may suit."
            self._refuse(y, y <= 0, column, "above zero", advice)
        elif self.support == "count":
            advice = "For a rate, give the count and put the log of the exposure in offset=."
            self._refuse(y, (y < 0) | (y != np.floor(y)), column, "whole numbers from 0 up", advice)
        elif self.support == "binary":
            advice = "Recode it; for counts of events, name the column of totals in trials=."
            self._refuse(y, (y != 0) & (y != 1), column, "0 or 1", advice)

    def _refuse(self, y: Array, bad: Array, column: str, need: str, advice: str) -> None:
        if count := int(bad.sum()):
            shown = ", ".join(f"{value:.10g}" for value in np.unique(y[bad])[:4])
            raise DataError(
                f"The values of {column!r} must be {need} for family={self.name!r}, but "
                f"{count} {'is' if count == 1 else 'are'} not, such as {shown}. {advice}"
            )

    def working(self, y: Array, weights: Array) -> Array:
        """A finite link-scale version of y, whose least-squares fit is a start for `eta`."""
        if self.link.name == "identity":
            return np.asarray(y, float)
        # The lift keeps zeros finite, and tiny values from ruling the fit.
        return np.log(np.maximum(y, 0) + 0.1 * (_average(np.abs(y), weights) or 1.0))

    def start(self, y: Array, eta: Array, weights: Array) -> Start:
        """The size of a moderate change in `eta`, and the logs of starting auxiliary parameters."""
        return 1.0, ()


def _average(values: Array, weights: Array) -> float:
    return float(np.dot(values, weights) / (np.sum(weights) or 1.0))


def _spread(y: Array, fitted: Array, weights: Array) -> float:
    """The residuals' root mean square, or the size of y if the fit is exact."""
    size = math.sqrt(_average(y**2, weights))
    spread = math.sqrt(_average((y - fitted) ** 2, weights))
    return spread if spread > 1e-14 * size else size or 1.0


def _ratio_to_mean(y: Array, eta: Array, weights: Array) -> tuple[Array, Array]:
    """y over its mean, and that mean, after correcting the level of a rough log-linear fit."""
    mean = np.exp(eta) * (_average(y, weights) / (_average(np.exp(eta), weights) or 1.0) or 1.0)
    return y / mean, mean


def _log_normal_density(y: Array, mean: Array, log_sigma: Array) -> Array:
    return -0.5 * ((y - mean) * jnp.exp(-log_sigma)) ** 2 - (log_sigma + LOG_ROOT_TWO_PI)


def capped(log_size: Array) -> Array:
    return jnp.where(log_size > _LOG_LIMIT, _LOG_LIMIT, log_size)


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
        unit = sigma if self.linear_mean else sigma / max(_average(mean, weights), sigma)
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
        ratio, _ = _ratio_to_mean(y, eta, weights)
        gap = _average(ratio - 1 - np.log(ratio), weights)
        # The usual approximate root of log(shape) - digamma(shape) = gap.
        shape = (3 - gap + math.sqrt((gap - 3) ** 2 + 24 * gap)) / (12 * gap) if gap > 1e-14 else 1
        return min(shape**-0.5, 1.0), (math.log(shape),)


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
        risk = (_average(y, weights) * total + 0.5) / (total + 1)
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
        _, mean = _ratio_to_mean(y, eta, weights)
        square = _average(mean**2, weights) or 1.0
        alpha = _average((y - mean) ** 2 - mean, weights) / square
        # The likelihood is flat in log alpha near zero, so start where the variance feels it.
        return 1.0, (math.log(min(max(alpha, 0.1 / (1 + math.sqrt(square))), 20.0)),)


_FAMILIES: dict[str, type[Family]] = {
    kind.name: kind
    for kind in (Gaussian, Binomial, Poisson, NegativeBinomial, Lognormal, Gamma, StudentT)
}


def get_family(name: str, link: str | None = None) -> Family:
    """The family of that name, with its default link unless another is named."""
    check_choice("family", name, _FAMILIES)
    kind = _FAMILIES[name]
    link = kind.links[0] if link is None else link
    check_choice("link", link, kind.links)
    return kind(LINKS[link])
