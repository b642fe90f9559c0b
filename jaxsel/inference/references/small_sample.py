"""The reference distribution of a contrast whose variance rests on estimated dispersions.

Maximum likelihood takes them as known, and estimates them too small. With v the contrast's
variance, and φ the dispersions:

- Satterthwaite's effective sample size is n = 2 / var(log v), by the delta method in φ.
- Cox and Reid's adjustment, -½ log |information of the other parameters|, moves log v up by b.

The reference is t on n (1 - b) degrees of freedom, with v divided by 1 - b. For k coefficients of a
normal linear model b = k / n, which is least squares.
"""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
from scipy.linalg import null_space

from jaxsel.inference.mle.mode import DeltaMethod
from jaxsel.inference.mle.result import MLE
from jaxsel.inference.references.few_groups import group_reference
from jaxsel.inference.references.kenward_roger import gls_error
from jaxsel.inference.references.reference import NORMAL, Reference
from jaxsel.models.model import Model
from jaxsel.models.random_effects.model import structure_of
from jaxsel.numerics.batching import take
from jaxsel.numerics.linalg import dot, log_determinant, matvec
from jaxsel.numerics.types import Array

if TYPE_CHECKING:
    from jaxsel.inference.fits import Fits

# In standard errors. Differences of Hessians over it are good to about five digits.
_STEP = 1e-4
# If the residual degrees of freedom would widen a 95% interval by less than this, they are used as
# they are, so a large sample pays for no derivative. Where dispersions are not declared, half of
# it is ignored: that costs a third of a point of coverage.
_SLIGHT_WIDENING = 0.03
# The derivatives are of the observed information, which is erratic in a weak fit. So a correction
# takes at most this many times the degrees of freedom that the coefficients do.
_MOST_EXCESS = 2
# With less variance of log v than this, the degrees of freedom are rounding error's.
_NO_DISPERSION = 1e-5
# A smaller share of a gradient is rounding error.
_ROUNDING = 1e-8
# Along a dispersion, each unit's score for the contrast shrinks as fast as the variance grows, and
# along a mean it only shifts. This share of that rate divides the two.
_RESCALING_SHARE = 0.5


def residual_reference(model: Model, outcomes: int | None = None) -> Reference:
    """As in least squares. With no outcome to spare, there is one degree of freedom.

    REML has already allowed for the coefficients, so its variances need no factor.
    """
    outcomes = max(model.n_outcomes if outcomes is None else outcomes, 2)
    df = max(outcomes - model.traits.n_coefficients, 1)
    return Reference(float(df), 1.0 if model.likelihood.is_restricted else outcomes / df)


def mean_directions(mle: MLE, basis: np.ndarray) -> np.ndarray:
    """Orthonormal combinations of the columns of `basis` that move no declared dispersion."""
    is_dispersion = mle.model.parameters.with_role("dispersion")
    gradients = mle.parameters.jacobian[is_dispersion] @ mle.model.space.basis @ basis
    lengths = np.linalg.norm(gradients, axis=1, keepdims=True)
    return null_space(gradients / np.where(lengths > 0, lengths, 1.0))


def mean_basis(mle: MLE) -> np.ndarray:
    """Orthonormal directions that move every free coordinate but the declared dispersions."""
    free = np.eye(len(mle.point))[:, np.asarray(mle.mode.free)]
    return free @ mean_directions(mle, free)


def scores_at(mle: MLE, point: Array) -> np.ndarray:
    return replace(mle, modes=(mle.mode._replace(point=point),)).scores


def _rescales_scores(
    fits: "Fits", chosen: np.ndarray, contrast_step: Array, step: Array, change: Array
) -> np.ndarray:
    """For each of the `chosen` fits, whether a `step` that raises log v by `change` is along a
    dispersion.
    """
    objective, points = fits.objective, fits.modes.point[chosen]
    before = objective.unit_slopes(points, contrast_step, chosen)
    after = objective.unit_slopes(points + step, contrast_step, chosen)
    weight = np.asarray(objective.model_of(chosen).data.weight)
    weight = weight.reshape(*weight.shape[:-2], -1)[..., : before.shape[1]]
    # Padding need not have a finite score.
    before, after = np.where(weight > 0, (before, after), 0.0)
    weighted = weight * before
    return np.asarray(
        dot(weighted, before - after) > _RESCALING_SHARE * change * dot(weighted, before)
    )


def _log_nuisance_information(information: Array, basis: Array, held: Array | None) -> np.ndarray:
    """Its log determinant in the span of `basis`, where the linear form `held` is constant."""
    matrix = basis.T @ information @ basis
    total = log_determinant(matrix)
    if held is None:
        return total
    form = held @ basis
    return total + np.log(np.abs(dot(form, np.linalg.solve(matrix, form[..., None])[..., 0])))


def _satterthwaite(
    fits: "Fits", chosen: np.ndarray, delta: DeltaMethod, basis: Array, residuals: list[Reference]
) -> list[Reference]:
    """At the `chosen` fits, which are regular. `basis` is their `mean_basis`."""
    modes, curvature, delta = take((fits.modes, fits.curvature, delta), chosen)
    is_declared = fits.model.traits.declares_dispersion
    unit_step = delta.cov_gradient / delta.se[:, None]
    # Third derivatives are symmetric, so one step along the contrast gives log v's whole gradient.
    moved = fits.objective.loglik(modes.point + _STEP * unit_step, chosen).hessian
    gradient = matvec(moved + modes.information, unit_step) / _STEP * modes.free
    if is_declared:
        gradient = gradient - gradient @ basis @ basis.T
    else:
        gradient = gradient - dot(gradient, unit_step)[:, None] * matvec(
            modes.information, unit_step
        )
    direction = curvature.solve(gradient)
    variance = np.maximum(dot(gradient, direction), _NO_DISPERSION)
    step = _STEP * direction / np.sqrt(variance)[:, None]
    varies = variance != _NO_DISPERSION
    if not is_declared and varies.any():
        own = take((chosen, unit_step, step, dot(gradient, step)), varies)
        varies[varies.copy()] = _rescales_scores(fits, *own)
    references = [NORMAL] * len(chosen)
    if not len(moving := np.flatnonzero(varies)):
        return references

    held, variance = None if is_declared else gradient[moving], variance[moving]
    after = -fits.objective.loglik((modes.point + step)[moving], chosen[moving]).hessian
    before = _log_nuisance_information(modes.information[moving], basis, held)
    adjustment = -0.5 * (_log_nuisance_information(after, basis, held) - before)
    residual_df, factor = np.array([(residuals[k].df, residuals[k].factor) for k in moving]).T
    bias = np.clip(adjustment * np.sqrt(variance) / _STEP, 0.0, 1 - factor**-_MOST_EXCESS)
    df = np.maximum(2 / variance * (1 - bias), np.maximum(residual_df / _MOST_EXCESS, 1.0))
    for fit, each_df, each_bias in zip(moving.tolist(), df.tolist(), bias.tolist(), strict=True):
        references[fit] = (
            Reference(each_df, 1 / (1 - each_bias)) if each_df < np.inf else residuals[fit]
        )
    return references


def _restricted(mle: MLE, gradient: Array, residual: Reference) -> Reference:
    """Kenward and Roger's, with half of their inflation: the full information has the other."""
    if not mle.is_regular:
        return residual
    error = gls_error(mle, gradient, residual.df)
    return Reference(error.df, 1 + error.inflation)


def dispersion_references(fits: "Fits", delta: DeltaMethod) -> list[Reference]:
    """For a contrast at each fit."""
    model, modes, count = fits.model, fits.modes, len(fits)
    is_declared = model.traits.declares_dispersion
    if model.rows is None or (is_declared and not model.parameters.with_role("dispersion").any()):
        return [NORMAL] * count
    outcomes, places = np.unique(fits.objective.n_outcomes(count), return_inverse=True)
    distinct = [residual_reference(model, each) for each in outcomes.tolist()]
    residuals = [distinct[place] for place in places.tolist()]
    gradient = matvec(modes.information, delta.cov_gradient)
    if model.likelihood.is_restricted:
        return [_restricted(fits.mle(k), gradient[k], residuals[k]) for k in range(count)]
    references = residuals.copy() if is_declared else [NORMAL] * count
    slight = _SLIGHT_WIDENING if is_declared else _SLIGHT_WIDENING / 2
    is_small = np.array([each.widening(0.95) >= 1 + slight for each in distinct])[places]
    if model.traits.least_squares or not is_small.any():
        return references
    if structure_of(model) is not None:
        for k in np.flatnonzero(modes.converged & (delta.se > 0) & (delta.se < np.inf)).tolist():
            references[k] = group_reference(fits.mle(k), gradient[k])
        return references
    is_regular = modes.converged & ~fits.flat_directions.any(-1)
    is_regular &= (delta.se > 0) & (delta.se < np.inf)
    basis = mean_basis(fits.mle(0))
    if is_declared:
        # A contrast of the dispersions alone has the residual degrees of freedom.
        gradient = gradient * modes.free
        of_means = np.linalg.norm(gradient @ basis, axis=-1)
        is_regular &= of_means > _ROUNDING * np.linalg.norm(gradient, axis=-1)
    if len(chosen := np.flatnonzero(is_regular & is_small)):
        found = _satterthwaite(fits, chosen, delta, basis, [residuals[k] for k in chosen])
        for index, reference in zip(chosen.tolist(), found, strict=True):
            references[index] = reference
    return references
