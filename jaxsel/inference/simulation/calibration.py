"""A profile interval whose cutoff is calibrated by simulation at each value of the contrast."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from jaxsel.inference.mle.mode import Candidate
from jaxsel.inference.profile.curve import constrained_fits
from jaxsel.inference.profile.ends import End, Piece, union
from jaxsel.inference.profile.limits import ConfidenceSet, Profile
from jaxsel.inference.simulation.quantiles import half_width, quantile_band
from jaxsel.inference.simulation.replicates import Replicates
from jaxsel.inference.simulation.statistics import Statistics
from jaxsel.inference.spec import Calibration, Simulation
from jaxsel.runtime.execution import run

# Statistics this close are equal: with counts, many replicates repeat the data exactly.
_TIE = 1e-4
# Its random numbers are apart from the bootstrap's.
_STREAM = 1
# A constrained fit further than this from its restart point is at infinity.
_FAR_FROM_RESTART = 2
# Where refits are not local, constrained solves also start from this many of the fit's modes.
_MOST_MODES = 3
# A secondary mode can be in the set only if its statistic is within this many χ² cutoffs.
_MOST_CUTOFFS = 4
# Over the root of the replicates, this is about a quarter of a cutoff's relative Monte Carlo error.
_TOLERANCE = 0.5
_MOST_TRIALS = 40
# The first few trials aim this share of the tolerance past the last cutoff. Later ones, and the
# first one around a secondary mode, go this factor further out.
_AIMED_TRIALS = 4
_OVERSHOOT = 0.4
_EXPANSION = 1.2
_PAST_MODE = 1.1
# Stands for the far side of a pole.
_HUGE = 1e300


class _Cutoff(NamedTuple):
    value: float
    band: np.ndarray  # from one Monte Carlo error below it to one above
    failed: int


class CalibratedSet(NamedTuple):
    found: ConfidenceSet
    cutoffs: tuple[float, float]
    monte_carlo_error: tuple[float, float]
    calibration: Calibration


def _cutoff(statistics: np.ndarray, level: float) -> _Cutoff:
    # A failed replicate counts as extreme, which can only lengthen the interval.
    ordered, count = np.sort(np.where(np.isnan(statistics), np.inf, statistics)), len(statistics)
    band = quantile_band(ordered, np.array(level)) + _TIE
    value = ordered[min(int(np.ceil(level * (count + 1))), count) - 1]
    return _Cutoff(float(value) + _TIE, band, int(np.isnan(statistics).sum()))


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
    for attempt in range(_MOST_TRIALS):
        end = end_at(trial)
        if end.verdict == "failed" or (end.verdict == "boundary" and np.isinf(outside)):
            return end, trial
        needed = needed_at(trial) if end.verdict == "crossing" else trial
        if np.isinf(needed):
            break
        inside, outside = (trial, outside) if trial <= needed else (inside, trial)
        if outside - inside < tolerance * max(inside, 1.0):
            return end_at(outside), outside
        # The cutoff usually changes slowly, so aiming just past it closes the bracket at once.
        aim = needed * (1 + np.copysign(_OVERSHOOT * tolerance, needed - trial))
        if attempt >= _AIMED_TRIALS or abs(needed - trial) < 2 * _TIE:
            # Here it follows the statistic, as when replicates tie with the data, and is no guide.
            aim = _EXPANSION * needed if np.isinf(outside) else outside
        trial = float(aim if inside < aim < outside else (inside + outside) / 2)
    return End(end.value, "failed"), trial


def _crossing(statistics: np.ndarray, cutoffs: np.ndarray) -> float:
    """About where rising `statistics` first pass `cutoffs`, from those that a search has tried."""
    passed = np.flatnonzero(statistics > cutoffs)
    if not len(passed):
        return float(min(cutoffs[-1], 2 * statistics[-1]))
    return float(np.max(statistics[: passed[0]], initial=cutoffs[passed[0]]))


@dataclass(frozen=True, eq=False)
class Calibrator:
    """`profile` has the χ² cutoff, from which each end is moved until it meets its own."""

    profile: Profile
    replicates: Replicates
    simulation: Simulation

    def _statistics(self, target: float, simulation: Simulation) -> np.ndarray:
        """Simulate from the constrained fit. Every target uses the same random numbers."""
        region, mle = self.profile.region, self.profile.region.mle
        ((loglik,), (point,), (restart,)), _ = constrained_fits(self.profile, np.array([target]))
        if not np.isfinite(loglik):
            return np.full(simulation.replicates, np.nan)
        replicates = replace(
            self.replicates.seeded(simulation.seed, *simulation.stream, _STREAM),
            source=mle.model.space.coefficients(point),
            start=point if np.abs(point - restart).max() < _FAR_FROM_RESTART else restart,
        )
        modes = () if replicates.is_local else mle.modes[:_MOST_MODES]
        starts = tuple(mode.restart for mode in modes)
        job = Statistics(replicates, region.estimand, target, self.profile.width / 2, starts)
        return simulation.run(job, simulation.replicates)[:, 0]

    def p_value(self, null: float, statistic: float) -> float:
        if statistic == np.inf:
            return 0.0
        target = float(self.profile.region.estimand.scale.forward(null))
        # An executor may have been shut down by the time that this is wanted.
        simulated = self._statistics(target, replace(self.simulation, run=run))
        return float((1 + np.sum(~(simulated + _TIE < statistic))) / (1 + len(simulated)))

    def _members(
        self, pieces: list[Piece], cutoff_at: Callable[[float], _Cutoff]
    ) -> list[tuple[float, float]]:
        """A value from each piece of the calibrated set, with the least cutoff that admits it."""
        region, mle = self.profile.region, self.profile.region.mle
        members = [(region.centre, 0.0)]
        for mode in mle.modes[1:]:
            value = float(region.contrast_at(mode.point[None]).value[0])
            statistic = 2 * (mle.loglik - float(mode.loglik))
            if statistic < _MOST_CUTOFFS * region.root**2 and statistic < cutoff_at(value).value:
                members.append((value, statistic))
        for (low, _), (high, _) in pieces:
            # The far side of a pole holds no mode.
            if np.isinf([low, high]).any() and not any(
                low <= value <= high for value, _ in members
            ):
                members.append((float(np.copysign(_HUGE, low + high)), 0.0))
        return members

    def confidence_set(self, level: float) -> CalibratedSet:
        region, scale = self.profile.region, self.profile.region.estimand.scale
        nominal, tolerance = 2 * region.half_cutoff, _TOLERANCE / self.simulation.replicates**0.5
        cutoffs: dict[float, _Cutoff] = {}
        met: list[Candidate] = []
        # By the value of each crossing: its cutoff, and its natural Monte Carlo error.
        crossings: dict[float, tuple[float, float]] = {}

        def cutoff_at(target: float) -> _Cutoff:
            if target not in cutoffs:
                cutoffs[target] = _cutoff(self._statistics(target, self.simulation), level)
            return cutoffs[target]

        @cache
        def pieces_at(statistic: float) -> list[Piece]:
            found = Profile(replace(region, half_cutoff=statistic / 2)).confidence_set()
            met.append(found.best)
            return found.pieces

        def end_near(member: float, side: int, statistic: float) -> End:
            def distance(piece: Piece) -> float:
                return max(piece.lower.value - member, member - piece.upper.value)

            return min(pieces_at(statistic), key=distance)[side]

        def solve(member: float, least: float, side: int) -> End:
            end_at = partial(end_near, member, side)
            bands: dict[float, np.ndarray] = {}

            def needed_at(statistic: float) -> float:
                found = cutoff_at(end_at(statistic).value)
                bands[statistic] = found.band
                return found.value

            first = max(nominal, _PAST_MODE * least)
            end, statistic = _solve_end(end_at, needed_at, least, first, tolerance)
            if end.verdict == "crossing":
                # With counts the cutoff can follow the statistic closely, so a small error in it
                # may move the limit far. Hence the crossing is found for each edge of its band.
                tried = np.array(sorted(bands))
                edges = np.transpose([bands[each] for each in tried])
                moved = np.array([end_at(_crossing(tried, edge)).value for edge in edges])
                crossings[end.value] = (
                    statistic,
                    float(half_width(moved) * scale.derivative(end.value)),
                )
            return end

        members = self._members(pieces_at(nominal), cutoff_at)
        pieces = [Piece(solve(*member, 0), solve(*member, 1)) for member in members]
        pieces = union(pieces, self.profile.width)
        hull = pieces[0].lower.value, pieces[-1].upper.value
        at_ends, errors = zip(*(crossings.get(end, (np.nan, 0.0)) for end in hull), strict=True)
        targets = sorted(cutoffs)
        calibration = Calibration(
            value=scale.inverse(np.array(targets)),
            cutoff=np.array([cutoffs[target].value for target in targets]),
            monte_carlo_error=np.array([half_width(cutoffs[target].band) for target in targets]),
            failed=np.array([cutoffs[target].failed for target in targets], int),
        )
        return CalibratedSet(
            ConfidenceSet(pieces, Candidate.among(*met)), at_ends, errors, calibration
        )
