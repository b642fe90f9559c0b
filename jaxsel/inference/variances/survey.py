"""The linearisation variance of a survey: the spread of the PSUs' totals within their strata."""

from collections.abc import Callable

import numpy as np
from scipy.special import exprel, log_ndtr

from jaxsel.inference.mle.result import MLE
from jaxsel.models.outcomes.regression import Regression
from jaxsel.models.sampling import SurveyDesign

# Past this predictor an event is certain to rounding error, and the row has no information.
_CERTAIN = 7.0

# A row's expected information on its predictor, from that and the log of any auxiliary parameter.
# With every other link of these families, it is the observed information.
_WORKING_WEIGHTS: dict[tuple[str, str], Callable[..., np.ndarray]] = {
    ("gaussian", "log"): lambda eta, log_sigma: np.exp(2 * (eta - log_sigma)),
    ("gamma", "log"): lambda eta, log_shape: np.full(len(eta), np.exp(log_shape)),
    ("binomial", "probit"): lambda eta: (
        np.exp(-(eta**2) - log_ndtr(eta) - log_ndtr(-eta)) / (2 * np.pi)
    ),
    ("binomial", "cloglog"): lambda eta: (rate := np.exp(np.minimum(eta, _CERTAIN))) / exprel(rate),
}


def fisher_information(mle: MLE) -> np.ndarray | None:
    """In the solver's coordinates, for a generalised linear model where it is not the observed."""
    model, likelihood = mle.model, mle.model.likelihood
    if not isinstance(likelihood, Regression):
        return None
    working = _WORKING_WEIGHTS.get((likelihood.family.name, likelihood.family.link.name))
    if working is None:
        return None
    data, width, weight = model.data, likelihood.widths[0], model.data.unit_weights
    columns = data.unblocked(data.columns["design"])[:width, : len(weight)]
    offset = data.unblocked(data.columns["offset"])[: len(weight)]
    slopes, auxiliary = np.split(mle.coefficients, [width])
    # The solver's coordinates for a regression only rescale its coefficients.
    scaled = model.space.basis[:width, :width].T @ columns
    information = np.array(mle.mode.information)
    by_row = weight * working(slopes @ columns + offset, *auxiliary)
    information[:width, :width] = (scaled * by_row) @ scaled.T
    return information


def deviations(
    design: SurveyDesign, strata: np.ndarray, copies: np.ndarray, totals: np.ndarray
) -> np.ndarray:
    """Terms whose squares sum to the variance, from totals by PSU.

    There is one for each PSU, and then one for each stratum's PSUs of no weight, whose totals are
    zero. `strata` and `copies` are by PSU.
    """
    means = np.bincount(strata, copies * totals, len(design.sizes)) / design.sizes
    return np.r_[
        (totals - means[strata]) * np.sqrt(copies * design.inflation[strata]),
        -means * np.sqrt(design.weightless * design.inflation),
    ]
