"""Maximise the log-likelihood with a contrast held at a target, by an augmented Lagrangian.

The merit is loglik + multiplier * residual - weight * residual² / 2, where the residual is the
contrast less its target. `violation` is weight * residual², in units of log-likelihood.
"""

from typing import NamedTuple, Self

from jaxsel.numerics.linalg import absolute, dot, outer, scaled
from jaxsel.numerics.types import Array, ArrayLike
from jaxsel.optimize.poles import crosses_pole
from jaxsel.optimize.quadratic import Quadratic
from jaxsel.optimize.trust_region import (
    ROUGH_RADIUS,
    Iterate,
    Proposal,
    Status,
    TrustRegion,
    bounded_step,
    first_status,
    longest_step,
    rounding_error,
)

# The first penalty gives a start about this violation: enough to keep it on its own branch. One
# that is on target already is treated as if its squared residual were a share of the variance.
_FIRST_VIOLATION = 10
_LEAST_SQUARED_RESIDUAL = 0.3
# The penalty changes only near the merit's maximum: within this gain plus a share of the violation.
_INNER_TOLERANCE = 0.25
_INNER_SHARE = 1e-3
# The penalty should supply all but this share of the curvature across the constraint...
_MOST_OTHER_CURVATURE = 0.2
# ...and one that leaves less than this only narrows the valley to be followed.
_LEAST_OTHER_CURVATURE = 1e-4
_WEIGHT_FACTOR = 10
# A violation of this many times the log-likelihood, which no step reduces, will never be met.
_HUGE_VIOLATION = 1e5
_NO_PROGRESS = 1e-7
# A residual within these shares of the target and of the scale is rounding error.
_TARGET_ROUNDING = 1e-14
_SCALE_ROUNDING = 1e-13
# The merit accounts for the residual to first order, so it may exceed the tolerance.
_VIOLATION_TOLERANCES = 10
# On a rough likelihood: a few thousandths of a standard error.
_ROUGH_TOLERANCE = 1e-5


class Penalty(NamedTuple):
    multiplier: ArrayLike
    weight: ArrayLike


class EqualityConstrained(NamedTuple):
    """`scale` is roughly the contrast's standard error."""

    target: ArrayLike
    scale: ArrayLike
    first: Penalty
    tolerance: ArrayLike

    @classmethod
    def of(
        cls,
        target: ArrayLike,
        scale: ArrayLike,
        tolerance: float,
        residual: ArrayLike = 0.0,
        multiplier: ArrayLike = 0.0,
    ) -> Self:
        """For starts that miss the target by `residual`, with a guess at the multiplier."""
        weight = _FIRST_VIOLATION / (residual**2 + _LEAST_SQUARED_RESIDUAL * scale**2)
        return cls(target, scale, Penalty(multiplier, weight), tolerance)

    def initial_multipliers(self) -> Penalty:
        return self.first

    def _merit(self, iterate: Iterate, penalty: Penalty) -> Array:
        residual = iterate.contrast.value - self.target
        pull = penalty.multiplier - 0.5 * penalty.weight * residual
        return iterate.loglik.value + residual * pull

    def _local(
        self, current: Iterate, region: TrustRegion, multiplier: Array, weight: Array
    ) -> tuple[Quadratic, Array]:
        """The merit's quadratic model and gradient."""
        loglik, contrast = current.loglik, current.contrast
        pull = multiplier - weight * (contrast.value - self.target)
        curvature = scaled(weight, outer(contrast.gradient))
        curvature = curvature - loglik.hessian - scaled(pull, contrast.hessian)
        gradient = loglik.gradient + pull[..., None] * contrast.gradient
        return Quadratic.of(curvature, region.movable(current.point)), gradient

    def propose(
        self,
        current: Iterate,
        region: TrustRegion,
        multipliers: tuple[Array, Array],
        accepted: Array,
    ) -> Proposal:
        xp = current.point.__array_namespace__()
        multiplier, weight = multipliers
        normal = current.contrast.gradient
        residual = current.contrast.value - self.target
        violation = weight * residual**2
        is_huge = violation > _HUGE_VIOLATION * (1 + absolute(current.loglik.value))
        is_met = (
            absolute(residual)
            <= _TARGET_ROUNDING * xp.abs(self.target) + _SCALE_ROUNDING * self.scale
        )
        longest = longest_step(current.point)

        # Near the merit's maximum, take the multiplier whose Newton step meets the constraint.
        local, gradient = self._local(current, region, multiplier, weight)
        decrement = local.decrement(gradient, longest)
        is_near = decrement < _INNER_TOLERANCE + _INNER_SHARE * violation
        is_near &= ~local.is_saddle(decrement)
        across = local.solve(normal)
        penalty_share = weight * dot(normal, across)
        change = -weight * (residual + dot(gradient, across))
        change = change / xp.maximum(penalty_share, _MOST_OTHER_CURVATURE)
        dominates = absolute(penalty_share - 1) < _MOST_OTHER_CURVATURE
        too_soft = is_near & ~dominates & ~is_met & ~is_huge
        too_stiff = is_near & (absolute(penalty_share - 1) < _LEAST_OTHER_CURVATURE)
        too_stiff &= weight > self.first.weight
        multiplier = xp.where(is_near & (dominates | ~is_huge), multiplier + change, multiplier)
        softened = xp.where(too_stiff, weight / _WEIGHT_FACTOR, weight)
        weight = xp.where(too_soft, _WEIGHT_FACTOR * weight, softened)

        local, gradient = self._local(current, region, multiplier, weight)
        decrement = local.decrement(gradient, longest)
        saddle, stalled = local.is_saddle(decrement), region.is_stalled(current.point)
        loosened = xp.maximum(self.tolerance, _ROUGH_TOLERANCE)
        tolerance = xp.where(region.radius < ROUGH_RADIUS, loosened, self.tolerance)
        is_feasible = is_met | (dominates & (violation < _VIOLATION_TOLERANCES * tolerance))
        is_stuck = (decrement < _NO_PROGRESS * violation) | stalled
        status = first_status(
            xp,
            ((decrement < tolerance) & ~saddle & is_feasible, Status.CONVERGED),
            (is_stuck & ~dominates & is_huge, Status.UNATTAINABLE),
            (stalled, Status.STALLED),
        )
        step = bounded_step(local, gradient, saddle, current, region)
        return Proposal(*step, decrement, status, Penalty(multiplier, weight))

    def gain(self, current: Iterate, trial: Iterate, proposal: Proposal) -> tuple[Array, Array]:
        xp = current.point.__array_namespace__()
        penalty = proposal.multipliers
        before = self._merit(current, penalty)
        crosses = crosses_pole(current.contrast, trial.contrast.value, proposal.step, self.scale)
        gain = xp.where(crosses, -xp.inf, self._merit(trial, penalty) - before)
        return gain, rounding_error(
            absolute(before) + absolute(penalty.multiplier * current.contrast.value)
        )

    def optimum(self, current: Iterate, proposal: Proposal) -> Array:
        """The log-likelihood: -inf where the target cannot be attained, NaN after a failure."""
        xp = current.point.__array_namespace__()
        value = self._merit(current, proposal.multipliers) + proposal.decrement
        failure = xp.where(proposal.status == Status.UNATTAINABLE, -xp.inf, xp.nan)
        return xp.where(proposal.status == Status.CONVERGED, value, failure)
