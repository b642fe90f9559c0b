"""A contrast's slope at missing at random, from refits on either side.

A user's formula may be 0/0 there, as a copula's is, or be replaced there by its limit. Its
derivatives at zero are then wrong, though its values are right.
"""

import numpy as np

from jaxsel.inference.estimands.estimand import Estimand
from jaxsel.inference.sensitivity.refits import FixedRefits

# In coordinates. It leaves about five digits, and clears a guard such as |theta| < 1e-4.
_STEP = 3e-3


def slopes_across_zero(refits: FixedRefits, estimand: Estimand) -> np.ndarray:
    """In each natural parameter."""
    steps, scale = _STEP * np.eye(len(refits.parameter.indices)), refits.parameter.scale
    modes = refits.at(np.concatenate([steps, -steps])).modes
    values = estimand.scale.inverse(estimand.derivatives(refits.model.space, modes.point).value)
    above, below = np.split(np.where(modes.converged, values, np.nan), 2)
    return (above - below) / (scale.inverse(_STEP) - scale.inverse(-_STEP))
