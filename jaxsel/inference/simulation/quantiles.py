"""Bootstrap limits from draws, some of which may be infinite, with their Monte Carlo errors."""

from collections.abc import Callable

import numpy as np
import scipy
from scipy.special import ndtr, ndtri

from jaxsel.inference.spec import BootstrapKind, NullTest

# A draw within this share of their spread from the estimate ties with it, as is common with counts.
_TIE = 1e-4
# A p-value is found to this, and one within it of 1 is 1.
_P_TOLERANCE = 1e-6


def quantile(ordered: np.ndarray, shares: np.ndarray) -> np.ndarray:
    place = np.clip(np.asarray(shares) * (len(ordered) + 1) - 1, 0, len(ordered) - 1)
    low, high = ordered[np.floor(place).astype(int)], ordered[np.ceil(place).astype(int)]
    with np.errstate(invalid="ignore"):
        between = low + (place % 1) * (high - low)
    return np.where(np.isfinite(between), between, np.where(place % 1 < 0.5, low, high))


def quantile_band(
    ordered: np.ndarray, shares: np.ndarray, variances: np.ndarray | None = None
) -> np.ndarray:
    """The quantiles, between those one Monte Carlo error below and above, along a first axis."""
    error = np.sqrt((shares * (1 - shares) if variances is None else variances) / len(ordered))
    return quantile(ordered, shares + np.multiply.outer([-1, 0, 1], error))


def half_width(band: np.ndarray) -> np.ndarray:
    """The Monte Carlo error, which is zero for a quantile that is surely infinite."""
    below, _, above = band
    with np.errstate(invalid="ignore"):
        return np.where(below == above, 0.0, np.abs(above - below) / 2)


def _bias_corrected_band(
    ordered: np.ndarray, shares: np.ndarray, estimate: float, tie: float
) -> np.ndarray:
    below = (np.mean(ordered < estimate - tie) + np.mean(ordered <= estimate + tie)) / 2
    below = np.clip(below, 0.5 / len(ordered), 1 - 0.5 / len(ordered))
    scores = 2 * ndtri(below) + ndtri(shares)
    moved, slopes = ndtr(scores), 2 * np.exp((ndtri(below) ** 2 - scores**2) / 2)
    # The bias is estimated from the same draws, so its noise enters by the delta method.
    covariances = np.minimum(moved, below) - moved * below
    variances = moved * (1 - moved) - 2 * slopes * covariances + slopes**2 * below * (1 - below)
    return quantile_band(ordered, moved, variances)


def limit_band(
    kind: BootstrapKind,
    level: float,
    estimate: float,
    se: float,
    draws: np.ndarray,
    errors: np.ndarray,
) -> np.ndarray:
    """Both limits, as a `quantile_band`. Studentised ones read `se` and the draws' `errors`."""
    succeeded, shares = ~np.isnan(draws), np.array([1 - level, 1 + level]) / 2
    if not succeeded.any():
        return np.full((3, 2), np.nan)
    ordered = np.sort(draws[succeeded])
    with np.errstate(all="ignore"):
        finite = ordered[np.isfinite(ordered)]
        tie = _TIE * finite.std() if len(finite) else 0.0
        if kind == "studentised":
            gaps = np.where(np.abs(draws - estimate) <= tie, 0.0, draws - estimate)[succeeded]
            pivots = np.where(np.isinf(gaps) | (gaps == 0), gaps, gaps / errors[succeeded])
            return estimate - se * quantile_band(np.sort(pivots), shares[::-1])
        if kind == "basic":
            return 2 * estimate - quantile_band(ordered, shares[::-1])
        if kind == "bias_corrected":
            return _bias_corrected_band(ordered, shares, estimate, tie)
        return quantile_band(ordered, shares)


def expanded(band: np.ndarray, draws: np.ndarray, widening: float) -> np.ndarray:
    """Percentile limits, moved out from the draws' median as a t interval is from a normal one.

    Hesterberg's expanded percentile takes more extreme quantiles to the same end, but a very small
    sample would need them further out than any draw.
    """
    if widening == 1 or np.isnan(band).all():
        return band
    median = quantile(np.sort(draws[~np.isnan(draws)]), np.array(0.5))
    with np.errstate(invalid="ignore"):
        moved = median + widening * (band - median)
    return np.where(np.isfinite(band) & np.isfinite(median), moved, band)


def inverted_test(limits: Callable[[float], np.ndarray], null: float, replicates: int) -> NullTest:
    """One less the level at which a limit meets the null; at least what the draws can resolve."""

    def excess(p_value: float) -> float:
        lower, upper = limits(1 - p_value)[1]
        return float(np.nan_to_num(np.maximum(lower - null, null - upper), nan=np.nan))

    least, most = 2 / (replicates + 1), 1 - _P_TOLERANCE
    if least >= most or np.isnan(excess(least)):
        return NullTest(np.nan)
    if excess(least) >= 0:
        return NullTest(least)
    if excess(most) <= 0:
        return NullTest(1.0)
    return NullTest(scipy.optimize.brentq(excess, least, most, xtol=_P_TOLERANCE))
