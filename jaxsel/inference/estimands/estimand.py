"""What is to be estimated, as a function of a model's coefficients."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Protocol, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from jaxsel.errors import DataError
from jaxsel.models.means import (
    MEAN,
    Combination,
    Covariates,
    LinearForm,
    Means,
    Measure,
)
from jaxsel.models.model import Model
from jaxsel.models.parameters import POSITIVE, REAL, Bounds, unflatten
from jaxsel.models.scales import IDENTITY, LOG, Scale
from jaxsel.models.space import SearchSpace
from jaxsel.models.user.tracing import Snapshot
from jaxsel.numerics.batching import derivatives_at
from jaxsel.numerics.derivatives import Derivatives, derivatives_of
from jaxsel.numerics.types import Array

if TYPE_CHECKING:
    from jaxsel.inference.estimands.transforms import Transform

ContrastScale: TypeAlias = Literal["difference", "ratio", "odds_ratio"]


class ContrastFunction(Protocol):
    """Hashable, so that equal functions share their compiled code.

    One whose derivatives are costly may also have a `values_at`, like `derivatives_at`.
    """

    def derivatives(self, coefficients: Array, constants: Any) -> Derivatives: ...

    def derivatives_at(self, coefficients: Array, constants: Any) -> Derivatives:
        """At a batch of coefficients, for a caller outside compiled code."""


class Standardisation(NamedTuple):
    """The rows behind one standardised mean, or two that are compared.

    Each row's mean is divided by `divisor`, as a slope's is by the step between its two sides.
    """

    means: Means
    sides: tuple[Covariates, ...]
    weight: np.ndarray
    scale: ContrastScale
    divisor: np.ndarray | float = 1.0


class Origin(NamedTuple):
    """The estimand that another is a transform of, and whether that has its null too."""

    estimand: "Estimand"
    transform: "Transform"
    carries_null: bool


@dataclass(frozen=True, eq=False)
class Estimand:
    """One number. A vector of contrasts is a sequence of these, which share a fit and its refits.

    Attributes:
        function: Gives it on the working scale. None when `constants` is a `LinearForm`.
        constants: The arrays that `function` reads.
        bounds: Its natural range.
        scale: From its natural values to the working scale that solvers see.
        is_ratio: Whether no effect is 1, and Wald limits are formed on the logarithm.
        of_parameters: The same number from the reported parameters, if it was defined so.
        is_arbitrary: Whether it may have kinks, or bend where its derivatives give no sign of it.
        no_effect: Its null, if that is not the usual 0 or 1.
        origin: Where its intervals are formed, if it is a transform.
        ceiling: On the working scale, the value from which an upper limit counts as infinite.
    """

    function: ContrastFunction | None
    constants: Any
    bounds: Bounds = REAL
    scale: Scale = IDENTITY
    is_ratio: bool = False
    of_parameters: Callable[[Array], Array] | None = None
    is_arbitrary: bool = False
    no_effect: float | None = None
    origin: Origin | None = None
    ceiling: float = np.inf

    @property
    def members(self) -> tuple["Estimand", ...]:
        """A stack of estimands has several."""
        return (self,)

    @property
    def is_linear(self) -> bool:
        return self.function is None

    @property
    def is_log(self) -> bool:
        return self.scale == LOG

    @property
    def null(self) -> float:
        return float(self.is_ratio) if self.no_effect is None else self.no_effect

    def values_at(self, coefficients: Array) -> np.ndarray:
        """On the working scale, at a batch of coefficients."""
        if self.function is None:
            return np.asarray(self.constants.intercept + coefficients @ self.constants.slopes)
        if quicker := getattr(self.function, "values_at", None):
            return np.asarray(quicker(coefficients, self.constants))
        return np.asarray(self.function.derivatives_at(coefficients, self.constants).value)

    def derivatives(
        self, space: SearchSpace, points: Array, index: Array | None = None
    ) -> Derivatives:
        """On the working scale, at a batch of points. `index` picks among a stack's members."""
        coefficients = space.coefficients(points)
        if self.function is not None:
            with np.errstate(invalid="ignore"):  # A mean can be infinite.
                return space.pull_back(self.function.derivatives_at(coefficients, self.constants))
        intercept, slopes = self.constants
        count, size = points.shape
        gradient = np.repeat((slopes @ space.basis)[None], count, axis=0)
        return Derivatives(
            intercept + coefficients @ slopes, gradient, np.zeros((count, size, size))
        )

    def parameter_gradient(self, model: Model, point: Array) -> np.ndarray:
        """The gradient of the contrast itself in the parameters that users see."""
        coefficients = np.asarray(model.space.coefficients(point))
        values, jacobian = model.parameters.at(coefficients)
        if self.of_parameters is not None:
            return np.array(jax.grad(self.of_parameters)(values))
        identity = SearchSpace.around(np.zeros_like(coefficients), np.eye(len(coefficients)))
        value, (in_coefficients,), _ = self.derivatives(identity, coefficients[None])
        own = jacobian.any(1) & ~model.parameters.with_role("derived")
        used = jacobian.any(0)
        matrix, gradient = jacobian[own][:, used].T, np.zeros(len(values))
        # Least squares would drop the small singular values that the user's units can cause.
        if own.sum() == used.sum():
            gradient[own] = np.linalg.solve(matrix, in_coefficients[used])
        else:
            gradient[own] = np.linalg.lstsq(matrix, in_coefficients[used])[0]
        return gradient * self.scale.derivative(value)


@dataclass(frozen=True)
class OfParameters:
    transform: Callable[[Array, Any], Array]
    function: Snapshot | None  # Gives a vector; None, the parameters. A constant picks from it.
    is_root: bool = False
    is_squared: bool = False

    def derivatives(self, coefficients: Array, constants: tuple[Any, Array]) -> Derivatives:
        of_transform, index = constants

        def value(varied: Array) -> Array:
            values = self.transform(varied, of_transform)
            picked = (self.function(values) if self.function else values)[index]
            return picked**2 if self.is_squared else picked

        return derivatives_of(value, coefficients)

    def derivatives_at(self, coefficients: Array, constants: Any) -> Derivatives:
        return derivatives_at(self, coefficients, constants)


def _pick(index: int, values: Array) -> Array:
    return values[index]


def parameter(model: Model, index: int) -> Estimand:
    known, pick = model.parameters, partial(_pick, index)
    if (slopes := known.linear_form(index)) is not None:
        return Estimand(None, LinearForm(0.0, slopes), of_parameters=pick)
    constants = (known.constants, np.int64(index))
    function = OfParameters(known.transform, None, known.is_root(index))
    return Estimand(function, constants, known.bounds[index], of_parameters=pick)


def linearised_parameters(model: Model, point: Array) -> list[Estimand]:
    """Every parameter's tangent at `point`, which is all that the delta method needs."""
    coefficients = model.space.coefficients(point)
    values, jacobian = model.parameters.at(coefficients)
    return [
        Estimand(None, LinearForm(value - slopes @ coefficients, slopes))
        for value, slopes in zip(values, jacobian, strict=True)
    ]


def _element(function: Snapshot, index: int, values: Array) -> Array:
    return function(values)[index]


def functions_of_parameters(model: Model, g: Callable[[Any], Array]) -> list[Estimand]:
    """One for each number that `g` returns. They share their compiled code."""
    known, layout = model.parameters, model.parameters.layout

    def value(values: Array) -> Array:
        return jnp.asarray(g(unflatten(layout, values)), float).ravel()

    snapshot = Snapshot(value, np.zeros(len(known.names)), what="The contrast g")
    function = OfParameters(known.transform, snapshot)
    return [
        Estimand(
            function,
            (known.constants, np.int64(index)),
            of_parameters=partial(_element, snapshot, index),
            is_arbitrary=True,
        )
        for index in range(snapshot.output.size)
    ]


def function_of_parameters(model: Model, g: Callable[[Any], Array]) -> Estimand:
    def number(parameters: Any) -> Array:
        if np.size(result := g(parameters)) != 1:
            raise DataError(
                f"The contrast g must return one number, not shape {np.shape(result)}. For "
                "several, use .contrasts()."
            )
        return result

    return functions_of_parameters(model, number)[0]


def require_means(model: Model, measure: Measure = MEAN) -> Means:
    if model.means is None:
        raise DataError(
            "This model has no mean to compare. Use .contrast() with a function of the parameters."
        )
    means = model.means
    if measure == MEAN and means.has_mean:
        return means
    if means.measures is None:
        raise DataError(f"This model gives only the mean, not of={measure!r}.")
    return means.measures(measure)


def standardised(model: Model, over: Standardisation) -> Estimand:
    """One standardised mean, or the second of two against the first."""
    means, size = over.means, len(model.space.origin)
    shares = over.weight / over.weight.sum() / over.divisor
    sides: Any = tuple(means.average(rows, shares, size) for rows in over.sides)
    return of_averages(means, sides, over.scale, is_slope=bool(np.ndim(over.divisor)))


def of_averages(means: Means, sides: Any, scale: ContrastScale, is_slope: bool = False) -> Estimand:
    """From one or two results of `Means.average`."""
    low, high = means.bounds

    def estimand(combination: Combination, bounds: Bounds, scale: Scale = IDENTITY) -> Estimand:
        function, is_ratio = means.comparison(combination), combination != "difference"
        return Estimand(function, sides, bounds, scale, is_ratio, is_arbitrary=means.is_arbitrary)

    if scale != "difference" and low < 0:
        # Means that can be negative give Fieller's sets, which the log scale cannot hold.
        return estimand("ratio", REAL)
    if scale != "difference":
        return estimand("log_ratio" if scale == "ratio" else "log_odds_ratio", POSITIVE, LOG)
    if means.row is None:
        form = LinearForm(*(b - a for a, b in zip(*sides, strict=True))) if sides[1:] else sides[0]
        return Estimand(None, form)
    if is_slope:
        return estimand("difference", REAL)
    return estimand("difference", (low - high, high - low) if sides[1:] else (low, high))
