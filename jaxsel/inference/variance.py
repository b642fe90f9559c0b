"""Variances from the information and from the sandwich, and each subject's influence."""

import numpy as np

from jaxsel.errors import DataError
from jaxsel.inference.estimand import covariate_influence
from jaxsel.inference.fits import Estimates
from jaxsel.inference.mle.mode import is_undetermined
from jaxsel.inference.mle.result import MLE
from jaxsel.inference.reference import Reference
from jaxsel.inference.spec import IntervalSpec
from jaxsel.models.model import Model


def _outer_sum(
    model: Model, influence: np.ndarray, weight: np.ndarray, clusters: np.ndarray | None
) -> np.ndarray:
    """The HC0 or CR0 covariance of estimates whose influence functions are the columns."""
    if clusters is not None:
        totals = np.stack([np.bincount(clusters, weight * each) for each in influence.T], axis=1)
    else:
        # A frequency stands for that many independent subjects; a sampling weight, for one.
        totals = influence * (weight if model.has_sampling_weights else np.sqrt(weight))[:, None]
    return totals.T @ totals


def parameter_covariance(mle: MLE) -> np.ndarray:
    """The inverse information or, with sampling weights, the sandwich."""
    model, curvature, curved = mle.model, mle.curvature, ~mle.flat_directions
    loadings = curvature.components(mle.parameters.jacobian @ model.space.basis)
    with np.errstate(invalid="ignore"):
        roots = np.sqrt(curvature.eigenvalues[curved])
    factor = loadings[:, curved] / roots
    matrix = np.array(factor @ factor.T)
    if model.has_sampling_weights:
        whitened = mle.scores @ curvature.eigenvectors[:, curved] / roots
        meat = _outer_sum(model, whitened, model.data.unit_weights, None)
        matrix = np.array(factor @ meat @ factor.T)
    undetermined = np.flatnonzero(is_undetermined(loadings, mle.flat_directions))
    matrix[undetermined] = matrix[:, undetermined] = np.nan
    matrix[undetermined, undetermined] = np.inf
    return matrix


def _through_covariates(estimates: Estimates, index: int) -> np.ndarray | None:
    if estimates.standardisation is None:
        return None
    fits = estimates.fits
    point = fits.modes.point[index]
    return covariate_influence(fits.model, estimates.estimand, estimates.standardisation, point)


def sandwich_error(estimates: Estimates, index: int, spec: IntervalSpec) -> float:
    """On the working scale."""
    model = estimates.fits.model
    rows = model.require_rows('cov="robust"')
    influence = estimates.fits.mle(index).scores @ estimates.delta_method.cov_gradient[index]
    weight, row = model.data.unit_weights, rows.of_unit
    if spec.random_covariates:
        if (by_covariates := _through_covariates(estimates, index)) is None:
            raise DataError(
                'covariates="sampled" needs a contrast that is averaged over the fit\'s own rows.'
            )
        # Rows without an outcome that the likelihood leaves out still move the average.
        others = np.setdiff1d(np.arange(len(rows.weight)), row)
        influence = np.r_[influence + by_covariates[row], by_covariates[others]]
        weight, row = np.r_[weight, rows.weight[others]], np.r_[row, others]
    clusters = None if spec.clusters is None else spec.clusters[row]
    return float(np.sqrt(_outer_sum(model, influence[:, None], weight, clusters)[0, 0]))


def row_influence(estimates: Estimates) -> np.ndarray:
    """For each row, about how much the natural estimate falls without one of its subjects."""
    model = estimates.fits.model
    rows = model.require_rows("influence")
    by_unit = estimates.fits.mle(0).scores @ estimates.delta_method.cov_gradient[0]
    # A row of counts holds subjects with and without the event: give their average.
    by_row = np.bincount(rows.of_unit, by_unit * model.data.unit_weights, len(rows.weight))
    by_row = by_row / rows.weight
    if (by_covariates := _through_covariates(estimates, 0)) is not None:
        by_row += by_covariates
    if rows.has_sampling_weights:
        by_row *= rows.weight
    return by_row * estimates.estimand.scale.derivative(estimates.values[0])


def wald_reference(model: Model, spec: IntervalSpec) -> Reference:
    if not isinstance(spec.df, str):
        return Reference(np.inf if spec.df is None else spec.df)
    rows = model.require_rows('df="residual"')
    outcomes, coefficients = model.n_outcomes, model.traits.n_coefficients
    residual = outcomes - coefficients
    if residual <= 0:
        raise DataError(
            f'df="residual" is not positive: {outcomes} outcomes and {coefficients} coefficients.'
        )
    if spec.clusters is not None:
        count = len(
            np.unique(spec.clusters[slice(None) if spec.random_covariates else rows.of_unit])
        )
        return Reference(count - 1, count / (count - 1) * (outcomes - 1) / residual)
    is_biased = spec.variance == "robust" or model.traits.has_scale
    return Reference(residual, outcomes / residual if is_biased else 1.0)
