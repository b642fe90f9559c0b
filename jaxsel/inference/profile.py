"""The profile-likelihood confidence set: the image of the likelihood region under the contrast.

Each connected part of the region maps to an interval. So the contrast is pushed up and down from
points in every part, and the intervals are merged.
"""

from typing import NamedTuple

import numpy as np

from jaxsel.inference import peaks
from jaxsel.inference.objective import Objective
from jaxsel.inference.pushes import BOUNDARY, CROSSING, FAILED, push_from_everywhere, push_goal
from jaxsel.inference.region import SLACK, Region
from jaxsel.numerics.newton import State, Status


class End(NamedTuple):
    value: float
    verdict: str


Piece = tuple[End, End]


def _simple(objective: Objective, region: Region) -> list[Piece] | None:
    """One solve for each limit, if the region turns out to be as plain as it looks."""
    signs, root = np.array([-1.0, 1.0]), np.sqrt(2 * region.depth)
    if not region.stays_simple(root):
        return None
    goal, starts = (
        push_goal(region, signs, region.centre),
        region.predicted(signs * root * (1 - SLACK)),
    )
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
    pushes, inner_values = push_from_everywhere(objective, region), region.surveyed[3]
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
