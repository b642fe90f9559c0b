"""The reference distribution: the one source of critical values, cutoffs and p-values."""

from dataclasses import dataclass

import numpy as np
from scipy.special import chdtr, chdtrc, stdtr, stdtrit

from jaxsel.numerics.types import ArrayLike


@dataclass(frozen=True)
class Reference:
    """Student's t on `df` degrees of freedom, for a variance that is multiplied by `factor`.

    The default is the large-sample normal, whose square is χ².
    """

    df: float = np.inf
    factor: float = 1.0

    def critical_value(self, level: float) -> float:
        """Two-sided, in standard errors that already include the factor."""
        return float(stdtrit(self.df, (1 + level) / 2))

    def wald_p_value(self, statistic: float) -> float:
        return float(2 * stdtr(self.df, -abs(statistic)))

    def cutoff(self, level: float) -> float:
        """Of the likelihood-ratio statistic for one contrast."""
        return self.critical_value(level) ** 2

    def as_statistic(self, wald: ArrayLike, level: float, cutoff: float) -> ArrayLike:
        """Wald statistics as a parabola that meets `cutoff` at the Wald limits."""
        return cutoff * (wald / self.critical_value(level)) ** 2

    def level(self, cutoff: float) -> float:
        return float(chdtr(1, cutoff))

    def lr_p_value(self, statistic: float, constraints: int = 1) -> float:
        return float(chdtrc(constraints, statistic))


NORMAL = Reference()
