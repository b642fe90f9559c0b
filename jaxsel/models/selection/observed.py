"""The measures of a model for who is observed: the response rate, and the mean if observed."""

from dataclasses import dataclass, replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from scipy.linalg import block_diag

from jaxsel.models.means import Means, Measure, Measures, linear_map
from jaxsel.models.measures import HEAVY_TAILS, range_of
from jaxsel.models.outcomes.families import Binomial, Family, Gaussian
from jaxsel.models.outcomes.links import Link
from jaxsel.models.outcomes.regression import Outcome
from jaxsel.models.parameters import UNIT
from jaxsel.models.rowwise import OrthonormalDesign
from jaxsel.models.selection.unobserved import log_unobserved, unobserved_mean
from jaxsel.numerics.blocks import Block
from jaxsel.numerics.derivatives import elementwise_derivatives, with_known_derivatives
from jaxsel.numerics.predictors import Predictors
from jaxsel.numerics.quadrature.logistic_normal import logistic_as_mixture
from jaxsel.numerics.special import LOG_ROOT_TWO_PI, log_ndtr, scaled_ndtr
from jaxsel.numerics.types import Array

_SCALES, _SHARES = logistic_as_mixture()


def _inverse_mills(x: Array) -> Array:
    return jnp.exp(-0.5 * x * x - LOG_ROOT_TWO_PI - log_ndtr(x))


def _probit_normal_slope(m: Array, s: Array) -> Array:
    """The derivative in m of log E[Φ(m + s Z)]."""
    rate = jax.lax.rsqrt(1 + s * s)
    return rate * _inverse_mills(m * rate)


def _mixture_slope(m: Array, s: Array) -> Array:
    rate = jax.lax.rsqrt(_SCALES[:, None] ** 2 + s * s)
    # Keeps the terms from underflowing.
    shift = jax.lax.stop_gradient(0.5 * (jnp.minimum(m, 0.0) * rate[-1]) ** 2)
    density = jnp.exp(shift - 0.5 * (m * rate) ** 2 - LOG_ROOT_TWO_PI)
    return (_SHARES @ (density * rate)) / (_SHARES @ scaled_ndtr(m * rate, shift))


def _logistic_normal_slope(m: Array, s: Array) -> Array:
    """The same for expit. Differentiating the integral would leave it only one more derivative."""
    # An exact reflection keeps m out of the lower tail, where the mixture is too light.
    reflect = m < -s * s / 2
    slope = with_known_derivatives(
        lambda *at: elementwise_derivatives(_mixture_slope, at),
        (jnp.where(reflect, -s * s - m, m), s),
    )
    return jnp.where(reflect, 1 - slope, slope)


# Both response links are symmetric, so to negate the predictor swaps the observed and the missing.


@dataclass(frozen=True)
class _ResponseRate:
    family: Family
    link: Link

    def log(self, predictors: Predictors, block: Block, complement: bool) -> Array:
        eta, *auxiliary, intercept, slope = predictors
        response = (intercept, slope) if complement else (-intercept, -slope)
        return log_unobserved(self.family, self.link, eta + block["offset"], auxiliary, *response)

    def __call__(self, predictors: Predictors, block: Block, complement: bool) -> Array:
        return jnp.exp(self.log(predictors, block, complement))


@dataclass(frozen=True)
class _ObservedMean:
    family: Family
    link: Link

    def __call__(self, predictors: Predictors, block: Block, complement: bool) -> Array:
        family, link = self.family, self.link
        eta, *auxiliary, intercept, slope = predictors
        eta = eta + block["offset"]
        if isinstance(family, Gaussian):
            # Stein's lemma: the shift in the mean is the variance times the score of the mean.
            mean, sigma = family.mean(eta), jnp.exp(auxiliary[0])
            score = _probit_normal_slope if link.name == "probit" else _logistic_normal_slope
            return mean + sigma**2 * slope * score(intercept + slope * mean, slope * sigma)
        if isinstance(family, Binomial):
            joint = family.link.log_probability(eta, not complement)
            joint += link.log_probability(intercept if complement else intercept + slope, True)
            return jnp.exp(joint - _ResponseRate(family, link).log(predictors, block, False))
        mean = unobserved_mean(family, link, eta, auxiliary, -intercept, -slope)
        return 1 - mean if complement else mean


def response_measure(observed_mean: Means, response_rate: Means, measure: Measure) -> Means:
    return response_rate if measure.kind == "response_rate" else observed_mean


def selection_measures(
    outcome: Outcome, response: OrthonormalDesign, link: Link, slopes: int, to_response: np.ndarray
) -> Measures:
    """`to_response` gives γ, for the orthonormal design, and each δ from the last coefficients."""
    family, by_level = outcome.family, slopes > 1
    factors = (outcome.design.to_natural, response.to_natural, np.eye(slopes))
    leading = np.eye(len(outcome.design.names) + len(family.auxiliary))
    rate = Means(
        widths=(*outcome.widths, len(response.names), slopes if by_level else 0),
        to_natural=factors[: 2 + by_level],
        bounds=UNIT,
        row=_ResponseRate(family, link),
        designs=("outcome", "response", "slopes")[: 2 + by_level],
        shared={"constants": block_diag(leading, to_response)},
        transform=linear_map,
        is_costly=not isinstance(family, Binomial),
    )
    mean = replace(
        rate,
        bounds=range_of(family).bounds,
        row=_ObservedMean(family, link),
        if_undefined=HEAVY_TAILS if "df" in family.auxiliary else "",
    )
    return partial(response_measure, mean, rate)
