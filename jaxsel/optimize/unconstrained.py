"""Maximise the log-likelihood."""

import math
from typing import NamedTuple

from jaxsel.numerics.types import Array, ArrayLike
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
    second_order_correction,
)

# A maximum that is known to be lower than another is needed only to this share of the gap.
SHARE_OF_GAP = 0.02
# On a rough likelihood: about a thousandth of a standard error.
_ROUGH_TOLERANCE = 1e-6
# A corrected step misses only a small part of its correction. So a solve may stop this many
# tolerances from the maximum, if the correction is a small share of one and the step is short.
_EARLY_TOLERANCES = 100
_SLIGHT_CORRECTION = 0.01
_SHORT_STEP = 0.04


def _rise(current: Iterate, trial: Iterate) -> tuple[Array, Array]:
    return trial.loglik.value - current.loglik.value, rounding_error(current.loglik.value)


class Maximize(NamedTuple):
    """From anywhere. Far below `incumbent`, the best value known, a rough answer will do."""

    tolerance: ArrayLike
    incumbent: ArrayLike = -math.inf

    def initial_multipliers(self) -> None:
        return None

    def propose(
        self, current: Iterate, region: TrustRegion, multipliers: None, accepted: Array
    ) -> Proposal:
        xp = current.point.__array_namespace__()
        value, gradient, hessian = current.loglik
        local = Quadratic.of(-hessian, region.movable(current.point))
        decrement = local.decrement(gradient, longest_step(current.point))
        tolerance = self.tolerance + SHARE_OF_GAP * xp.maximum(self.incumbent - value, 0.0)
        saddle = local.is_saddle(decrement)
        settled = (region.radius < ROUGH_RADIUS) & (decrement < _ROUGH_TOLERANCE)
        status = first_status(
            xp,
            (((decrement < tolerance) & ~saddle) | settled, Status.CONVERGED),
            (region.is_stalled(current.point), Status.STALLED),
        )
        step = bounded_step(local, gradient, saddle, current, region)
        return Proposal(*step, decrement, status, None)

    def gain(self, current: Iterate, trial: Iterate, proposal: Proposal) -> tuple[Array, Array]:
        return _rise(current, trial)

    def optimum(self, current: Iterate, proposal: Proposal) -> Array:
        return current.loglik.value + proposal.decrement


class WarmMaximize(NamedTuple):
    """In compiled code, from near the maximum. It stalls where the likelihood is not concave.

    `third` is the third derivative of a similar likelihood, or empty. It corrects each step as in
    Chebyshev's method, which saves about one step in three.
    """

    tolerance: ArrayLike
    third: Array

    def initial_multipliers(self) -> None:
        return None

    def propose(
        self, current: Iterate, region: TrustRegion, multipliers: None, accepted: Array
    ) -> Proposal:
        xp = current.point.__array_namespace__()
        gradient, longest = current.loglik.gradient, longest_step(current.point)
        local = Quadratic.by_cholesky(-current.loglik.hessian, region.free)
        decrement = local.decrement(gradient, longest)
        step, length, predicted = bounded_step(local, gradient, xp.asarray(False), current, region)
        done = decrement < self.tolerance
        if self.third.size:
            omitted = 0.5 * self.third @ step @ step
            step = step + second_order_correction(local, omitted, length)
            slight = local.decrement(omitted, longest) < _SLIGHT_CORRECTION * self.tolerance
            near = decrement < _EARLY_TOLERANCES * self.tolerance
            done |= slight & near & (length < _SHORT_STEP)
        status = first_status(xp, (done, Status.CONVERGED), (xp.isnan(decrement), Status.STALLED))
        return Proposal(step, length, predicted, decrement, status, None)

    def gain(self, current: Iterate, trial: Iterate, proposal: Proposal) -> tuple[Array, Array]:
        return _rise(current, trial)

    def optimum(self, current: Iterate, proposal: Proposal) -> Array:
        return current.loglik.value + proposal.decrement
