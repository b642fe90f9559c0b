"""A subject's covariance matrix, as a function of parameters θ that may take any values.

Everything takes any number of leading batch axes, and NumPy or JAX arrays alike.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from jaxsel.models.parameters import CORRELATION, Bounds
from jaxsel.models.repeated import correlations
from jaxsel.models.repeated.matrices import (
    flat,
    inverse_lower,
    namespace,
    plus_transpose,
    product,
    symmetric_blocks,
    whitener,
)
from jaxsel.numerics.linalg import matvec, outer
from jaxsel.numerics.types import Array

StructureName: TypeAlias = Literal[
    "unstructured", "toeplitz", "ar1", "compound_symmetry", "antedependence"
]

_CORRELATIONS = {
    "toeplitz": correlations.toeplitz,
    "ar1": correlations.ar1,
    "compound_symmetry": correlations.compound_symmetry,
    "antedependence": correlations.antedependence,
}
# The patterns of correlation that are special cases of each, however many the visits.
_SPECIAL_CASES = {"toeplitz": ("ar1", "compound_symmetry"), "antedependence": ("ar1",)}


class Covariance(NamedTuple):
    """A matrix and its derivatives in θ.

    Attributes:
        slopes: The first derivatives, as (..., parameters, visits, visits).
        curvature: Gives the Hessian of tr(G Σ) for a symmetric G, which is all that is needed of
            the second derivatives.
    """

    matrix: Array
    slopes: Array
    curvature: Callable[[Array], Array]


@dataclass(frozen=True)
class Structure(ABC):
    """θ has the logarithms of some standard deviations first, and then one for each of `pairs`."""

    name: StructureName
    visits: int
    heterogeneous: bool

    @property
    def title(self) -> str:
        return {"toeplitz": "Toeplitz", "ar1": "AR(1)"}.get(self.name, self.name.replace("_", " "))

    @property
    def variances(self) -> int:
        return self.visits if self.heterogeneous else 1

    @property
    def size(self) -> int:
        return self.variances + len(self.pairs[0])

    @property
    def correlation_bounds(self) -> Bounds:
        return (-1 / (self.visits - 1), 1.0) if self.name == "compound_symmetry" else CORRELATION

    @property
    @abstractmethod
    def pairs(self) -> tuple[np.ndarray, np.ndarray]:
        """The later and the earlier visit of each correlation that is reported."""

    @abstractmethod
    def at(self, theta: Array) -> Covariance:
        """The matrix with its derivatives."""

    @abstractmethod
    def start(self, matrix: np.ndarray) -> np.ndarray:
        """A θ whose covariance resembles this positive-definite one."""

    def matrix(self, theta: Array) -> Array:
        return self.at(theta).matrix

    def contains(self, other: "Structure") -> bool:
        """Whether every matrix of the other structure is one of this."""
        has_pattern = (
            self.name in ("unstructured", other.name)
            or other.name in _SPECIAL_CASES.get(self.name, ())
            or self.visits == 2
        )
        return has_pattern and self.variances >= other.variances


class _Triangle(NamedTuple):
    """The entries below a diagonal, row by row. `places` has each one's position in θ."""

    later: np.ndarray
    earlier: np.ndarray
    is_below: np.ndarray
    places: np.ndarray
    identity: np.ndarray


@cache
def _triangle(visits: int) -> _Triangle:
    is_below = np.tri(visits, k=-1, dtype=bool)
    later, earlier = np.nonzero(is_below)
    places = visits - 1 + np.cumsum(is_below).reshape(visits, visits)
    return _Triangle(later, earlier, is_below, places, np.eye(visits))


def _entries(matrix: Array, rows: np.ndarray, columns: np.ndarray) -> Array:
    return matrix.take(rows, -2).take(columns, -1)


@dataclass(frozen=True)
class Unstructured(Structure):
    """θ is the regression of each visit on the earlier ones: its residual's log SD, and slopes."""

    @property
    def pairs(self) -> tuple[np.ndarray, np.ndarray]:
        return _triangle(self.visits).later, _triangle(self.visits).earlier

    def _factors(self, theta: Array) -> tuple[Array, Array]:
        """U and the diagonal of D, in Σ = U D U'."""
        xp, triangle = namespace(theta), _triangle(self.visits)
        lower = xp.where(triangle.is_below, -theta[..., triangle.places], triangle.identity)
        return inverse_lower(lower), xp.exp(2 * theta[..., : self.visits])

    def matrix(self, theta: Array) -> Array:
        unit, variances = self._factors(theta)
        return unit * variances[..., None, :] @ unit.mT

    def at(self, theta: Array) -> Covariance:
        xp, (unit, variances) = namespace(theta), self._factors(theta)
        scaled = unit * variances[..., None, :]
        matrix, (later, earlier, *_, identity) = scaled @ unit.mT, _triangle(self.visits)
        # Each derivative is u v' + v u', where u is the column of U of the visit that is regressed.
        regressed = xp.concatenate([unit.mT, unit.mT.take(later, -2)], -2)
        others = xp.concatenate([scaled.mT, matrix.take(earlier, -2)], -2)

        def curvature(gradient: Array) -> Array:
            left = unit.mT @ gradient
            inner = left @ unit
            of_variances = 2 * inner * variances[..., None] * identity
            mixed = 2 * inner.take(later, -2) * scaled.take(earlier, -2)
            chained = _entries(left @ matrix, later, earlier) * _entries(unit, earlier, later)
            direct = _entries(inner, later, later) * _entries(matrix, earlier, earlier)
            return 2 * symmetric_blocks(of_variances, mixed, plus_transpose(chained) + direct)

        return Covariance(matrix, plus_transpose(product(regressed, others)), curvature)

    def start(self, matrix: np.ndarray) -> np.ndarray:
        lower = np.asarray(whitener(matrix))
        precisions = np.diag(lower)
        return np.concatenate([-np.log(precisions), (-lower / precisions[:, None])[self.pairs]])


@dataclass(frozen=True)
class Patterned(Structure):
    """Standard deviations times a correlation matrix, whose own numbers are tanh θ."""

    @property
    def pairs(self) -> tuple[np.ndarray, np.ndarray]:
        later = np.arange(1, self.visits if self.name in _SPECIAL_CASES else 2)
        return later, later - 1 if self.name == "antedependence" else 0 * later

    def at(self, theta: Array) -> Covariance:
        xp, count = namespace(theta), self.variances
        applies = np.eye(count) if self.heterogeneous else np.ones((1, self.visits))
        values = xp.tanh(theta[..., count:])
        correlation = _CORRELATIONS[self.name](values, self.visits)
        scale, rate = outer(xp.exp(theta[..., :count] @ applies)), 1 - values**2
        matrix, powers = scale * correlation.value, applies[:, None] + applies[..., None]
        of_scale = powers * matrix[..., None, :, :]
        of_pattern = scale[..., None, :, :] * correlation.gradient * rate[..., None, None]

        def curvature(gradient: Array) -> Array:
            by_power = flat(powers * gradient[..., None, :, :])
            first = matvec(flat(of_pattern), flat(gradient))
            second = matvec(flat(correlation.hessian), flat(gradient * scale)[..., None, :])
            own = second * outer(rate) - 2 * (values * first)[..., None] * np.eye(values.shape[-1])
            return symmetric_blocks(
                flat(of_scale) @ by_power.mT, flat(of_pattern) @ by_power.mT, own
            )

        return Covariance(matrix, xp.concatenate([of_scale, of_pattern], -3), curvature)

    def start(self, matrix: np.ndarray) -> np.ndarray:
        variances = np.diag(matrix)
        correlation = matrix / np.sqrt(outer(variances))
        adjacent = np.diag(correlation, 1)
        if self.name == "antedependence":
            values = adjacent
        elif self.name == "compound_symmetry":
            values = np.array([2 * correlation.mean() - 1])
        else:
            values = np.zeros(self.size - self.variances)
            values[0] = adjacent.mean()
        variances = variances if self.heterogeneous else variances.mean(keepdims=True)
        return np.concatenate([np.log(variances) / 2, np.arctanh(values)])


def structure(name: StructureName, visits: int, heterogeneous: bool) -> Structure:
    """An unstructured matrix always has a variance for each visit."""
    if name == "unstructured":
        return Unstructured(name, visits, True)
    return Patterned(name, visits, heterogeneous)
