"""Push a contrast as far as it goes within the likelihood region, from points all over it."""

from typing import NamedTuple

import numpy as np

from jaxsel.inference import peaks
from jaxsel.inference.estimand import LOG_CEILING
from jaxsel.inference.objective import Objective
from jaxsel.inference.region import Region, past_pole
from jaxsel.numerics.drivers import join
from jaxsel.numerics.goals import Push
from jaxsel.numerics.jets import Array, dot
from jaxsel.numerics.newton import Status

CROSSING, BOUNDARY, FAILED = "crossing", "boundary", "failed"


class Pushes(NamedTuple):
    """Stretches that are known to be in the set, from `origin` to `value`."""

    sign: Array
    origin: Array
    value: Array
    verdict: Array
    point: Array
    across: Array  # a point just past the pole at which the push ended, or NaN


def push_goal(region: Region, signs: Array, origins: Array) -> Push:
    ceiling = LOG_CEILING if region.estimand.is_log else signs * origins + 1e9 * region.width
    return Push(signs, region.floor, region.depth, region.width, ceiling)


def _push(
    objective: Objective, region: Region, starts: Array, signs: Array, origins: Array
) -> Pushes:
    goal = push_goal(region, signs, origins)
    state = objective.solve(goal, region.estimand, starts)
    status, (value, gradient, _) = state.status, state.here.contrast
    # The contrast is unbounded if it still grows with coordinates that have reached the horizon,
    # or if the search gave out far away, while the likelihood had room to spare.
    moved, travelled = state.here.point - starts, np.abs(value - origins)
    has_room = state.here.loglik.value - region.floor > 1e-3
    far = np.abs(moved).max(1) > np.where(status == Status.STALLED, 50, 1000)
    overflowed = np.isin(status, (Status.STALLED, Status.RUNNING)) & has_room & far
    overflowed &= travelled > 10 * region.width
    runaway = np.where(overflowed[:, None], moved, state.here.point * peaks.at_horizon(state))
    with np.errstate(all="ignore"):
        grows = signs * dot(gradient, runaway) > 0.02 * np.maximum(travelled, region.width)
        at_pole = np.isfinite(past_pole(state, 1.0)).all(1) & (travelled > 1e6 * region.width)
        unbounded = (status == Status.UNBOUNDED) | grows | (at_pole & (status != Status.CONVERGED))
        across = np.where(unbounded[:, None], past_pole(state, 1e4), np.nan)
        crossed = (status == Status.CONVERGED) & ~unbounded
        value = np.where(crossed, goal.limit(state.here, state.plan), value)
    verdict = np.where(
        crossed, CROSSING, np.where(unbounded | (status == Status.EDGE), BOUNDARY, FAILED)
    )
    value = np.where(
        status == Status.NOT_FINITE, np.nan, np.where(unbounded, signs * np.inf, value)
    )
    return Pushes(signs, origins, value, verdict, state.here.point, across)


def _both_ways(objective: Objective, region: Region, starts: Array, origins: Array) -> Pushes:
    signs = np.repeat([-1.0, 1.0], len(starts))
    return _push(objective, region, np.tile(starts, (2, 1)), signs, np.tile(origins, 2))


def _open_ends(pushes: Pushes, tolerance: float) -> Array:
    """One lane for each crossing that no other stretch covers."""
    lanes = np.flatnonzero(pushes.verdict == CROSSING)
    beyond = (pushes.value + tolerance * pushes.sign)[lanes, None]
    low, high = np.sort([pushes.origin, pushes.value], axis=0)
    lanes = lanes[~((low <= beyond) & (beyond <= high)).any(1)]
    return lanes[np.unique(np.round(pushes.value[lanes] / (10 * tolerance)), return_index=True)[1]]


def _checked(objective: Objective, region: Region, pushes: Pushes) -> Pushes:
    """Hold the contrast at each end, from many starts. If any leaves room, push on from there."""
    ends = _open_ends(pushes, 1e-5 * region.width)
    for _ in range(5):
        if not len(ends):
            break
        state = region.pin_from(objective, region.spread_starts, pushes.value[ends], 1e-4, 60)
        is_held = state.status == Status.CONVERGED
        room = np.where(is_held, state.here.loglik.value - region.floor, 0.0).reshape(len(ends), -1)
        short = np.flatnonzero(room.max(1) > 0.02 * min(region.depth, 1.0))
        if not len(short):
            break
        starts, ends = state.here.point[short * room.shape[1] + room.argmax(1)[short]], ends[short]
        further = _push(objective, region, starts, pushes.sign[ends], pushes.value[ends])
        ends = len(pushes.sign) + np.flatnonzero(further.verdict == CROSSING)
        pushes = join([pushes, further])
    return pushes


def push_from_everywhere(objective: Objective, region: Region) -> Pushes:
    inner, edges, behind, inner_values, edge_values = region.surveyed
    outward = np.where(edge_values < inner_values[behind], -1.0, 1.0)
    signs = np.r_[np.repeat([-1.0, 1.0], len(inner)), outward]
    origins = np.r_[inner_values, inner_values, edge_values]
    found = [_push(objective, region, np.concatenate([inner, inner, edges]), signs, origins)]
    across = found[0].across[np.isfinite(found[0].across).all(1)][:4]
    if len(across):
        found.append(_both_ways(objective, region, across, region.estimand.jets(across).value))
    if len(across) or behind.any():
        # An edge point may then belong to another piece than the point behind it.
        found.append(_push(objective, region, edges, -outward, edge_values))
    else:
        origins[-len(edges) :] = inner_values[0]
    return _checked(objective, region, join(found))


def farthest_points(objective: Objective, region: Region) -> Array:
    """Where the contrast is least and greatest in a region that is not plain."""
    if region.stays_simple(np.sqrt(2 * region.depth)):
        return np.zeros((0, len(region.estimate.point)))
    pushes = push_from_everywhere(objective, region)
    reached = np.where(pushes.verdict == CROSSING, pushes.value, region.centre)
    return pushes.point[
        [lane for lane in (reached.argmin(), reached.argmax()) if pushes.verdict[lane] == CROSSING]
    ]
