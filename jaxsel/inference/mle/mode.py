"""A local maximum of the likelihood, which may lie at infinity. Everything here takes batches."""

from typing import Any, NamedTuple, Self

import numpy as np

from jaxsel.numerics.derivatives import Derivatives
from jaxsel.numerics.linalg import dot, matvec, quadratic_form
from jaxsel.numerics.types import Array
from jaxsel.optimize import Quadratic, Solution, Status

# A direction is flat if its information is below this, absolutely or as a share of the largest...
_FLAT_INFORMATION = 1e-7
# ...and a step along it as long as the point itself costs less than this.
_FLAT_COST = 1e-2
# Or if its information is within this many rounding errors of zero.
_FLAT_ROUNDINGS = 30
# A drift shorter than this is only the last step toward a finite mode.
_NEGLIGIBLE_DRIFT = 1e-3
# A drift along flat directions of this length goes to infinity. In a large sample a few rows go a
# long way for a short step, so the length shrinks with the root of the information in this range.
_DIVERGENT_DRIFT = 0.05
_LARGE_INFORMATION = (1e3, 1e6)
# Close to infinity, rounding can stop a solve that has less than this to gain.
_SPENT_DECREMENT = 1e-3
# A contrast levels off if its gradient would shrink e^this-fold over the drift, as a risk's does.
_LEVELLING_RATE = 1.5
# Far out, a gradient that lies even this little along the divergent direction dwarfs the rest.
_DIVERGENT_COSINE = 0.02
# A contrast with more than this share of its squared gradient in flat directions is undetermined.
_FLAT_SHARE = 1e-7
# A logarithm that has a limit moves by far less than this over a unit step along flat directions.
_LEAST_LOG_SLOPE = 1e-2


class DeltaMethod(NamedTuple):
    se: Array
    cov_gradient: Array  # the inverse information times the contrast's gradient


class Mode(NamedTuple):
    """In coordinates. See `Solution` for the fields that it shares.

    Attributes:
        loglik: Without the model's constant.
        divergent_direction: The direction in which the mode lies at infinity; zero if it is finite.
    """

    point: Array
    loglik: Array
    score: Array
    information: Array
    free: Array
    at_bound: Array
    restart: Array
    divergent_direction: Array
    decrement: Array
    status: Array

    @classmethod
    def of(cls, solution: Solution) -> Self:
        mode = cls(
            point=solution.point,
            loglik=solution.loglik.value,
            score=solution.loglik.gradient,
            information=-solution.loglik.hessian,
            free=solution.free,
            at_bound=solution.at_bound,
            restart=solution.restart,
            divergent_direction=solution.drift,
            decrement=solution.decrement,
            status=solution.status,
        )
        return mode._replace(divergent_direction=_divergent_direction(mode, solution.drift))

    @property
    def diverges(self) -> Array:
        return np.asarray(self.divergent_direction.any(-1))

    @property
    def converged(self) -> Array:
        spent = (self.status != Status.NOT_FINITE) & (self.decrement < _SPENT_DECREMENT)
        return (self.status == Status.CONVERGED) | (spent & self.diverges)

    @property
    def warm_start(self) -> Array:
        """A start for other solves. From infinity, where the score is zero, none comes back."""
        return np.where(self.diverges[..., None], self.restart, self.point)

    def curvature(self) -> Quadratic:
        """The information in its eigenbasis."""
        return Quadratic.of(self.information, self.free)

    def flat_directions(self, curvature: Quadratic) -> Array:
        """Which eigenvectors have no information to speak of."""
        sizes = np.abs(curvature.eigenvalues)
        distance = 1 + np.abs(self.point * self.free).max(-1, keepdims=True)
        is_small = sizes < _FLAT_INFORMATION * np.maximum(sizes.max(-1, keepdims=True), 1.0)
        is_far_out = self.at_bound.any(-1, keepdims=True)
        is_rounding = sizes < _FLAT_ROUNDINGS * curvature.floor
        return (is_small & ((sizes * distance**2 < _FLAT_COST) | is_far_out)) | is_rounding

    def limit_of(self, contrast: Derivatives) -> np.ndarray:
        """The contrast's value, which is infinite if it runs off with the parameters."""
        direction = self.divergent_direction
        if not direction.any():
            return np.asarray(contrast.value)
        slope = dot(contrast.gradient, direction)
        length = np.linalg.norm(contrast.gradient * self.free, axis=-1)
        is_along = np.abs(slope) > _DIVERGENT_COSINE * length * np.linalg.norm(direction, axis=-1)
        runs_off = is_along & ~self._levels_off(contrast)
        return np.where(runs_off, np.copysign(np.inf, slope), contrast.value)

    def leaves_open(self, contrast: Derivatives, curvature: Quadratic, flat: Array) -> Array:
        """Whether a logarithm or a linear contrast depends on the way that infinity is approached.

        The log of a ratio of no events to no events does. The climb leaves it near zero by chance.
        """
        along_flat = np.linalg.norm(curvature.components(contrast.gradient) * flat, axis=-1)
        length = np.linalg.norm(contrast.gradient * self.free, axis=-1)
        is_linear = ~contrast.hessian.any((-2, -1))
        leans = (along_flat > _DIVERGENT_COSINE * length) & (
            is_linear | (along_flat > _LEAST_LOG_SLOPE)
        )
        return self.diverges & leans & np.isfinite(self.limit_of(contrast))

    def delta_method(self, contrast: Derivatives, curvature: Quadratic, flat: Array) -> DeltaMethod:
        loadings = curvature.components(contrast.gradient)
        solved = np.where(flat, 0.0, loadings / np.where(flat, 1.0, curvature.eigenvalues))
        with np.errstate(invalid="ignore"):
            se = np.sqrt(dot(solved, loadings))
        if flat.any():
            has_limit = self.diverges & self._levels_off(contrast)
            has_limit = has_limit & ~self.leaves_open(contrast, curvature, flat)
            se = np.where(is_undetermined(loadings, flat) & ~has_limit, np.inf, se)
        return DeltaMethod(se, matvec(curvature.eigenvectors, solved))

    def _levels_off(self, contrast: Derivatives) -> Array:
        slope = dot(contrast.gradient, self.divergent_direction)
        change = quadratic_form(contrast.hessian, self.divergent_direction)
        return (np.sign(slope) * change < -_LEVELLING_RATE * np.abs(slope)) | (slope == 0)


def is_undetermined(loadings: Array, flat: Array) -> Array:
    """Whether a gradient, in the eigenbasis, leans on a direction without information."""
    return dot(flat, loadings**2) > _FLAT_SHARE * dot(loadings, loadings)


def _divergent_direction(mode: Mode, drift: Array) -> np.ndarray:
    is_far_out = mode.at_bound.any(-1, keepdims=True)
    direction = np.where(is_far_out, mode.point * mode.free, drift)
    if not (np.abs(direction) > _NEGLIGIBLE_DRIFT).any():
        return np.zeros_like(direction)
    curvature = mode.curvature()
    loadings = curvature.components(direction) * mode.flat_directions(curvature)
    along_flat = matvec(curvature.eigenvectors, loadings)
    is_only_bound = is_far_out & ~along_flat.any(-1, keepdims=True)
    direction = np.where(is_only_bound, direction * mode.at_bound, along_flat)
    largest = np.clip(np.abs(mode.information).max((-2, -1)), *_LARGE_INFORMATION)
    least = _DIVERGENT_DRIFT / np.sqrt(largest / _LARGE_INFORMATION[0])
    return direction * (np.linalg.norm(direction, axis=-1) > least)[..., None]


class Candidate(NamedTuple):
    """The highest point that some solves came across."""

    best_point: Array
    best_loglik: Array

    @classmethod
    def among(cls, *found: Any) -> "Candidate":
        """From batches of solutions, or other candidates."""
        best = NO_CANDIDATE
        for each in found:
            logliks = np.atleast_1d(each.best_loglik)
            if len(logliks) and logliks.max() > best.best_loglik:
                best = cls(np.atleast_2d(each.best_point)[logliks.argmax()], logliks.max())
        return best


NO_CANDIDATE = Candidate(np.zeros(0), np.array(-np.inf))
