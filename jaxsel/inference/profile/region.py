"""The region where the log-likelihood is within half the cutoff of its maximum."""

from dataclasses import dataclass

import numpy as np

from jaxsel.inference.estimands.estimand import Estimand
from jaxsel.inference.mle.result import MLE
from jaxsel.inference.objective import Objective
from jaxsel.models.scales import LOG_CEILING
from jaxsel.numerics.derivatives import Derivatives
from jaxsel.numerics.types import TINY, Array, ArrayLike
from jaxsel.optimize import BarrierLimit, Quadratic

# A barrier solve must start inside the region. Starts near its edge keep this share in hand.
START_SLACK = 0.04
# A contrast that moves this many times the region's width, away from zero, counts as infinite.
_UNBOUNDED_WIDTHS = 1e9


@dataclass(frozen=True, eq=False)
class Region:
    """The region, as one contrast sees it. Values of the contrast are on its working scale.

    Attributes:
        contrast: The contrast's derivatives at the mode.
        se: Its standard error from the information.
        cov_gradient: The inverse information times its gradient.
    """

    mle: MLE
    estimand: Estimand
    contrast: Derivatives
    se: float
    cov_gradient: Array
    half_cutoff: float

    @property
    def centre(self) -> float:
        return float(self.contrast.value)

    @property
    def loglik_threshold(self) -> float:
        return self.mle.loglik - self.half_cutoff

    @property
    def root(self) -> float:
        """The square root of the cutoff: how many standard errors a quadratic region spans."""
        return float(np.sqrt(2 * self.half_cutoff))

    @property
    def objective(self) -> Objective:
        return Objective(self.mle.model)

    def contrast_at(self, points: Array) -> Derivatives:
        return self.estimand.derivatives(self.mle.model.space, points)

    def limit_problem(self, signs: Array, origins: ArrayLike, width: float) -> BarrierLimit:
        """Move the contrast down or up from `origins`, as far as the region allows."""
        far = np.maximum(signs * origins, 0.0) + _UNBOUNDED_WIDTHS * width
        far = np.minimum(far, np.where(signs > 0, self.estimand.ceiling, np.inf))
        ceiling = LOG_CEILING if self.estimand.is_log else far
        return BarrierLimit(signs, self.loglik_threshold, self.half_cutoff, width, ceiling)


def whitener(curvature: Quadratic, least_information: float = 0.0) -> Array:
    """Columns that are one standard error long, for the free coordinates; the weakest first."""
    information = np.maximum(np.abs(curvature.eigenvalues), least_information + TINY)
    return (curvature.eigenvectors / np.sqrt(information))[:, curvature.moves_free]
