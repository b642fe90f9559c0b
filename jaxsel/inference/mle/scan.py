"""Look for every mode along an estimated sensitivity parameter.

With it held fixed the likelihood has a mode for each of the model's starts, and usually there is
one. The scan follows each outward from zero, for a whole batch of data sets at once.
"""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from jaxsel.inference.mle.mode import Mode
from jaxsel.inference.objective import Objective
from jaxsel.numerics.batching import take
from jaxsel.numerics.linalg import dot, matvec
from jaxsel.numerics.types import Array
from jaxsel.optimize import Quadratic, Solution, Status

# A mode at infinity this far below the highest is still worth knowing: it can join a 99.8% set.
BOUNDARY_DEPTH = 5.0
# The last radii are visited only while the likelihood could come this near its best.
_FAR_DEPTHS = (12.0, 12.0, 8.0, 3.0, 2.0)
# Far out the profile nears its limit like 1/δ, so it has about radius * slope left to gain. This
# is a margin on that.
_GAIN_MARGIN = 3
# The scan only chooses starts. Its solves are rough, and rougher from this far below the best.
_TOLERANCE = 0.02
_ROUGH_DEPTH = 3
_MAX_STEPS = 40
# Between neighbours, the profile's interpolant is examined on this many parts.
_PARTS = 8
# Along directions with less information than this many rounding errors, a mode does not move.
_STILL_ROUNDINGS = 1e6
# A scanned point is on a long arm if a quadratic would fall this many times as far, and one more.
_ARM_RATIO = 3
# A falling ray is left this far below the best, if the scan of a similar data set only falls from
# there on. To matter, it would have to climb back by over five standard errors.
_GUIDED_DEPTH = 20


class Scan(NamedTuple):
    """The profile, by (data set, line, position along the line)."""

    positions: np.ndarray
    points: np.ndarray
    logliks: np.ndarray
    slopes: np.ndarray

    def of_datasets(self, chosen: Any) -> "Scan":
        return Scan(self.positions, *(part[chosen] for part in self[1:]))


class Guide(NamedTuple):
    """What data sets that resemble a known one are expected to give: its mode and its scan.

    Solves then start near their answers, and nearly all end in the local tier.
    """

    start: Array
    scan: Scan | None


class _Ring(NamedTuple):
    """The profile at one radius, for each ray."""

    points: np.ndarray
    logliks: np.ndarray
    slopes: np.ndarray


def _lines(count: int) -> np.ndarray:
    """All slopes together, each alone, and each against the rest."""
    lines = np.concatenate([np.ones((1, count)), np.eye(count), 1 - 2 * np.eye(count)])
    distinct = {1: 1, 2: 4}.get(count, len(lines))
    return lines[:distinct]


def tangents(hessian: Array, free: Array, directions: Array) -> Array:
    """How a mode moves as fixed coordinates move along `directions`: implicit differentiation."""
    local = Quadratic.of(-hessian, free)
    local = local._replace(floor=_STILL_ROUNDINGS * local.floor)
    return directions + local.solve(matvec(hessian, directions))


def _ring(solution: Solution, rays: np.ndarray) -> _Ring:
    """After the step that is still proposed."""
    finite = solution.status != Status.NOT_FINITE
    points = np.where(finite[:, None], solution.next_point, solution.point)
    gradient = solution.loglik.gradient + matvec(solution.loglik.hessian, points - solution.point)
    logliks = np.where(finite, solution.optimum, -np.inf)
    return _Ring(points, logliks, np.where(finite, dot(gradient, rays), 0.0))


def scan(objective: Objective, count: int, guide: Scan | None = None) -> Scan:
    """Each start has lines of its own. A `guide` is the scan of a similar data set."""
    starts = objective.model.space.starts
    scans = [
        _scan_from(start, objective, count, None if k else guide) for k, start in enumerate(starts)
    ]
    parts = zip(*(each[1:] for each in scans), strict=True)
    return Scan(scans[0].positions, *(np.concatenate(part, axis=1) for part in parts))


def _guidance(guide: Scan, lines: int) -> tuple[np.ndarray, np.ndarray]:
    """By radius, way and line: the move out to it, and whether the guide never rises from then on.

    A move is NaN where the guide did not go.
    """

    def outward(part: np.ndarray) -> np.ndarray:
        middle = len(guide.positions) // 2
        return np.moveaxis(np.stack([part[0, :lines, middle:], part[0, :lines, middle::-1]]), 2, 0)

    points, logliks = outward(guide.points), outward(guide.logliks)
    moves = np.diff(np.where(logliks[..., None] > -np.inf, points, np.nan), axis=0)
    falls = logliks[1:] <= logliks[:-1]
    return moves, np.logical_and.accumulate(falls[::-1])[::-1]


def _scan_from(start: Array, objective: Objective, count: int, guide: Scan | None) -> Scan:
    space, parameter = objective.model.space, objective.model.sensitivity
    assert parameter is not None
    radii, lines = np.array(parameter.grids.scan), _lines(len(parameter.indices))
    free = space.holding(parameter.indices, 0.0).free
    directions = np.zeros((len(lines), space.size))
    directions[:, parameter.indices] = lines
    # One ray for each way along each line in each data set.
    rays = np.concatenate([np.tile(sign * directions, (count, 1)) for sign in (1, -1)])
    dataset = np.tile(np.repeat(np.arange(count), len(lines)), 2)

    moves_known = np.full((len(radii), 2, len(lines), space.size), np.nan)
    falls_on = np.zeros(moves_known.shape[:-1], bool)
    if guide is not None:
        start = guide.points[0, 0, len(radii)]
        moves_known, falls_on = _guidance(guide, len(lines))
    is_near = guide is not None or objective.starts_near
    maximize = partial(objective.maximize, tolerance=_TOLERANCE, free=free, is_near=is_near)

    starts = np.tile(start, (count, 1))
    starts[:, parameter.indices] = 0.0
    at_zero = maximize(starts, np.arange(count))
    solution = take(at_zero, dataset)
    rings = [_ring(solution, rays)]
    best, live = rings[0].logliks, np.arange(len(rays))
    depths = np.r_[np.full(len(radii) - len(_FAR_DEPTHS), np.nan), _FAR_DEPTHS]
    gaps = np.diff(radii, prepend=0.0)
    for radius, gap, depth, known, falls in zip(
        radii, gaps, depths, moves_known, falls_on, strict=True
    ):
        points, logliks, slopes = (part.copy() for part in rings[-1])
        way, line = live // (count * len(lines)), live % len(lines)
        is_deep = (logliks[live] < best[live] - _GUIDED_DEPTH) & (slopes[live] < 0)
        hopeful = ~(falls[way, line] & is_deep)
        if not np.isnan(depth):
            # In small samples the likelihood can dip and then climb again toward infinity.
            reachable = logliks[live] + _GAIN_MARGIN * radius * np.maximum(slopes[live], 0)
            hopeful &= reachable > best[live] - depth
        if not hopeful.all():
            logliks[live[~hopeful]] = -np.inf
            slopes[live[~hopeful]] = 0.0
            solution, live = take(solution, hopeful), live[hopeful]
        if len(live):
            moves = known[way[hopeful], line[hopeful]]
            if (unknown := np.isnan(moves).any(1)).any():
                tangent = tangents(solution.loglik.hessian[unknown], free, rays[live[unknown]])
                moves[unknown] = gap * np.nan_to_num(tangent)
            solution = maximize(
                points[live] + moves,
                dataset[live],
                incumbent=best[live] - _ROUGH_DEPTH,
                max_steps=_MAX_STEPS,
            )
            points[live], logliks[live], slopes[live] = _ring(solution, rays[live])
        rings.append(_Ring(points, logliks, slopes))
        best = np.fmax(best, logliks.reshape(2, count, -1).max((0, 2))[dataset])

    def along_lines(parts: tuple[np.ndarray, ...], sign: float) -> np.ndarray:
        shape = (2, count, len(lines), len(parts), *parts[0].shape[1:])
        forward, back = np.stack(parts, 1).reshape(shape)
        return np.concatenate([sign * back[:, :, :0:-1], forward], axis=2)

    profile = map(along_lines, zip(*rings, strict=True), (1.0, 1.0, -1.0))
    return Scan(np.r_[-radii[::-1], 0.0, radii], *profile)


def arm_depths(found: Scan, modes: Mode) -> np.ndarray:
    """For each data set, how far below its mode the highest point of any long arm lies."""
    count, size = modes.point.shape
    gaps = found.points.reshape(count, -1, size) - modes.point[:, None]
    drops = np.asarray(modes.loglik)[:, None] - found.logliks.reshape(count, -1)
    quadratic = 0.5 * dot(gaps, gaps @ modes.information)
    return drops.min(1, where=quadratic > _ARM_RATIO * drops + 1, initial=np.inf)


def promising_starts(found: Scan) -> tuple[np.ndarray, np.ndarray]:
    """A start at each local maximum of the scan, with its data set."""
    positions, points, logliks, slopes = found
    # The slope of the cubic through each pair of neighbours shows a mode hidden between them.
    t = np.linspace(0, 1, _PARTS + 1)
    chord = (np.diff(np.where(logliks > -np.inf, logliks, np.nan)) / np.diff(positions))[..., None]
    left, right = slopes[..., :-1, None], slopes[..., 1:, None]
    cubic = left * (1 - t) * (1 - 3 * t) + right * t * (3 * t - 2) + 6 * chord * t * (1 - t)
    dataset, line, place, part = np.nonzero((cubic[..., :-1] > 0) & (cubic[..., 1:] <= 0))
    before, after = cubic[dataset, line, place, part], cubic[dataset, line, place, part + 1]
    share = ((part + before / (before - after)) / _PARTS)[:, None]
    between = (1 - share) * points[dataset, line, place] + share * points[dataset, line, place + 1]

    # A ray that still rises where it ends may lead to a mode at infinity.
    outward, visited = slopes * positions, np.pad(logliks > -np.inf, ((0, 0), (0, 0), (1, 1)))
    is_last = np.where(positions < 0, ~visited[..., :-2], ~visited[..., 2:])
    reachable = logliks + _GAIN_MARGIN * outward - logliks.max((1, 2), keepdims=True)
    ends = np.nonzero(is_last & (outward > 0) & (reachable > -BOUNDARY_DEPTH - 1))
    # A level scan has no maximum at all.
    level = np.setdiff1d(np.arange(len(logliks)), dataset)
    starts = [between, points[ends], points[level, 0, len(positions) // 2]]
    return np.concatenate(starts), np.concatenate([dataset, ends[0], level])
