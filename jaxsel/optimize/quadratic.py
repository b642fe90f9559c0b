"""The local quadratic model behind every Newton step."""

from typing import NamedTuple, Self

import jax.numpy as jnp
from jax.scipy.linalg import solve_triangular

from jaxsel.numerics.linalg import absolute, dot, matvec, outer
from jaxsel.numerics.types import TINY, Array

# An eigenvalue below this share of the largest entry is rounding error.
_ROUNDING = 1e-15
# An eigenvector's squared length is 1 in the free coordinates or 0, but for rounding.
_FREE_LENGTH = 1e-6
# Beside a flat, curved ridge an eigenvalue is negative by a few times sqrt(decrement * largest).
_RIDGE_MARGIN = 30
# Quadrature leaves errors of about this size in a Hessian, both absolute and relative.
_HESSIAN_ERROR = 1e-9


class Quadratic(NamedTuple):
    """A curvature matrix in its eigenbasis, the weakest direction first.

    Coordinates that are not free never move. `floor` is the least eigenvalue that is not rounding.
    """

    eigenvalues: Array
    eigenvectors: Array
    free: Array
    floor: Array

    @classmethod
    def of(cls, curvature: Array, free: Array) -> Self:
        xp = curvature.__array_namespace__()
        masked = xp.where(outer(free) & xp.isfinite(curvature), curvature, 0.0)
        largest = xp.abs(masked).max((-2, -1))[..., None] + TINY
        held = xp.eye(free.shape[-1]) * (largest * ~free)[..., None]
        eigenvalues, eigenvectors = xp.linalg.eigh(masked + held)
        return cls(eigenvalues, eigenvectors * free[..., None], free, _ROUNDING * largest)

    @classmethod
    def by_cholesky(cls, curvature: Array, free: Array) -> Self:
        """Conjugate directions for eigenvectors: far cheaper, but NaN unless positive definite."""
        identity = jnp.eye(free.shape[-1])
        factor = jnp.linalg.cholesky(jnp.where(outer(free), curvature, identity))
        directions = solve_triangular(factor, identity, lower=True, trans=1)
        curvatures = 1 / (directions**2).sum(-2)
        floor = _ROUNDING * curvatures.max(-1, keepdims=True)
        return cls(curvatures, directions * jnp.sqrt(curvatures) * free[..., None], free, floor)

    @property
    def moves_free(self) -> Array:
        """Which eigenvectors move free coordinates; the others only stand in for fixed ones."""
        return (self.eigenvectors**2).sum(-2) > _FREE_LENGTH

    def components(self, vector: Array) -> Array:
        return (vector[..., None, :] @ self.eigenvectors)[..., 0, :]

    def newton(self, gradient: Array, radius: Array) -> tuple[Array, Array]:
        """The gradient and a step in the eigenbasis: uphill at any curvature, within `radius`."""
        xp = gradient.__array_namespace__()
        rotated = self.components(gradient)
        # A gradient at the level of rounding would set flat directions wandering.
        rotated = xp.where(xp.abs(rotated) > self.floor, rotated, 0.0)
        positive = xp.maximum(xp.abs(self.eigenvalues), self.floor)
        return rotated, rotated / xp.maximum(positive, xp.abs(rotated) / radius[..., None])

    def solve(self, gradient: Array) -> Array:
        xp = gradient.__array_namespace__()
        positive = xp.maximum(xp.abs(self.eigenvalues), self.floor)
        return matvec(self.eigenvectors, self.components(gradient) / positive)

    def decrement(self, gradient: Array, radius: Array) -> Array:
        """What a full Newton step would gain. It ignores units, and is finite on a plateau."""
        rotated, step = self.newton(gradient, radius)
        return dot(step, rotated - 0.5 * absolute(self.eigenvalues) * step)

    def is_saddle(self, decrement: Array) -> Array:
        """Whether some direction curves upward by more than a nearby flat ridge could explain."""
        largest = absolute(self.eigenvalues).max(-1)
        ridge = _RIDGE_MARGIN * (absolute(decrement) * largest) ** 0.5
        return self.eigenvalues[..., 0] < -(ridge + _HESSIAN_ERROR * largest + _HESSIAN_ERROR)
