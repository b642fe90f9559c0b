"""Whether the derivatives of a user's likelihood describe it.

Autodiff sees neither a kink nor a jump, nor how one moves inside an integral. Differences do.
"""

import numpy as np

from jaxsel.inference.estimation import Estimate
from jaxsel.inference.objective import Objective

# In standard errors. Rounding can spoil the short step, and skewness the long one.
_STEPS = np.array([1e-2, 1e-4])
ROUGH = 0.01


def roughness(estimate: Estimate) -> float:
    """The gap between differences and derivatives at the top, in units of the information."""
    local, top = estimate.information, estimate.top.here.loglik
    whitener = (local.axes / np.sqrt(np.abs(local.curvatures)))[:, ~estimate.flat_axes]
    way = whitener @ np.random.default_rng(0).choice([-1.0, 1.0], whitener.shape[1])
    objective, gap = Objective(estimate.model), np.inf
    for step in _STEPS:
        value, gradient, _ = objective.loglik(estimate.point + np.outer([-step, step], way))
        slope_gap = (value[1] - value[0]) / (2 * step) - top.gradient @ way
        bend_gap = ((gradient[1] - gradient[0]) / (2 * step) - top.hessian @ way) @ whitener
        gap = np.fmin(gap, np.abs([slope_gap, *bend_gap]).max())
        if gap < ROUGH:
            break
    return float(gap)
