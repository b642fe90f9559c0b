"""Points where a user's likelihood is high only by rounding.

With 1e15 degrees of freedom a t density is the difference of two log-gammas near 1e16, and can come
out at any height. Its derivatives then no longer describe its values.
"""

import numpy as np

from jaxsel.inference.objective import Objective
from jaxsel.numerics.linalg import dot, quadratic_form
from jaxsel.numerics.types import TINY, Array
from jaxsel.optimize import Solution

# A step is taken each way, since at a kink or a jump one of them still goes as predicted.
_SIDES = np.array([-1.0, 1.0])
# Over so short a step the derivatives give a smooth function exactly, but rounding errors are new.
# A gain must be this many times what they miss.
_SHORT_STEP = 1e-7
_CLEAR_GAIN = 100
# Values may not move at all. So a second step should change them by this much, and make half of it.
_CHANGE = 1e-4


@np.errstate(all="ignore")
def are_rounding(
    objective: Objective, found: Solution, gains: Array, dataset_index: Array | None
) -> np.ndarray:
    """Whether each solve owes what it `gains` over a sound mode to rounding."""
    value, gradient, hessian = found.loglik
    uphill = gradient * found.free

    def miss(step: Array) -> np.ndarray:
        reached = [objective.loglik(found.point + s * step, dataset_index).value for s in _SIDES]
        predicted = np.outer(_SIDES, dot(gradient, step)) + quadratic_form(hessian, step) / 2
        return np.abs(np.array(reached) - value - predicted).min(0)

    step = _CHANGE * uphill / (dot(uphill, uphill)[:, None] + TINY)
    is_straight = np.abs(quadratic_form(hessian, step)) < _CHANGE
    is_stuck = ~found.converged & is_straight & (miss(step) > _CHANGE / 2)
    return is_stuck | (gains < _CLEAR_GAIN * miss(_SHORT_STEP * found.free))
