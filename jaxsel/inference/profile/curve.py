"""The profile curve: the highest log-likelihood with a contrast held at given values."""

from typing import NamedTuple

import numpy as np

from jaxsel.inference.mle.mode import Candidate
from jaxsel.inference.profile.kinks import finished_fit
from jaxsel.inference.profile.limits import Profile
from jaxsel.numerics.batching import evenly_split, put, take
from jaxsel.numerics.linalg import dot
from jaxsel.numerics.types import Array
from jaxsel.optimize import EqualityConstrained, Quadratic, Solution, Status

# In log-likelihood: about 1e-5 standard errors.
CONSTRAINED_TOLERANCE = 1e-10
_MAX_STEPS = 150
# A last step this short is safe to take without evaluating it.
_POLISHING_STEP = 0.01
# A contrast cannot attain a target that it nears, to this share of the width, only by going this
# far from its start and this far below the region.
_NEAR_TARGET = 1e-6
_FAR_FROM_START = 20
_FAR_BELOW = 100
# A solve with this much to gain along the constraint is caught where the contrast is 0/0.
_GAIN_IF_CAUGHT = 1e-6
_RELEASE_STEPS = 50
# It goes on under the penalty for this share of the width. A softer one lets it slide back.
_RELEASE_SCALE = 1e-3
# Failed solves are ranked as if a miss of one width cost this much log-likelihood.
_COST_OF_MISS = 10
# A batch holds about this many entries of a Hessian for each start.
_BATCH_CELLS = 20_000
# A constant contrast equals a target within this share of it.
_SAME_VALUE = 1e-12
# A bound of the contrast is attained only if the likelihood levels off within this of its maximum.
_LEVELS_OFF = 25


class ConstrainedFits(NamedTuple):
    """For each target. `loglik` is -inf where it cannot be attained, and NaN after a failure."""

    loglik: np.ndarray
    point: np.ndarray
    restart: np.ndarray

    @classmethod
    def of(cls, solution: Solution) -> "ConstrainedFits":
        point = solution.polished_point(_POLISHING_STEP)
        return cls(np.asarray(solution.optimum), point, np.asarray(solution.restart))

    def improved(self, index: np.ndarray, other: "ConstrainedFits") -> "ConstrainedFits":
        old = self.loglik[index]
        is_better = ~(other.loglik < old) & ~(np.isnan(other.loglik) & ~np.isnan(old))
        return put(self, index[is_better], take(other, is_better))


def _blank(loglik: np.ndarray, size: int) -> ConstrainedFits:
    return ConstrainedFits(loglik, *np.full((2, len(loglik), size), np.nan))


def _step_along_constraint(solution: Solution) -> tuple[Array, Array]:
    """The Newton step on the constraint's tangent plane, and its gain."""
    score, normal = solution.loglik.gradient, solution.contrast.gradient
    local = Quadratic.of(-solution.loglik.hessian, solution.free & ~solution.at_bound)
    with np.errstate(all="ignore"):
        newton, across = local.solve(score), local.solve(normal)
        step = newton - (dot(normal, newton) / dot(normal, across))[:, None] * across
        return step, dot(step, score) / 2


def _past_kinks(profile: Profile, tried: Solution, targets: np.ndarray) -> Solution:
    """For each target, finish the most promising solve that failed, if it beats all the others."""
    misses = np.abs(tried.contrast.value.reshape(len(targets), -1) - targets[:, None]).ravel()
    promise = tried.loglik.value - _COST_OF_MISS * misses / profile.width
    failed = np.isin(tried.status, (Status.STALLED, Status.RUNNING)) & np.isnan(tried.optimum)
    promise = np.where(failed, promise, -np.inf).reshape(len(targets), -1)
    known = np.nan_to_num(tried.optimum, nan=-np.inf).reshape(len(targets), -1).max(1)
    for k in np.flatnonzero(promise.max(1) > known + _GAIN_IF_CAUGHT):
        best = k * promise.shape[1] + promise[k].argmax()
        finished = finished_fit(profile.region, take(tried, best), targets[k], profile.width)
        tried = put(tried, best, finished)
    return tried


def _from_many_starts(profile: Profile, targets: np.ndarray) -> tuple[ConstrainedFits, Candidate]:
    region, search, met = profile.region, profile.search, []
    starts = search.starts
    if not profile.is_ellipsoid:
        # The set's own limits may lie on a branch that no other start leads to.
        starts = np.concatenate([starts, search.limit_points()])
        met.append(search.extremes.best)
    tried = search.constrained(starts, targets, CONSTRAINED_TOLERANCE, _MAX_STEPS)

    residuals = tried.contrast.value - np.repeat(targets, len(starts))
    steps = tried.point - np.tile(starts, (len(targets), 1))
    diverging = (tried.status == Status.RUNNING) & (np.abs(steps).max(1) > _FAR_FROM_START)
    diverging &= tried.loglik.value < region.loglik_threshold - _FAR_BELOW
    diverging &= np.abs(residuals) < _NEAR_TARGET * profile.width
    tried = tried._replace(optimum=np.where(diverging, -np.inf, tried.optimum))
    if region.estimand.is_arbitrary:
        tried = _past_kinks(profile, tried, targets)
    # A solve that failed says nothing; one that cannot attain its target says a little more.
    rank = np.nan_to_num(tried.optimum, nan=-np.inf).reshape(len(targets), -1)
    chosen = take(tried, np.arange(len(targets)) * len(starts) + rank.argmax(1))
    found = ConstrainedFits.of(chosen)

    step, gain = _step_along_constraint(chosen)
    if len(caught := np.flatnonzero(np.isfinite(found.loglik) & (gain > _GAIN_IF_CAUGHT))):
        scale = _RELEASE_SCALE * profile.width
        problem = EqualityConstrained.of(targets[caught], scale, CONSTRAINED_TOLERANCE)
        starts = (found.point + step)[caught]
        released = region.objective.solve(
            problem, starts, region.estimand, max_steps=_RELEASE_STEPS
        )
        found = found.improved(caught, ConstrainedFits.of(released))
        met.append(Candidate.among(released))
    return found, Candidate.among(tried, *met)


def constrained_fits(profile: Profile, targets: np.ndarray) -> tuple[ConstrainedFits, Candidate]:
    """`targets` are on the working scale. Those that the local tier leaves get many starts."""
    region, mle, met = profile.region, profile.region.mle, []
    residuals, size = np.abs(targets - region.centre), len(mle.point)
    if profile.width == 0:
        logliks = np.where(residuals <= _SAME_VALUE * abs(region.centre), mle.loglik, -np.inf)
        points = np.tile(mle.point, (len(targets), 1))
        return ConstrainedFits(logliks, points, points), Candidate.among()
    found, is_done = _blank(np.full(len(targets), np.nan), size), np.zeros(len(targets), bool)
    only = np.zeros(len(targets), int)
    with np.errstate(all="ignore"):
        roots = (targets - region.centre) / region.se
    if len(near := np.flatnonzero(profile.local.reaches(only, roots))):
        solution, is_done[near] = profile.local.constrained(
            only[near], targets[near], CONSTRAINED_TOLERANCE
        )
        found = found.improved(near, ConstrainedFits.of(solution))
        met.append(Candidate.among(solution))
    rest = np.flatnonzero(~is_done)
    for batch in evenly_split(rest, _BATCH_CELLS // size**2):
        fits, best = _from_many_starts(profile, targets[batch])
        found = found.improved(batch, fits)
        met.append(best)
    return found, Candidate.among(*met)


class Curve(NamedTuple):
    """The profile at some natural values of the contrast. `loglik` has the model's constant."""

    statistic: np.ndarray
    loglik: np.ndarray
    point: np.ndarray
    better_point: Array | None


def profile_curve(profile: Profile, values: np.ndarray) -> Curve:
    mle, estimand = profile.region.mle, profile.region.estimand
    mle.model.require_likelihood("A likelihood-ratio statistic")
    low, high = estimand.bounds
    possible = (low <= values) & (values <= high) & (np.isfinite(values) | estimand.is_log)
    fits, best = constrained_fits(profile, estimand.scale.forward(values[possible]))
    found = put(_blank(np.full(len(values), -np.inf), len(mle.point)), possible, fits)
    on_bound = np.isin(values, estimand.bounds)
    found.loglik[on_bound & ~(found.loglik > mle.loglik - _LEVELS_OFF)] = -np.inf
    statistic = np.maximum(2 * (mle.loglik - found.loglik), 0.0)
    loglik = mle.loglik + mle.model.constant - statistic / 2
    return Curve(statistic, loglik, found.point, mle.better_point(best))
