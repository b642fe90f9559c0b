"""Parameters with their covariance, and the sandwich."""

from typing import NamedTuple

import numpy as np

from jaxsel.errors import DataError
from jaxsel.inference.estimation import Estimate
from jaxsel.models.model import call_compiled
from jaxsel.numerics.jets import Array


class Reported(NamedTuple):
    values: Array
    jacobian: Array  # in the model's coefficients
    spread: Array  # times its transpose, the inverse information
    undetermined: Array  # parameters that move along a direction with no information


def reported(estimate: Estimate) -> Reported:
    model, local, flat = estimate.model, estimate.information, estimate.flat_axes
    values, jacobian = model.parameters.at(model.chart.coefficients(estimate.point))
    loadings = local.components(jacobian @ model.chart.basis)
    undetermined = loadings**2 @ flat > 1e-7 * (loadings**2).sum(1)
    with np.errstate(invalid="ignore"):
        spread = loadings[:, ~flat] / np.sqrt(local.curvatures[~flat])
    return Reported(values, jacobian, spread, undetermined)


def unit_scores(estimate: Estimate) -> tuple[Array, Array]:
    """Each unit's score in the coordinates, and its weight, in the order of the model's input."""
    model = estimate.model
    if model.nobs is None:
        raise DataError(
            'cov="robust" and influence need one log-likelihood value for each independent unit, '
            "but loglik returns only their total."
        )
    weight = model.rows.column("weight")
    count = np.flatnonzero(weight)[-1] + 1
    coefficients = model.chart.coefficients(estimate.point)
    scores = np.asarray(call_compiled(model.likelihood, "scores", coefficients, model.rows))
    ordered, weights = np.empty((count, len(estimate.point))), np.empty(count)
    ordered[model.order], weights[model.order] = scores[:count] @ model.chart.basis, weight[:count]
    return ordered, weights


def sandwich(influence: Array, weight: Array, is_sampled: bool, clusters: Array | None) -> Array:
    """The HC0 covariance of estimates whose influence functions are the columns of `influence`."""
    if clusters is None:
        totals = influence * (weight if is_sampled else np.sqrt(weight))[:, None]
    else:
        totals = np.stack(
            [np.bincount(clusters, weight * column) for column in influence.T], axis=1
        )
    return totals.T @ totals
