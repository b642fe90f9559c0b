"""The highest log-likelihood with a contrast held at given values."""

from typing import NamedTuple

import numpy as np

from jaxsel.inference.objective import Objective
from jaxsel.inference.pushes import farthest_points
from jaxsel.inference.region import Region
from jaxsel.numerics.drivers import take
from jaxsel.numerics.goals import Pin, pin_goal
from jaxsel.numerics.jets import Array, dot
from jaxsel.numerics.newton import State, Status, movable
from jaxsel.numerics.quadratic import Quadratic

PINNED = 1e-10


class Pinned(NamedTuple):
    """For each target: -inf where it cannot be attained, and NaN where the search failed."""

    loglik: Array
    points: Array
    anchors: Array


def pinned_values(state: State, targets: Array) -> Array:
    with np.errstate(invalid="ignore"):
        goal = Pin(targets, 0.0, state.plan.multipliers, 0.0)
        value = goal.merit(state.here, state.plan.multipliers) + state.plan.decrement
    failure = np.where(state.status == Status.UNATTAINABLE, -np.inf, np.nan)
    return np.where(state.status == Status.CONVERGED, value, failure)


def _result(state: State, targets: Array) -> Pinned:
    small = state.plan.length[:, None] < 0.01
    return Pinned(
        pinned_values(state, targets), np.where(small, state.trial, state.here.point), state.anchor
    )


def _keep_better(found: Pinned, places: Array, other: Pinned) -> None:
    old = found.loglik[places]
    better = ~(other.loglik < old) & ~(np.isnan(other.loglik) & ~np.isnan(old))
    for whole, part in zip(found, other, strict=True):
        whole[places[better]] = part[better]


def _step_along_constraint(state: State) -> tuple[Array, Array]:
    """The Newton step on the constraint's tangent plane, and its gain."""
    slope, normal = state.here.loglik.gradient, state.here.contrast.gradient
    local = Quadratic.of(-state.here.loglik.hessian, movable(state.here, state.limits))
    with np.errstate(all="ignore"):
        free, across = local.solve(slope), local.solve(normal)
        step = free - (dot(normal, free) / dot(normal, across))[:, None] * across
        return step, dot(step, slope) / 2


def _from_many_starts(objective: Objective, region: Region, targets: Array) -> Pinned:
    # The set's own limits may lie on a branch that no other start leads to.
    if region.limit_points is None:
        region.limit_points = farthest_points(objective, region)
    starts = np.concatenate([region.spread_starts, region.limit_points])
    state = region.pin_from(objective, starts, targets, PINNED, 150)
    each = np.repeat(targets, len(starts))
    # A contrast that nears its target only as the likelihood dives away cannot attain it.
    diving = (state.status == Status.RUNNING) & (state.here.loglik.value < region.floor - 100)
    diving &= np.abs(state.here.contrast.value - each) < 1e-6 * region.width
    diving &= np.abs(state.here.point - np.tile(starts, (len(targets), 1))).max(1) > 20
    state.status[diving] = Status.UNATTAINABLE
    table = pinned_values(state, each).reshape(len(targets), -1)
    # A solve that failed says nothing; one that met a fold says only that it can get no closer.
    rank = np.nan_to_num(table, nan=-np.inf, neginf=-1e300)
    best = np.arange(len(targets)) * len(starts) + rank.argmax(1)
    state = take(state, best)
    found = _result(state, targets)
    # A solve can be caught where the contrast is 0/0, with the likelihood still rising beyond.
    step, gain = _step_along_constraint(state)
    if (caught := np.flatnonzero(np.isfinite(found.loglik) & (gain > 1e-6))).size:
        goal = pin_goal(targets[caught], 0.0, region.width / 2, 0.0, PINNED)
        state = objective.solve(goal, region.estimand, (found.points + step)[caught], max_steps=50)
        _keep_better(found, caught, _result(state, targets[caught]))
    return found


def pinned(objective: Objective, region: Region, targets: Array) -> Pinned:
    """`targets` are on the working scale."""
    size, hard = len(region.estimate.point), np.ones(len(targets), bool)
    found = Pinned(np.full(len(targets), np.nan), *np.full((2, len(targets), size), np.nan))
    misses = targets - region.centre
    if region.width == 0:
        found.points[:] = found.anchors[:] = region.estimate.point
        level = np.abs(misses) <= 1e-12 * abs(region.centre)
        return found._replace(loglik=np.where(level, region.estimate.loglik, -np.inf))
    roots = misses / region.error if region.is_simple else np.full(len(targets), np.inf)
    if (near := np.flatnonzero(region.stays_simple(np.abs(roots)))).size:
        starts = region.predicted(roots[near])
        goal = pin_goal(targets[near], 0.0, region.error, roots[near] / region.error, PINNED)
        state = objective.solve(goal, region.estimand, starts, max_steps=30)
        _keep_better(found, near, _result(state, targets[near]))
        hard[near] = ~(np.isfinite(found.loglik[near]) & region.agrees(state, roots[near]))
    for batch in np.array_split(np.flatnonzero(hard), 1 + hard.sum() * size**2 // 20_000):
        if len(batch):
            _keep_better(found, batch, _from_many_starts(objective, region, targets[batch]))
    return found
