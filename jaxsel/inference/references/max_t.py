"""The largest of several correlated t statistics, for simultaneous limits and adjusted p-values.

The statistics are a radius times the cosines of a uniform direction with fixed unit vectors. The
radius has an F distribution, so only the direction is integrated numerically, on fixed Sobol points
(Genz and Bretz 2009). The same points give each statistic's own tail, which is known. So the result
is taken as a share of Bonferroni's bound, and much of the error cancels, above all far in the tail.
"""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from scipy.special import chdtrc, fdtrc, ndtri, stdtr, stdtrit

# Half as many directions as are used, since each is taken with its opposite. Up to this rank the
# points are so even that the smaller number gives four digits.
_LOW_RANK = 4
_LOG2_POINTS = (13, 15)
# Cosines are rounded to this many steps a unit, and worked through this many at a time.
_STEPS = 1024
_CELLS_AT_ONCE = 2**18
# An eigenvalue of the correlation below this moves no limit by more than the integral's error.
_NEGLIGIBLE = 1e-6
# The share of Bonferroni's bound changes slowly with the limit, so iteration soon settles it.
_MOST_ROUNDS = 50
_SETTLED = 1e-8


@lru_cache(8)
def _directions(rank: int) -> np.ndarray:
    from scipy.stats import qmc

    points = qmc.Sobol(rank, seed=0).random_base2(_LOG2_POINTS[rank > _LOW_RANK])
    normal = ndtri(np.clip(points, 2.0**-31, None)).T
    return np.ascontiguousarray(normal / np.linalg.norm(normal, axis=0), np.float32)


def _counts(steps: np.ndarray) -> np.ndarray:
    return np.bincount(steps.ravel(), minlength=2 * _STEPS + 1)


@dataclass(frozen=True, eq=False)
class MaxT:
    """`largest` and `each` count the cosines at every step from -1 to 1."""

    size: int
    rank: int
    df: float
    sides: int
    largest: np.ndarray
    each: np.ndarray

    @classmethod
    def of(cls, correlation: np.ndarray, df: float, is_two_sided: bool) -> "MaxT":
        """A statistic whose correlations are unknown is taken to be independent of the others."""
        correlation = np.where(np.isfinite(correlation), correlation, np.eye(len(correlation)))
        sizes, axes = np.linalg.eigh(correlation)
        vectors = (axes * np.sqrt(np.maximum(sizes, 0.0)))[:, sizes > _NEGLIGIBLE][:, ::-1]
        vectors = (vectors / np.linalg.norm(vectors, axis=1, keepdims=True)).astype(np.float32)
        size, rank = vectors.shape
        directions, (largest, each) = _directions(rank), np.zeros((2, 2 * _STEPS + 1))
        for part in np.array_split(directions, 1 + size * directions[0].size // _CELLS_AT_ONCE, 1):
            steps = (vectors * _STEPS @ part + (_STEPS + 0.5)).astype(np.intp)
            highest, of_opposite = steps.max(0), 2 * _STEPS - steps.min(0)
            if is_two_sided:
                highest = of_opposite = np.maximum(highest, of_opposite)
            largest += _counts(highest) + _counts(of_opposite)
            each += _counts(steps)
        return cls(size, rank, df, 1 + is_two_sided, largest, each + each[::-1])

    def _beyond(self, statistic: float, counts: np.ndarray) -> np.ndarray:
        """Summed over positive cosines, the chance that the radius takes one past `statistic`."""
        squares = (statistic * _STEPS / np.arange(1, _STEPS + 1)) ** 2
        if self.df == np.inf:
            return counts[..., _STEPS + 1 :] @ chdtrc(self.rank, squares)
        return counts[..., _STEPS + 1 :] @ fdtrc(self.rank, self.df, squares / self.rank)

    def _multiplier(self, statistic: float) -> float:
        """How many times as often the largest exceeds a positive `statistic` as any one does."""
        largest, each = self._beyond(statistic, np.array([self.largest, self.each]))
        share = largest / (self.sides * each) if each > 0 else 1.0
        return float(np.clip(self.size * share, 1.0, self.size))

    def adjusted(self, p_value: float) -> float:
        """The chance that the least p-value is as small as this one."""
        if not 0 < p_value < 1:
            return p_value
        statistic = float(-stdtrit(self.df, p_value / self.sides))
        if statistic > 0:
            return min(p_value * self._multiplier(statistic), 1.0)
        all_below = self._beyond(-statistic, self.largest[::-1]) / self.largest.sum()
        return max(float(1 - all_below), p_value)

    def pointwise_level(self, level: float) -> float:
        """The level of each interval at which all cover together with this chance."""
        tail = (1 - level) / self.sides
        statistic = float(-stdtrit(self.df, tail / self.size))
        for _ in range(_MOST_ROUNDS):
            last, statistic = (
                statistic,
                float(-stdtrit(self.df, tail / self._multiplier(statistic))),
            )
            if abs(statistic - last) < _SETTLED:
                break
        return float(1 - self.sides * stdtr(self.df, -statistic))


@np.errstate(all="ignore")
def correlation_of(covariance: np.ndarray) -> np.ndarray:
    deviations = np.sqrt(np.diag(covariance))
    return np.asarray(covariance / np.outer(deviations, deviations))
