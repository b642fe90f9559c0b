"""Climb to the modes of each data set. Fits and bootstrap replicates use the same search."""

from typing import NamedTuple

import numpy as np

from jaxsel.inference.mle.mode import Mode
from jaxsel.inference.mle.scan import Guide, Scan, promising_starts, scan
from jaxsel.inference.mle.spikes import are_spikes
from jaxsel.inference.objective import Objective
from jaxsel.models.model import Model
from jaxsel.models.random_effects.model import mirrored
from jaxsel.numerics.batching import concatenate, take
from jaxsel.numerics.types import Array
from jaxsel.optimize import Solution, Status
from jaxsel.optimize.options import TIGHT_TOLERANCE

# A stationary point with less information than this in some direction may be an inflection. It is
# tested by a step this long each way, and left for any that gains more than rounding could.
_WEAK_INFORMATION = 0.1
_INFLECTION_STEP = 0.3
_REAL_GAIN = 1e-6
# From a plateau, climbs set out at these distances each way, of which one should be off its edge.
_PLATEAU_STEPS = np.array([-16.0, -4.0, -1.0, 1.0, 4.0, 16.0])
# In log-likelihood. Among equals, as on a ridge, these prefer a converged point near the start.
_DISTANCE_PENALTY = 1e-8
_FAILURE_PENALTY = 1e-3
# Two solves found one mode if they agree this well in log-likelihood, and are within a tenth of a
# standard error of each other or on a ridge.
_SAME_LOGLIK = 2e-3
_SAME_SQUARED_DISTANCE = 1e-2


class Search(NamedTuple):
    """Finished solves with their data sets: each set's highest first."""

    solutions: Solution
    dataset_index: Array
    scan: Scan | None

    def best(self) -> Solution:
        return take(self.solutions, np.unique(self.dataset_index, return_index=True)[1])


def _leave_inflections(
    objective: Objective, solutions: Solution, dataset_index: Array, tolerance: float
) -> Solution:
    """Climb on from any stationary point that falls on one side only, as δ = 0 often does."""
    modes = Mode.of(solutions)
    curvature = modes.curvature()
    weak = np.flatnonzero((curvature.eigenvalues[:, 0] < _WEAK_INFORMATION) & ~modes.diverges)
    if not len(weak):
        return solutions
    step, origins = _INFLECTION_STEP * curvature.eigenvectors[weak, :, 0], np.tile(weak, 2)
    starts = modes.point[origins] + np.r_[step, -step]
    tried = objective.maximize(starts, dataset_index[origins], tolerance=tolerance)
    choice, to_beat = np.arange(len(dataset_index)), modes.loglik + _REAL_GAIN
    for k, (origin, loglik) in enumerate(zip(origins, tried.loglik.value, strict=True)):
        if loglik > to_beat[origin]:
            choice[origin] = len(dataset_index) + k
            to_beat[origin] = loglik
    return take(concatenate([solutions, tried]), choice)


def _orient_plateaus(
    objective: Objective, solutions: Solution, dataset_index: Array, tolerance: float
) -> Solution:
    """Find the way to infinity for a solve that is on a plateau, but never drifted along it.

    As σ shrinks, an arm without events can be left far in a tail though its coefficient is still.
    """
    modes = Mode.of(solutions)
    curvature = modes.curvature()
    owners, axes = np.nonzero(modes.flat_directions(curvature) & ~modes.diverges[:, None])
    if not len(owners):
        return solutions
    steps = _PLATEAU_STEPS[:, None, None] * curvature.eigenvectors[owners, :, axes]
    starts, origins = np.concatenate(modes.point[owners] + steps), np.tile(owners, len(steps))
    tried = Mode.of(objective.maximize(starts, dataset_index[origins], tolerance=tolerance))
    returned = (
        tried.converged & tried.diverges & (tried.loglik > modes.loglik[origins] - _REAL_GAIN)
    )
    drift, restart = np.array(solutions.drift), np.array(solutions.restart)
    for origin in np.unique(origins[returned]):
        # The likelihood is concave, so a mean of ways to infinity is one too.
        own = take(tried, returned & (origins == origin))
        drift[origin], restart[origin] = own.divergent_direction.mean(0), own.restart.mean(0)
    return solutions._replace(drift=drift, restart=restart)


def _needless_spikes(objective: Objective, found: Solution, dataset_index: Array) -> np.ndarray:
    """The solves that ended on a spike, in data sets where another did not."""
    firsts = np.unique(dataset_index, return_index=True)[1]
    spikes = are_spikes(
        objective, found, take(Mode.of(found), firsts[dataset_index]), dataset_index
    )
    return spikes & np.isin(dataset_index, dataset_index[~spikes])


def merit(point: Array, loglik: Array, status: Array) -> np.ndarray:
    """What ranks modes."""
    distance = np.log1p(np.linalg.norm(point, axis=-1))
    value = loglik - _DISTANCE_PENALTY * distance - _FAILURE_PENALTY * (status != Status.CONVERGED)
    return np.nan_to_num(value, nan=-np.inf, posinf=-np.inf)


def search(
    objective: Objective,
    count: int = 1,
    tolerance: float = TIGHT_TOLERANCE,
    guide: Guide | None = None,
) -> Search:
    """Climb from every promising start, in each of `count` data sets."""
    model, scanned = objective.model, None
    # A scan stands in for the climb from the first start.
    own = model.space.starts[int(model.estimates_sensitivity) :]
    if guide is not None and len(own) == len(model.space.starts) == 1:
        own = np.asarray(guide.start)[None]
    starts, dataset_index = np.tile(own, (count, 1)), np.repeat(np.arange(count), len(own))
    if model.estimates_sensitivity:
        scanned = scan(objective, count, guide and guide.scan)
        with np.errstate(invalid="ignore"):
            promising, their_index = promising_starts(scanned)
        starts, dataset_index = np.r_[promising, starts], np.r_[their_index, dataset_index]
    is_near = guide is not None or objective.starts_near
    found = objective.maximize(starts, dataset_index, tolerance=tolerance, is_near=is_near)
    return ranked(objective, found, dataset_index, tolerance)._replace(scan=scanned)


def ranked(objective: Objective, found: Solution, dataset_index: Array, tolerance: float) -> Search:
    """Finished climbs, less false modes. Each data set's first is taken to be no spike."""
    model = objective.model
    if model.estimates_sensitivity or not model.traits.concave:
        found = _leave_inflections(objective, found, dataset_index, tolerance)
    elif model.traits.separable:
        found = _orient_plateaus(objective, found, dataset_index, tolerance)
    if len(dataset_index) == 1:
        return Search(found, dataset_index, None)
    if not model.traits.concave and len(dataset_index) > len(np.unique(dataset_index)):
        kept = ~_needless_spikes(objective, found, dataset_index)
        found, dataset_index = take(found, kept), dataset_index[kept]
    order = np.lexsort((-merit(found.point, found.loglik.value, found.status), dataset_index))
    return Search(take(found, order), dataset_index[order], None)


def is_same(model: Model, one: Mode, other: Mode) -> bool:
    if np.abs(one.loglik - other.loglik) > _SAME_LOGLIK:
        return False
    if any(mode.flat_directions(mode.curvature()).any() for mode in (one, other)):
        return True
    gap = one.point - mirrored(model, other.point, one.point)
    return bool(np.abs(gap @ one.information @ gap) < _SAME_SQUARED_DISTANCE)


def distinct(model: Model, modes: Mode) -> tuple[Mode, ...]:
    """The first of a batch, and each other converged mode once."""
    kept = [take(modes, 0)]
    for index in 1 + np.flatnonzero(modes.converged[1:]):
        mode = take(modes, index)
        if not any(is_same(model, other, mode) for other in kept):
            kept.append(mode)
    return tuple(kept)
