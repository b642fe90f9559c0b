"""Points where a likelihood is high only because it is unbounded nearby.

A normal mixture is unbounded as one component closes in on a few units, and so is a Student-t
regression through a few. Such a spike, or a spurious maximum beside one, estimates nothing.
"""

import numpy as np

from jaxsel.inference.mle.mode import Mode
from jaxsel.inference.mle.rounding import are_rounding
from jaxsel.inference.objective import Objective
from jaxsel.models.likelihood import compiled_unit_logliks
from jaxsel.models.model import Model
from jaxsel.numerics.batching import take
from jaxsel.numerics.types import Array
from jaxsel.optimize import Solution

# A spike has at least this many times the largest curvature of an ordinary mode.
_SHARP = 4
# This share of it comes from a few units: no more than there are parameters, or than this share of
# the sample. Twice as many can lie close together by chance, but then lift the total only a little.
_CARRIED_SHARE = 0.75
_FEW_SHARE = 0.25
_CHANCE_GAIN = 8
# One of those has a log density this far above nearly all units at the ordinary mode, which a unit
# that is merely influential does not.
_CLEAR_GAIN = 0.3
_NEARLY_ALL = 0.9
# Fewer than this share of all units gain as much. More do where a robust fit sheds its outliers.
_WIDESPREAD = 0.4
# With tied values a spike has any number of units. Its scale then shrinks a millionfold and more.
COLLAPSED = 1e12
# A mode that is higher by less than this is as high.
_LEAST_GAIN = 1e-6
# Each unit's curvature is a difference of its scores over this many standard errors.
_PROBE = 0.1


def _sharpness(hessians: Array, free: Array) -> np.ndarray:
    """The largest curvature, to within the root of the number of coordinates."""
    with np.errstate(all="ignore"):
        return np.linalg.norm(hessians * free[..., None] * free[..., None, :], axis=(-2, -1))


def _carriers(model: Model, point: Array, hessian: Array, units: np.ndarray) -> np.ndarray:
    """Which of `units` supply most of the curvature in the sharpest direction."""
    space = model.space
    eigenvalues, eigenvectors = np.linalg.eigh(-hessian * np.outer(space.free, space.free))
    step = _PROBE * eigenvectors[:, -1] / np.sqrt(np.abs(eigenvalues).max())
    before, after = (
        model.likelihood.scores_at(space.coefficients(each), model.data)[units]
        for each in (point, point + step)
    )
    curvatures = np.maximum((before - after) @ space.basis @ step, 0.0)
    order = np.argsort(-curvatures)
    count = 1 + np.searchsorted(curvatures[order].cumsum(), _CARRIED_SHARE * curvatures.sum())
    return order[:count]


def _rests_on_few_units(model: Model, point: Array, hessian: Array, ordinary: Array) -> bool:
    if model.rows is None or not np.isfinite(hessian).all():
        return False
    space, weight = model.space, np.ravel(model.data.weight)
    units = np.flatnonzero(weight)
    here, usual = (
        compiled_unit_logliks(model.likelihood, space.coefficients(each), model.data)[units]
        for each in (point, ordinary)
    )
    stands_out = here > np.quantile(usual, _NEARLY_ALL) + _CLEAR_GAIN
    gaining = np.average(here > usual + _CLEAR_GAIN, weights=weight[units])
    if not stands_out.any() or gaining >= _WIDESPREAD:
        return False
    few = space.free.sum() * (2 if weight[units] @ (here - usual) < _CHANCE_GAIN else 1)
    carriers = _carriers(model, point, hessian, units)
    return bool(len(carriers) <= min(few, _FEW_SHARE * len(units)) and stands_out[carriers].any())


def are_spikes(
    objective: Objective, found: Solution, ordinary: Mode, dataset_index: Array | None = None
) -> np.ndarray:
    """Which solves ended on a spike, real or of rounding, beside their data's `ordinary` mode."""
    model, count = objective.model, len(found.point)
    # A probability mass is at most one.
    if model.traits.concave or model.traits.discrete:
        return np.zeros(count, bool)
    # The coordinates give each unit a curvature near one, which stands in for a flat or lost mode.
    usual = np.where(ordinary.converged, _sharpness(ordinary.information, ordinary.free), 0.0)
    ratios = _sharpness(found.loglik.hessian, found.free) / np.maximum(usual, model.nobs or 1)
    is_higher = (found.best_loglik > ordinary.loglik) | ~ordinary.converged
    spikes = (ratios > COLLAPSED) & is_higher
    gains = found.loglik.value - ordinary.loglik
    if not model.traits.known_smooth and (higher := (gains > _LEAST_GAIN) & ~spikes).any():
        index = None if dataset_index is None else dataset_index[higher]
        spikes[higher] = are_rounding(objective, take(found, higher), gains[higher], index)
    points = np.broadcast_to(ordinary.point, found.point.shape)
    # As selection becomes a threshold, the units beside it rightly carry all the curvature.
    if not model.estimates_sensitivity:
        for k in np.flatnonzero((ratios > _SHARP) & ~spikes):
            own = model if dataset_index is None else objective.model_of(dataset_index[k])
            spikes[k] = _rests_on_few_units(own, found.point[k], found.loglik.hessian[k], points[k])
    return spikes
