"""An outcome with any distribution, observed with a probability that may depend on its value."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxsel.errors import DataError, check_choice
from jaxsel.models.user.tracing import hoist
from jaxsel.numerics.quadrature.adaptive import Counts, Domain, RealLine, log_integrals
from jaxsel.numerics.special import expit, log_expit
from jaxsel.numerics.types import Array, ArrayLike

# A density whose log integral is further than this from zero is wrong, or has not been resolved.
_MASS_TOLERANCE = 1e-6
_ONE_ROW = "Selected describes one row: build it inside a function of one row, and jax.vmap that."


class _Support(NamedTuple):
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
    "real": _Support(False),
    "positive": _Support(False, 0.0),
    "count": _Support(True, 0.0),
    "binary": _Support(True, 0.0, 1.0),
}


def _read_support(support: Any) -> _Support:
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
    return _Support(support.is_discrete, low, high)


def _bound(support: Any, name: str) -> ArrayLike | None:
    bound = getattr(support, name, None)
    if bound is None:
        return None
    checked = _scalar(bound, "A bound of the outcome's support")
    if isinstance(bound, jax.core.Tracer):
        return checked
    # A known bound stays a plain number, so no derivative is taken in it.
    return float(bound) if np.isfinite(bound) else None


def _scalar(value: Array, what: str) -> Array:
    if jnp.shape(value) != ():
        raise DataError(f"{what} has shape {jnp.shape(value)}, but must be a scalar. {_ONE_ROW}")
    return jnp.asarray(value, float)


class Selected:
    """One row's outcome, which is NaN when it is not observed.

    Args:
        outcome: A scalar numpyro distribution, or any object with `log_prob(y)`, `sample(key)`,
            `mean`, `variance` and `support`: a numpyro constraint, or one of "real", "positive",
            "count" and "binary".
        response: Any JAX function that gives the log-odds of being observed, for an outcome y.
        probability: The probability of being observed, as an alternative to `response`.

    Raises:
        DataError: Unless there is exactly one of the two functions, and a scalar outcome.

    Examples:
        >>> from numpyro.distributions import Normal
        >>> row = js.Selected(Normal(0.0, 1.0), lambda y: 2 * y)
        >>> round(float(jnp.exp(row.log_prob(jnp.nan))), 6)
        0.5
    """

    def __init__(
        self,
        outcome: Any,
        response: Callable[[Array], Array] | None = None,
        *,
        probability: Callable[[Array], Array] | None = None,
    ) -> None:
        function = probability if response is None else response
        if not callable(function) or (response is not None and probability is not None):
            raise DataError(
                "Selected needs one function of y: either response, the log-odds of being "
                "observed, or probability."
            )
        for name in ("log_prob", "support"):
            if not hasattr(outcome, name):
                raise DataError(f"The outcome has no {name!r}. Give a numpyro distribution.")
        if shape := getattr(outcome, "batch_shape", ()) + getattr(outcome, "event_shape", ()):
            raise DataError(f"The outcome has shape {shape}, but must be a scalar. {_ONE_ROW}")
        self.outcome = outcome
        self._response, self._gives_log_odds = function, response is not None
        self._support = _read_support(outcome.support)

    @property
    def mean(self) -> Array:
        """The mean of the outcome, whether or not it is observed."""
        return self.outcome.mean

    def sample(self, key: Array) -> Array:
        """Simulate the row.

        Args:
            key: A JAX random key.

        Returns:
            An outcome, or NaN if it is not observed.

        Raises:
            DataError: If the outcome's own draw is not one number.

        Examples:
            >>> from numpyro.distributions import Normal
            >>> float(js.Selected(Normal(), probability=lambda y: 0.0).sample(jax.random.key(0)))
            nan
        """
        for_outcome, for_response = jax.random.split(key)
        y = _scalar(self.outcome.sample(for_outcome), "A draw of the outcome")
        chance = jnp.exp(self._log_response(y, observed=True))
        return jnp.where(jax.random.uniform(for_response) < chance, y, jnp.nan)

    def log_prob(self, y: Array) -> Array:
        """The row's log-likelihood, with two derivatives. A NaN for `y` means it is missing.

        A missing row gives NaN if the outcome's density does not integrate to one, or if the
        integral cannot be found to 1e-8. The density and the response may have kinks and jumps
        in y, but derivatives miss the movement of one whose place depends on a parameter: a fit
        of such a model is flagged `not_converged`.

        Args:
            y: One outcome.

        Returns:
            The log of its density and response probability, or of the chance of being missing.

        Raises:
            DataError: If `y` is not one number.

        Examples:
            >>> from numpyro.distributions import Normal
            >>> round(float(js.Selected(Normal(), lambda y: y).log_prob(0.0)), 4)
            -1.6121
        """
        y = _scalar(y, "y")
        missing, domain = jnp.isnan(y), self._domain()
        middle = jnp.floor(domain.centre) if self._support.discrete else domain.centre
        y = jnp.where(missing, jax.lax.stop_gradient(self._support.locate(middle)[0]), y)
        rest, scalars, constants = hoist(self._log_integrands)

        def log_integrands(x: Array, varied: Sequence[Array], held: Any) -> Array:
            return jax.vmap(lambda at: rest(at, varied, held), out_axes=1)(x[:, 0])[..., None]

        # A NaN centre ends the search at once for an observed row.
        domain = domain._replace(centre=jnp.where(missing, domain.centre, jnp.nan)[None])
        log_mass, log_missing = log_integrals(log_integrands, scalars, domain, constants)[:, 0]
        log_missing += jnp.where(jnp.abs(log_mass) <= _MASS_TOLERANCE, 0.0, jnp.nan)
        observed = self._log_density(y) + self._log_response(y, observed=True, unused=missing)
        return jnp.where(missing, log_missing, observed)

    def _log_density(self, y: Array) -> Array:
        # Some of numpyro's discrete distributions index a table with y.
        support = self.outcome.support
        is_index = self._support.discrete and self._support.high is not None
        value = y.astype(int) if is_index and not isinstance(support, str) else y
        log_density = _scalar(self.outcome.log_prob(value), "The outcome's log_prob")
        return jnp.where(value == y, log_density, -jnp.inf) if is_index else log_density

    def _log_response(self, y: Array, *, observed: bool, unused: ArrayLike = False) -> Array:
        value = _scalar(self._response(y), "The response function's result")
        if self._gives_log_odds:
            return log_expit(value if observed else -value)
        return jnp.log(jnp.where(unused, 1.0, value)) if observed else jnp.log1p(-value)

    def _log_integrands(self, x: Array) -> Array:
        y, log_jacobian = self._support.locate(x)
        log_density = self._log_density(y) + log_jacobian
        # Overflow at the ends of the support counts as zero: the check of the mass guards this.
        inside = jnp.isfinite(log_density)
        joint = log_density + self._log_response(y, observed=False)
        return jnp.where(inside, jnp.stack([log_density, joint]), -jnp.inf)

    def _guesses(self) -> Iterator[tuple[Array, Array]]:
        """The outcome's centre and spread, in each way that it offers, the best first."""
        outcome, lacking = self.outcome, (AttributeError, NotImplementedError)
        with suppress(*lacking):
            yield outcome.mean, jnp.sqrt(outcome.variance)
        if hasattr(outcome, "loc") and hasattr(outcome, "scale") and self._support.low is None:
            yield outcome.loc, outcome.scale
        elif not self._support.discrete:
            with suppress(*lacking, ImportError):
                low, middle, high = (outcome.icdf(q) for q in (0.16, 0.5, 0.84))
                yield middle, (high - low) / 2

    def _domain(self) -> Domain:
        # With no usable guess the search still finds a single peak, in more steps.
        domain: Any = (Counts if self._support.discrete else RealLine)(jnp.zeros(()), jnp.ones(()))
        for guess in reversed(list(self._guesses())):
            centre, spread = (_scalar(each, "The outcome's mean or variance") for each in guess)
            better = self._support.domain(centre, spread)
            usable = jnp.isfinite(better.centre + better.scale) & (better.scale > 0)
            domain = domain._replace(
                centre=jnp.where(usable, better.centre, domain.centre),
                scale=jnp.where(usable, better.scale, domain.scale),
            )
        return jax.lax.stop_gradient(domain)
