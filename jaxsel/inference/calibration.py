"""A profile interval whose cutoff is calibrated by bootstrap at each value of the contrast."""

from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import NamedTuple

import jax
import numpy as np

from jaxsel.inference import peaks
from jaxsel.inference.bootstrap import half_width, quantile_band
from jaxsel.inference.constrained import pin_goal, pinned, pinned_values
from jaxsel.inference.estimand import Estimand
from jaxsel.inference.execution import run
from jaxsel.inference.objective import Objective
from jaxsel.inference.profile import End, Piece, confidence_set, merge
from jaxsel.inference.pushes import BOUNDARY, CROSSING, FAILED
from jaxsel.inference.region import Region
from jaxsel.inference.replicates import ReplicateJob, Replicates
from jaxsel.numerics.jets import Array

# Statistics this close are equal: with counts, many replicates repeat the data exactly.
_TIE = 1e-4
# Only data sets this small repeat often enough to be worth comparing.
_SMALL_BYTES = 2**13


def _distinct(objective: Objective, count: int) -> tuple[Objective, Array]:
    """Each different data set once, and the place among those of each of the first `count`."""
    samples = jax.device_get(objective.samples)
    leaves = jax.tree.leaves(samples)
    table = np.hstack([leaf[:count].reshape(count, -1) for leaf in leaves])
    lines = np.ascontiguousarray(table).view(f"V{table[0].nbytes}").ravel()
    _, firsts, places = np.unique(lines, return_index=True, return_inverse=True)
    # The batch keeps its shape, and so its compiled code.
    chosen = np.resize(firsts, len(leaves[0]))
    kept = jax.device_put(jax.tree.map(lambda leaf: leaf[chosen], samples))
    return Objective(objective.model, kept), places


@dataclass(frozen=True, eq=False)
class Statistics(ReplicateJob):
    """Each replicate's likelihood-ratio statistic for the value that it was simulated at."""

    replicates: Replicates
    estimand: Estimand
    target: float
    scale: float
    other_starts: Array

    def __call__(self, indices: Array) -> Array:
        objective, places = self.replicates.objective(indices), np.arange(len(indices))
        if self.replicates.sample_bytes < _SMALL_BYTES:
            objective, places = _distinct(objective, len(indices))
        return self._statistics(objective, places.max() + 1)[places, None]

    def _statistics(self, objective: Objective, count: int) -> Array:
        which = np.arange(count)
        tops = self.replicates.refit(which, objective)

        def best_from(starts: Array, which: Array) -> Array:
            misses = self.target - self.estimand.jets(starts).value
            goal = pin_goal(self.target, misses, self.scale, 0.0, 1e-6)
            return pinned_values(
                objective.solve(goal, self.estimand, starts, which, max_steps=100), self.target
            )

        held = best_from(np.tile(self.replicates.start, (count, 1)), which)
        if (again := which[~np.isfinite(held) | bool(len(self.other_starts))]).size:
            held[again] = np.fmax(held[again], best_from(tops.anchor[again], again))
        for start in self.other_starts:
            held = np.fmax(held, best_from(np.tile(start, (count, 1)), which))
        statistics = np.maximum(2 * (tops.here.loglik.value + tops.plan.decrement - held), 0.0)
        return np.where(peaks.succeeded(tops) & np.isfinite(held), statistics, np.nan)


class Cutoff(NamedTuple):
    value: float
    band: Array  # from one Monte Carlo error below it to one above
    failed: int


class Calibrated(NamedTuple):
    pieces: list[Piece]
    cutoffs: dict[float, Cutoff]  # at each value that was tried
    ends: dict[float, tuple[float, float]]  # by each end's value: its cutoff and Monte Carlo error


def statistics_at(
    region: Region, replicates: Replicates, target: float, count: int, executor: Executor | None
) -> Array:
    """Simulate under the constrained fit at `target`. Every target uses the same random numbers."""
    estimate = region.estimate
    (loglik,), (point,), (anchor,) = pinned(Objective(estimate.model), region, np.array([target]))
    if not np.isfinite(loglik):
        return np.full(count, np.nan)
    start = point if np.abs(point - anchor).max() < 2 else anchor
    under_target = replace(replicates, source=estimate.model.chart.coefficients(point), start=start)
    others = [] if replicates.is_local else [m.anchor for m in estimate.maxima[:3]]
    job = Statistics(under_target, region.estimand, target, region.width / 2, np.array(others))
    return run(job, count, 1, "Calibrating", executor)[:, 0]


def p_value(statistics: Array, observed: float) -> float:
    return float((1 + np.sum(~(statistics + _TIE < observed))) / (1 + len(statistics)))


def _cutoff(statistics: Array, level: float) -> Cutoff:
    # A failed replicate counts as extreme, which can only lengthen the interval.
    ordered, count = np.sort(np.where(np.isnan(statistics), np.inf, statistics)), len(statistics)
    band = quantile_band(ordered, np.array(level)) + _TIE
    value = ordered[min(int(np.ceil(level * (count + 1))), count) - 1]
    return Cutoff(float(value) + _TIE, band, int(np.isnan(statistics).sum()))


def _solve_end(
    end_at: Callable[[float], End],
    needed_at: Callable[[float], float],
    inside: float,
    trial: float,
    tolerance: float,
) -> tuple[End, float]:
    """The end at which the statistic passes the cutoff calibrated there, and that statistic.

    The search is over the statistic, which `end_at` turns into a value of the contrast. With counts
    the cutoff jumps, so the root is bracketed, and the bracket's outer side is the answer.
    """
    outside = np.inf
    for attempt in range(40):
        end = end_at(trial)
        if end.verdict == FAILED or (end.verdict == BOUNDARY and np.isinf(outside)):
            return end, trial
        needed = needed_at(trial) if end.verdict == CROSSING else trial
        if np.isinf(needed):
            break
        inside, outside = (trial, outside) if trial <= needed else (inside, trial)
        if outside - inside < tolerance * max(inside, 1.0):
            return end_at(outside), outside
        # The cutoff usually changes slowly, so aiming just past it closes the bracket at once.
        aim = needed * (1 + np.copysign(0.4 * tolerance, needed - trial))
        if attempt > 3 or abs(needed - trial) < 2 * _TIE:
            # Here it follows the statistic, as when replicates tie with the data, and is no guide.
            aim = 1.2 * needed if np.isinf(outside) else outside
        trial = float(aim if inside < aim < outside else (inside + outside) / 2)
    return End(end.value, FAILED), trial


def _crossing(statistics: Array, cutoffs: Array) -> float:
    """About where rising `statistics` first pass `cutoffs`, from those that a search has tried."""
    passed = np.flatnonzero(statistics > cutoffs)
    if not len(passed):
        return float(min(cutoffs[-1], 2 * statistics[-1]))
    return float(np.max(statistics[: passed[0]], initial=cutoffs[passed[0]]))


def _witnesses(
    region: Region, pieces: list[Piece], cutoff: Callable[[float], Cutoff]
) -> list[tuple[float, float]]:
    """A value from each piece of the calibrated set, with the least cutoff that admits it."""
    estimate, found = region.estimate, [(region.centre, 0.0)]
    for maximum in estimate.maxima[1:]:
        value = float(region.estimand.jets(maximum.here.point[None]).value[0])
        statistic = 2 * (estimate.loglik - float(maximum.here.loglik.value))
        if statistic < 8 * region.depth and statistic < cutoff(value).value:
            found.append((value, statistic))
    for (low, _), (high, _) in pieces:
        # The far side of a pole holds no maximum.
        if np.isinf([low, high]).any() and not any(low <= value <= high for value, _ in found):
            found.append((float(np.copysign(1e300, low + high)), 0.0))
    return found


def calibrated_set(
    objective: Objective,
    region: Region,
    replicates: Replicates,
    level: float,
    count: int,
    executor: Executor | None,
) -> Calibrated:
    """Start from the χ² set of `region`, and move each end until it meets its own cutoff."""
    estimate, cutoffs, first = region.estimate, dict[float, Cutoff](), 2 * region.depth

    def cutoff(target: float) -> Cutoff:
        if target not in cutoffs:
            cutoffs[target] = _cutoff(
                statistics_at(region, replicates, target, count, executor), level
            )
        return cutoffs[target]

    @cache
    def set_at(nominal: float) -> list[Piece]:
        return confidence_set(
            objective, Region(estimate, region.estimand, region.contrast, nominal / 2)
        )

    def end_near(witness: float, side: int, statistic: float) -> End:
        def distance(piece: Piece) -> float:
            return max(piece[0].value - witness, witness - piece[1].value)

        return min(set_at(statistic), key=distance)[side]

    def solved(witness: float, least: float, side: int) -> End:
        end_at = partial(end_near, witness, side)
        bands: dict[float, Array] = {}

        def needed_at(statistic: float) -> float:
            found = cutoff(end_at(statistic).value)
            bands[statistic] = found.band
            return found.value

        # The tolerance is about a quarter of the cutoff's relative Monte Carlo error.
        trial, tolerance = max(first, 1.1 * least), 0.5 / count**0.5
        end, statistic = _solve_end(end_at, needed_at, least, trial, tolerance)
        if end.verdict == CROSSING:
            # With counts the cutoff can follow the statistic closely, so a small error in it may
            # move the limit far. Hence the crossing is found again for each edge of its band.
            tried = np.array(sorted(bands))
            edges = np.transpose([bands[each] for each in tried])
            moved = np.array([end_at(_crossing(tried, edge)).value for edge in edges])
            errors[end.value] = (statistic, float(half_width(moved)))
        return end

    errors: dict[float, tuple[float, float]] = {}
    pieces = [
        (solved(witness, least, 0), solved(witness, least, 1))
        for witness, least in _witnesses(region, set_at(first), cutoff)
    ]
    return Calibrated(merge(pieces, 1e-6 * region.width), cutoffs, errors)
