"""The covariance of a fit's contrasts, and their joint test, with the corrections of `wald`."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from jaxsel.errors import DataError
from jaxsel.inference.estimands.estimand import Estimand
from jaxsel.inference.estimands.stacked import stacks
from jaxsel.inference.fits import Estimates
from jaxsel.inference.hypotheses.joint import JointResult, pooled_df, uncorrelated, wald_statistic
from jaxsel.inference.hypotheses.null import default_null
from jaxsel.inference.hypotheses.restrictions import rank_under_hypothesis
from jaxsel.inference.intervals import untransformed
from jaxsel.inference.references.hotelling import hotelling_df
from jaxsel.inference.references.kenward_roger import gls_covariance, kenward_roger_f
from jaxsel.inference.references.max_t import correlation_of
from jaxsel.inference.spec import Correction, IntervalSpec
from jaxsel.inference.variances.covariates import CombinedRows
from jaxsel.inference.variances.variance import robust_error, wald_errors
from jaxsel.inference.wald import has_wald_interval
from jaxsel.models.means import LinearForm
from jaxsel.numerics.derivatives import Derivatives


class JointErrors(NamedTuple):
    """On the working scales. The diagonal agrees with the contrasts' own intervals."""

    covariance: np.ndarray
    df: np.ndarray
    is_kenward_roger: bool


def _gradients(contrasts: Sequence[Estimates]) -> np.ndarray:
    return np.concatenate([each.contrast.gradient for each in contrasts])


def _model_covariance(contrasts: Sequence[Estimates]) -> np.ndarray:
    fits = contrasts[0].fits
    axes = fits.mle(0).curvature
    loadings = axes.components(_gradients(contrasts))[:, ~fits.flat_directions[0]]
    return np.asarray(loadings / axes.eigenvalues[~fits.flat_directions[0]] @ loadings.T)


def joint_errors(contrasts: Sequence[Estimates], spec: IntervalSpec) -> JointErrors:
    se, df = np.zeros((2, len(contrasts)))
    corrections: set[Correction | None] = set()
    for positions, batch in stacks(contrasts, together=not spec.random_covariates):
        errors, references, own = wald_errors(batch, spec)
        se[positions] = errors * np.sqrt([each.factor for each in references])
        df[positions] = [each.df for each in references]
        corrections.update(own or [None])
    if spec.variance == "robust":
        robust = [robust_error(each, 0, spec, spec.random_covariates) for each in contrasts]
        influence = np.array([each.influence for each in robust])
        matrix = influence @ influence.T
    elif any(corrections):
        mle, is_inflated = contrasts[0].fits.mle(0), "Kenward–Roger" in corrections
        matrix = gls_covariance(mle, _gradients(contrasts), is_inflated)
    else:
        matrix = _model_covariance(contrasts)
    with np.errstate(invalid="ignore"):
        products = np.outer(se, se)
        matrix = np.where(np.isfinite(products), correlation_of(matrix) * products, np.nan)
    matrix[products == 0] = 0.0
    np.fill_diagonal(matrix, se**2)
    return JointErrors(matrix, df, corrections == {"Kenward–Roger"})


def natural_errors(contrasts: Sequence[Estimates], spec: IntervalSpec) -> JointErrors:
    """The same, of the contrasts themselves."""
    errors = joint_errors(contrasts, spec)
    slopes = np.concatenate([each.estimand.scale.derivative(each.values) for each in contrasts])
    with np.errstate(invalid="ignore"):
        return errors._replace(covariance=errors.covariance * np.outer(slopes, slopes))


def _weighted_sum(weights: np.ndarray, values: np.ndarray) -> Derivatives:
    return Derivatives(values @ weights, np.broadcast_to(weights, values.shape), np.zeros(0))


def _rows(contrasts: Sequence[Estimates], weights: np.ndarray) -> CombinedRows:
    estimands = tuple(each.estimand for each in contrasts)
    rows = tuple(each.standardisation for each in contrasts)
    return CombinedRows(partial(_weighted_sum, weights), estimands, rows)


def _tangents(contrasts: Sequence[Estimates], weights: np.ndarray) -> list[Estimates]:
    """For each row of `weights`, a linear contrast that varies as that sum of `contrasts` does."""
    fits, has_rows = contrasts[0].fits, any(each.own_rows for each in contrasts)
    slopes = np.linalg.solve(fits.model.space.basis.T, (weights @ _gradients(contrasts)).T).T
    return [
        Estimates(
            fits,
            Estimand(None, LinearForm(0.0, slope)),
            partial(_rows, contrasts, own) if has_rows else None,
        )
        for slope, own in zip(slopes, weights, strict=True)
    ]


def _beneath_shared_transforms(contrasts: Sequence[Estimates]) -> Sequence[Estimates]:
    """Contrasts are equal if they are before one transform, and are nearer to normal there."""
    transforms = {each.estimand.origin and each.estimand.origin.transform for each in contrasts}
    if len(transforms) > 1 or None in transforms:
        return contrasts
    return _beneath_shared_transforms([each.untransformed for each in contrasts])


def _on_wald_scale(estimates: Estimates, natural: float) -> float:
    if not estimates.estimand.is_ratio:
        return natural
    if not has_wald_interval(estimates) or natural <= 0:
        raise DataError(
            'A ratio is tested on its logarithm, so must be positive. Use "difference".'
        )
    return float(np.log(natural))


def null_test(
    contrasts: Sequence[Estimates], nulls: Sequence[float | None], spec: IntervalSpec
) -> JointResult:
    """That each contrast is its null, which by default is no effect."""
    plain, stated = zip(*map(untransformed, contrasts, nulls), strict=True)
    pairs = zip(plain, stated, strict=True)
    targets = np.array([_on_wald_scale(e, default_null(e) if n is None else n) for e, n in pairs])
    if np.isnan(targets).any():
        raise DataError(
            "Some of these contrasts cannot be 0, so they have no default null. Give null=, or "
            "test that they are equal."
        )
    return _test(plain, np.eye(len(plain)), targets, spec)


def equality_test(
    contrasts: Sequence[Estimates], differences: np.ndarray, spec: IntervalSpec
) -> JointResult:
    """That each row of `differences` between the contrasts is zero."""
    contrasts = _beneath_shared_transforms(contrasts)
    if len({each.estimand.is_ratio for each in contrasts}) > 1:
        raise DataError("Some of these contrasts are ratios and some are not, so cannot be equal.")
    return _test(contrasts, differences, np.zeros(len(differences)), spec)


def _test(
    contrasts: Sequence[Estimates],
    restrictions: np.ndarray,
    targets: np.ndarray,
    spec: IntervalSpec,
) -> JointResult:
    if not all(np.isfinite([each.values, each.delta_method.se]).all() for each in contrasts):
        raise DataError(
            "A contrast is infinite or has no standard error, so there is no Wald test. See the "
            "flags of .wald(), and compare nested fits with .lr_test()."
        )
    values = np.array([_on_wald_scale(each, each.natural()) for each in contrasts])
    slopes = [
        1 / each.natural() if each.estimand.is_ratio and not each.estimand.is_log else 1.0
        for each in contrasts
    ]
    linear, gaps = restrictions * slopes, restrictions @ values - targets
    covariance = _model_covariance(contrasts)
    rank = rank_under_hypothesis(contrasts, restrictions, targets)
    weights, gaps = uncorrelated(linear, gaps, covariance, rank)
    tangents, fits = _tangents(contrasts, weights), contrasts[0].fits
    errors, count = joint_errors(tangents, spec), len(gaps)
    wald, df, scale = wald_statistic(gaps, errors.covariance), pooled_df(errors.df), 1.0
    if count > 1 and errors.is_kenward_roger:
        df, scale = kenward_roger_f(fits.mle(0), _gradients(tangents)) or (df, scale)
    elif count > 1 and spec.variance == "robust" and spec.df is None and spec.design is None:
        df, scale = hotelling_df(fits.sandwich(0, spec), _gradients(tangents), errors.df)
    return JointResult.of(wald, count, df, scale)
