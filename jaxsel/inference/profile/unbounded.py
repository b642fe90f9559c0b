"""Contrasts that grow without bound in the region: as parameters run off, or at a pole."""

import numpy as np

from jaxsel.inference.profile.region import Region
from jaxsel.numerics.linalg import dot
from jaxsel.numerics.types import Array
from jaxsel.optimize import EqualityConstrained, Solution, Status
from jaxsel.optimize.poles import step_to_pole

# A solve has run off if it stalled, or ran out of steps, this far from its start...
_FAR_IF_STALLED = 50
_FAR_IF_RUNNING = 1000
# ...with this much log-likelihood to spare, and the contrast this many widths away.
_SPARE_SLACK = 1e-3
_FAR_WIDTHS = 10
# The contrast still grows if going as far again would add this share of what it has gained.
_STILL_GROWING = 0.02
# Only a pole takes a contrast this many widths away in a short step.
_POLE_WIDTHS = 1e6
# A barrier solve stops so near a pole that the far side is entered this many times as far.
_DEEP_PAST_POLE = 1e4
# To look for poles, the contrast is driven this many widths each way, by a short and rough solve.
_EXTREME_WIDTHS = 1e3
_EXTREME_TOLERANCE = 1e-2
_EXTREME_STEPS = 40
# From there, starts lie at these multiples of the way to the pole.
_PAST_POLE = (3.0, 300.0)


def is_unbounded(
    region: Region, solution: Solution, starts: Array, signs: Array, origins: Array, width: float
) -> Array:
    """For each barrier solve, whether the contrast has no limit, whatever its status says."""
    status, step = solution.status, solution.point - starts
    gained = np.abs(solution.contrast.value - origins)
    far = np.where(status == Status.STALLED, _FAR_IF_STALLED, _FAR_IF_RUNNING)
    ran_off = np.isin(status, (Status.STALLED, Status.RUNNING)) & (np.abs(step).max(1) > far)
    ran_off &= solution.loglik.value - region.loglik_threshold > _SPARE_SLACK
    ran_off &= gained > _FAR_WIDTHS * width
    direction = np.where(ran_off[:, None], step, solution.point * solution.at_bound)
    with np.errstate(all="ignore"):
        growth = signs * dot(solution.contrast.gradient, direction)
    grows = growth > _STILL_GROWING * np.maximum(gained, width)
    is_near_pole = np.isfinite(step_to_pole(solution.contrast)).all(1)
    at_pole = is_near_pole & (gained > _POLE_WIDTHS * width) & ~solution.converged
    return (status == Status.UNBOUNDED) | grows | at_pole


def across_poles(solution: Solution) -> np.ndarray:
    """A point on the far side of each pole at which a barrier solve ended."""
    points = np.asarray(solution.point + _DEEP_PAST_POLE * step_to_pole(solution.contrast))
    return points[(solution.status == Status.UNBOUNDED) & np.isfinite(points).all(1)]


def past_poles(region: Region, width: float) -> np.ndarray:
    """Points just past any pole that the contrast meets when it is driven to extremes."""
    estimand, starts = region.estimand, np.tile(region.mle.mode.warm_start, (2, 1))
    if estimand.is_linear or estimand.is_log or np.isfinite(estimand.bounds).all():
        return starts[:0]
    residuals = np.array([-_EXTREME_WIDTHS, _EXTREME_WIDTHS]) * width
    problem = EqualityConstrained.of(
        region.centre + residuals, width, _EXTREME_TOLERANCE, residuals
    )
    solution = region.objective.solve(problem, starts, estimand, max_steps=_EXTREME_STEPS)
    step = step_to_pole(solution.contrast)
    points = np.concatenate([solution.point + multiple * step for multiple in _PAST_POLE])
    return points[np.isfinite(points).all(1)]
