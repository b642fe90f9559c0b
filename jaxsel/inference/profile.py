"""The profile-likelihood confidence set: the image of the likelihood region under the contrast.

Each connected part of the region maps to an interval. So the contrast is pushed up and down from
points in every part, and the intervals are merged.
"""

from typing import NamedTuple

import numpy as np

from jaxsel.inference import peaks
from jaxsel.inference.estimand import LOG_CEILING
from jaxsel.inference.objective import Objective
from jaxsel.inference.region import SLACK, Region, past_pole
from jaxsel.numerics.drivers import join
from jaxsel.numerics.goals import Push
from jaxsel.numerics.jets import Array, dot
from jaxsel.numerics.newton import State, Status

CROSSING, BOUNDARY, FAILED = "crossing", "boundary", "failed"


class End(NamedTuple):
    value: float
    verdict: str


Piece = tuple[End, End]


class _Pushes(NamedTuple):
    """Stretches that are known to be in the set, from `origin` to `value`."""

    sign: Array
    origin: Array
    value: Array
    verdict: Array
    across: Array  # a point just past the pole at which the push ended, or NaN


def _goal(region: Region, signs: Array, origins: Array) -> Push:
    ceiling = LOG_CEILING if region.estimand.is_log else signs * origins + 1e9 * region.width
    return Push(signs, region.floor, region.depth, region.width, ceiling)


def _push(
    objective: Objective, region: Region, starts: Array, signs: Array, origins: Array
) -> _Pushes:
    goal = _goal(region, signs, origins)
    state = objective.solve(goal, region.estimand, starts)
    status, (value, gradient, _) = state.status, state.here.contrast
    # The contrast is unbounded if it still grows with coordinates that have reached the horizon,
    # or if the search gave out far away, while the likelihood had room to spare.
    moved, travelled = state.here.point - starts, np.abs(value - origins)
    has_room = state.here.loglik.value - region.floor > 1e-3
    far = np.abs(moved).max(1) > np.where(status == Status.STALLED, 50, 1000)
    overflowed = np.isin(status, (Status.STALLED, Status.RUNNING)) & has_room & far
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
    return _Pushes(signs, origins, value, verdict, across)


def _both_ways(objective: Objective, region: Region, starts: Array, origins: Array) -> _Pushes:
    signs = np.repeat([-1.0, 1.0], len(starts))
    return _push(objective, region, np.tile(starts, (2, 1)), signs, np.tile(origins, 2))


def _simple(objective: Objective, region: Region) -> list[Piece] | None:
    """One solve for each limit, if the region turns out to be as plain as it looks."""
    signs, root = np.array([-1.0, 1.0]), np.sqrt(2 * region.depth)
    if not region.stays_simple(root):
        return None
    goal, starts = _goal(region, signs, region.centre), region.predicted(signs * root * (1 - SLACK))
    state: State = objective.solve(goal, region.estimand, starts, max_steps=20)
    if (state.status == Status.NOT_FINITE).any():
        top = region.estimate
        starts = region.to_edge(objective, top.point, top.loglik, starts - top.point)
        state = objective.solve(goal, region.estimand, starts, max_steps=20)
    if not ((state.status == Status.CONVERGED) & region.agrees(state, signs * root)).all():
        return None
    low, high = goal.limit(state.here, state.plan).tolist()
    return [(End(low, CROSSING), End(high, CROSSING))]


def _thorough(objective: Objective, region: Region) -> list[Piece]:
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
    pushes = join(found)
    # The estimate belongs to the set too. At infinity, the first inner point stands in for it.
    top = float(peaks.limit_of(region.estimate.top, region.contrast))
    own = sorted([inner_values[0], top]) if np.isfinite(top) else [inner_values[0]] * 2
    pieces = [(End(own[0], BOUNDARY), End(own[1], BOUNDARY))] if np.isfinite(own).all() else []
    for sign, origin, value, verdict in zip(*pushes[:4], strict=True):
        if np.isfinite(origin) and not np.isnan(value):
            near, far = (
                End(origin, FAILED),
                End(sign * max(sign * value, sign * origin), str(verdict)),
            )
            pieces.append((near, far) if sign > 0 else (far, near))
    return merge(pieces, 1e-6 * region.width)


def merge(pieces: list[Piece], tolerance: float) -> list[Piece]:
    """The union. Of two ends that agree within `tolerance`, the one with a verdict is kept."""

    def farther(sign: int, *ends: End) -> End:
        bonus = {CROSSING: 2 * tolerance, BOUNDARY: tolerance, FAILED: 0.0}
        return max(ends, key=lambda end: sign * end.value + bonus[end.verdict])

    merged: list[Piece] = []
    for low, high in sorted(pieces):
        if merged and low.value <= merged[-1][1].value + 3 * tolerance:
            merged[-1] = (farther(-1, merged[-1][0], low), farther(1, merged[-1][1], high))
        else:
            merged.append((low, high))
    return merged


def confidence_set(objective: Objective, region: Region) -> list[Piece]:
    """The pieces, on the working scale. A failed end holds the farthest value that was reached."""
    if region.width == 0:
        return [(End(region.centre, BOUNDARY), End(region.centre, BOUNDARY))]
    if not region.estimate.converged:
        return [(End(region.centre, FAILED), End(region.centre, FAILED))]
    return _simple(objective, region) or _thorough(objective, region)


def on_natural_scale(region: Region, pieces: list[Piece]) -> list[Piece]:
    def natural(end: End) -> End:
        value = np.nan if end.verdict == FAILED else float(region.estimand.natural(end.value))
        if end.verdict == BOUNDARY and not region.estimand.is_log:
            near = [
                edge
                for edge in region.estimand.range
                if np.isclose(value, edge, rtol=1e-8, atol=1e-6 * region.width)
            ]
            value = near[0] if near else value
        return End(value, end.verdict)

    return [(natural(low), natural(high)) for low, high in pieces]
