"""The reference distribution of a contrast whose variance rests on estimated dispersions.

Maximum likelihood takes them as known, and estimates them too small. With v the contrast's
variance, and φ the dispersions:

- Satterthwaite's effective sample size is n = 2 / var(log v), by the delta method in φ.
- Cox and Reid's adjustment, -½ log |information of the other parameters|, moves log v up by b.

The reference is t on n (1 - b) degrees of freedom, with v divided by 1 - b. For k coefficients of a
normal linear model b = k / n, which is least squares.
"""

from dataclasses import replace

import numpy as np
from scipy.linalg import null_space

from jaxsel.inference.kenward_roger import gls_error
from jaxsel.inference.mle.mode import DeltaMethod, Mode
from jaxsel.inference.mle.result import MLE
from jaxsel.inference.objective import Objective
from jaxsel.inference.reference import NORMAL, Reference
from jaxsel.models.model import Model
from jaxsel.numerics.batching import take
from jaxsel.numerics.linalg import dot, matvec
from jaxsel.numerics.types import Array
from jaxsel.optimize import Quadratic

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


def residual_reference(model: Model) -> Reference:
    """As in least squares. With no outcome to spare, there is one degree of freedom.

    REML has already allowed for the coefficients, so its variances need no factor.
    """
    outcomes = max(model.n_outcomes, 2)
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


def _rescales_scores(mle: MLE, contrast_step: Array, step: Array, change: float) -> bool:
    """Whether a `step` that raises log v by `change` is along a dispersion."""
    before, after = mle.scores @ contrast_step, scores_at(mle, mle.point + step) @ contrast_step
    weighted = mle.model.data.unit_weights * before
    return bool(weighted @ (before - after) > _RESCALING_SHARE * change * (weighted @ before))


def _log_determinant(information: Array, basis: Array) -> np.ndarray:
    return np.linalg.slogdet(np.swapaxes(basis, -1, -2) @ information @ basis).logabsdet


def _satterthwaite(
    mle: MLE, modes: Mode, curvature: Quadratic, delta: DeltaMethod, residual: Reference
) -> list[Reference]:
    """At a batch of regular modes of `mle`'s model. Undeclared dispersions need a batch of one."""
    objective, is_declared = Objective(mle.model), mle.model.traits.declares_dispersion
    unit_step = delta.cov_gradient / delta.se[:, None]
    # Third derivatives are symmetric, so one step along the contrast gives log v's whole gradient.
    moved = objective.loglik(modes.point + _STEP * unit_step).hessian
    gradient = matvec(moved + modes.information, unit_step) / _STEP * modes.free
    basis = mean_basis(mle)
    if is_declared:
        gradient = gradient - gradient @ basis @ basis.T
    else:
        gradient = gradient - dot(gradient, unit_step)[:, None] * matvec(
            modes.information, unit_step
        )
    direction = curvature.solve(gradient)
    variance = np.maximum(dot(gradient, direction), _NO_DISPERSION)
    step = _STEP * direction / np.sqrt(variance)[:, None]
    if not is_declared:
        change = float(dot(gradient, step)[0])
        if variance[0] == _NO_DISPERSION or not _rescales_scores(
            mle, unit_step[0], step[0], change
        ):
            return [NORMAL]
        basis = basis @ null_space(gradient @ basis)
    after = _log_determinant(-objective.loglik(modes.point + step).hessian, basis)
    adjustment = -0.5 * (after - _log_determinant(modes.information, basis))
    most_bias = 1 - residual.factor**-_MOST_EXCESS
    bias = np.clip(adjustment * np.sqrt(variance) / _STEP, 0.0, most_bias)
    df = np.maximum(2 / variance * (1 - bias), max(residual.df / _MOST_EXCESS, 1.0))
    references = [
        Reference(float(each_df), float(1 / (1 - each_bias))) if np.isfinite(each_df) else residual
        for each_df, each_bias in zip(df, bias, strict=True)
    ]
    is_constant = variance == _NO_DISPERSION
    return [NORMAL if none else each for none, each in zip(is_constant, references, strict=True)]


def _restricted(mle: MLE, gradient: Array, residual: Reference) -> Reference:
    """Kenward and Roger's, with half of their inflation: the full information has the other."""
    if not mle.is_regular:
        return residual
    error = gls_error(mle, gradient, residual.df)
    return Reference(error.df, 1 + error.inflation)


def dispersion_references(
    mle: MLE, modes: Mode, curvature: Quadratic, flat: Array, delta: DeltaMethod
) -> list[Reference]:
    """For a contrast at each of a batch of modes. `mle` is the first of them."""
    model, count = mle.model, len(modes.loglik)
    is_declared = model.traits.declares_dispersion
    if model.rows is None or (is_declared and not model.parameters.with_role("dispersion").any()):
        return [NORMAL] * count
    residual = residual_reference(model)
    if model.likelihood.is_restricted:
        return [_restricted(mle, matvec(modes.information, delta.cov_gradient)[0], residual)]
    references = [residual if is_declared else NORMAL] * count
    slight = _SLIGHT_WIDENING if is_declared else _SLIGHT_WIDENING / 2
    if model.traits.least_squares or residual.widening(0.95) < 1 + slight:
        return references
    is_regular = modes.converged & ~flat.any(-1) & (delta.se > 0) & (delta.se < np.inf)
    if is_declared:
        # A contrast of the dispersions alone has the residual degrees of freedom.
        gradient = matvec(modes.information, delta.cov_gradient) * modes.free
        of_means = np.linalg.norm(gradient @ mean_basis(mle), axis=-1)
        is_regular &= of_means > _ROUNDING * np.linalg.norm(gradient, axis=-1)
    regular = np.flatnonzero(is_regular)
    for batch in filter(len, [regular] if is_declared else regular[:, None]):
        own = mle if is_declared or count == 1 else replace(mle, modes=(take(modes, batch[0]),))
        found = _satterthwaite(own, *take((modes, curvature, delta), batch), residual)
        for index, reference in zip(batch.tolist(), found, strict=True):
            references[index] = reference
    return references
