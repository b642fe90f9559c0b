"""Move each end of the χ² set to where the modified root meets its quantile."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from jaxsel.inference.fits import Estimates
from jaxsel.inference.profile.curve import constrained_fits
from jaxsel.inference.profile.ends import End, Piece
from jaxsel.inference.profile.limits import Profile
from jaxsel.inference.profile.local import SIGNS, LocalLimits
from jaxsel.inference.references.small_sample import mean_basis
from jaxsel.inference.sparse.continuity import continuity_corrected
from jaxsel.inference.sparse.counts import Counts
from jaxsel.inference.sparse.modified_root import ModifiedRoot, constrained, unsolved
from jaxsel.numerics.types import Array

# A continuity correction takes about ten copies of the design, which is then 2 GiB.
_MOST_CELLS = 2**25
# The index of a fit that is alone in its batch.
_ONLY = np.zeros(1, int)


class _Side(NamedTuple):
    root: ModifiedRoot
    start: Array


class _Limit(NamedTuple):
    end: End
    statistic: float  # the plain likelihood ratio there


def _regular_root(estimates: Estimates) -> ModifiedRoot:
    objective, se = estimates.fits.objective, estimates.delta_method.se
    basis = mean_basis(estimates.fits.mle(0))
    return ModifiedRoot(objective, objective, estimates.fits.modes, basis, estimates.estimand, se)


def adjusted_statistics(
    estimates: Estimates, fits: np.ndarray, targets: np.ndarray, points: Array
) -> np.ndarray:
    """For regular `fits`, the squared modified root at `targets`, which are held at `points`."""
    sides = np.where(targets > estimates.values[fits], -1, 1)
    modified = _regular_root(estimates).at(fits, unsolved(targets, points)).modified
    return np.maximum(sides * modified, 0.0) ** 2


def adjusted_limits(
    estimates: Estimates, fits: np.ndarray, cutoffs: np.ndarray, plain: LocalLimits
) -> tuple[np.ndarray, np.ndarray]:
    """For regular `fits` whose χ² limits are `plain`: the moved limits, and the statistics there.

    Each has a row for each fit. A limit that cannot be moved is NaN.
    """
    root = _regular_root(estimates)
    first = unsolved(plain.values.ravel(), np.concatenate(plain.points))
    signs, quantiles = np.tile(SIGNS, len(fits)), np.repeat(np.sqrt(cutoffs), 2)
    found = root.crossings(np.repeat(fits, 2), signs, quantiles, first)
    return found.target.reshape(-1, 2), found.plain.reshape(-1, 2) ** 2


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
        region, mle = self.profile.region, self.profile.region.mle
        cells = len(self.counts.weight) * self.counts.model.space.size
        if end.verdict != "crossing" or (mle.mode.diverges and cells > _MOST_CELLS):
            return None
        ((loglik,), (point,), (restart,)), _ = constrained_fits(self.profile, np.array([end.value]))
        if not np.isfinite(loglik):
            return None
        if mle.mode.diverges:
            mle = continuity_corrected(mle, self.counts, point, region.half_cutoff)
        se = self.profile.width / region.root
        return _Side(ModifiedRoot.of(mle, self.counts, region.estimand, se), restart)

    @cached_property
    def _sides(self) -> list[_Side | None]:
        return [self._side(end) for end in self._plain]

    @cached_property
    def limits(self) -> list[_Limit | None]:
        """None for an end that is not moved."""
        region, limits = self.profile.region, list[_Limit | None]()
        for side, sign, end in zip(self._sides, SIGNS, self._plain, strict=True):
            limits.append(None)
            if side is None:
                continue
            first = unsolved(np.array([end.value]), side.start[None])
            found = side.root.crossings(_ONLY, np.array([sign]), np.array(region.root), first)
            if np.isfinite(value := float(found.target[0])):
                # The root's own fit may have a continuity correction.
                held = constrained(
                    region.objective,
                    region.estimand,
                    found,
                    _ONLY,
                    side.root.se,
                    region.mle.mode.free,
                )
                statistic = 2 * float(region.mle.loglik - held.optimum[0])
                limits[-1] = _Limit(End(value, "crossing"), statistic)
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
        near = unsolved(np.array([target]), side.start[None])
        modified = -SIGNS[index] * side.root.at(_ONLY, near).modified[0]
        return plain if np.isnan(modified) else max(modified, 0.0) ** 2
