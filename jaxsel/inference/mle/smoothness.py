"""Whether the derivatives of a likelihood describe it.

Autodiff sees neither a kink nor a jump, nor how one moves inside an integral. Differences do.
"""

import numpy as np

from jaxsel.inference.mle.result import MLE
from jaxsel.inference.objective import Objective

# In standard errors. Rounding can spoil the short step, and skewness the long one.
_STEPS = (1e-2, 1e-4)
# Differences that miss the derivatives by more than this, in standard errors or as a share of the
# information, would show in reported digits.
_ROUGH = 0.01


def is_smooth(mle: MLE) -> bool:
    curvature, mode = mle.curvature, mle.mode
    whitener = curvature.eigenvectors / np.sqrt(np.abs(curvature.eigenvalues))
    whitener = whitener[:, ~mle.flat_directions]
    direction = whitener @ np.random.default_rng(0).choice([-1.0, 1.0], whitener.shape[1])
    for step in _STEPS:
        either_side = mle.point + np.outer([-step, step], direction)
        value, gradient, _ = Objective(mle.model).loglik(either_side)
        first = (value[1] - value[0]) / (2 * step) - mode.score @ direction
        second = (gradient[1] - gradient[0]) / (2 * step) + mode.information @ direction
        if np.abs([first, *(second @ whitener)]).max() <= _ROUGH:
            return True
    return False
