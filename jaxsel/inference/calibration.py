"""A profile interval whose cutoff is calibrated by bootstrap at each value of the contrast."""

from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from functools import cache
from typing import NamedTuple

import numpy as np

from jaxsel.inference import peaks
from jaxsel.inference.bootstrap import quantile_band
from jaxsel.inference.constrained import pin_goal, pinned, pinned_values
from jaxsel.inference.estimand import Estimand
from jaxsel.inference.execution import run
from jaxsel.inference.objective import Objective
from jaxsel.inference.profile import CROSSING, FAILED, End, Piece, confidence_set, merge
from jaxsel.inference.region import Region
from jaxsel.inference.replicates import ReplicateJob, Replicates
from jaxsel.numerics.jets import Array

# Statistics this close are equal: with counts, many replicates repeat the data exactly.
_TIE = 1e-4


@dataclass(frozen=True, eq=False)
class Statistics(ReplicateJob):
    """Each replicate's likelihood-ratio statistic for the value that it was simulated at."""

    replicates: Replicates
    estimand: Estimand
    target: float
    scale: float
    other_starts: Array

    def __call__(self, indices: Array) -> Array:
        objective, count = self.replicates.objective(indices), len(indices)
        tops = self.replicates.refit(indices, objective)

        def best_from(starts: Array, which: Array) -> Array:
            misses = self.target - self.estimand.jets(starts).value
            goal = pin_goal(self.target, misses, self.scale, 0.0, 1e-6)
            return pinned_values(
                objective.solve(goal, self.estimand, starts, which, max_steps=100), self.target
            )

        which = np.arange(count)
        held = best_from(np.tile(self.replicates.start, (count, 1)), which)
        if (again := which[~np.isfinite(held) | bool(len(self.other_starts))]).size:
            held[again] = np.fmax(held[again], best_from(tops.anchor[again], again))
        for start in self.other_starts:
            held = np.fmax(held, best_from(np.tile(start, (count, 1)), which))
        statistics = np.maximum(2 * (tops.here.loglik.value + tops.plan.decrement - held), 0.0)
        return np.where(peaks.succeeded(tops) & np.isfinite(held), statistics, np.nan)[:, None]


class Cutoff(NamedTuple):
    value: float
    monte_carlo: float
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
    low, _, high = quantile_band(ordered, np.array(level)).tolist()
    value = ordered[min(int(np.ceil(level * (count + 1))), count) - 1]
    return Cutoff(float(value) + _TIE, (high - low) / 2, int(np.isnan(statistics).sum()))


def _solve_end(
    end_at: Callable[[float], End], cutoff: Callable[[float], Cutoff], first: float, least: float
) -> tuple[End, float]:
    """The end whose statistic equals the cutoff calibrated there, and that statistic."""
    inside, outside, nominal = least, np.inf, first
    for attempt in range(14):
        end = end_at(nominal)
        if end.verdict != CROSSING:
            if np.isinf(outside) or end.verdict == FAILED:
                return end, nominal
            inside, nominal = nominal, (nominal + outside) / 2
            continue
        needed = cutoff(end.value).value
        if not np.isfinite(needed):
            break
        inside, outside = (nominal, outside) if nominal <= needed else (inside, nominal)
        if 2 * _TIE < abs(needed - nominal) < 0.01 * nominal and inside <= needed <= outside:
            return end_at(needed), needed
        if outside - inside < 0.01 * nominal:
            return end_at(outside), outside
        if abs(needed - nominal) <= 2 * _TIE:
            # The data's own statistic is the cutoff, as happens over a stretch with counts.
            needed = nominal * 1.1
        is_usable = inside < needed < outside and (attempt < 3 or np.isinf(outside))
        nominal = (
            max(needed, nominal * 1.03)
            if np.isinf(outside)
            else needed
            if is_usable
            else (inside + outside) / 2
        )
    return End(end.value, FAILED), nominal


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

    # One value from each piece, with the least cutoff that admits it.
    witnesses = [(region.centre, 0.0)]
    for maximum in estimate.maxima[1:]:
        value = float(region.estimand.jets(maximum.here.point[None]).value[0])
        statistic = 2 * (estimate.loglik - float(maximum.here.loglik.value))
        if statistic < 4 * first and statistic < cutoff(value).value:
            witnesses.append((value, statistic))
    for low, high in set_at(first):
        if np.isinf([low.value, high.value]).any() and not any(
            low.value <= w <= high.value for w, _ in witnesses
        ):
            witnesses.append(
                (np.clip(np.copysign(1e300, low.value + high.value), low.value, high.value), 0.0)
            )

    pieces, errors = [], {}
    for witness, least in witnesses:
        ends = []
        for side in (0, 1):

            def end_at(nominal: float, side: int = side, witness: float = witness) -> End:
                return min(
                    set_at(nominal), key=lambda p: max(p[0].value - witness, witness - p[1].value)
                )[side]

            end, nominal = _solve_end(end_at, cutoff, max(first, 1.1 * least), least)
            ends.append(end)
            if end.verdict == CROSSING:
                nearest = min(cutoffs, key=lambda target: abs(target - end.value))  # noqa: B023
                moved = end_at(nominal + min(cutoffs[nearest].monte_carlo, nominal))
                errors[end.value] = (nominal, abs(moved.value - end.value))
        pieces.append((ends[0], ends[1]))
    return Calibrated(merge(pieces, 1e-6 * region.width), cutoffs, errors)
