"""The Wald test of several linear restrictions on estimates, whatever gave their covariance."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import qr
from scipy.special import chdtrc, fdtrc

from jaxsel.errors import DataError, warn
from jaxsel.inference.references.max_t import correlation_of

# A restriction with less than this share of the variance that it could have is rounding error.
_NO_VARIANCE = 1e-12
# One with less than this share of its variance left, given the others, follows from them.
_IMPLIED = 1e-10
# In standard errors. One that follows from the others may miss what they imply by this much.
_CONSISTENT = 1e-3
# Errors that differ by more than this factor are in other units, and would spoil an eigenbasis.
_SAME_UNITS = 1e3


class JointResult(NamedTuple):
    """F on `restrictions` and `df` degrees of freedom; or χ², if `df` is infinite."""

    statistic: float
    restrictions: int
    df: float
    p_value: float

    @classmethod
    def of(cls, wald: float, restrictions: int, df: float, scale: float = 1.0) -> "JointResult":
        if df == np.inf:
            return cls(wald, restrictions, df, float(chdtrc(restrictions, wald)))
        statistic = scale * wald / restrictions
        return cls(statistic, restrictions, df, float(fdtrc(restrictions, df, statistic)))


def uncorrelated(
    restrictions: np.ndarray, gaps: np.ndarray, covariance: np.ndarray, rank: int | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Uncorrelated restrictions that say as much as all of these, and their `gaps`.

    If they have a lower `rank` under the hypothesis, that many principal components stand for them.
    """
    matrix = restrictions @ covariance @ restrictions.T
    errors = np.sqrt(np.maximum(np.diag(matrix), 0.0))
    possible = np.abs(restrictions) @ np.sqrt(np.diag(covariance))
    if not len(varying := np.flatnonzero(errors**2 > _NO_VARIANCE * possible**2)):
        raise DataError(
            "There is nothing to test: the model itself decides this, whatever the data. To test "
            "whether an effect differs between groups or visits, put their interaction in the "
            "formula."
        )
    correlation = correlation_of(matrix[np.ix_(varying, varying)])
    triangle, order = qr(correlation, mode="r", pivoting=True)
    kept = np.sort(varying[order[np.abs(np.diag(triangle)) > _IMPLIED]])
    if rank and rank < len(kept):
        weights = np.linalg.eigh(correlation).eigenvectors[:, -rank:].T / errors[varying]
        return weights @ restrictions[varying], weights @ gaps[varying]
    units = errors[kept] if errors[kept].max() > _SAME_UNITS * errors[kept].min() else 1.0
    variances, axes = np.linalg.eigh(matrix[np.ix_(kept, kept)] / np.outer(units, units))
    weights = axes.T / units
    implied = matrix[:, kept] @ weights.T @ (weights @ gaps[kept] / variances)
    if (np.abs(gaps - implied) > _CONSISTENT * possible).any():
        warn(
            f"The contrasts have only {len(kept)} degrees of freedom between them, and the others' "
            "null values do not follow from those of that many. The test is of those alone. Test "
            "fewer contrasts, or the coefficients that they rest on."
        )
    return weights @ restrictions[kept], weights @ gaps[kept]


def wald_statistic(gaps: np.ndarray, covariance: np.ndarray) -> float:
    correlation = correlation_of(covariance)
    if not np.isfinite(correlation).all() or np.linalg.eigvalsh(correlation)[0] < _IMPLIED:
        raise DataError(
            f"The variance of these {len(gaps)} restrictions cannot be estimated: there are too "
            "few clusters, or a refit failed. See the flags of .wald(), and test fewer contrasts."
        )
    standardised = gaps / np.sqrt(np.diag(covariance))
    return float(standardised @ np.linalg.solve(correlation, standardised))


def pooled_df(each: np.ndarray) -> float:
    """That of the F whose mean is that of uncorrelated squared t's (Fai and Cornelius 1996)."""
    if each.min() <= 2 or each.min() == each.max():
        return float(each.min())
    return float(2 + 1 / np.mean(1 / (each - 2)))
