"""The base of models whose rows are independent given a few linear predictors."""

from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.linalg import lapack

from jaxsel.models.likelihood import Likelihood
from jaxsel.numerics.batching import derivatives_at
from jaxsel.numerics.blocks import Block, Data
from jaxsel.numerics.derivatives import Derivatives
from jaxsel.numerics.matrices import cross_products
from jaxsel.numerics.predictors import (
    Predictors,
    Widths,
    linear_predictors,
    row_gradients,
    total_derivatives,
)
from jaxsel.numerics.types import Array
from jaxsel.numerics.widening import widening


class OrthonormalDesign(NamedTuple):
    """`columns` is (columns, rows). `to_natural` maps their coefficients to the formula's."""

    names: tuple[str, ...]
    columns: np.ndarray
    to_natural: np.ndarray

    @classmethod
    def of(cls, names: tuple[str, ...], matrix: np.ndarray, factor: np.ndarray) -> Self:
        inverse = lapack.dtrtri(factor)[0] if len(factor) else factor
        return cls(names, inverse.T @ matrix, inverse)

    def project(self, values: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Weighted least-squares coefficients."""
        totals = self.columns @ (values * weights).T
        return np.linalg.solve(cross_products(self.columns, weights), totals)


@dataclass(frozen=True)
class RowWise(Likelihood):
    """A subclass works with predictors in place of coefficients, and gets fast derivatives."""

    widths: Widths

    @abstractmethod
    def row_loglik(self, predictors: Predictors, block: Block) -> Array:
        """The log-likelihood of each row of a block."""

    @abstractmethod
    def row_sample(self, key: Array, predictors: Predictors, block: Block) -> dict[str, Array]:
        """New values for a block's outcome columns."""

    def predictors(self, coefficients: Array, block: Block) -> Predictors:
        return linear_predictors(self.widths, coefficients, block["design"])

    def unit_loglik(self, coefficients: Array, block: Block) -> Array:
        return self.row_loglik(self.predictors(coefficients, block), block)

    def sample(self, key: Array, coefficients: Array, block: Block) -> dict[str, Array]:
        return self.row_sample(key, self.predictors(coefficients, block), block)

    def summed_derivatives(self, coefficients: Array, data: Data) -> Derivatives:
        return total_derivatives(self.row_loglik, self.widths, coefficients, data)

    def scores(self, coefficients: Array, data: Data) -> Array:
        return row_gradients(self.row_loglik, self.widths, coefficients, data)

    def _widened(self, coefficients: Array, data: Data) -> tuple[Self, Array, Data]:
        wide = widening(self.widths, data)
        return replace(self, widths=wide.widths), wide.coefficients(coefficients), wide.data(data)

    def derivatives_at(self, coefficients: Array, data: Data) -> Derivatives:
        found = derivatives_at(*self._widened(coefficients, data))
        return widening(self.widths, data).narrowed(found)

    def scores_at(self, coefficients: Array, data: Data) -> np.ndarray:
        return super().scores_at(coefficients, data).take(widening(self.widths, data).places, 1)

    def compiled_call(self, method: Any, coefficients: Array, data: Data) -> np.ndarray:
        widened, coefficients, data = self._widened(coefficients, data)
        return Likelihood.compiled_call(widened, method, coefficients, data)
