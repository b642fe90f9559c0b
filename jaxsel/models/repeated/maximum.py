"""The maximum of the normal likelihood of repeated outcomes, found on the host.

Given the covariance, β has a closed form. So the solver moves θ alone.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from jaxsel.errors import DataError
from jaxsel.models.repeated.determinacy import (
    LEAST_INFORMATION,
    Labels,
    Trouble,
    is_singular,
    standard_steps,
)
from jaxsel.models.repeated.matrices import stacked
from jaxsel.models.repeated.normal import Normal
from jaxsel.models.repeated.structures import Covariance, Structure
from jaxsel.models.repeated.subjects import Patterns, StandIns, Subjects, Units
from jaxsel.numerics.derivatives import Derivatives
from jaxsel.numerics.linalg import outer
from jaxsel.numerics.types import Array
from jaxsel.optimize import Iterate, Maximize, Solution, solve_on_host

# A solve stops with this much to gain, and takes its last Newton step on trust. That leaves it
# about the gain over the root of the sample size from the maximum, in standard errors.
_TOLERANCE = 1e-8
# A finite maximum takes about six steps. Toward a singular matrix each gains about one unit.
_MAX_STEPS = 80
_BOUND = 1e6
# Pairwise correlations need not be positive definite. They are shrunk to this least eigenvalue,
# as a share of one over the fewest subjects at a visit, which is about their own error.
_START_EIGENVALUE = 0.5
# Residuals that are this share of the largest outcome are rounding error.
_ROUNDING = 1e-13
# A direction of the orthonormal design with this share of its squares left is lost.
LOST = 1e-10


class _Maximum(NamedTuple):
    theta: np.ndarray
    root: np.ndarray  # of the inverse information
    least_information: float  # in any direction, as a number of complete subjects


@dataclass(frozen=True, eq=False)
class CovarianceFit:
    """Asking for any result raises a DataError if the data cannot determine the model."""

    subjects: Subjects
    structure: Structure
    restricted: bool
    labels: Labels

    @cached_property
    def counted(self) -> np.ndarray:
        """The subjects with an outcome."""
        return np.flatnonzero(self.subjects.observed.any(1))

    @cached_property
    def origin(self) -> np.ndarray:
        """The coefficients of ordinary least squares, which the work is centred on."""
        design, outcome, weight, _ = self.subjects
        weighted = stacked(design * (self.subjects.observed * weight[:, None])[..., None]).T
        squares = weighted @ stacked(design)
        sizes = np.linalg.eigvalsh(squares)
        if not sizes[0] > LOST * sizes[-1]:
            raise DataError(
                "The outcomes that are left cannot determine every coefficient: some level, or "
                "some arm at some visit, has none. Use fewer terms."
            )
        return np.linalg.solve(squares, weighted @ np.nan_to_num(outcome).ravel())

    @cached_property
    def _layout(self) -> tuple[Patterns, StandIns]:
        design, outcome, weight, group = (part[self.counted] for part in self.subjects)
        observed = ~np.isnan(outcome)
        y = np.where(observed, outcome - design @ self.origin, 0.0)
        patterns, pattern = Patterns.of(observed, group)
        return patterns, StandIns(Units(design, y, observed, weight, weight, pattern))

    @property
    def _reduction(self) -> StandIns:
        return self._layout[1]

    @property
    def stand_ins(self) -> Units:
        return self._reduction.fitted

    @property
    def patterns(self) -> Patterns:
        return self._layout[0]

    @property
    def units(self) -> Units:
        """The subjects with an outcome."""
        return self._reduction.units

    def covariance(self, theta: Array) -> Covariance:
        return self.structure.at(theta.reshape(*theta.shape[:-1], len(self.labels.groups), -1))

    def _normal(self, theta: Array, units: Units, ridge: Array | float = 0.0) -> Normal:
        return Normal.of(self.covariance(theta), self.patterns, units, ridge)

    @cached_property
    def _negligible_variance(self) -> float:
        return float(_ROUNDING * np.nanmax(np.abs(self.subjects.outcome))) ** 2

    @cached_property
    def _rough_matrices(self) -> np.ndarray:
        """For each group, from the residuals' products by pairs of visits."""
        units, group = self.units, self.subjects.group[self.counted]
        weights = (group == np.arange(len(self.labels.groups))[:, None]) * units.weight
        seen = units.observed.astype(float)
        counts, sums = (each.T * weights[:, None] @ each for each in (seen, units.y))
        matrices, identity = sums / np.maximum(counts, 1), np.eye(self.structure.visits)
        least, variances = self._negligible_variance, matrices.diagonal(0, 1, 2)
        variances = np.where(variances > least, variances, max(variances.mean(), least))
        # Each pair's correlation is among its own subjects.
        squares = (units.y**2).T * weights[:, None] @ seen + least
        correlations = np.where(identity, 1.0, sums / np.sqrt(squares * squares.mT))
        wanted = _START_EIGENVALUE / np.maximum(counts.diagonal(0, 1, 2).min(1), 1)
        excess = np.maximum(wanted - np.linalg.eigvalsh(correlations)[:, 0], 0.0)[:, None, None]
        return (correlations + excess * identity) / (1 + excess) * np.sqrt(outer(variances))

    @property
    def _variances(self) -> np.ndarray:
        return self._rough_matrices.diagonal(0, 1, 2)

    def _solve(
        self,
        normal: Callable[[Array, Array], Normal],
        origin: np.ndarray,
        starts: np.ndarray,
        steps: np.ndarray,
        tolerance: float,
        held: Array | None = None,
    ) -> Solution:
        """In coordinates, where θ is `origin + steps @ point`."""

        def evaluate(points: Array, elements: Array) -> Iterate:
            found = normal(origin + points @ steps.T, elements).profiled(self.restricted, held)
            hessian = steps.T @ found.hessian @ steps
            return Iterate(points, Derivatives(found.value, found.gradient @ steps, hessian))

        free, bound = np.ones(len(origin), bool), np.full(len(origin), _BOUND)
        return solve_on_host(Maximize(tolerance), evaluate, starts, free, bound, _MAX_STEPS)

    def _climb(self, matrices: np.ndarray) -> _Maximum | DataError:
        origin = np.concatenate([self.structure.start(matrix) for matrix in matrices])
        steps, units = standard_steps(self.covariance(origin)), self.stand_ins
        found = self._solve(
            lambda theta, _: self._normal(theta, units),
            origin,
            np.zeros((1, len(origin))),
            steps,
            _TOLERANCE,
        )
        theta = origin + steps @ np.where(found.converged, found.next_point, found.point)[0]
        covariance = self.covariance(theta)
        matrices = np.asarray(covariance.matrix)
        trouble = Trouble(self.subjects, self.structure, self.labels)
        singular = is_singular(matrices, self._negligible_variance)
        # From the coordinates of the start to those that are standard here.
        change = np.linalg.solve(steps, standard_steps(covariance))
        information = -change.T @ found.loglik.hessian[0] @ change
        if not singular.any() and np.isfinite(information).all():
            sizes, vectors = np.linalg.eigh(information)
            directions = steps @ change @ vectors
            if found.converged[0] and sizes[0] > LEAST_INFORMATION:
                # A symmetric root: rounding can turn eigenvectors, and with them a seed's draws.
                return _Maximum(theta, directions / np.sqrt(sizes) @ vectors.T, sizes[0])
            if found.converged[0]:
                return trouble.flat(covariance, directions[:, 0])
        scaled = np.nan_to_num(matrices / np.sqrt(outer(self._variances)))
        group = int(np.linalg.eigvalsh(scaled)[:, 0].argmin())
        return trouble.singular(group, matrices[group], self._variances[group])

    @cached_property
    @np.errstate(all="ignore")
    def _maximum(self) -> _Maximum:
        found = self._climb(self._rough_matrices)
        if isinstance(found, _Maximum):
            return found
        # In a small sample a climb can pass a finite maximum on its way to a singular matrix.
        again = self._climb(self._rough_matrices * np.eye(self.structure.visits))
        if isinstance(again, _Maximum):
            return again
        raise found

    @property
    def theta(self) -> np.ndarray:
        return self._maximum.theta

    @cached_property
    def _fitted(self) -> Normal:
        return self._normal(self.theta, self.stand_ins)

    @cached_property
    def steps(self) -> tuple[np.ndarray, np.ndarray]:
        """Columns of β and of θ, along which a subject has about unit information."""
        count = self.subjects.weight[self.counted].sum()
        return self._fitted.root * count**0.5, standard_steps(self._fitted.covariance)

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name != "_fitted"}
