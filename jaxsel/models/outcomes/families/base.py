"""What every family gives, and what their starting values share."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar, Literal, TypeAlias

import jax.numpy as jnp
import numpy as np

from jaxsel.errors import DataError
from jaxsel.models.outcomes.links import Link
from jaxsel.models.parameters import POSITIVE, Parameter
from jaxsel.numerics.matrices import block_diag
from jaxsel.numerics.types import Array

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
        return np.log(np.maximum(y, 0) + 0.1 * (weighted_mean(np.abs(y), weights) or 1.0))

    def start(self, y: Array, eta: Array, weights: Array) -> Start:
        """The size of a moderate change in `eta`, and the logs of starting auxiliary parameters."""
        return 1.0, ()


def weighted_mean(values: Array, weights: Array) -> float:
    return float(np.dot(values, weights) / (np.sum(weights) or 1.0))


def ratio_to_mean(y: Array, eta: Array, weights: Array) -> tuple[Array, Array]:
    """y over its mean, and that mean, after correcting the level of a rough log-linear fit."""
    mean = np.exp(eta) * (
        weighted_mean(y, weights) / (weighted_mean(np.exp(eta), weights) or 1.0) or 1.0
    )
    return y / mean, mean


def capped(log_size: Array) -> Array:
    return jnp.where(log_size > _LOG_LIMIT, _LOG_LIMIT, log_size)
