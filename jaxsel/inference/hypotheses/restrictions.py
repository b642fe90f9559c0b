"""How many restrictions a nonlinear hypothesis really makes.

Risk differences at several ages all vanish with one coefficient, and yet at the estimate their
gradients are independent. A Wald test of them all would take the effect of age for evidence against
the hypothesis. So their rank is found at a point where it holds.
"""

from collections.abc import Sequence

import numpy as np

from jaxsel.inference.fits import Estimates
from jaxsel.inference.profile.region import whitener
from jaxsel.numerics.batching import concatenate

# Levenberg-Marquardt steps, damped by the size of the gap, converge quadratically even where the
# rank drops. With this damping a step is at most ten times the root of the gap, in standard errors.
_MOST_STEPS = 40
_DAMPING = 0.0025
# In standard errors: a gap that counts as closed, and a slope that is then taken for zero.
_CLOSED = 1e-9
_NO_SLOPE = 1e-6


@np.errstate(all="ignore")
def rank_under_hypothesis(
    contrasts: Sequence[Estimates], restrictions: np.ndarray, targets: np.ndarray
) -> int | None:
    """None if it is the rank at the estimate, or no such point is found. Ratios are logarithms."""
    if len(restrictions) == 1 or all(each.estimand.is_linear for each in contrasts):
        return None
    mle, estimands = contrasts[0].fits.mle(0), [each.estimand for each in contrasts]
    axes = whitener(mle.curvature)[:, ~mle.flat_directions[mle.curvature.moves_free]]
    is_logged = np.array([each.is_ratio and not each.is_log for each in estimands])
    point, errors = np.asarray(mle.point), None
    for _ in range(_MOST_STEPS):
        found = concatenate([each.derivatives(mle.model.space, point[None]) for each in estimands])
        values = np.where(is_logged, np.log(found.value), found.value)
        slopes = found.gradient @ axes / np.where(is_logged, found.value, 1.0)[:, None]
        if errors is None:
            errors = np.abs(restrictions) @ np.linalg.norm(slopes, axis=1)
            errors = np.where(errors > 0, errors, 1.0)
        gaps = (restrictions @ values - targets) / errors
        jacobian = restrictions @ slopes / errors[:, None]
        if not (np.isfinite(gaps).all() and np.isfinite(jacobian).all()):
            return None
        left, sizes, right = np.linalg.svd(jacobian, full_matrices=False)
        if (gap := np.linalg.norm(gaps)) < _CLOSED:
            return int(np.sum(sizes > _NO_SLOPE))
        point = point - axes @ ((gaps @ left * sizes / (sizes**2 + _DAMPING * gap)) @ right)
    return None
