"""The reference distribution: the one source of critical values, cutoffs and p-values."""

from dataclasses import dataclass

import numpy as np
from scipy.special import chdtr, chdtrc, fdtrc, stdtr, stdtrit

from jaxsel.numerics.types import ArrayLike


@dataclass(frozen=True)
class Reference:
    """Student's t on `df` degrees of freedom, for a variance that is multiplied by `factor`.

    The default is the large-sample normal, whose square is χ². Likelihood ratios are referred to t
    and F as in a normal linear model of `factor * df` rows, where that is exact.
    """

    df: float = np.inf
    factor: float = 1.0

    def critical_value(self, level: float) -> float:
        """Two-sided, in standard errors that already include the factor."""
        return float(stdtrit(self.df, (1 + level) / 2))

    def widening(self, level: float) -> float:
        """How many times as long as the large-sample one a Wald interval is."""
        return self.critical_value(level) * self.factor**0.5 / NORMAL.critical_value(level)

    def wald_p_value(self, statistic: float) -> float:
        return float(2 * stdtr(self.df, -abs(statistic)))

    def cutoff(self, level: float) -> float:
        """Of the likelihood-ratio statistic for one contrast."""
        square = self.critical_value(level) ** 2
        if self.df == np.inf:
            return self.factor * square
        return float(self.factor * self.df * np.log1p(square / self.df))

    def lr_p_value(self, statistic: float, constraints: int = 1) -> float:
        if self.df == np.inf:
            return float(chdtrc(constraints, statistic / self.factor))
        with np.errstate(over="ignore"):
            ratio = np.expm1(statistic / (self.factor * self.df)) * self.df / constraints
        return float(fdtrc(constraints, self.df, ratio))

    def as_statistic(self, wald: ArrayLike, level: float, cutoff: float) -> ArrayLike:
        """Wald statistics as a parabola that meets `cutoff` at the Wald limits."""
        return cutoff * (wald / self.critical_value(level)) ** 2


NORMAL = Reference()


def chi2_level(cutoff: float) -> float:
    return float(chdtr(1, cutoff))
