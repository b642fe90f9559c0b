"""The tails and means of one row's distribution: in closed form if known, or else integrated."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxsel.models.outcomes import tails
from jaxsel.models.outcomes.families import get_family
from jaxsel.models.outcomes.tails import Split
from jaxsel.models.user.expectation import log_expectation
from jaxsel.models.user.support import log_density, read_support, rough_domain
from jaxsel.numerics.types import Array

# An integrand that is zero everywhere would look like a failure, so no weight is below this.
_LEAST_WEIGHT = 1e-150
# A cut this many spreads from an outcome's centre has too little mass near it to be a landmark.
_FAR = 50.0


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


def has_cdf(outcome: Any) -> bool:
    """One that is inherited from above the class's `log_prob` is of another distribution."""
    for members in (getattr(outcome, "__dict__", {}), *map(vars, type(outcome).__mro__)):
        if "cdf" in members or "log_prob" in members:
            return "cdf" in members
    return False


def cdf(outcome: Any, cut: Array) -> Array:
    """numpyro's formulas hold only inside the support, which may differ between rows."""
    value = outcome.cdf(cut)
    if getattr(outcome, "support", None) is not None:
        _, low, high = read_support(outcome.support)
        value = value if low is None else jnp.where(cut < low, 0.0, value)
        value = value if high is None else jnp.where(cut >= high, 1.0, value)
    return value


def _bulk(outcome: Any) -> tuple[Array, Array]:
    """A rough centre and spread, with no derivatives."""
    support, domain = read_support(outcome.support), rough_domain(outcome)
    centre, log_jacobian = support.locate(domain.centre)
    spread = domain.scale * (1.0 if support.discrete else jnp.exp(log_jacobian))
    return jax.lax.stop_gradient((centre, spread))


class _AboutCut:
    """A continuous outcome as a variable x that is zero at the cut, and has no density there.

    The adaptive rule has an edge at zero, so a jump at the cut costs it no accuracy and no steps.
    """

    support, mean, variance = "real", 0.0, 1.0

    def __init__(self, outcome: Any, cut: Array) -> None:
        self._outcome, self._support = outcome, read_support(outcome.support)
        centre, self._scale = rough_domain(outcome)[:2]
        place = self._support.domain(cut, jnp.ones(())).centre
        # A cut outside this row's support has no place.
        self._origin = jnp.where(jnp.abs(place - centre) < _FAR * self._scale, place, centre)

    def locate(self, x: Array) -> tuple[Array, Any]:
        return self._support.locate(self._origin + self._scale * (x * jnp.abs(x)))

    def log_prob(self, x: Array) -> Array:
        y, log_jacobian = self.locate(x)
        return log_density(self._outcome, y) + log_jacobian + jnp.log(2 * jnp.abs(x) * self._scale)


def _expected(outcome: Any, cut: Array, function: Callable[[Array], Array]) -> Array:
    """The mean of a function that is never negative, and is smooth except at the cut."""

    def log_weight(y: Array) -> Array:
        weight = function(y)
        return jnp.where(weight < _LEAST_WEIGHT, np.log(_LEAST_WEIGHT), jnp.log(weight))

    if read_support(outcome.support).discrete:
        return jnp.exp(log_expectation(outcome, log_weight))
    about = _AboutCut(outcome, cut)
    return jnp.exp(log_expectation(about, lambda x: log_weight(about.locate(x)[0])))


def integrated_tail(outcome: Any, cut: Array, upper: bool) -> Array:
    cut = jax.lax.stop_gradient(cut)
    return _expected(outcome, cut, lambda y: jnp.where(y > cut, float(upper), float(not upper)))


def _signed_mean(
    variable: Any,
    value: Callable[[Array], Array],
    log_weight: Callable[[Array], Array],
    centre: Array,
    spread: Array,
) -> Array:
    """The weighted mean of a `value` of either sign, which has roughly this centre and spread."""

    # A signed deviation is the difference of two positive terms: z = sinh(asinh(z)).
    def log_moment(sign: Array) -> Array:
        def tilted(x: Array) -> Array:
            angle = jnp.arcsinh((value(x) - centre) / spread)
            return log_weight(x) + jnp.where(sign == 0, 0.0, jnp.where(sign > 0, angle, -angle))

        return log_expectation(variable, tilted)

    total, rising, falling = jax.vmap(log_moment)(np.array([0, 1, -1]))
    return centre + spread * (jnp.exp(rising - total) - jnp.exp(falling - total)) / 2


def integrated_restricted_mean(outcome: Any, cap: Array) -> Array:
    cap = jax.lax.stop_gradient(cap)
    if (low := read_support(outcome.support).low) is not None:
        least = jnp.minimum(low, cap)
        return least + _expected(outcome, cap, lambda y: jnp.minimum(y, cap) - least)
    about, (centre, spread) = _AboutCut(outcome, cap), _bulk(outcome)

    def capped(x: Array) -> Array:
        return jnp.minimum(about.locate(x)[0], cap)

    return _signed_mean(about, capped, jnp.zeros_like, jnp.minimum(centre, cap), spread)


def integrated_mean(outcome: Any, log_weight: Callable[[Array], Array]) -> Array:
    """E[Y w(Y)] / E[w(Y)]."""
    return _signed_mean(outcome, jnp.positive, log_weight, *_bulk(outcome))
