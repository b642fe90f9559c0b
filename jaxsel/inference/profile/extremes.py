"""The global tier: move the contrast as far as it goes, from points all over the region."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from jaxsel.inference.mle.mode import Candidate
from jaxsel.inference.profile.ends import End, Piece, end_values, verdict_of
from jaxsel.inference.profile.kinks import finished_limit
from jaxsel.inference.profile.local import SIGNS
from jaxsel.inference.profile.region import Region
from jaxsel.inference.profile.starts import Survey, constrained_starts
from jaxsel.inference.profile.unbounded import across_poles, is_unbounded
from jaxsel.numerics.batching import concatenate, put, take
from jaxsel.numerics.types import Array
from jaxsel.optimize import EqualityConstrained, Solution, Status

# Many solves end at the same pole, so a few points past it are enough.
_MOST_POLES = 4
# Finishing a solve at a kink is slow, and a set seldom has more ends than this.
_MOST_KINKS = 4
# An end is covered by a segment that passes it by this share of the width. Ends within ten times
# that are checked once.
_COVERED = 1e-5
_SAME_CHECK = 10
# A check is rough and short. It fails if it leaves this share of half the cutoff, or of one.
_CHECK_TOLERANCE = 1e-4
_CHECK_STEPS = 60
_SPARE_SHARE = 0.02
# Each failed check moves an end to another branch, and there are seldom more than two.
_MOST_CHECKS = 5


class Segments(NamedTuple):
    """Stretches known to be in the set: from `origin`, in direction `sign`, to `value`."""

    sign: np.ndarray
    origin: np.ndarray
    value: np.ndarray
    solution: Solution

    def pieces(self) -> list[Piece]:
        """Nothing is known to end at an origin, so that end has no verdict."""
        pieces = []
        for sign, origin, value, status in zip(*self[:3], self.solution.status, strict=True):
            if np.isfinite(origin) and not np.isnan(value):
                near = End(origin, "failed")
                far = End(sign * max(sign * value, sign * origin), verdict_of(status))
                pieces.append(Piece(near, far) if sign > 0 else Piece(far, near))
        return pieces

    def open_ends(self, among: Array, tolerance: float) -> np.ndarray:
        """One index for each of some ends that no other segment covers."""
        ends = np.flatnonzero(among)
        beyond = (self.value + tolerance * self.sign)[ends, None]
        low, high = np.sort([self.origin, self.value], axis=0)
        ends = ends[~((low <= beyond) & (beyond <= high)).any(1)]
        rounded = np.round(self.value[ends] / (_SAME_CHECK * tolerance))
        return ends[np.unique(rounded, return_index=True)[1]]


class Extremes(NamedTuple):
    segments: Segments
    best: Candidate


@dataclass(frozen=True, eq=False)
class GlobalSearch:
    region: Region
    survey: Survey
    width: float

    @cached_property
    def starts(self) -> np.ndarray:
        return constrained_starts(self.region, self.survey, self.width)

    def constrained(
        self, starts: np.ndarray, targets: Array, tolerance: float, max_steps: int
    ) -> Solution:
        """Hold the contrast at each target in turn, from every start: it may have many branches."""
        region, each = self.region, np.repeat(targets, len(starts))
        residuals = each - np.tile(region.contrast_at(starts).value, len(targets))
        problem = EqualityConstrained.of(each, self.width / 2, tolerance, residuals)
        tiled = np.tile(starts, (len(targets), 1))
        found = region.objective.solve(problem, tiled, region.estimand, max_steps=max_steps)
        return region.mle.without_spikes(found)

    @cached_property
    def extremes(self) -> Extremes:
        """Solve from the survey, then from past any pole, and check each end that is left open."""
        inner, edge, source, inner_values, edge_values, *_ = self.survey
        outward = np.where(edge_values < inner_values[source], -1.0, 1.0)
        signs = np.r_[np.repeat(SIGNS, len(inner)), outward]
        origins = np.r_[inner_values, inner_values, edge_values]
        found = [self._solve(np.concatenate([inner, inner, edge]), signs, origins)]
        if len(across := across_poles(found[0].solution)[:_MOST_POLES]):
            values = np.tile(self.region.contrast_at(across).value, 2)
            found.append(
                self._solve(np.tile(across, (2, 1)), np.repeat(SIGNS, len(across)), values)
            )
        elif self.survey.is_connected:
            # With one mode and no pole, the set runs unbroken from the mode to each edge point.
            origins = np.r_[inner_values, inner_values, np.full(len(edge), inner_values[0])]
            found[0] = found[0]._replace(origin=origins)
        return self._checked(self._past_kinks(concatenate(found)))

    def _solve(self, starts: Array, signs: np.ndarray, origins: np.ndarray) -> Segments:
        region = self.region
        problem = region.limit_problem(signs, origins, self.width)
        solution = region.objective.solve(problem, starts, region.estimand)
        solution = region.mle.without_spikes(solution, among=~solution.converged)
        is_valid = solution.status != Status.NOT_FINITE
        unbounded = is_valid & is_unbounded(region, solution, starts, signs, origins, self.width)
        solution = solution._replace(status=np.where(unbounded, Status.UNBOUNDED, solution.status))
        # A solve that fails has still stayed in the region.
        reached = np.where(is_valid, solution.contrast.value, np.nan)
        return Segments(signs, origins, np.asarray(end_values(solution, signs, reached)), solution)

    def _past_kinks(self, segments: Segments) -> Segments:
        """Finish the solves that failed and would otherwise be ends of the set."""
        if not self.region.estimand.is_arbitrary:
            return segments
        failed = np.isin(segments.solution.status, (Status.STALLED, Status.RUNNING))
        for end in segments.open_ends(failed, _COVERED * self.width)[:_MOST_KINKS]:
            one = take(segments, end)
            solution = finished_limit(self.region, one.solution, float(one.sign), self.width)
            finished = one._replace(value=solution.contrast.value, solution=solution)
            segments = put(segments, end, finished)
        return segments

    def _checked(self, segments: Segments) -> Extremes:
        """Hold the contrast at each end, from many starts. Go on from any that leaves slack."""
        region = self.region
        checks: list[Solution] = []
        ends = segments.open_ends(segments.solution.converged, _COVERED * self.width)
        while len(ends) and len(checks) < _MOST_CHECKS:
            held = self.constrained(
                self.starts, segments.value[ends], _CHECK_TOLERANCE, _CHECK_STEPS
            )
            checks.append(held)
            slack = np.where(held.converged, held.loglik.value - region.loglik_threshold, 0.0)
            slack = slack.reshape(len(ends), -1)
            short = np.flatnonzero(slack.max(1) > _SPARE_SHARE * min(region.half_cutoff, 1.0))
            if not len(short):
                break
            starts = held.point[short * len(self.starts) + slack.argmax(1)[short]]
            further = self._solve(starts, segments.sign[ends[short]], segments.value[ends[short]])
            ends = len(segments.sign) + np.flatnonzero(further.solution.converged)
            segments = concatenate([segments, further])
        return Extremes(segments, Candidate.among(segments.solution, *checks))

    def limit_points(self) -> Array:
        """Where the contrast is least and greatest."""
        segments = self.extremes.segments
        is_crossing = segments.solution.converged
        reached = np.where(is_crossing, segments.value, self.region.centre)
        ends = [end for end in (reached.argmin(), reached.argmax()) if is_crossing[end]]
        return segments.solution.point[np.array(ends, int)]
