"""Move a contrast as far as it goes while the log-likelihood stays above a threshold.

An interior-point method. The slack is the log-likelihood less the threshold, and the merit is
sign * contrast / inverse_multiplier + target_slack * log(slack). Every accepted point is in the
confidence region, so a solve cannot report a value outside the set.
"""

from typing import Any, NamedTuple

from jaxsel.numerics.linalg import absolute, dot, outer, quadratic_form, scaled
from jaxsel.numerics.types import TINY, Array, ArrayLike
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
    second_order_correction,
)

# One update rescales the inverse multiplier by a factor between these, since the estimate of it
# is poor far from the central path.
_LEAST_RESCALING = 0.3
_MOST_RESCALING = 10.0
# Far from the optimum it is also raised by up to this, or the solve would creep along the edge.
_FAR_RESCALING = 2.0
# A step keeps a share of the slack between these, falling quadratically toward the optimum.
_LEAST_SLACK_KEPT = 0.003
_MOST_SLACK_KEPT = 0.2
# The target slack is this many decrements, so that the other parameters settle first.
_SLACK_PER_DECREMENT = 3
# For room to move, it may back off by a share of the decrement, within shares of half the cutoff.
_RETREAT_PER_DECREMENT = 0.2
_LEAST_RETREAT = 0.03
_MOST_RETREAT = 0.25
# The slack at which to stop. It is spent by extrapolation, whose error is of second order.
_FINAL_SLACK = 4e-4
_ROUGH_FINAL_SLACK = 1e-3
# As shares of the final slack: the decrement at which to stop, and a slack that is small enough
# however steeply the contrast depends on it.
_FINAL_DECREMENT = 1e-3
_NEGLIGIBLE_SLACK = 0.01
# If all the slack buys less than this share of the width, the contrast is at the edge of its range.
_EDGE_GAIN = 1e-10
# A contrast rounds this many times more finely than a log-likelihood, which sums many terms.
_CONTRAST_PRECISION = 100


class Barrier(NamedTuple):
    inverse_multiplier: Array  # the contrast gained for a unit of log-likelihood
    target_slack: Array
    decay: Array  # of the inverse multiplier, if the step is accepted


class BarrierLimit(NamedTuple):
    """One limit of a profile-likelihood interval.

    Attributes:
        sign: -1 for the lower limit, and 1 for the upper.
        loglik_threshold: The maximum less `half_cutoff`.
        half_cutoff: Half the cutoff of the likelihood-ratio statistic.
        width: A guess at how far the contrast can go.
        ceiling: Past this, sign * contrast counts as infinite.
    """

    sign: ArrayLike
    loglik_threshold: ArrayLike
    half_cutoff: ArrayLike
    width: ArrayLike
    ceiling: ArrayLike

    def initial_multipliers(self) -> Barrier:
        first: tuple[Any, ...] = self.width / (2 * self.half_cutoff), self.half_cutoff, 1.0
        return Barrier(*first)

    def _slack(self, iterate: Iterate) -> Array:
        return iterate.loglik.value - self.loglik_threshold

    def _local(
        self, current: Iterate, region: TrustRegion, inverse_multiplier: Array
    ) -> tuple[Quadratic, Array]:
        """The merit's quadratic model, and the Lagrangian's gradient."""
        loglik, contrast = current.loglik, current.contrast
        pull = self.sign / inverse_multiplier
        curvature = scaled(1 / self._slack(current), outer(loglik.gradient))
        curvature = curvature - loglik.hessian - scaled(pull, contrast.hessian)
        gradient = loglik.gradient + pull[..., None] * contrast.gradient
        return Quadratic.of(curvature, region.movable(current.point)), gradient

    def _rebalanced(self, current: Iterate, region: TrustRegion, inverse: Array) -> Array:
        """The inverse multiplier at which the two gradients balance best."""
        xp = current.point.__array_namespace__()
        local, gradient = self._local(current, region, inverse)
        balance = 1 - dot(current.loglik.gradient, local.solve(gradient)) / self._slack(current)
        distance = xp.sqrt(
            local.decrement(gradient, longest_step(current.point)) / self.half_cutoff
        )
        least = xp.clip(_FAR_RESCALING * distance, _LEAST_RESCALING, 1.0)
        inverse = inverse * xp.clip(xp.where(balance > 0, balance, 1.0), least, _MOST_RESCALING)
        raised = xp.clip(distance, 1.0, _FAR_RESCALING)
        return inverse * xp.where(balance < _FAR_RESCALING, raised, 1.0)

    def _target_slack(self, slack: Array, decrement: Array, saddle: Array) -> Array:
        xp, whole = slack.__array_namespace__(), self.half_cutoff
        least = slack * xp.clip((slack / whole) ** 2, _LEAST_SLACK_KEPT, _MOST_SLACK_KEPT)
        retreat = _RETREAT_PER_DECREMENT * decrement
        most = xp.maximum(slack, xp.clip(retreat, _LEAST_RETREAT * whole, _MOST_RETREAT * whole))
        return xp.where(saddle, most, xp.clip(_SLACK_PER_DECREMENT * decrement, least, most))

    def _status(
        self, current: Iterate, region: TrustRegion, inverse: Array, decrement: Array, saddle: Array
    ) -> Array:
        xp = current.point.__array_namespace__()
        slack, is_rough = self._slack(current), region.radius < ROUGH_RADIUS
        final = xp.where(is_rough, _ROUGH_FINAL_SLACK, _FINAL_SLACK)
        final = final * xp.minimum(self.half_cutoff, 1.0)
        is_sharp = (inverse * slack < final * self.width) | (slack < _NEGLIGIBLE_SLACK * final)
        is_stationary = decrement < xp.where(is_rough, final, _FINAL_DECREMENT * final)
        done = is_stationary & (slack < final) & (is_sharp | is_rough)
        at_edge = inverse * (slack + decrement) < _EDGE_GAIN * self.width
        return first_status(
            xp,
            (~(slack > 0), Status.NOT_FINITE),
            (self.sign * current.contrast.value > self.ceiling, Status.UNBOUNDED),
            (done & ~saddle, Status.CONVERGED),
            (at_edge & ~saddle, Status.EDGE),
            (region.is_stalled(current.point), Status.STALLED),
        )

    def propose(
        self, current: Iterate, region: TrustRegion, multipliers: Barrier, accepted: Array
    ) -> Proposal:
        xp = current.point.__array_namespace__()
        score, slack = current.loglik.gradient, self._slack(current)
        inverse, _, decay = multipliers
        inverse = self._rebalanced(current, region, inverse * xp.where(accepted, decay, 1.0))
        local, gradient = self._local(current, region, inverse)
        decrement = local.decrement(gradient, longest_step(current.point))
        saddle = local.is_saddle(decrement)

        target = self._target_slack(slack, decrement, saddle)
        gradient = gradient + (target / slack - 1)[..., None] * score
        step, length, predicted = bounded_step(local, gradient, saddle, current, region)
        decay = xp.clip((target - dot(score, step)) / slack, _LEAST_SLACK_KEPT, 1.0)
        decay = xp.where(target < slack, xp.maximum(decay, target / slack), 1.0)
        # The edge of the region is curved, so a straight step loses this much more slack.
        lost = xp.maximum(-0.5 * quadratic_form(current.loglik.hessian, step), 0.0)
        step = step + second_order_correction(local, (lost / slack)[..., None] * score, length)

        status = self._status(current, region, inverse, decrement, saddle)
        return Proposal(step, length, predicted, decrement, status, Barrier(inverse, target, decay))

    def gain(self, current: Iterate, trial: Iterate, proposal: Proposal) -> tuple[Array, Array]:
        xp = current.point.__array_namespace__()
        inverse, target, _ = proposal.multipliers
        before, after = self._slack(current), self._slack(trial)
        advance = self.sign * (trial.contrast.value - current.contrast.value) / inverse
        gain = advance + target * xp.log(xp.maximum(after, TINY) / before)
        size = absolute(current.contrast.value) / inverse / _CONTRAST_PRECISION
        rounding = rounding_error(size + target / before * xp.abs(self.loglik_threshold))
        # The cubic through both ends shows a gap in the region that the step would jump.
        leaving = dot(current.loglik.gradient, proposal.step)
        arriving = dot(trial.loglik.gradient, proposal.step)
        midway = (before + after) / 2 + (leaving - arriving) / 8
        crosses = crosses_pole(current.contrast, trial.contrast.value, proposal.step, self.width)
        return xp.where((after > 0) & (midway > 0) & ~crosses, gain, -xp.inf), rounding

    def optimum(self, current: Iterate, proposal: Proposal) -> Array:
        """The contrast once the last of the slack is spent."""
        slack = self._slack(current) + proposal.decrement
        return current.contrast.value + self.sign * proposal.multipliers.inverse_multiplier * slack
