"""Where a user's outcome lies, and roughly where its mass is, for integrals over it."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxsel.errors import DataError, check_choice
from jaxsel.numerics.quadrature.adaptive import Counts, Domain, RealLine
from jaxsel.numerics.special import expit, log_expit
from jaxsel.numerics.types import Array, ArrayLike

ONE_ROW = "Selected describes one row: build it inside a function of one row, and jax.vmap that."


class Support(NamedTuple):
    """Where an outcome lies, and its map from the real line or the counts. None is unbounded."""

    discrete: bool
    low: ArrayLike | None = None
    high: ArrayLike | None = None

    def locate(self, x: Array) -> tuple[Array, ArrayLike]:
        """The outcome at `x` and the log of the Jacobian, which is -inf outside the support."""
        if self.discrete:
            y = x + jnp.asarray(self.low)
            if self.high is None:
                return y, 0.0
            return jnp.minimum(y, self.high), jnp.where(y > self.high, -jnp.inf, 0.0)
        if self.low is None:
            return (x, 0.0) if self.high is None else (self.high - jnp.exp(x), x)
        if self.high is None:
            return self.low + jnp.exp(x), x
        width = jnp.subtract(self.high, self.low)
        return self.low + width * expit(x), jnp.log(width) + 2 * log_expit(x) - x

    def domain(self, centre: Array, spread: Array) -> Domain:
        """The domain of `x` for an outcome with roughly this centre and spread."""
        if self.discrete:
            return Counts(centre - jnp.asarray(self.low), spread)
        if self.low is None and self.high is None:
            return RealLine(centre, spread)
        above = 1.0 if self.low is None else centre - self.low
        below = 1.0 if self.high is None else self.high - centre
        if self.low is None or self.high is None:
            distance = above * below
            return RealLine(jnp.log(distance), jnp.sqrt(jnp.log1p((spread / distance) ** 2)))
        return RealLine(jnp.log(above / below), spread / above + spread / below)


_NAMED_SUPPORTS = {
    "real": Support(False),
    "positive": Support(False, 0.0),
    "count": Support(True, 0.0),
    "binary": Support(True, 0.0, 1.0),
}


def read_support(support: Any) -> Support:
    if isinstance(support, str):
        check_choice("support", support, _NAMED_SUPPORTS)
        return _NAMED_SUPPORTS[support]
    from numpyro.distributions import constraints

    if isinstance(support, type(constraints.boolean)):
        return _NAMED_SUPPORTS["binary"]
    if isinstance(support, type(constraints.real)):
        return _NAMED_SUPPORTS["real"]
    low, high = (_bound(support, name) for name in ("lower_bound", "upper_bound"))
    if low is None and (high is None or support.is_discrete):
        raise DataError(
            f"Selected cannot integrate over the outcome's support, {support!r}. Give an interval, "
            "a half-line, the real line, or whole numbers with a lower bound."
        )
    return Support(support.is_discrete, low, high)


def _bound(support: Any, name: str) -> ArrayLike | None:
    bound = getattr(support, name, None)
    if bound is None:
        return None
    checked = scalar(bound, "A bound of the outcome's support")
    if isinstance(bound, jax.core.Tracer):
        return checked
    # A known bound stays a plain number, so no derivative is taken in it.
    return float(bound) if np.isfinite(bound) else None


def scalar(value: Array, what: str) -> Array:
    if jnp.shape(value) != ():
        raise DataError(f"{what} has shape {jnp.shape(value)}, but must be a scalar. {ONE_ROW}")
    return jnp.asarray(value, float)


def log_density(outcome: Any, y: Array) -> Array:
    """`outcome.log_prob` at one float."""
    # Some of numpyro's discrete distributions index a table with y.
    support = read_support(outcome.support)
    is_index = support.discrete and support.high is not None
    value = y.astype(int) if is_index and not isinstance(outcome.support, str) else y
    found = scalar(outcome.log_prob(value), "The outcome's log_prob")
    return jnp.where(value == y, found, -jnp.inf) if is_index else found


def _guesses(outcome: Any, support: Support) -> Iterator[tuple[Array, Array]]:
    """The outcome's centre and spread, in each way that it offers, the best first."""
    lacking = AttributeError, NotImplementedError
    with suppress(*lacking):
        yield outcome.mean, jnp.sqrt(outcome.variance)
    if hasattr(outcome, "loc") and hasattr(outcome, "scale") and support.low is None:
        yield outcome.loc, outcome.scale
    elif not support.discrete:
        with suppress(*lacking, ImportError):
            low, middle, high = (outcome.icdf(q) for q in (0.16, 0.5, 0.84))
            yield middle, (high - low) / 2


def rough_domain(outcome: Any) -> Domain:
    """That of the `x` which `Support.locate` maps to the outcome. It has no derivatives."""
    support = read_support(outcome.support)
    # With no usable guess the search still finds a single peak, in more steps.
    domain: Any = (Counts if support.discrete else RealLine)(jnp.zeros(()), jnp.ones(()))
    for guess in reversed(list(_guesses(outcome, support))):
        centre, spread = (scalar(each, "The outcome's mean or variance") for each in guess)
        better = support.domain(centre, spread)
        usable = jnp.isfinite(better.centre + better.scale) & (better.scale > 0)
        domain = domain._replace(
            centre=jnp.where(usable, better.centre, domain.centre),
            scale=jnp.where(usable, better.scale, domain.scale),
        )
    return jax.lax.stop_gradient(domain)
