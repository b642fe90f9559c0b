"""Variances from the information and from the sandwich, and each subject's influence."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxsel.errors import DataError
from jaxsel.inference.fits import Estimates
from jaxsel.inference.mle.mode import is_undetermined
from jaxsel.inference.mle.result import MLE
from jaxsel.inference.references.kenward_roger import gls_error
from jaxsel.inference.references.reference import Reference
from jaxsel.inference.references.small_sample import residual_reference
from jaxsel.inference.spec import Correction, IntervalSpec
from jaxsel.inference.variances.covariates import covariate_influence
from jaxsel.inference.variances.sandwich import Groups, RobustError, Sandwich
from jaxsel.models.model import Model
from jaxsel.models.sampling import DeclaredVariance

TOO_FEW_CLUSTERS = (
    "The contrast rests on a single cluster or row, as with one cluster in an arm, one row of "
    "trials for each, or a term for each cluster. Its variance between clusters cannot be "
    "estimated, so the limits are NaN. Use finer clusters, or the model's own variance."
)


class WaldErrors(NamedTuple):
    """At each fit: the large-sample standard error on the working scale, and its reference."""

    se: np.ndarray
    references: list[Reference]
    corrections: Sequence[Correction | None] = ()


def _declared_covariance(mle: MLE, declared: DeclaredVariance) -> np.ndarray:
    sandwich = Sandwich(mle, Groups.of(mle.model, declared.clusters), declared.design)
    gradients = mle.parameters.jacobian @ mle.model.space.basis
    influence = np.array([sandwich.error(each, None, True).influence for each in gradients])
    return np.array(influence @ influence.T)


def parameter_covariance(mle: MLE) -> np.ndarray:
    """Any declared variance; or the inverse information or, with sampling weights, the sandwich."""
    model, curvature, curved = mle.model, mle.curvature, ~mle.flat_directions
    loadings = curvature.components(mle.parameters.jacobian @ model.space.basis)
    with np.errstate(invalid="ignore"):
        roots = np.sqrt(curvature.eigenvalues[curved])
    factor = loadings[:, curved] / roots
    matrix = np.array(factor @ factor.T)
    if model.declared is not None:
        matrix = _declared_covariance(mle, model.declared)
    elif model.has_sampling_weights:
        whitened = mle.scores @ curvature.eigenvectors[:, curved] / roots
        weighted = whitened * model.data.unit_weights[:, None]
        matrix = np.array(factor @ (weighted.T @ weighted) @ factor.T)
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


def robust_error(
    estimates: Estimates, index: int, spec: IntervalSpec, with_covariates: bool
) -> RobustError:
    sandwich = estimates.fits.sandwich(index, spec)
    by_covariates = _through_covariates(estimates, index) if with_covariates else None
    gradient = estimates.contrast.gradient[index]
    return sandwich.error(gradient, by_covariates, reduce_bias=spec.df is None)


def row_influence(estimates: Estimates) -> np.ndarray:
    """For each row, about how much the natural estimate falls without one of its subjects.

    If units are groups of rows, it is for each group.
    """
    model = estimates.fits.model
    rows = model.require_rows("influence")
    by_unit = estimates.fits.mle(0).scores @ estimates.delta_method.cov_gradient[0]
    if rows.groups is not None:
        by_group = np.pad(by_unit, (0, rows.groups.codes.max() + 1 - len(by_unit)))
        if (by_covariates := _through_covariates(estimates, 0)) is not None:
            by_group += np.bincount(rows.groups.codes, by_covariates * rows.weight)
        return by_group * estimates.estimand.scale.derivative(estimates.values[0])
    # A row of counts holds subjects with and without the event: give their average.
    by_row = np.bincount(rows.of_unit, by_unit * model.data.unit_weights, len(rows.weight))
    by_row = by_row / rows.weight
    if (by_covariates := _through_covariates(estimates, 0)) is not None:
        by_row += by_covariates
    if rows.has_sampling_weights:
        by_row *= rows.weight
    return by_row * estimates.estimand.scale.derivative(estimates.values[0])


def _stated_reference(model: Model, spec: IntervalSpec) -> Reference:
    if isinstance(spec.df, float):
        return Reference(spec.df)
    rows = model.require_rows('df="residual"')
    outcomes, coefficients = model.n_outcomes, model.traits.n_coefficients
    if spec.design is not None:
        if (df := spec.design.df + 1 - coefficients) <= 0:
            raise DataError(
                f'df="residual" is not positive: the design has {spec.design.df:g} degrees of '
                f"freedom, and the model {coefficients} coefficients. Leave df out."
            )
        return Reference(df)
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


def _gls_errors(estimates: Estimates, spec: IntervalSpec) -> WaldErrors:
    """Such a model has no sensitivity grid, so a batch is of contrasts at one fit."""
    mle, se = estimates.fits.mle(0), np.array(estimates.delta_method.se)
    residual = residual_reference(mle.model)
    references = [residual] * len(se)
    corrections: list[Correction | None] = [None] * len(se)
    is_inflated = spec.df != "satterthwaite" and mle.model.likelihood.is_restricted
    for index, gradient in enumerate(estimates.contrast.gradient if mle.is_regular else ()):
        if (error := gls_error(mle, gradient, residual.df)).has_mean:
            se[index] = np.sqrt(error.variance)
            references[index] = Reference(error.df, 1 + 2 * error.inflation * is_inflated)
            corrections[index] = "Kenward–Roger" if is_inflated else "Satterthwaite"
    return WaldErrors(se, references, corrections)


def wald_errors(estimates: Estimates, spec: IntervalSpec) -> WaldErrors:
    fits, se = estimates.fits, np.asarray(estimates.delta_method.se)
    if fits.model.likelihood.is_gls and spec.variance == "information" and spec.is_corrected:
        return _gls_errors(estimates, spec)
    stated = None if spec.df is None else [_stated_reference(fits.model, spec)] * len(fits)
    if spec.variance == "information":
        return WaldErrors(se, stated or estimates.references)
    if spec.random_covariates and estimates.standardisation is None:
        raise DataError(
            'covariates="sampled" needs a contrast that is averaged over the fit\'s own rows. '
            "For subgroups, use by= of means or compare_all, in place of over=."
        )
    errors = [robust_error(estimates, k, spec, spec.random_covariates) for k in range(len(fits))]
    se = np.where(np.isfinite(se), [error.se for error in errors], se)
    return WaldErrors(se, stated or [error.reference for error in errors])
