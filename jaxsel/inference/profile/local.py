"""The local tier: one solve for each answer, from where a quadratic likelihood would put it.

It takes a batch of fits: one, those of a sensitivity grid, or the trials of a study. Each answer
comes with whether it can be trusted (`ellipsoid`), and the others are left to the global search.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from jaxsel.inference.estimands.estimand import Estimand
from jaxsel.inference.objective import Objective
from jaxsel.inference.profile.ellipsoid import MOST_SMOOTH_TURN, MOST_TURN, Ellipsoid
from jaxsel.inference.profile.probes import probe
from jaxsel.inference.profile.region import whitener
from jaxsel.numerics.batching import take
from jaxsel.numerics.types import Array
from jaxsel.optimize import LocalProblem, Quadratic, Solution

# The region must stop this far, in log-likelihood, above any secondary mode or long arm.
_CLEARANCE = 0.5
# Nearer than this, probes would measure the rounding of the contrast.
_LEAST_PROBED = 0.1

SIGNS = np.array([-1.0, 1.0])


def can_have_pole(estimand: Estimand) -> bool:
    return not (estimand.is_linear or estimand.is_log or np.isfinite(estimand.bounds).all())


class LocalLimits(NamedTuple):
    """By fit and side: the limit, and where it is attained. NaN unless both can be trusted."""

    values: np.ndarray
    points: np.ndarray


@dataclass(frozen=True, eq=False)
class LocalSearch:
    """Each fit has its own data set in `objective`, if that has several.

    Attributes:
        unimodal_depth: For each fit, how far its log-likelihood falls before it meets a secondary
            mode or a long arm. It is zero unless the mode is finite and curved in every direction.
    """

    objective: Objective
    estimand: Estimand
    ellipsoids: Ellipsoid
    unimodal_depth: np.ndarray

    @cached_property
    @np.errstate(all="ignore")
    def _turn_rates(self) -> Array:
        return self.ellipsoids.turn_rate()

    def _straight_distance(self, fit: int, farthest: float) -> float:
        """How far, up to `farthest`, the contrast is seen not to bend."""
        own, space = take(self.ellipsoids, fit), self.objective.model.space
        axes = whitener(Quadratic.of(own.information, own.free))
        found = probe(self.estimand, space, own.point, axes, max(farthest, _LEAST_PROBED))
        return float(found.passed.min(where=found.turn > MOST_TURN, initial=np.inf))

    @np.errstate(all="ignore")
    def reaches(self, fits: np.ndarray, roots: np.ndarray) -> np.ndarray:
        """For each pair, whether the fit's region seems to have one branch out to the root."""
        estimand, se, distance = self.estimand, self.ellipsoids.se[fits], np.abs(roots)
        is_near = (se > 0) & (se < np.inf) & (roots**2 / 2 + _CLEARANCE < self.unimodal_depth[fits])
        if estimand.is_linear or not is_near.any():
            return is_near
        turn = distance * self._turn_rates[fits]
        if not (can_have_pole(estimand) or estimand.is_arbitrary):
            is_near &= turn < MOST_SMOOTH_TURN
            return is_near & take(self.ellipsoids, fits).is_concave_to(roots)
        is_near &= turn < MOST_TURN
        for fit in np.unique(fits[is_near & (distance > 0)]) if estimand.is_arbitrary else ():
            own = is_near & (fits == fit)
            is_near[own] = distance[own] <= self._straight_distance(fit, distance[own].max())
        return is_near

    @np.errstate(all="ignore")
    def _solve(
        self, fits: np.ndarray, own: Ellipsoid, problem: LocalProblem, roots: Array
    ) -> tuple[Solution, np.ndarray]:
        model, estimand = self.objective.model, self.estimand
        found = self.objective.solve_locally(
            problem, own.predicted(roots), estimand, fits, own.free
        )
        is_concave = model.traits.concave and not model.estimates_sensitivity
        return found, np.asarray(own.confirms(found, roots, estimand.is_linear, is_concave))

    def limits(self, fits: np.ndarray, cutoffs: np.ndarray) -> LocalLimits:
        """Both limits of each fit, at its own cutoff."""
        pairs, roots = np.repeat(fits, 2), np.outer(np.sqrt(cutoffs), SIGNS).ravel()
        values = np.full((len(fits), 2), np.nan)
        points = np.zeros((len(fits), 2, self.ellipsoids.point.shape[1]))
        if (is_near := self.reaches(pairs, roots).reshape(-1, 2).all(1)).any():
            pairs, roots = pairs[np.repeat(is_near, 2)], roots[np.repeat(is_near, 2)]
            own = take(self.ellipsoids, pairs)
            found, is_trusted = self._solve(pairs, own, own.limit_problem(roots), roots)
            values[is_near] = np.where(is_trusted, found.optimum, np.nan).reshape(-1, 2)
            points[is_near] = found.next_point.reshape(-1, *points.shape[1:])
        values[np.isnan(values).any(1)] = np.nan
        return LocalLimits(values, points)

    def constrained(
        self, fits: np.ndarray, targets: np.ndarray, tolerance: float
    ) -> tuple[Solution, np.ndarray]:
        """The solves with the contrast at each target, and whether each can be trusted."""
        own = take(self.ellipsoids, fits)
        return self._solve(fits, own, own.held_problem(targets, tolerance), own.roots_of(targets))
