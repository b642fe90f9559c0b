"""Wald limits, and whether the likelihood bears them out. Batches of maxima are welcome."""

import numpy as np

from jaxsel.errors import DataError
from jaxsel.inference.constrained import pinned_values
from jaxsel.inference.estimand import Estimand
from jaxsel.inference.objective import Objective
from jaxsel.inference.peaks import standard_error
from jaxsel.numerics.goals import pin_goal
from jaxsel.numerics.jets import Array, Jet
from jaxsel.numerics.newton import State

# The signed root of the likelihood ratio at a Wald limit may be off by this share of its value.
NOT_QUADRATIC = 0.15


def wald_limits(estimand: Estimand, centre: Array, error: Array, critical: float) -> Array:
    """Limits on the natural scale along a last axis, from a centre and error on the working one."""
    centre, reach = np.asarray(centre)[..., None], np.multiply.outer(error, [-critical, critical])
    if estimand.is_ratio and not estimand.is_log:
        with np.errstate(invalid="ignore"):
            return np.where(centre > 0, centre * np.exp(reach / np.abs(centre)), np.nan)
    with np.errstate(invalid="ignore"):
        return estimand.natural(np.where(np.isinf(reach), reach, centre + reach))


def check_positive_ratio(estimand: Estimand, centre: float) -> None:
    if estimand.is_ratio and not estimand.is_log and centre <= 0:
        raise DataError(
            f'With scale="ratio" the estimate is {centre:.4g}, and a Wald interval is formed on '
            'its logarithm. Use the profile interval, or scale="difference".'
        )


def outside_range(estimand: Estimand, limits: Array) -> Array:
    return (limits[..., 0] < estimand.range[0]) | (limits[..., 1] > estimand.range[1])


def asymmetry(
    objective: Objective, estimand: Estimand, tops: State, contrast: Jet, critical: float
) -> Array:
    """For each maximum, the worst share by which the root at a Wald limit misses `critical`."""
    error, response = standard_error(tops, contrast)
    targets = estimand.working(wald_limits(estimand, contrast.value, error, critical))
    # A contrast with no error is either fixed, or at a place where the delta method fails.
    is_constant = ~(
        np.any(contrast.gradient * tops.limits.free, -1) | np.any(contrast.hessian, (-2, -1))
    )
    worst = np.where(is_constant, 0.0, np.inf)
    if (
        sound := np.flatnonzero((error > 0) & np.isfinite(targets).all(-1) & (error < np.inf))
    ).size:
        lanes, targets = np.repeat(sound, 2), targets[sound].ravel()
        multipliers = (targets - contrast.value[lanes]) / error[lanes] ** 2
        starts = tops.here.point[lanes] + multipliers[:, None] * response[lanes]
        goal = pin_goal(targets, 0.0, error[lanes], multipliers, 0.02)
        state = objective.solve(goal, estimand, starts, free=tops.limits.free[lanes], max_steps=15)
        drop = np.maximum(tops.here.loglik.value[lanes] - pinned_values(state, targets), 0.0)
        misses = np.nan_to_num(np.abs(np.sqrt(2 * drop) / critical - 1), nan=np.inf, posinf=np.inf)
        worst[sound] = misses.reshape(-1, 2).max(1)
    return worst
