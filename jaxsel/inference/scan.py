"""Look for every maximum along the departure from missing at random.

With δ or ρ held fixed the likelihood has one top, so rival maxima all lie on the path of those
tops. The scan follows it outward from zero, for a whole batch of data sets at once.
"""

from typing import NamedTuple

import numpy as np

from jaxsel.inference.objective import Objective
from jaxsel.numerics.drivers import take
from jaxsel.numerics.jets import Array, apply, dot
from jaxsel.numerics.newton import State, Status
from jaxsel.numerics.quadratic import Quadratic

# A maximum at infinity this far below the best is still worth knowing.
BOUNDARY_DEPTH = 5.0
# The last radii are visited only while the likelihood stays this near its best.
FAR_DEPTHS = (12.0, 12.0, 8.0, 3.0, 2.0)


class Scan(NamedTuple):
    """Tops with the departure fixed, by (data set, line, position along the line)."""

    positions: Array
    points: Array
    values: Array
    slopes: Array


def _lines(count: int) -> Array:
    """All slopes together, each alone, and each against the rest."""
    lines = [np.ones((1, count)), np.eye(count), 1 - 2 * np.eye(count)]
    return np.concatenate(lines)[: {1: 1, 2: 4}.get(count)]


def tangents(state: State, directions: Array) -> Array:
    """How the top moves as fixed coordinates move along `directions`: implicit differentiation."""
    hessian = state.here.loglik.hessian
    local = Quadratic.of(-hessian, state.limits.free)
    # Directions with no curvature, as under separation, stay where they are.
    local = local._replace(floor=1e6 * local.floor)
    return directions + local.solve(apply(hessian, directions))


def _top(state: State, directions: Array) -> tuple[Array, Array, Array]:
    """The point, value and slope along `directions`, after the step that is still planned."""
    value, gradient, hessian = state.here.loglik
    sound = state.status != Status.NOT_FINITE
    step = np.where(sound[:, None], state.plan.step, 0.0)
    slope = dot(gradient + apply(hessian, step), directions)
    top = np.where(sound, value + state.plan.decrement, -np.inf)
    return state.here.point + step, top, np.where(sound, slope, 0.0)


def scan(objective: Objective, count: int) -> Scan:
    model = objective.model
    assert model.departure is not None
    coordinates, radii = model.departure.coordinates, model.departure.radii
    lines, size = _lines(len(coordinates)), len(model.free)
    free, directions = model.free.copy(), np.zeros((len(lines), size))
    free[coordinates], directions[:, coordinates] = False, lines
    # One lane for each way along each line in each data set.
    rays = np.concatenate([np.tile(sign * directions, (count, 1)) for sign in (1, -1)])
    which = np.tile(np.repeat(np.arange(count), len(lines)), 2)

    state = objective.climb(model.starts[[0] * count], np.arange(count), 0.02, free=free)
    state = take(state, which)
    rings = [_top(state, rays)]
    best = rings[0][1]
    lanes = np.arange(len(rays))
    for ring, gap in enumerate(np.diff(radii, prepend=0.0)):
        points, values, slopes = (part.copy() for part in rings[-1])
        if (from_end := ring - len(radii)) >= -len(FAR_DEPTHS):
            # In small samples the likelihood can dip and then climb again toward infinity.
            hopeful = (
                values[lanes] + 3 * radii[ring] * np.maximum(slopes[lanes], 0)
                > best[lanes] - FAR_DEPTHS[from_end]
            )
            values[lanes[~hopeful]], slopes[lanes[~hopeful]] = -np.inf, 0.0
            state, lanes = take(state, hopeful), lanes[hopeful]
        if len(lanes):
            starts = points[lanes] + gap * np.nan_to_num(tangents(state, rays[lanes]))
            state = objective.climb(
                starts, which[lanes], 0.02, best[lanes] - 3, free=free, max_steps=40
            )
            points[lanes], values[lanes], slopes[lanes] = _top(state, rays[lanes])
        rings.append((points, values, slopes))
        best = np.fmax(best, values.reshape(2, count, -1).max((0, 2))[which])

    def along_lines(parts: tuple[Array, ...], flip: float) -> Array:
        forward, back = np.stack(parts, 1).reshape(
            2, count, len(lines), len(parts), *parts[0].shape[1:]
        )
        return np.concatenate([flip * back[:, :, :0:-1], forward], axis=2)

    points, values, slopes = map(along_lines, zip(*rings, strict=True), (1.0, 1.0, -1.0))
    return Scan(np.r_[-radii[::-1], 0.0, radii], points, values, slopes)


def promising_starts(found: Scan) -> tuple[Array, Array]:
    """A start under each bump of the scan, with its data set."""
    positions, points, values, slopes = found
    # The slope of the cubic through each pair of neighbours shows a top hidden between them.
    gaps, t = np.diff(positions), np.linspace(0, 1, 9)
    chord = (np.diff(np.where(values > -np.inf, values, np.nan)) / gaps)[..., None]
    left, right = slopes[..., :-1, None], slopes[..., 1:, None]
    cubic = left * (1 - t) * (1 - 3 * t) + right * t * (3 * t - 2) + 6 * chord * t * (1 - t)
    sample, line, place, part = np.nonzero((cubic[..., :-1] > 0) & (cubic[..., 1:] <= 0))
    before, after = cubic[sample, line, place, part], cubic[sample, line, place, part + 1]
    share = ((part + before / (before - after)) / 8)[:, None]
    between = (1 - share) * points[sample, line, place] + share * points[sample, line, place + 1]

    # Far out the likelihood nears its limit like 1/δ, which bounds what is left to gain.
    outward, visited = slopes * positions, np.pad(values > -np.inf, ((0, 0), (0, 0), (1, 1)))
    is_last = np.where(positions < 0, ~visited[..., :-2], ~visited[..., 2:])
    hope = values + 3 * outward - values.max((1, 2), keepdims=True)
    ends = np.nonzero(is_last & (outward > 0) & (hope > -BOUNDARY_DEPTH - 1))
    # A level scan has no bump at all.
    alone = np.setdiff1d(np.arange(len(values)), sample)
    starts = [between, points[ends], points[alone, 0, len(positions) // 2]]
    return np.concatenate(starts), np.concatenate([sample, ends[0], alone])
