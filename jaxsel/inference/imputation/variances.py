"""The jackknife's variance and Rubin's, each as a function of the shifts."""

from collections.abc import Sequence
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from jaxsel.inference.imputation.ancova import Ancova
from jaxsel.inference.imputation.shifts import ShiftedEstimate
from jaxsel.inference.imputation.strategies import Imputer
from jaxsel.models.repeated.gls import GlsFit
from jaxsel.numerics.batching import evenly_split
from jaxsel.numerics.linalg import dot

# In standard errors. Central differences over this step keep about eight digits.
_DIFFERENCE_STEP = 1e-4
# Conditional means are differenced for about this many outcomes at a time, to bound the memory.
_BATCH_CELLS = 2**22

# By visit. Every contrast of an imputation shares them.
_SLOPES: WeakKeyDictionary[Imputer, dict[int, np.ndarray]] = WeakKeyDictionary()


def jackknife(terms: np.ndarray, replicates: np.ndarray, weight: np.ndarray) -> ShiftedEstimate:
    """A replicate that failed leaves no variance, since it is the likeliest to be far out."""
    count = weight.sum()
    deviations = replicates - weight @ replicates / count
    return ShiftedEstimate(terms, (count - 1) / count * (deviations.T * weight) @ deviations)


def _slopes_of_means(model: GlsFit, ancova: Ancova) -> np.ndarray:
    """J times a root of U: how far each mean moves for a standard error along each direction."""
    imputer, steps = ancova.imputer, _DIFFERENCE_STEP * np.eye(model.size)
    if ancova.visit in (known := _SLOPES.setdefault(imputer, {})):
        return known[ancova.visit]
    slopes = []
    for batch in evenly_split(steps, _BATCH_CELLS // imputer.outcome.size):
        means, _ = imputer.at_visit(model.moved(np.vstack([batch, -batch])), ancova.visit)
        slopes.append((means[: len(batch)] - means[len(batch) :]) / (2 * _DIFFERENCE_STEP))
    return known.setdefault(ancova.visit, np.vstack(slopes).T)


def rubin(model: GlsFit, ancova: Ancova) -> ShiftedEstimate:
    """Rubin's rules over infinitely many imputations, to first order in the parameters.

    The imputed outcomes then have covariance S = D + JUJ', where D has their conditional variances.
    """
    weight, basis, df = ancova.imputer.weight, ancova.basis, ancova.residual_df
    [means], [variances] = ancova.imputer.at_visit(model.moments, ancova.visit)
    responses, slopes = ancova.responses(means), _slopes_of_means(model, ancova)
    coefficients, moves = ancova.coefficients(responses), ancova.coefficients(slopes)

    residuals = responses - basis @ coefficients
    squares = (residuals.T * weight) @ residuals
    # The trace of MS: what the imputations' own scatter adds to the residual sum of squares.
    squares[0, 0] += weight @ (variances * (1 - dot(basis, basis)))
    squares[0, 0] += (weight @ (slopes - basis @ moves) ** 2).sum()
    contrast = ancova.contrast
    between = (weight * variances) @ (basis @ contrast) ** 2 + np.sum((contrast @ moves) ** 2)
    return ShiftedEstimate(
        terms=contrast @ coefficients,
        form=contrast @ contrast * squares / df,
        between=float(between),
        # Barnard and Rubin (1999).
        df=df * (df + 1) / (df + 3),
    )


class JointVariance(NamedTuple):
    """Of several contrasts, at given shifts. `complete_df` is as `df` in `ShiftedEstimate`."""

    within: np.ndarray
    between: np.ndarray
    complete_df: float

    @property
    def total(self) -> np.ndarray:
        return self.within + self.between

    @property
    def df(self) -> np.ndarray:
        within, between = np.diag(self.within), np.diag(self.between)
        shares = np.divide(within, within + between, np.ones(len(within)), where=between > 0)
        return self.complete_df * shares

    def of(self, weights: np.ndarray) -> "JointVariance":
        """Of weighted sums. One is unknown only if a contrast that it uses is."""
        is_unknown = (weights != 0) @ np.isnan(np.diag(self.within))
        within = weights @ np.nan_to_num(self.within) @ weights.T
        within[is_unknown] = within[:, is_unknown] = np.nan
        return JointVariance(within, weights @ self.between @ weights.T, self.complete_df)


def joint_rubin(model: GlsFit, ancovas: Sequence[Ancova], shifts: np.ndarray) -> JointVariance:
    """`rubin` for contrasts at any visits, whose complete data are one multivariate regression."""
    imputer, moments = ancovas[0].imputer, model.moments
    weight, visits = imputer.weight, np.array([each.visit for each in ancovas])
    regressions = list({id(each.basis): each for each in ancovas}.values())
    places = {id(each.basis): place for place, each in enumerate(regressions)}
    which = np.ix_(*[[places[id(each.basis)] for each in ancovas]] * 2)
    of_regression, completed = (
        np.array([e.visit for e in regressions]),
        imputer.completed(moments, shifts),
    )

    def residuals(ancova: Ancova) -> np.ndarray:
        columns = np.c_[completed[:, ancova.visit], _slopes_of_means(model, ancova)]
        return (
            np.sqrt(weight)[:, None] * (columns - ancova.basis @ ancova.coefficients(columns))
        ).ravel()

    scatter = np.array(list(map(residuals, regressions)))
    squares = scatter @ scatter.T
    root_leverage = np.array([np.linalg.norm(each.basis, axis=1) for each in regressions])
    multipliers = np.array([each.basis @ each.contrast for each in ancovas])
    moves = np.array(
        [
            (weight * m) @ _slopes_of_means(model, e)
            for m, e in zip(multipliers, ancovas, strict=True)
        ]
    )
    between = moves @ moves.T
    for pattern in imputer.patterns:
        rows, missing = pattern.subjects, np.flatnonzero(~pattern.is_seen)
        conditional = np.zeros((len(pattern.is_seen),) * 2)
        conditional[np.ix_(missing, missing)] = pattern.regression(moments, missing)[1][0]
        own, roots = multipliers[:, rows], root_leverage[:, rows]
        between += conditional[np.ix_(visits, visits)] * ((own * weight[rows]) @ own.T)
        spare = weight[rows].sum() - (roots * weight[rows]) @ roots.T
        squares += conditional[np.ix_(of_regression, of_regression)] * spare
    each_df = np.array([each.residual_df for each in ancovas])
    within = (
        (multipliers * weight)
        @ multipliers.T
        * squares[which]
        / np.sqrt(np.outer(each_df, each_df))
    )
    df = float(each_df.min())
    return JointVariance(within, between, df * (df + 1) / (df + 3))
