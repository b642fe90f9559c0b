"""An outcome with any distribution, observed with a probability that may depend on its value."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp

from jaxsel.errors import DataError
from jaxsel.models.user.expectation import log_expectation
from jaxsel.models.user.programs.hoisting import is_affine
from jaxsel.models.user.support import ONE_ROW, log_density, read_support, rough_domain, scalar
from jaxsel.numerics.quadrature.logistic_normal import log_logistic_normal
from jaxsel.numerics.special import expit, log_expit
from jaxsel.numerics.types import Array, ArrayLike

# A formula for a probability, such as a copula's, can round to this much more than one.
_ROUNDING = 1e-12


def _is_normal(outcome: Any) -> bool:
    kind = type(outcome)
    return kind.__name__ == "Normal" and kind.__module__.startswith("numpyro.")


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
            raise DataError(f"The outcome has shape {shape}, but must be a scalar. {ONE_ROW}")
        self.outcome = outcome
        self._response, self._gives_log_odds = function, response is not None
        self._support = read_support(outcome.support)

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
        y = scalar(self.outcome.sample(for_outcome), "A draw of the outcome")
        chance = jnp.exp(self.log_response(y))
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
        y = scalar(y, "y")
        missing, domain = jnp.isnan(y), rough_domain(self.outcome)
        middle = jnp.floor(domain.centre) if self._support.discrete else domain.centre
        y = jnp.where(missing, jax.lax.stop_gradient(self._support.locate(middle)[0]), y)
        observed = log_density(self.outcome, y) + self.log_response(y, unused=missing)
        return jnp.where(missing, self._log_missing(missing), observed)

    def _log_missing(self, wanted: Array) -> Array:
        outcome = self.outcome
        if self._gives_log_odds and _is_normal(outcome) and is_affine(self._value):
            # The built-in model's integral, whose error is known in advance.
            loc, scale = (jnp.asarray(each, float) for each in (outcome.loc, outcome.scale))
            centre, spread = jax.jvp(self._value, (loc,), (scale,))
            return log_logistic_normal(centre[None], spread)[0] + jnp.where(scale > 0, 0.0, jnp.nan)
        log_chance = partial(self.log_response, observed=False)
        return log_expectation(outcome, log_chance, wanted, self._chance_missing)

    def _value(self, y: Array) -> Array:
        return scalar(self._response(y), "The response function's result")

    def _chance_missing(self, y: Array) -> Array:
        value = self._value(y)
        return expit(-value) if self._gives_log_odds else 1 - value

    def log_response(self, y: Array, observed: bool = True, *, unused: ArrayLike = False) -> Array:
        """The log of the chance that an outcome of `y` is observed, or that it is not.

        Args:
            y: One outcome.
            observed: Which of the two chances to give.
            unused: Whether the result will be discarded, and so needs only finite derivatives.

        Returns:
            The log of that chance.

        Raises:
            DataError: If the response function does not give one number.

        Examples:
            >>> from numpyro.distributions import Normal
            >>> round(float(js.Selected(Normal(), lambda y: y).log_response(0.0)), 4)
            -0.6931
        """
        value = self._value(y)
        if self._gives_log_odds:
            return log_expit(value if observed else -value)
        if observed:
            return jnp.log(jnp.where(unused, 1.0, value))
        return jnp.log1p(-jnp.where((value > 1) & (value < 1 + _ROUNDING), 1.0, value))
