"""Points where a likelihood is high only because it is unbounded nearby.

A normal mixture is unbounded as one component closes in on a few units, and so is a Student-t
regression through a few. Such a spike, or a spurious maximum beside one, estimates nothing.
"""

from dataclasses import replace

import jax
import numpy as np

from jaxsel.inference.mle.mode import Mode
from jaxsel.inference.objective import Objective
from jaxsel.models.likelihood import compiled_scores
from jaxsel.models.model import Model
from jaxsel.numerics.types import Array
from jaxsel.optimize import Solution

# A spike has at least this many times the largest curvature of an ordinary mode, and loses as much
# without a few units: no more than there are parameters, or than this share of the sample.
_SHARP = 10
_FEW_SHARE = 0.25
# Those units gain at least this much log-likelihood, which ones that only mark a threshold do not.
_LEAST_GAIN = 2.0
# With tied values a spike has any number of units. Its scale then shrinks a millionfold and more.
_COLLAPSED = 1e12


def _sharpness(hessians: Array, free: Array) -> np.ndarray:
    """The largest curvature, to within the root of the number of coordinates."""
    with np.errstate(all="ignore"):
        return np.linalg.norm(hessians * free[..., None] * free[..., None, :], axis=(-2, -1))


def _rests_on_few_units(model: Model, point: Array, hessian: Array, ordinary: Array) -> bool:
    space, data = model.space, model.data
    few = min(int(space.free.sum()), int(_FEW_SHARE * (model.nobs or 0)))
    if not few or not np.isfinite(hessian).all():
        return False
    eigenvalues, eigenvectors = np.linalg.eigh(-hessian * np.outer(space.free, space.free))
    sharpest = np.abs(eigenvalues).argmax()
    step = eigenvectors[:, sharpest] / np.sqrt(np.abs(eigenvalues[sharpest]))
    before, after = (
        compiled_scores(model.likelihood, space.coefficients(each), data) @ space.basis @ step
        for each in (point, point + step / _SHARP)
    )
    weight = np.array(data.weight)
    curvatures = np.where(weight.ravel() > 0, np.abs(after - before), 0.0)
    weight.flat[np.argsort(-curvatures)[:few]] = 0
    points = np.array([point, ordinary])
    rest = Objective(replace(model, data=data._replace(weight=weight))).loglik(points)
    at_point, at_ordinary = Objective(model).loglik(points).value - rest.value
    is_blunted = _SHARP * _sharpness(rest.hessian[0], space.free) < _sharpness(hessian, space.free)
    return bool(is_blunted and at_point - at_ordinary > _LEAST_GAIN)


def are_spikes(
    objective: Objective, found: Solution, ordinary: Mode, dataset_index: Array | None = None
) -> np.ndarray:
    """Which solves ended on a spike, each judged against an `ordinary` mode of its data set."""
    model, count = objective.model, len(found.point)
    if model.traits.concave:
        return np.zeros(count, bool)
    # The coordinates give each unit a curvature near one, which stands in for a flat or lost mode.
    usual = np.where(ordinary.converged, _sharpness(ordinary.information, ordinary.free), 0.0)
    ratios = _sharpness(found.loglik.hessian, found.free) / np.maximum(usual, model.nobs or 1)
    is_higher = (found.best_loglik > ordinary.loglik) | ~ordinary.converged
    spikes = (ratios > _COLLAPSED) & is_higher
    points = np.broadcast_to(ordinary.point, found.point.shape)
    # As selection becomes a threshold, the units beside it rightly carry all the curvature.
    if not model.estimates_sensitivity:
        for k in np.flatnonzero((ratios > _SHARP) & ~spikes):
            own = model if dataset_index is None else _with_dataset(objective, dataset_index[k])
            spikes[k] = _rests_on_few_units(own, found.point[k], found.loglik.hessian[k], points[k])
    return spikes


def _with_dataset(objective: Objective, index: int) -> Model:
    if objective.datasets is None:
        return objective.model
    place = index if objective.chosen is None else objective.chosen[index]
    data = jax.tree.map(lambda leaf: np.asarray(leaf)[place], objective.datasets)
    return replace(objective.model, data=data)
