"""Points where a user's likelihood is high only by rounding.

With 1e15 degrees of freedom a t density is the difference of two log-gammas near 1e16, and can come
out at any height. Its derivatives then no longer describe its values.
"""

import numpy as np

from jaxsel.inference.objective import Objective
from jaxsel.numerics.linalg import dot, quadratic_form
from jaxsel.numerics.types import TINY, Array
from jaxsel.optimize import Solution

# A step each way is predicted to change the log-likelihood by this much. At a kink or a jump one of
# them still does, to within this share.
_CHANGE = 1e-4
_MISS = 0.5


@np.errstate(all="ignore")
def are_rounding(objective: Objective, found: Solution, dataset_index: Array | None) -> np.ndarray:
    """Whether the derivatives fail on both sides of where each solve ended."""
    value, gradient, hessian = found.loglik
    gradient = gradient * found.free
    step = _CHANGE * gradient / (dot(gradient, gradient)[:, None] + TINY)
    bend, misses = quadratic_form(hessian, step) / 2, []
    for sign in (-1, 1):
        change = objective.loglik(found.point + sign * step, dataset_index).value - value
        misses.append(np.abs(change - sign * _CHANGE - bend) > _MISS * _CHANGE)
    return misses[0] & misses[1] & (np.abs(bend) < _CHANGE)
