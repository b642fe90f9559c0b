"""The value that a contrast is tested against when the user names none."""

import numpy as np

from jaxsel.inference.fits import Estimates
from jaxsel.models.parameters import REAL

# A function is followed toward zero by these multiples of Newton's step. The short one stays in a
# logarithm's domain, and the long one passes a triple root. The rounds span a factor of e^40.
_MULTIPLES = np.array([0.1, 0.5, 1.5, 4.0])
_ROUNDS = 10
# A value beyond zero by less than this share of the first is rounding error.
_ROUNDING = 1e-14


def _changes_sign(estimates: Estimates) -> bool:
    """Whether some parameters give a function the other sign. The likelihood plays no part."""
    space, modes = estimates.fits.model.space, estimates.fits.modes
    points, first = modes.warm_start[:1], None
    for _ in range(1 + _ROUNDS):
        values, gradients, _ = estimates.estimand.derivatives(space, points)
        first = values[0] if first is None else first
        with np.errstate(all="ignore"):
            shares = values / first
            if first == 0 or (shares < -_ROUNDING).any():
                return True
            best = np.where(shares > 0, shares, np.inf).argmin()
            gradient = gradients[best] * modes.free[0]
            step = -values[best] * gradient / (gradient @ gradient)
        if not np.isfinite(step).all():
            break
        points = points[best] + np.outer(_MULTIPLES, step)
    return False


def default_null(estimates: Estimates) -> float:
    """No effect: 1 for a ratio and otherwise 0. NaN if that is not inside the contrast's range."""
    estimand = estimates.estimand
    if estimand.origin is not None and estimand.origin.carries_null:
        return np.nan if np.isnan(default_null(estimates.untransformed)) else estimand.null
    low, high = estimand.bounds
    if not low < estimand.null < high:
        return np.nan
    # Only a function of the parameters can have a range that is not declared.
    is_function = estimand.of_parameters is not None and not estimand.is_linear
    if is_function and estimand.bounds == REAL and not _changes_sign(estimates):
        return np.nan
    return estimand.null
