"""Standardised means and the scales on which two of them are compared."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Literal, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from jaxsel.models.parameters import Bounds
from jaxsel.numerics.batching import derivatives_at, map_batch, take
from jaxsel.numerics.blocks import Block, Data, map_blocks, pack
from jaxsel.numerics.compiled import compiled
from jaxsel.numerics.derivatives import (
    Derivatives,
    derivatives_of,
    difference_of,
    log_of,
    quotient_of,
)
from jaxsel.numerics.predictors import Predictors, Widths, linear_predictors, total_derivatives
from jaxsel.numerics.types import Array
from jaxsel.numerics.widening import widening

# Hashable, of (predictors, block, complement). The last asks for one minus a risk.
RowMean: TypeAlias = Callable[[Predictors, Block, bool], Array]
# Hashable, of the model's coefficients and some constants.
Transform: TypeAlias = Callable[[Array, Any], Array]
Combination: TypeAlias = Literal["difference", "ratio", "log_ratio", "log_odds_ratio"]
MeasureKind: TypeAlias = Literal[
    "mean", "at_most", "at_least", "restricted_mean", "observed_mean", "response_rate", "function"
]


@dataclass(frozen=True)
class Measure:
    """What is found for each row, and then averaged."""

    kind: MeasureKind = "mean"
    threshold: float = 0.0
    function: Callable[[Any], Any] | None = None

    @property
    def has_threshold(self) -> bool:
        return self.kind in ("at_most", "at_least", "restricted_mean")

    @property
    def is_probability(self) -> bool:
        return self.kind in ("at_most", "at_least", "response_rate")

    @property
    def is_of_response(self) -> bool:
        return self.kind in ("observed_mean", "response_rate")

    def __repr__(self) -> str:
        """As it is typed."""
        if self.function is not None:
            return getattr(self.function, "__name__", "<lambda>")
        return f"js.{self.kind}({self.threshold:.12g})" if self.has_threshold else f'"{self.kind}"'


MEAN = Measure()
# Gives a model's `Means` for a measure, or refuses it with a `DataError`.
Measures: TypeAlias = Callable[[Measure], "Means"]


class Covariates(NamedTuple):
    """What a mean needs of some rows, which lie along the last axis of each array."""

    matrices: list[np.ndarray]  # a design for each predictor that has one
    offset: np.ndarray
    columns: np.ndarray  # any others that the model reads


class LinearForm(NamedTuple):
    """A mean or contrast that is linear in the coefficients."""

    intercept: float
    slopes: np.ndarray


@dataclass(frozen=True, eq=False)
class Means:
    """How each row's mean, or another measure of it, follows from a model's leading coefficients.

    Attributes:
        to_natural: For each predictor that has a design, as in `OrthonormalDesign`.
        row: None if the mean is the first predictor itself.
        offset_cancels: Whether a common offset cancels from a ratio of means.
        measures: Gives those of any other measure.
        designs: The names of the designs that it reads, if they are not those of the mean.
        reads_every_visit: Whether it reads the outcome's and the response's at every visit.
        shared: Arrays that all rows read, such as a threshold. `transform` reads "constants".
        transform: Gives the predictors' coefficients, if they are not the model's leading ones.
        has_mean: False if `measures` is to be asked for the mean too.
        if_undefined: What it means if a row's value is not finite.
        caveat: What users must be told whenever they ask for it.
        is_arbitrary: Whether it is a user's function, which may have kinks.
        is_costly: Whether `row` has a loop, and so takes far longer than copying the rows does.
        outcome_name: What to call the outcome, if it is not one column or expression.
    """

    widths: Widths
    to_natural: tuple[np.ndarray, ...]
    bounds: Bounds
    row: RowMean | None
    offset_cancels: bool = False
    measures: Measures | None = None
    designs: tuple[str, ...] | None = None
    reads_every_visit: bool = False
    shared: dict[str, Any] = field(default_factory=dict)
    transform: Transform | None = None
    has_mean: bool = True
    if_undefined: str = ""
    caveat: str = ""
    is_arbitrary: bool = False
    is_costly: bool = False
    outcome_name: str = ""

    def _design(self, rows: Covariates) -> np.ndarray:
        designs = iter(f.T @ m for f, m in zip(self.to_natural, rows.matrices, strict=True))
        ones = np.ones((1, len(rows.offset)))
        parts = [next(designs) if width else ones for width in self.widths]
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def packed(self, rows: Covariates, weight: np.ndarray, on_device: bool = True) -> Data:
        columns = {"design": self._design(rows), "offset": rows.offset, "columns": rows.columns}
        return pack(columns, weight, self.shared, on_device=on_device, few_calls=True)

    def average(
        self, rows: Covariates, shares: np.ndarray, size: int, on_device: bool = True
    ) -> LinearForm | Data:
        """The weighted sum of the rows' means, as `Comparison` takes it, of `size` coefficients."""
        if self.row is not None:
            return self.packed(rows, shares, on_device)
        slopes = self.to_natural[0].T @ (rows.matrices[0] @ shares)
        return LinearForm(rows.offset @ shares, np.pad(slopes, (0, size - len(slopes))))

    def comparison(self, combination: Combination) -> "Comparison":
        return Comparison(self.row, self.widths, combination, self.transform, self.is_costly)

    def by_row(self, coefficients: Array, rows: Data) -> np.ndarray:
        """For a batch of coefficients, the mean of each of the `packed` rows and their padding."""
        row, widths, transform = self.row or _first_predictor, self.widths, self.transform
        if transform is linear_map:
            matrix, rows = _without_constants(rows)
            coefficients, transform = coefficients @ matrix.T, None
        if transform is None:
            wide = widening(widths, rows)
            widths, coefficients, rows = (
                wide.widths,
                wide.coefficients(coefficients),
                wide.data(rows),
            )
        return np.asarray(_by_row(row, widths, transform, coefficients, rows))

    def each_row(self, coefficients: Array, rows: Covariates) -> np.ndarray:
        if self.row is None:
            width = self.widths[0]
            return np.asarray(coefficients[:width] @ self._design(rows)[:width] + rows.offset)
        count = len(rows.offset)
        return self.by_row(coefficients[None], self.packed(rows, np.ones(count)))[0, :count].copy()


def _first_predictor(predictors: Predictors, block: Block, complement: bool) -> Array:
    return predictors[0] + block["offset"]


def linear_map(coefficients: Array, matrix: Array) -> Array:
    """A `Transform` that the host can apply, so that its size decides no compiled code."""
    return matrix @ coefficients


def _without_constants(rows: Data) -> tuple[np.ndarray, Data]:
    shared = dict(rows.shared)
    return np.asarray(shared.pop("constants")), rows._replace(shared=shared)


@compiled(3)
def _by_row(
    row: RowMean, widths: Widths, transform: Transform | None, coefficients: Array, data: Data
) -> Array:
    def means(own: Array, block: Block) -> Array:
        return row(linear_predictors(widths, own, block["design"]), block, False)

    def every_row(own: Array) -> Array:
        own = own if transform is None else transform(own, data.shared["constants"])
        return map_blocks(partial(means, own), data)

    return map_batch(every_row, coefficients)


@dataclass(frozen=True)
class Comparison:
    """One standardised mean, or the second of two against the first."""

    row: RowMean | None
    widths: Widths
    combination: Combination
    transform: Transform | None = None
    is_costly: bool = False

    def _mean(self, coefficients: Array, side: LinearForm | Data, complement: bool) -> Derivatives:
        size, row = len(coefficients), self.row
        if isinstance(side, LinearForm):
            value = side.intercept + coefficients @ side.slopes
            return Derivatives(value, side.slopes, jnp.zeros((size, size)))
        assert row is not None
        value, gradient, hessian = total_derivatives(
            lambda predictors, block: row(predictors, block, complement),
            self.widths,
            coefficients,
            side,
        )
        rest = (0, size - len(gradient))
        return Derivatives(value, jnp.pad(gradient, rest), jnp.pad(hessian, rest))

    def _on_scale(self, coefficients: Array, side: LinearForm | Data) -> Derivatives:
        mean = self._mean(coefficients, side, complement=False)
        if self.combination == "log_odds_ratio":
            rest = self._mean(coefficients, side, complement=True)
            return difference_of(log_of(mean), log_of(rest))
        return log_of(mean) if self.combination == "log_ratio" else mean

    def _combined(self, coefficients: Array, sides: tuple[LinearForm | Data, ...]) -> Derivatives:
        on_scale = partial(self._on_scale, coefficients)
        if len(sides) == 1:
            return on_scale(sides[0])
        if self.is_costly:
            # In a loop, the rows' code is compiled once for both sides.
            both = jax.lax.map(on_scale, jax.tree.map(lambda *each: jnp.stack(each), *sides))
            first, second = take(both, 0), take(both, 1)
        else:
            first, second = map(on_scale, sides)
        return (quotient_of if self.combination == "ratio" else difference_of)(second, first)

    def derivatives(self, coefficients: Array, sides: tuple[LinearForm | Data, ...]) -> Derivatives:
        if (transform := self.transform) is None:
            return self._combined(coefficients, sides)
        assert isinstance(sides[0], Data)
        constants = sides[0].shared["constants"]
        own = transform(coefficients, constants)
        value, gradient, hessian = self._combined(own, sides)

        # The chain rule to second order, so that autodiff never sees the rows.
        def expansion(varied: Array) -> Array:
            change = transform(varied, constants) - own
            return change @ (gradient + hessian @ change / 2)

        return derivatives_of(expansion, coefficients)._replace(value=value)

    def derivatives_at(self, coefficients: Array, sides: tuple[Any, ...]) -> Derivatives:
        if self.transform is linear_map:
            (matrix, *_), plain = zip(*map(_without_constants, sides), strict=True)
            inner = replace(self, transform=None).derivatives_at(coefficients @ matrix.T, plain)
            return Derivatives(
                inner.value, inner.gradient @ matrix, matrix.T @ inner.hessian @ matrix
            )
        if self.transform is not None:
            return derivatives_at(self, coefficients, sides)
        (count, size), first = coefficients.shape, sides[0]
        wide = widening(self.widths, first if isinstance(first, Data) else None)
        widened = tuple(
            wide.data(side)
            if isinstance(side, Data)
            else LinearForm(side[0], wide.coefficients(side[1]))
            for side in sides
        )
        own = replace(self, widths=wide.widths)
        found = wide.narrowed(derivatives_at(own, wide.coefficients(coefficients), widened))
        # The coefficients that follow the predictors' do not move it.
        gradient, hessian = np.zeros((count, size)), np.zeros((count, size, size))
        used = slice(len(wide.places))
        gradient[:, used], hessian[:, used, used] = found.gradient, found.hessian
        return Derivatives(found.value, gradient, hessian)
