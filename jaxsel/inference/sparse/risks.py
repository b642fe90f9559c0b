"""Scales on which two risks differ, and the maximum likelihood with that difference held fixed.

Everything is NumPy, and broadcasts over tables and values of the difference.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from scipy.special import expit, log_ndtr, logit, ndtr, ndtri, xlog1py, xlogy

from jaxsel.models.scales import LOG_CEILING
from jaxsel.numerics.special import LOG_ROOT_TWO_PI
from jaxsel.numerics.types import TINY

Values: TypeAlias = np.ndarray | float
Pair: TypeAlias = tuple[Values, Values]
Map: TypeAlias = Callable[[Any], Any]

# On the probit and complementary log-log scales, a risk is 0 or 1 to rounding beyond this.
_LINK_REACH = 30.0
# The log-likelihood is then within rounding of its maximum.
_LAST_STEP = 1e-7
_MOST_STEPS = 100


class RiskScale(NamedTuple):
    """A difference is `forward` of the second risk, less that of the first.

    Attributes:
        reach: A difference this large is at the edge of its range.
        fit: The two risks, from the events, the trials and the difference.
    """

    forward: Map
    inverse: Map
    reach: float
    fit: Callable[[Pair, Pair, Values], Pair]


def _fit_difference(events: Pair, trials: Pair, d: Values) -> Pair:
    """The middle root of Miettinen and Nurminen's cubic."""
    (y0, y1), (n0, n1) = events, trials
    total = n0 + n1
    if np.mean(y0 + y1) > total / 2:
        q0, q1 = _fit_difference((n0 - y0, n1 - y1), trials, -d)
        return 1 - q0, 1 - q1
    pooled = (y0 + y1) / total
    third = ((1 + n0 / total) * d - 1 - pooled) / 3
    linear = (n0 * d - total - 2 * y0) * d / total + pooled
    constant = y0 * (d * (1 - d) / total)
    square = np.maximum(third * third - linear / 3, 0.0)
    radius = np.sqrt(square)
    cosine = (third * (linear / 2 - third * third) - constant / 2) / (radius * square + TINY)
    largest = 2 * radius * np.cos(np.arccos(np.clip(cosine, -1, 1)) / 3) - third
    # With rare events the other two roots are close, and only deflation keeps their digits.
    product = -constant / largest
    half_sum = (linear - product) / (2 * largest)
    outer = np.abs(half_sum) + np.sqrt(np.maximum(half_sum * half_sum - product, 0.0))
    p0 = np.where(half_sum > 0, outer, -product / (outer + TINY))
    p0 = np.fmin(np.fmax(p0, np.maximum(-d, 0)), np.minimum(1 - d, 1))
    return p0, np.minimum(p0 + d, 1)


def _fit_ratio(events: Pair, trials: Pair, d: Values) -> Pair:
    (y0, y1), (n0, n1), ratio = events, trials, np.exp(d)
    first, second = n0 + y1, ratio * (n1 + y0)
    root = np.sqrt((first - second) ** 2 + 4 * ratio * (n0 - y0) * (n1 - y1))
    p0 = 2 * (y0 + y1) / (first + second + root)
    return np.minimum(p0, 1), np.minimum(ratio * p0, 1)


def _fit_odds_ratio(events: Pair, trials: Pair, d: Values) -> Pair:
    m = events[0] + events[1]

    def risk(own: Values, other: Values, ratio: Values) -> Values:
        linear = own + m + ratio * (other - m)
        cross = own * other + m * (own + other - m)
        root = np.sqrt((own - m) ** 2 + (ratio * (other - m)) ** 2 + 2 * ratio * cross)
        outer = np.abs(linear) + root
        return np.minimum(np.where(linear > 0, 2 * m / outer, outer / (2 * own * (ratio - 1))), 1)

    return risk(*trials, np.exp(d)), risk(*trials[::-1], np.exp(-d))


def _probit_derivatives(y: Values, n: Values, eta: Values) -> Pair:
    """A binomial's score and information in its predictor."""
    event, none = (np.exp(-(eta**2) / 2 - LOG_ROOT_TWO_PI - log_ndtr(x)) for x in (eta, -eta))
    return y * event - (n - y) * none, y * event * (event + eta) + (n - y) * none * (none - eta)


def _cloglog_derivatives(y: Values, n: Values, eta: Values) -> Pair:
    rate = np.exp(eta)
    event = rate / np.expm1(rate)
    return y * event - (n - y) * rate, y * event * (event + rate - 1) + (n - y) * rate


def _cloglog(risk: Values) -> Values:
    return np.log(-np.log1p(-risk))


def _inverse_cloglog(eta: Values) -> Values:
    return -np.expm1(-np.exp(eta))


def _fit_link(
    link: tuple[Map, Map], derivatives: Callable[..., Pair], events: Pair, trials: Pair, d: Values
) -> Pair:
    """Newton's method in the first predictor, within a bracket."""
    (y0, y1), (n0, n1), (forward, inverse) = events, trials, link
    pooled = (y0 + y1) / (n0 + n1)
    # The pooled risk is the answer where it is 0 or 1, and otherwise a start.
    is_done = (pooled == 0) | (pooled == 1)
    eta = forward(np.where(is_done, 0.5, pooled)) - d * n1 / (n0 + n1)
    low, high = np.array(-2 * _LINK_REACH), np.array(2 * _LINK_REACH)
    for _ in range(_MOST_STEPS):
        first, second = derivatives(y0, n0, eta), derivatives(y1, n1, eta + d)
        score, information = first[0] + second[0], first[1] + second[1]
        step = np.where(is_done | (score == 0), 0.0, score / information)
        low, high = np.where(score > 0, eta, low), np.where(score < 0, eta, high)
        eta = np.where((low <= eta + step) & (eta + step <= high), eta + step, (low + high) / 2)
        if not (np.abs(step) > _LAST_STEP).any():
            break
    return np.where(is_done, pooled, inverse(eta)), np.where(is_done, pooled, inverse(eta + d))


def _link_scale(link: tuple[Map, Map], derivatives: Callable[..., Pair]) -> RiskScale:
    return RiskScale(*link, _LINK_REACH, partial(_fit_link, link, derivatives))


# By the name of the link that each is.
RISK_SCALES = {
    "identity": RiskScale(np.positive, np.positive, 1.0, _fit_difference),
    "log": RiskScale(np.log, np.exp, LOG_CEILING, _fit_ratio),
    "logit": RiskScale(logit, expit, LOG_CEILING, _fit_odds_ratio),
    "probit": _link_scale((ndtri, ndtr), _probit_derivatives),
    "cloglog": _link_scale((_cloglog, _inverse_cloglog), _cloglog_derivatives),
}


def deviance(y: Values, n: Values, risk: Values) -> Values:
    """Of one binomial count."""
    share = y / n
    fitted = xlogy(y, risk) + xlog1py(n - y, -risk)
    return 2 * (xlogy(y, share) + xlog1py(n - y, -share) - fitted)


class TwoRisks(NamedTuple):
    """A table of two groups. Its methods take values of the difference."""

    events: Pair
    trials: Pair
    scale: RiskScale

    @property
    def estimate(self) -> float:
        """NaN for a ratio of nothing to nothing."""
        first, second = self.scale.forward(np.array(self.events) / np.array(self.trials))
        return float(second - first)

    def swapped(self) -> "TwoRisks":
        """The table whose difference is the negative of this one's."""
        return TwoRisks(self.events[::-1], self.trials[::-1], self.scale)

    def risks(self, d: Values) -> Pair:
        return self.scale.fit(self.events, self.trials, d)

    def _signed(self, term: Callable[..., Values], d: Values) -> np.ndarray:
        (y0, y1), (n0, n1), (p0, p1) = self.events, self.trials, self.risks(d)
        square = np.maximum(term(y0, n0, p0) + term(y1, n1, p1), 0.0)
        return np.asarray(np.copysign(np.sqrt(square), (y1 / n1 - p1) - (y0 / n0 - p0)))

    def root(self, d: Values) -> np.ndarray:
        """The signed root of the likelihood-ratio statistic: positive below the estimate."""
        return self._signed(deviance, d)

    def score(self, d: Values) -> np.ndarray:
        """Miettinen and Nurminen's statistic: the root of Pearson's, with N - 1 for N."""

        def pearson(y: Values, n: Values, risk: Values) -> Values:
            return (y - n * risk) ** 2 / (n * risk * (1 - risk) + TINY)

        return self._signed(pearson, d) * np.sqrt(1 - 1 / sum(self.trials))
