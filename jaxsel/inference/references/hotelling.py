"""The reference of a joint test on the bias-reduced sandwich (Tipton and Pustejovsky 2015).

The sandwich of q restrictions is taken for a Wishart matrix on the η degrees of freedom that match
the total variance of its entries, so the statistic is Hotelling's T². For q = 1, η is Bell and
McCaffrey's.
"""

import numpy as np

from jaxsel.errors import DataError
from jaxsel.inference.variances.sandwich import Sandwich

# With this many degrees of freedom for each restriction, the least of their own serves as well.
_MANY_DF = 500
_MOST_CELLS = 2**24
# Leverage is of the mean, so it tells nothing of a restriction with less of its variance there.
_LEAST_OF_MEAN = 0.5


def _wishart_df(direction: np.ndarray, projection: np.ndarray, copies: np.ndarray) -> float:
    """From a = (I - L)^(-1/2) u and L a, as (groups, restrictions, parameters)."""
    diagonal = (direction - projection) @ projection.mT
    sizes, axes = np.linalg.eigh(np.tensordot(copies, diagonal, 1))
    standardise = (axes / np.sqrt(sizes)).T
    projection, diagonal = standardise @ projection, standardise @ diagonal @ standardise.T
    lengths, (groups, count, size) = projection @ projection.mT, projection.shape
    flat = projection.reshape(groups, -1)
    cross = ((flat.T * copies) @ flat).reshape(count, size, count, size)
    own = np.trace(diagonal, axis1=1, axis2=2) ** 2 - np.trace(lengths, axis1=1, axis2=2) ** 2
    own += (diagonal**2 - lengths**2).sum((1, 2))
    total = copies @ own + (cross * (cross + cross.transpose(2, 1, 0, 3))).sum()
    return float(count * (count + 1) / total)


def hotelling_df(
    sandwich: Sandwich, gradients: np.ndarray, each: np.ndarray
) -> tuple[float, float]:
    """The F's denominator degrees of freedom and its scale. `each` has the restrictions' own."""
    count, copies, wishart = len(gradients), sandwich.groups.copies, float(each.min())
    if wishart == np.inf:
        return wishart, 1.0
    cells = gradients.size * max(len(copies), gradients.size)
    is_small = wishart < _MANY_DF * count and cells < _MOST_CELLS
    if is_small and not sandwich.mle.model.has_sampling_weights:
        shares, direction, projection = sandwich.adjustments(gradients)
        if np.linalg.eigvalsh(shares)[0] > _LEAST_OF_MEAN:
            wishart = min(_wishart_df(direction, projection, copies), copies.sum() - 1)
    if not (df := wishart - count + 1) > 0:
        raise DataError(
            f"The clusters leave {wishart:.3g} degrees of freedom, which is too few to test "
            f"{count} restrictions together. Test fewer, or use the model's own variance."
        )
    return df, df / wishart
