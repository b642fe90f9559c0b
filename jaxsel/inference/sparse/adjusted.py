"""Move each end of the χ² set to where the modified root meets its quantile."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from jaxsel.inference.profile.curve import constrained_fits
from jaxsel.inference.profile.ends import End, Piece
from jaxsel.inference.profile.limits import Profile
from jaxsel.inference.sparse.counts import Counts
from jaxsel.inference.sparse.modified_root import ModifiedRoot, constrained, continuity_corrected
from jaxsel.numerics.types import Array

# Of the root.
_TOLERANCE = 1e-5
_MOST_TRIALS = 40
# The longest step allowed, at first a standard error, grows by this factor with each trial.
_MOST_GROWTH = 3.0
# Listing every outcome takes about ten copies of the design, which is then 2 GiB.
_MOST_CELLS = 2**25
_SIGNS = (-1.0, 1.0)


class _Side(NamedTuple):
    root: ModifiedRoot
    start: Array


class _Limit(NamedTuple):
    end: End
    statistic: float  # the plain likelihood ratio there


@np.errstate(all="ignore")
def _crossing(side: _Side, sign: float, target: float, quantile: float) -> tuple[float, Array]:
    """By secants within a bracket, in the distance outward. NaN if there is none to be found."""
    inside, outside = sign * side.root.estimate, np.inf
    place, start, longest, last = sign * target, side.start, side.root.se, None
    for _ in range(_MOST_TRIALS):
        roots = side.root.at(sign * place, start)
        excess, start = -sign * roots.modified - quantile, roots.restart
        if abs(excess) < _TOLERANCE:
            return sign * place, start
        # A value that cannot be attained is outside.
        inside, outside = (place, outside) if excess < 0 else (inside, place)
        slope = -roots.slope if last is None else (excess - last[1]) / (place - last[0])
        longest *= _MOST_GROWTH
        step = np.clip(-excess / slope, -longest, longest)
        if np.isfinite(excess):
            last = place, excess
        if inside < place + step < outside:
            place += step
        elif np.isfinite(outside - inside):
            place = (inside + outside) / 2
        else:
            place += longest if excess < 0 else -longest
    return np.nan, start


@dataclass(frozen=True, eq=False)
class AdjustedSet:
    """`pieces` are those of `profile`. An end on a boundary stays there, and so do gaps."""

    profile: Profile
    counts: Counts
    pieces: list[Piece]

    @property
    def _plain(self) -> Piece:
        return Piece(self.pieces[0].lower, self.pieces[-1].upper)

    def _side(self, end: End) -> _Side | None:
        cells = len(self.counts.weight) * self.counts.model.space.size
        if end.verdict != "crossing" or cells > _MOST_CELLS:
            return None
        region, mle = self.profile.region, self.profile.region.mle
        ((loglik,), (point,), (restart,)), _ = constrained_fits(self.profile, np.array([end.value]))
        if not np.isfinite(loglik):
            return None
        if mle.mode.diverges:
            mle = continuity_corrected(mle, self.counts, point, region.half_cutoff)
        se = self.profile.width / region.root
        return _Side(ModifiedRoot(mle, self.counts, region.estimand, se), restart)

    @cached_property
    def _sides(self) -> list[_Side | None]:
        return [self._side(end) for end in self._plain]

    @cached_property
    def limits(self) -> list[_Limit | None]:
        """None for an end that is not moved."""
        region, limits = self.profile.region, list[_Limit | None]()
        for side, sign, end in zip(self._sides, _SIGNS, self._plain, strict=True):
            limits.append(None)
            if side is None:
                continue
            value, start = _crossing(side, sign, end.value, region.root)
            if np.isfinite(value):
                held = constrained(region.mle, region.estimand, value, start, side.root.se)
                limits[-1] = _Limit(
                    End(value, "crossing"), 2 * float(region.mle.loglik - held.optimum)
                )
        return limits

    @property
    def is_complete(self) -> bool:
        """Whether every end that has a cutoff was moved."""
        pairs = zip(self._plain, self.limits, strict=True)
        return all(limit or end.verdict != "crossing" for end, limit in pairs)

    @property
    def hull(self) -> Piece:
        pairs = zip(self._plain, self.limits, strict=True)
        return Piece(*(end if limit is None else limit.end for end, limit in pairs))

    @property
    def cutoffs(self) -> tuple[float, float]:
        """An end on a boundary has none."""
        nominal = 2 * self.profile.region.half_cutoff
        lower, upper = (
            limit.statistic if limit else nominal if end.verdict == "crossing" else np.nan
            for end, limit in zip(self._plain, self.limits, strict=True)
        )
        return lower, upper

    def moved_pieces(self) -> list[Piece]:
        lower, upper = self.hull
        pieces = [
            p for p in self.pieces if p.upper.value > lower.value and p.lower.value < upper.value
        ]
        pieces = pieces or [Piece(lower, upper)]
        pieces[0] = pieces[0]._replace(lower=lower)
        pieces[-1] = pieces[-1]._replace(upper=upper)
        return pieces

    def statistic(self, null: float, plain: float) -> float:
        """The square of the modified root, given the `plain` statistic at a natural value."""
        region = self.profile.region
        target = float(region.estimand.scale.forward(null))
        index = int(target > region.centre)
        side = self._sides[index]
        is_in_gap = self._plain.lower.value < target < self._plain.upper.value and not any(
            lower.value <= target <= upper.value for lower, upper in self.pieces
        )
        if side is None or self.limits[index] is None or is_in_gap or not np.isfinite(plain):
            return plain
        modified = -_SIGNS[index] * side.root.at(target, side.start).modified
        return plain if np.isnan(modified) else max(modified, 0.0) ** 2
