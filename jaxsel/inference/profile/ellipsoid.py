"""The quadratic likelihood at a mode: where it puts each answer, and whether that can be trusted.

Distances are signed roots: standard errors from the mode. Everything here takes any leading batch
axes, and NumPy or JAX arrays.

On a quadratic likelihood, a stationary point of a quadratic contrast is the global optimum exactly
when the Lagrangian is concave (Moré and Sorensen 1983). So an answer is trusted if the Lagrangian
is concave by a margin, both at the mode and at the answer, and lies near where it was predicted.
"""

from typing import NamedTuple, Self

import numpy as np

from jaxsel.inference.mle.mode import Mode
from jaxsel.numerics.derivatives import Derivatives
from jaxsel.numerics.linalg import dot, matvec, outer, quadratic_form, scaled
from jaxsel.numerics.types import TINY, Array, ArrayLike
from jaxsel.optimize import LocalProblem, Quadratic, Solution, is_definite

# A solve stops a thousandth of a standard error from its limit, and the last step, which it takes
# on trust, leaves an error of the third order.
_LIMIT_TOLERANCE = 1e-6
# Along the constraint, the contrast's curvature may take this share of the information. At 1, a
# second branch forks off.
_MOST_BEND = 0.5
# Across the constraint no curvature matters, so this much information is added there.
_ACROSS = 100
# The gradient of a contrast that can have a pole or a kink may turn this far. A pole needs 0.5.
MOST_TURN = 0.4
# That of any other may turn further. Its slope must keep this share, or a fold may lie between.
MOST_SMOOTH_TURN = 0.8
_LEAST_SLOPE = 0.1
# Curvature along the gradient alone only changes the scale, unless it ends in a pole. So this
# share of it is ignored.
_ALONG_GRADIENT = 0.75
# How far a solution may stray from its predicted place, as a share of its distance.
_MOST_STRAY = 0.4
_MOST_STRAY_IF_CONCAVE = 0.7
# A squared distance this small is the solver's own error.
_SOLVER_ERROR = 1e-6


class Ellipsoid(NamedTuple):
    """A mode as one contrast sees it. See `Mode` and `Region` for the fields."""

    point: Array
    loglik: Array
    information: Array
    free: Array
    contrast: Derivatives
    se: Array
    cov_gradient: Array

    @classmethod
    def at(cls, mode: Mode, contrast: Derivatives, se: ArrayLike, cov_gradient: Array) -> Self:
        point, loglik, information, free = mode.point, mode.loglik, mode.information, mode.free
        return cls(point, loglik, information, free, contrast, np.asarray(se), cov_gradient)

    def roots_of(self, targets: ArrayLike) -> Array:
        return (targets - self.contrast.value) / self.se

    def predicted(self, roots: Array) -> Array:
        return self.point + (roots / self.se)[..., None] * self.cov_gradient

    def limit_problem(self, roots: Array) -> LocalProblem:
        """Where the signed root of the likelihood ratio is `roots`."""
        return LocalProblem(
            _LIMIT_TOLERANCE,
            scale=self.se,
            multiplier=roots / self.se,
            sign=roots.__array_namespace__().sign(roots),
            loglik_threshold=self.loglik - roots**2 / 2,
        )

    def held_problem(self, targets: ArrayLike, tolerance: float) -> LocalProblem:
        multiplier = self.roots_of(targets) / self.se
        return LocalProblem(tolerance, scale=self.se, multiplier=multiplier, target=targets)

    def turn_rate(self) -> Array:
        """How fast the contrast's gradient turns, per standard error travelled."""
        xp = self.point.__array_namespace__()
        curvature = Quadratic.of(self.information, self.free)
        axes = curvature.eigenvectors / xp.sqrt(xp.abs(curvature.eigenvalues) + TINY)[..., None, :]
        normal = matvec(axes.mT, self.contrast.gradient) / self.se[..., None]
        hessian = scaled(1 / self.se, axes.mT @ self.contrast.hessian @ axes)
        across = hessian - _ALONG_GRADIENT * outer(normal) @ hessian
        is_finite = xp.isfinite(across).all((-2, -1))
        rate = xp.linalg.matrix_norm(xp.where(is_finite[..., None, None], across, 0.0), ord=2)
        return xp.where(is_finite, rate, xp.inf)

    def _is_concave(self, information: Array, contrast: Derivatives, multiplier: Array) -> Array:
        across = scaled(_ACROSS / self.se**2, outer(contrast.gradient))
        bend = scaled(multiplier, contrast.hessian)
        return is_definite(_MOST_BEND * information - bend + across, self.free)

    def is_concave_to(self, roots: Array) -> Array:
        """Whether the Lagrangian of `roots` is concave by a margin, at the mode."""
        return self._is_concave(self.information, self.contrast, roots / self.se)

    def _is_same_branch(self, found: Solution) -> Array:
        """Whether the contrast still rises as at the mode, and the Lagrangian is still concave."""
        normal = found.contrast.gradient * self.free
        multiplier = -dot(found.loglik.gradient, normal) / (dot(normal, normal) + TINY)
        rises = dot(normal, self.cov_gradient) > _LEAST_SLOPE * self.se**2
        return rises & self._is_concave(-found.loglik.hessian, found.contrast, multiplier)

    def confirms(
        self, found: Solution, roots: Array, is_linear: bool = False, is_concave: bool = False
    ) -> Array:
        """Whether solves for `roots` bear the ellipsoid out. `is_concave` is of the likelihood."""
        holds = found.converged if is_linear else found.converged & self._is_same_branch(found)
        if is_linear and is_concave:
            return holds
        strayed = quadratic_form(self.information, found.point - self.predicted(roots))
        most = _MOST_STRAY_IF_CONCAVE if is_concave else _MOST_STRAY
        return holds & (strayed <= (most * roots) ** 2 + _SOLVER_ERROR)
