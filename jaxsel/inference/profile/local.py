"""The local tier: one solve for each answer, from where a quadratic likelihood would put it.

Near an ordinary mode the region is an ellipsoid, over which the contrast is nearly linear. Each
answer comes with whether that held. Distances are signed roots: standard errors from the mode.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from jaxsel.inference.profile.probes import probe
from jaxsel.inference.profile.region import START_SLACK, Region, whitener
from jaxsel.inference.profile.starts import toward_edge
from jaxsel.numerics.linalg import dot
from jaxsel.numerics.types import Array, ArrayLike
from jaxsel.optimize import EqualityConstrained, Solution, Status

# How far the contrast's gradient may turn, and a solution stray from its predicted place, as a
# share of its distance, before a second branch has to be looked for. That needs a turn near 0.5.
_MOST_TURN = 0.25
_MOST_STRAY = 0.25
# A squared distance this small is the solver's own error.
_SOLVER_ERROR = 1e-6
# Curvature along the gradient alone only changes the scale, unless it ends in a pole. So this
# share of it is ignored.
_ALONG_GRADIENT = 0.75
# The region must stop this far, in log-likelihood, above any secondary mode or long arm.
_CLEARANCE = 0.5
# A scanned point is on a long arm if a quadratic would fall this many times as far, and one more.
_ARM_RATIO = 3
# Nearer than this, probes would measure the rounding of the contrast.
_LEAST_PROBED = 0.1
# A solve that needs more steps than these is not local.
_LIMIT_STEPS = 20
_CONSTRAINED_STEPS = 30

SIGNS = np.array([-1.0, 1.0])


@dataclass(frozen=True, eq=False)
class LocalSearch:
    region: Region

    @property
    def is_regular(self) -> bool:
        return self.region.mle.is_regular and 0 < self.region.se < np.inf

    @cached_property
    def _turn_rate(self) -> float:
        """How fast the contrast's gradient turns, per standard error travelled."""
        region = self.region
        if region.estimand.is_linear:
            return 0.0
        axes = whitener(region.mle.curvature)
        normal = axes.T @ region.contrast.gradient / region.se
        hessian = axes.T @ region.contrast.hessian @ axes / region.se
        across = hessian - _ALONG_GRADIENT * np.outer(normal, normal @ hessian)
        return float(np.linalg.norm(across, 2))

    @cached_property
    def _unimodal_depth(self) -> float:
        """How far the log-likelihood falls before it meets a secondary mode or a long arm."""
        mle = self.region.mle
        depths = [np.inf, *(mle.loglik - float(mode.loglik) for mode in mle.modes[1:])]
        if mle.scan is not None:
            gaps = (mle.scan.points - mle.point).reshape(-1, len(mle.point))
            drops = mle.loglik - mle.scan.logliks.ravel()
            quadratic = 0.5 * dot(gaps, gaps @ mle.mode.information)
            depths += list(drops[quadratic > _ARM_RATIO * drops + 1])
        return float(min(depths))

    def reaches(self, distance: ArrayLike) -> np.ndarray:
        """Whether the region can be trusted to have one branch out to `distance`."""
        if not self.is_regular:
            return np.zeros(np.shape(distance), bool)
        is_straight = distance * self._turn_rate < _MOST_TURN
        is_near = np.asarray(is_straight & (distance**2 / 2 + _CLEARANCE < self._unimodal_depth))
        farthest = float(np.max(distance, where=is_near, initial=0.0))
        if self.region.estimand.is_arbitrary and farthest > 0:
            return np.asarray(is_near & (distance <= self._straight_distance(farthest)))
        return is_near

    def _straight_distance(self, farthest: float) -> float:
        """How far, up to `farthest`, the contrast is seen not to bend."""
        mle = self.region.mle
        found = probe(self.region, mle.point, whitener(mle.curvature), max(farthest, _LEAST_PROBED))
        return float(found.passed.min(where=found.turn > _MOST_TURN, initial=np.inf))

    def _predicted(self, roots: Array) -> Array:
        region = self.region
        return region.mle.point + roots[:, None] * region.cov_gradient / region.se

    def _is_trusted(self, solution: Solution, roots: Array) -> Array:
        mle = self.region.mle
        is_concave = mle.model.traits.concave and not mle.model.estimates_sensitivity
        if is_concave and self.region.estimand.is_linear:
            return solution.converged
        gaps = solution.point - self._predicted(roots)
        strayed = dot(gaps, gaps @ mle.mode.information)
        return solution.converged & (strayed <= (_MOST_STRAY * roots) ** 2 + _SOLVER_ERROR)

    def limits(self) -> tuple[Solution, Array]:
        """The solves for the lower and upper limits, and whether each can be trusted."""
        region, mle = self.region, self.region.mle
        roots = SIGNS * region.root
        problem = region.limit_problem(SIGNS, region.centre, region.se * region.root)

        def solve(starts: Array) -> Solution:
            return region.objective.solve(problem, starts, region.estimand, max_steps=_LIMIT_STEPS)

        starts = self._predicted(roots * (1 - START_SLACK))
        solution = solve(starts)
        if (solution.status == Status.NOT_FINITE).any():
            # A skewed likelihood puts a predicted start outside the region.
            solution = solve(toward_edge(region, mle.point, mle.loglik, starts - mle.point))
        return solution, self._is_trusted(solution, roots)

    def constrained(self, targets: Array, tolerance: float) -> tuple[Solution, Array]:
        """The solves with the contrast at each target, and whether each can be trusted."""
        region = self.region
        roots = (targets - region.centre) / region.se
        problem = EqualityConstrained.of(
            targets, region.se, tolerance, multiplier=roots / region.se
        )
        solution = region.objective.solve(
            problem, self._predicted(roots), region.estimand, max_steps=_CONSTRAINED_STEPS
        )
        return solution, self._is_trusted(solution, roots)
