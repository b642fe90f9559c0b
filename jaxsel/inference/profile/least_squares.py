"""The profile of a linear contrast in a normal linear model, which needs no solve.

At z of its maximum-likelihood standard errors from the estimate, the statistic is n log(1 + z²/n).
"""

import numpy as np

from jaxsel.inference.fits import Estimates


def has_closed_form(estimates: Estimates) -> bool:
    fits = estimates.fits
    if not (fits.model.traits.least_squares and estimates.estimand.is_linear):
        return False
    return bool(fits.is_regular.all() and (estimates.delta_method.se > 0).all())


def _counts(estimates: Estimates) -> np.ndarray:
    return estimates.fits.objective.n_outcomes(len(estimates.fits))


def closed_limits(estimates: Estimates, cutoffs: np.ndarray) -> np.ndarray:
    """By fit and side."""
    n = _counts(estimates)
    half_widths = estimates.delta_method.se * np.sqrt(n * np.expm1(cutoffs / n))
    return estimates.values[:, None] + np.outer(half_widths, [-1, 1])


def closed_statistics(estimates: Estimates, null: float) -> np.ndarray:
    n, z = _counts(estimates), (estimates.values - null) / estimates.delta_method.se
    return n * np.log1p(z**2 / n)
