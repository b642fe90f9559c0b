"""The local quadratic model behind every Newton step."""

from typing import NamedTuple

import jax.numpy as jnp
from jax.scipy.linalg import solve_triangular

from jaxsel.numerics.jets import Array, apply, dot, outer

_ROUNDING = 1e-15


class Quadratic(NamedTuple):
    """A curvature matrix in its eigenbasis. Coordinates that are not free never move."""

    curvatures: Array
    axes: Array
    free: Array
    floor: Array

    @classmethod
    def of(cls, curvature: Array, free: Array) -> "Quadratic":
        xp = curvature.__array_namespace__()
        masked = xp.where(outer(free) & xp.isfinite(curvature), curvature, 0.0)
        largest = xp.abs(masked).max((-2, -1))[..., None] + 1e-300
        held = xp.eye(free.shape[-1]) * (largest * ~free)[..., None]
        curvatures, axes = xp.linalg.eigh(masked + held)
        return cls(curvatures, axes * free[..., None], free, _ROUNDING * largest)

    @classmethod
    def by_cholesky(cls, curvature: Array, free: Array) -> "Quadratic":
        """Conjugate axes for eigenvectors: far cheaper, but NaN unless positive definite."""
        identity = jnp.eye(free.shape[-1])
        factor = jnp.linalg.cholesky(jnp.where(outer(free), curvature, identity))
        axes = solve_triangular(factor, identity, lower=True, trans=1)
        curvatures = 1 / (axes**2).sum(-2)
        floor = _ROUNDING * curvatures.max(-1, keepdims=True)
        return cls(curvatures, axes * jnp.sqrt(curvatures) * free[..., None], free, floor)

    @property
    def free_axes(self) -> Array:
        """Which axes move free coordinates; the others only stand in for fixed ones."""
        return (self.axes**2).sum(-2) > 1e-6

    def components(self, vector: Array) -> Array:
        return (vector[..., None, :] @ self.axes)[..., 0, :]

    def newton(self, gradient: Array, radius: Array) -> tuple[Array, Array]:
        """Slopes and step along each axis: uphill whatever the curvature, and within `radius`."""
        xp = gradient.__array_namespace__()
        slopes = self.components(gradient)
        # A slope at the level of rounding would set flat directions wandering.
        slopes = xp.where(xp.abs(slopes) > self.floor, slopes, 0.0)
        bends = xp.maximum(xp.abs(self.curvatures), self.floor)
        return slopes, slopes / xp.maximum(bends, xp.abs(slopes) / radius[..., None])

    def solve(self, gradient: Array) -> Array:
        xp = gradient.__array_namespace__()
        bends = xp.maximum(xp.abs(self.curvatures), self.floor)
        return apply(self.axes, self.components(gradient) / bends)

    def decrement(self, gradient: Array, reach: Array) -> Array:
        """What a full Newton step would gain. It ignores units, and is finite on a plateau."""
        slopes, moves = self.newton(gradient, reach)
        return dot(moves, slopes - 0.5 * abs(self.curvatures) * moves)

    def is_saddle(self, decrement: Array) -> Array:
        """Whether some direction curves upward by more than a nearby flat ridge could explain."""
        strongest = abs(self.curvatures).max(-1)
        noise = 30 * (abs(decrement) * strongest) ** 0.5 + 1e-9 * strongest + 1e-9
        return self.curvatures[..., 0] < -noise
