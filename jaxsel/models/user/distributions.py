"""The tails and means of one row's distribution: in closed form if known, or else integrated."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxsel.models import tails
from jaxsel.models.families import get_family
from jaxsel.models.tails import Split
from jaxsel.models.user.expectation import log_expectation
from jaxsel.models.user.support import Support, log_density, read_support, rough_domain
from jaxsel.numerics.types import Array

# An integrand that is zero everywhere would look like a failure, so no weight is below e to this.
_LEAST_LOG_WEIGHT = -600.0
# A density below e to this is negligible, though its derivatives may overflow.
_LEAST_LOG_DENSITY = -700.0


def _family(name: str, v: Array, eta: Array, *auxiliary: Array) -> Split:
    return tails.split(get_family(name), v, eta, *map(jnp.log, auxiliary))


def _gamma(d: Any, v: Array) -> Split:
    return _family("gamma", v, jnp.log(d.mean), d.concentration)


def _negative_binomial(d: Any, v: Array) -> Split:
    return _family("negative_binomial", v, jnp.log(d.mean), 1 / d.concentration)


def _categorical(d: Any, v: Array) -> Split:
    scores = np.arange(d.probs.shape[-1])
    below, above = (jnp.where(side, d.probs, 0.0) for side in (scores <= v, scores > v))
    return Split(below.sum(), above.sum(), below @ scores)


# By the name of numpyro's class. Several have a `cdf` that cannot be differentiated twice.
_CLOSED_FORMS: dict[str, Callable[[Any, Array], Split]] = {
    "Normal": lambda d, v: _family("gaussian", v, d.loc, d.scale),
    "LogNormal": lambda d, v: _family("lognormal", v, d.loc, d.scale),
    "StudentT": lambda d, v: _family("student_t", v, d.loc, d.scale, d.df),
    "Poisson": lambda d, v: _family("poisson", v, jnp.log(d.rate)),
    "Exponential": lambda d, v: tails.exponential(v, d.rate),
    "Weibull": lambda d, v: tails.weibull(v, d.scale, d.concentration),
    **dict.fromkeys(("Gamma", "Chi2"), _gamma),
    **dict.fromkeys(("GammaPoisson", "NegativeBinomial2"), _negative_binomial),
    **dict.fromkeys(("CategoricalProbs", "CategoricalLogits", "OrderedLogistic"), _categorical),
}
_CENSORED = {f"{side}CensoredDistribution" for side in ("Left", "Right", "Interval")}


def _numpyro_name(distribution: Any) -> str:
    """Empty for a user's class, even one that inherits from numpyro's: it may differ."""
    kind = type(distribution)
    return kind.__name__ if kind.__module__.startswith("numpyro.") else ""


def full_data(distribution: Any) -> Any:
    """The distribution of the outcome before any of it is missing or censored."""
    if _numpyro_name(distribution) in _CENSORED:
        return full_data(distribution.base_dist)
    inner = getattr(distribution, "outcome", None)
    return full_data(inner) if hasattr(inner, "log_prob") else distribution


def stated_mean(distribution: Any) -> Array:
    """Raises AttributeError or NotImplementedError if there is none."""
    outcome = full_data(distribution)
    # numpyro gives categories no mean. They score 0, 1, and so on.
    if _CLOSED_FORMS.get(_numpyro_name(outcome)) is _categorical:
        return _categorical(outcome, np.array(np.inf)).partial_mean
    return (distribution if _has_own_mean(distribution) else outcome).mean


def _has_own_mean(distribution: Any) -> bool:
    return not _numpyro_name(distribution) and hasattr(distribution, "mean")


def has_closed_form(outcome: Any) -> bool:
    return _numpyro_name(outcome) in _CLOSED_FORMS


def closed_form(outcome: Any, cut: Array) -> Split:
    return _CLOSED_FORMS[_numpyro_name(outcome)](outcome, cut)


def _bulk(outcome: Any) -> tuple[Array, Array]:
    """A rough centre and spread, with no derivatives."""
    support, domain = read_support(outcome.support), rough_domain(outcome)
    centre, log_jacobian = support.locate(domain.centre)
    spread = domain.scale * (1.0 if support.discrete else jnp.exp(log_jacobian))
    return jax.lax.stop_gradient((centre, spread))


class _Folded:
    """The two sides of a continuous outcome's cut, each spread over the real line and added.

    A function that jumps or bends at the cut is smooth on each side, and so is cheap to integrate.
    """

    support, mean, variance = "real", 0.0, 1.0

    def __init__(self, outcome: Any, cut: Array) -> None:
        self._outcome, (_, low, high) = outcome, read_support(outcome.support)
        cut, (centre, spread) = jnp.clip(cut, low, high), _bulk(outcome)
        self._sides = []
        for side in (Support(False, low, cut), Support(False, cut, high)):
            start = -jnp.inf if side.low is None else side.low
            end = jnp.inf if side.high is None else side.high
            width = jnp.minimum(spread, (end - start) / 2)
            inside = jnp.clip(centre, start + width / 2, end - width / 2)
            self._sides.append((side, jax.lax.stop_gradient(side.domain(inside, width))))

    def _terms(self, x: Array) -> list[tuple[Array, Array]]:
        terms = []
        for side, domain in self._sides:
            y, log_jacobian = side.locate(domain.centre + domain.scale * x)
            log = log_density(self._outcome, y) + log_jacobian + jnp.log(domain.scale)
            counts = (log > _LEAST_LOG_DENSITY) & (log < jnp.inf)
            terms.append((y, jnp.where(counts, log, -jnp.inf)))
        return terms

    def log_prob(self, x: Array) -> Array:
        return jnp.logaddexp(*(log for _, log in self._terms(x)))

    def average(self, x: Array, below: Callable[[Array], Array], above: Array) -> Array:
        (y, lower), (_, upper) = self._terms(x)
        total = jnp.logaddexp(lower, upper)
        first = jnp.where(lower > -jnp.inf, jnp.exp(lower - total) * below(y), 0.0)
        return first + jnp.exp(upper - total) * above


def _floored_log(weight: Array) -> Array:
    is_least = weight < np.exp(_LEAST_LOG_WEIGHT / 2)
    return jnp.where(is_least, _LEAST_LOG_WEIGHT, jnp.log(weight))


def _expected(outcome: Any, cut: Array, below: Callable[[Array], Array], above: Any) -> Array:
    """The mean of `below(Y)` up to the cut and of `above` beyond it. Neither is negative."""
    if read_support(outcome.support).discrete:
        log = log_expectation(outcome, lambda y: _floored_log(jnp.where(y <= cut, below(y), above)))
    else:
        folded = _Folded(outcome, cut)
        log = log_expectation(folded, lambda x: _floored_log(folded.average(x, below, above)))
    return jnp.exp(log)


def integrated_tail(outcome: Any, cut: Array, upper: bool) -> Array:
    return _expected(outcome, cut, jnp.zeros_like if upper else jnp.ones_like, float(upper))


def integrated_restricted_mean(outcome: Any, cut: Array, cap: Array) -> Array:
    if (low := read_support(outcome.support).low) is None:
        return cap - _expected(outcome, cut, lambda y: cap - y, 0.0)
    least = jnp.minimum(low, cap)
    return least + _expected(outcome, cut, lambda y: y - least, cap - least)


def integrated_mean(outcome: Any, log_weight: Callable[[Array], Array]) -> Array:
    """E[Y w(Y)] / E[w(Y)]."""
    centre, spread = _bulk(outcome)

    # A signed deviation is the difference of two positive terms: z = sinh(asinh(z)).
    def log_moment(sign: Array) -> Array:
        def tilted(y: Array) -> Array:
            angle = jnp.arcsinh((y - centre) / spread)
            return log_weight(y) + jnp.where(sign == 0, 0.0, jnp.where(sign > 0, angle, -angle))

        return log_expectation(outcome, tilted)

    total, rising, falling = jax.vmap(log_moment)(np.array([0, 1, -1]))
    return centre + spread * (jnp.exp(rising - total) - jnp.exp(falling - total)) / 2
