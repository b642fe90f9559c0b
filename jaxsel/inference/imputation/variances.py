"""The jackknife's variance and Rubin's, each as a function of the shifts."""

import numpy as np

from jaxsel.inference.imputation.ancova import Ancova
from jaxsel.inference.imputation.shifts import ShiftedEstimate
from jaxsel.models.repeated.gls import GlsFit
from jaxsel.numerics.linalg import dot

# In standard errors. Central differences over this step keep about eight digits.
_DIFFERENCE_STEP = 1e-4
# Conditional means are differenced for about this many outcomes at a time, to bound the memory.
_BATCH_CELLS = 2**22


def jackknife(terms: np.ndarray, replicates: np.ndarray, weight: np.ndarray) -> ShiftedEstimate:
    """A replicate that failed leaves no variance, since it is the likeliest to be far out."""
    count = weight.sum()
    deviations = replicates - weight @ replicates / count
    return ShiftedEstimate(terms, (count - 1) / count * (deviations.T * weight) @ deviations)


def _slopes_of_means(model: GlsFit, ancova: Ancova) -> np.ndarray:
    """J times a root of U: how far each mean moves for a standard error along each direction."""
    imputer, steps = ancova.imputer, _DIFFERENCE_STEP * np.eye(model.size)
    batches, slopes = 1 + model.size * imputer.outcome.size // _BATCH_CELLS, []
    for batch in np.array_split(steps, min(batches, model.size)):
        means, _ = imputer.at_visit(model.moved(np.vstack([batch, -batch])), ancova.visit)
        slopes.append((means[: len(batch)] - means[len(batch) :]) / (2 * _DIFFERENCE_STEP))
    return np.vstack(slopes).T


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
