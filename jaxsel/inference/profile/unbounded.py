"""Contrasts that grow without bound in the region: as parameters run off, or at a pole."""

import numpy as np

from jaxsel.inference.profile.local import can_have_pole
from jaxsel.inference.profile.region import Region
from jaxsel.numerics.linalg import dot
from jaxsel.numerics.types import Array
from jaxsel.optimize import EqualityConstrained, Solution, Status
from jaxsel.optimize.poles import step_to_pole

# A solve has run off if it stalled, or ran out of steps, this far from its start...
_FAR_IF_STALLED = 50
_FAR_IF_RUNNING = 1000
# ...with this much log-likelihood to spare, or reached a bound, with the contrast this many widths
# away.
_SPARE_SLACK = 1e-3
_FAR_WIDTHS = 10
# The contrast still grows if going as far again would add this share of what it has gained.
_STILL_GROWING = 0.02
# Derivatives overflow about half as far out as values do, so a value is tried this much farther.
_TO_OVERFLOW = 3
# Far out, a contrast whose gradient has this cosine with the way there runs off too.
_LEAST_COSINE = 0.02
# A barrier solve stops so near a pole that the far side is entered this many times as far.
_DEEP_PAST_POLE = 1e4
# To look for poles, the contrast is driven this many widths each way, by a short and rough solve.
_EXTREME_WIDTHS = 1e3
_EXTREME_TOLERANCE = 1e-2
_EXTREME_STEPS = 40
# From there, starts lie at these multiples of the way to the pole.
_PAST_POLE = (3.0, 300.0)


def _overflows(region: Region, solution: Solution, signs: Array, failed: Array) -> np.ndarray:
    """Whether a solve was taking the contrast toward infinity when the likelihood overflowed."""
    if not (region.se == np.inf and failed.any()):
        return np.zeros_like(failed)
    outward, gradient = solution.point - region.mle.mode.restart, solution.contrast.gradient
    beyond = region.objective.loglik(solution.point + _TO_OVERFLOW * outward).value
    lengths = np.linalg.norm(gradient, axis=1) * np.linalg.norm(outward, axis=1)
    is_along = signs * dot(gradient, outward) > _LEAST_COSINE * lengths
    return np.asarray(failed & is_along & ~np.isfinite(beyond))


def is_unbounded(
    region: Region, solution: Solution, starts: Array, signs: Array, origins: Array, width: float
) -> Array:
    """For each barrier solve, whether the contrast has no limit, whatever its status says."""
    status, step, contrast = solution.status, solution.point - starts, solution.contrast
    with np.errstate(invalid="ignore"):
        gained = np.abs(contrast.value - origins)
    slack = solution.loglik.value - region.loglik_threshold
    failed = np.isin(status, (Status.STALLED, Status.RUNNING))
    has_slack = failed & (slack > _SPARE_SLACK)
    far = np.where(status == Status.STALLED, _FAR_IF_STALLED, _FAR_IF_RUNNING)
    ran_off = (has_slack | solution.at_bound.any(1)) & (np.abs(step).max(1) > far)
    ran_off &= gained > _FAR_WIDTHS * width
    direction = np.where(ran_off[:, None], step, solution.point * solution.at_bound)
    with np.errstate(all="ignore"):
        growth = signs * dot(contrast.gradient, direction)
        overflows = _overflows(region, solution, signs, has_slack)
    grows = growth > _STILL_GROWING * np.maximum(gained, width)
    is_pole_inside = slack + dot(solution.loglik.gradient, step_to_pole(contrast)) > 0
    at_pole = failed & is_pole_inside & (signs * contrast.value > 0)
    return (status == Status.UNBOUNDED) | grows | overflows | at_pole


def across_poles(solution: Solution) -> np.ndarray:
    """A point on the far side of each pole at which a barrier solve ended."""
    points = np.asarray(solution.point + _DEEP_PAST_POLE * step_to_pole(solution.contrast))
    return points[(solution.status == Status.UNBOUNDED) & np.isfinite(points).all(1)]


def past_poles(region: Region, width: float) -> np.ndarray:
    """Points just past any pole that the contrast meets when it is driven to extremes."""
    estimand, starts = region.estimand, np.tile(region.mle.mode.warm_start, (2, 1))
    if not can_have_pole(estimand):
        return starts[:0]
    residuals = np.array([-_EXTREME_WIDTHS, _EXTREME_WIDTHS]) * width
    problem = EqualityConstrained.of(
        region.centre + residuals, width, _EXTREME_TOLERANCE, residuals
    )
    solution = region.objective.solve(problem, starts, estimand, max_steps=_EXTREME_STEPS)
    step = step_to_pole(solution.contrast)
    points = np.concatenate([solution.point + multiple * step for multiple in _PAST_POLE])
    return points[np.isfinite(points).all(1)]
