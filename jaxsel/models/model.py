"""What the inference engine needs to know of a model."""

from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple, Protocol

import jax
import numpy as np

from jaxsel.models.means import Means
from jaxsel.models.parameters import Parameters
from jaxsel.numerics.jets import Array, Jet
from jaxsel.numerics.rows import Rows

HORIZON = 1e7


class Likelihood(Protocol):
    """Pure functions of coefficients and data. Equal likelihoods share their compiled code."""

    def __call__(self, coefficients: Array, rows: Rows) -> Jet:
        """The jet of the total log-likelihood."""

    def scores(self, coefficients: Array, rows: Rows) -> Array:
        """Each unit's own gradient, unweighted, in the order of the `weight` column."""

    def simulate(self, key: Array, coefficients: Array, rows: Rows) -> Rows:
        """New outcomes and responses for the same covariates."""

    def population(self, rows: Rows) -> "tuple[Likelihood, Rows]":
        """The same model in the form that `simulate` needs, with frequency weights spelt out."""


@partial(jax.jit, static_argnums=(0, 1))
def call_compiled(owner: Any, method: str, *arguments: Any) -> Any:
    """Call a method of a hashable value. Bound methods compare by identity, and would recompile."""
    return getattr(owner, method)(*arguments)


class Chart(NamedTuple):
    """Coefficients as origin + basis @ point, where a unit step in the point is a moderate change.

    The engine works with points, so none of its tolerances depends on the user's units.
    """

    origin: Array
    basis: Array

    def coefficients(self, points: Array) -> Array:
        return self.origin + points @ self.basis.T

    def pull_back(self, jet: Jet) -> Jet:
        return Jet(jet.value, jet.gradient @ self.basis, self.basis.T @ jet.hessian @ self.basis)


@dataclass(frozen=True)
class Departure:
    """The coordinates that measure the departure from missing at random, which is at zero.

    The likelihood also has `imputed(coefficients, rows)`: each unit's expected outcome given
    that it is missing, and NaN where it is not.
    """

    coordinates: Array
    names: tuple[str, ...]
    radii: Array  # where to look for rival maxima
    unit: float
    is_correlation: bool = False

    def to_point(self, values: Array) -> Array:
        return np.arctanh(values) if self.is_correlation else values / self.unit

    def from_point(self, values: Array) -> Array:
        return np.tanh(values) if self.is_correlation else values * self.unit


@dataclass(frozen=True, eq=False)
class Model:
    likelihood: Likelihood
    rows: Rows
    chart: Chart
    parameters: Parameters
    starts: Array  # one point a line; fixed coordinates hold their values
    free: Array
    horizon: Array
    nobs: int | None
    constant: float = 0.0  # the part of the log-likelihood that has no parameter in it
    concave: bool = False
    separable: bool = False
    departure: Departure | None = None
    has_instrument: bool = True  # some covariate moves the response and not the outcome
    instruments: Array = None  # linear forms in the coefficients, zero if it has no effect
    means: Means | None = None
    charted: bool = True  # false when the scale of the parameters has to be learnt by fitting
    order: Any = field(default_factory=lambda: slice(None))  # the unit that each row holds

    @property
    def scanned(self) -> bool:
        """Whether the departure from missing at random is estimated."""
        return self.departure is not None and bool(self.free[self.departure.coordinates].any())
