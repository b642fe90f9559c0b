"""Constraints that tie several values: the range of each element, and coordinates on a sphere."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from jaxsel.models.parameters import CORRELATION, POSITIVE, REAL, UNIT
from jaxsel.numerics.types import Array

# Within about eight degrees of the far pole, coordinates are too large to climb from.
_LEAST_HEIGHT = 0.01


def innermost(constraint: Any) -> Any:
    """Without any `independent` around it."""
    while hasattr(constraint, "base_constraint"):
        constraint = constraint.base_constraint
    return constraint


def element_ranges(constraint: Any, shape: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """Each element's lowest and highest value. They are equal where the constraint decides it."""
    from numpyro.distributions import constraints

    base, zero, one = innermost(constraint), (0.0, 0.0), (1.0, 1.0)
    vectors = {
        type(constraints.simplex): UNIT if shape[-1:] != (1,) else one,
        type(constraints.positive_ordered_vector): POSITIVE,
        type(constraints.sphere): CORRELATION,
        type(constraints.l1_ball): CORRELATION,
    }
    # In the first corner, on the rest of the diagonal, below it and above it.
    matrices = {
        type(constraints.corr_matrix): (one, one, CORRELATION, CORRELATION),
        type(constraints.corr_cholesky): (one, UNIT, CORRELATION, zero),
        type(constraints.positive_definite): (POSITIVE, POSITIVE, REAL, REAL),
        type(constraints.positive_semidefinite): (POSITIVE, POSITIVE, REAL, REAL),
        type(constraints.lower_cholesky): (POSITIVE, POSITIVE, REAL, zero),
        type(constraints.softplus_lower_cholesky): (POSITIVE, POSITIVE, REAL, zero),
        type(constraints.scaled_unit_lower_cholesky): (POSITIVE, POSITIVE, REAL, zero),
    }
    ends: Any = getattr(base, "lower_bound", -np.inf), getattr(base, "upper_bound", np.inf)
    if type(base) in matrices:
        row, column = np.indices(shape[-2:])
        place = np.select([row + column == 0, row == column, row > column], [0, 1, 2], 3)
        ends = np.array(matrices[type(base)]).T[:, place]
    low, high = vectors.get(type(base), ends)
    return np.broadcast_to(low, shape).astype(float), np.broadcast_to(high, shape).astype(float)


def is_sphere(constraint: Any) -> bool:
    from numpyro.distributions import constraints

    return isinstance(innermost(constraint), type(constraints.sphere))


class Stereographic(NamedTuple):
    """Coordinates for unit vectors that are zero at `centre`, and reach all but its opposite."""

    centre: np.ndarray

    @property
    def _tangents(self) -> np.ndarray:
        # The right singular vectors after the first are orthogonal to the centre.
        return np.linalg.svd(self.centre[..., None, :]).Vh[..., 1:, :]

    def inv(self, unit: np.ndarray) -> np.ndarray:
        """The centre's opposite has no coordinates, so it gets those of a point beside it."""
        height = 1 + (unit * self.centre).sum(-1, keepdims=True)
        across = np.einsum("...ij,...j->...i", self._tangents, unit)
        is_opposite = height < _LEAST_HEIGHT
        return np.where(
            is_opposite, _LEAST_HEIGHT**-0.5, across / np.maximum(height, _LEAST_HEIGHT)
        )

    def __call__(self, coordinates: Array) -> Array:
        square = (coordinates**2).sum(-1, keepdims=True)
        across = jnp.einsum("...i,...ij->...j", coordinates, self._tangents)
        return ((1 - square) * self.centre + 2 * across) / (1 + square)
