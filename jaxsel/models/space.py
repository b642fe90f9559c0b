"""The coordinates that the solver moves in."""

from typing import NamedTuple, Self

import numpy as np

from jaxsel.numerics.derivatives import Derivatives, stored
from jaxsel.numerics.matrices import block_diag
from jaxsel.numerics.types import Array
from jaxsel.optimize.options import DEFAULT_BOUND


class SearchSpace(NamedTuple):
    """Coefficients as origin + basis @ point, where a unit step in the point is a moderate change.

    The engine works with points, so none of its tolerances depends on the user's units.

    Attributes:
        starts: Starting points, one in each row. Fixed coordinates hold their values.
        free: Which coordinates are estimated.
        bound: For each coordinate, the size at which it counts as infinite.
    """

    origin: np.ndarray
    basis: np.ndarray
    starts: np.ndarray
    free: np.ndarray
    bound: np.ndarray

    @classmethod
    def around(cls, origin: np.ndarray, basis: np.ndarray) -> Self:
        """With every coordinate free, and one start at the origin."""
        size = basis.shape[1]
        bound = np.full(size, DEFAULT_BOUND)
        return cls(origin, basis, np.zeros((1, size)), np.ones(size, bool), bound)

    def joined(self, other: "SearchSpace") -> "SearchSpace":
        """The product of two spaces that each come from `around`."""
        origin = np.concatenate([self.origin, other.origin])
        return SearchSpace.around(origin, block_diag(self.basis, other.basis))

    @property
    def size(self) -> int:
        return len(self.free)

    def holding(self, indices: np.ndarray, values: Array | float) -> "SearchSpace":
        """With some coordinates fixed."""
        starts, free = self.starts.copy(), self.free.copy()
        starts[:, indices] = values
        free[indices] = False
        return self._replace(starts=starts, free=free)

    def coefficients(self, points: Array) -> Array:
        return self.origin + points @ self.basis.T

    def pull_back(self, known: Derivatives) -> Derivatives:
        """Derivatives in the coordinates, from those in the coefficients."""
        # XLA takes a slow general routine for a product whose left factor it has to transpose.
        left = self.basis.T if isinstance(known.hessian, np.ndarray) else stored(self.basis.T)
        hessian = left @ known.hessian @ self.basis
        return Derivatives(known.value, known.gradient @ self.basis, hessian)
