"""An average slope, as the difference of two standardised means."""

import numpy as np

from jaxsel.inference.estimands.estimand import Standardisation
from jaxsel.models.means import Covariates, Means

# Each row moves this far along the tangent of its design, in the design's standard deviations. The
# central difference is then good to about ten digits, however the formula bends or jumps.
_STEP = 1e-5


def slope_standardisation(
    means: Means, rows: Covariates, slopes: Covariates, weight: np.ndarray
) -> Standardisation:
    """`slopes` are the derivatives of `rows` in one column."""
    factors = means.to_natural
    rates = [np.linalg.norm(f.T @ m, axis=0) for f, m in zip(factors, slopes.matrices, strict=True)]
    # A column that the model reads directly has no standard deviation, so it moves by a share of
    # itself, or of a typical value where it is zero.
    sizes = np.abs(rows.columns)
    sizes = np.where(sizes > 0, sizes, sizes.mean(1, keepdims=True))
    rates += [*(slopes.columns / np.where(sizes > 0, sizes, 1.0)), slopes.offset]
    rate = np.max(rates, axis=0)
    step = _STEP / np.where(rate > 0, rate, np.inf)

    def moved(distance: np.ndarray) -> Covariates:
        matrices = [m + distance * d for m, d in zip(rows.matrices, slopes.matrices, strict=True)]
        offset = rows.offset + distance * slopes.offset
        return Covariates(matrices, offset, rows.columns + distance * slopes.columns)

    divisor = np.where(rate > 0, 2 * step, np.inf)
    return Standardisation(means, (moved(-step), moved(step)), weight, "difference", divisor)
