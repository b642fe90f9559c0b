"""The fit by generalised least squares, and its refits under other weights, all on the host.

Given the covariance, β has a closed form. So the solver moves θ alone.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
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
from jaxsel.models.repeated.matrices import cholesky, stacked
from jaxsel.models.repeated.normal import Normal, batch_size
from jaxsel.models.repeated.structures import Covariance, Structure
from jaxsel.models.repeated.subjects import Patterns, StandIns, Subjects, Units
from jaxsel.numerics.batching import concatenate, take
from jaxsel.numerics.derivatives import Derivatives
from jaxsel.numerics.linalg import matvec, outer
from jaxsel.numerics.types import Array
from jaxsel.optimize import Iterate, Maximize, Solution, solve_on_host

# A solve stops with a little to gain, and takes its last Newton step on trust. That leaves it about
# the gain over the root of the sample size from the maximum, in standard errors. So the fit's is
# this, and a refit's is this times that root.
_TOLERANCE = 1e-8
_REFIT_TOLERANCE = 5e-6
# With this many subjects' information in every direction, one subject hardly changes a small part
# of the Hessian.
_MANY_SUBJECTS = 30
# A finite maximum takes about six steps. Toward a singular matrix each gains about one unit.
_MAX_STEPS = 80
_BOUND = 1e6
# Pairwise correlations need not be positive definite. They are shrunk to this least eigenvalue,
# as a share of one over the fewest subjects at a visit, which is about their own error.
_START_EIGENVALUE = 0.5
# Residuals that are this share of the largest outcome are rounding error.
_ROUNDING = 1e-13
# A direction of the orthonormal design with this share of its squares left is lost.
_LOST = 1e-10


class Moments(NamedTuple):
    """A batch of the model's parameters."""

    beta: np.ndarray  # (batch, columns)
    covariances: np.ndarray  # (batch, groups, visits, visits)

    def take(self, rows: np.ndarray | slice) -> "Moments":
        return Moments(self.beta[rows], self.covariances[rows])


class Refits(NamedTuple):
    """A batch, in which a refit that failed has the moments of the fit itself.

    Attributes:
        undetermined: A vector in general position among the directions of β that a refit has lost,
            as by losing a level, or zero if there are none. An estimate must be orthogonal to it.
    """

    moments: Moments
    converged: np.ndarray
    undetermined: np.ndarray


class _Maximum(NamedTuple):
    theta: np.ndarray
    root: np.ndarray  # of the inverse information
    least_information: float  # in any direction, as a number of complete subjects


def _squares(units: Units) -> np.ndarray:
    rows = stacked(units.design * units.observed[..., None])
    return np.asarray(stacked(units.design * units.weight[..., None, None]).mT @ rows)


@dataclass(frozen=True, eq=False)
class GlsFit:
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
        if not sizes[0] > _LOST * sizes[-1]:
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
            sizes, directions = np.linalg.eigh(information)
            directions = steps @ change @ directions
            if found.converged[0] and sizes[0] > LEAST_INFORMATION:
                return _Maximum(theta, directions / np.sqrt(sizes), sizes[0])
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
    def moments(self) -> Moments:
        """A batch of one."""
        beta = self.origin + self._fitted.best_coefficients
        return Moments(beta[None], np.asarray(self._fitted.covariance.matrix)[None])

    @cached_property
    def steps(self) -> tuple[np.ndarray, np.ndarray]:
        """Columns of β and of θ, along which a subject has about unit information."""
        count = self.subjects.weight[self.counted].sum()
        return self._fitted.root * count**0.5, standard_steps(self._fitted.covariance)

    @property
    def size(self) -> int:
        return len(self.origin) + len(self.theta)

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name != "_fitted"}

    def _batches(self, count: int) -> list[np.ndarray]:
        size = batch_size(self.stand_ins, len(self.labels.groups))
        return np.array_split(np.arange(count), max(-(-count // size), 1))

    def moved(self, z: np.ndarray) -> Moments:
        """For standard normal z, a draw of θ from its normal limit, and then of β given θ."""

        def of_batch(rows: np.ndarray) -> Moments:
            for_beta, for_theta = np.split(z[rows], [len(self.origin)], axis=1)
            theta = self.theta + for_theta @ self._maximum.root.T
            normal = self._normal(theta, self.stand_ins)
            beta = self.origin + normal.best_coefficients + matvec(normal.root, for_beta)
            return Moments(beta, np.asarray(normal.covariance.matrix))

        return concatenate([of_batch(rows) for rows in self._batches(len(z))])

    def without(self, left_out: np.ndarray) -> "GlsFit":
        """The fit without some outcomes, which are marked by subject and visit."""
        outcome = np.where(left_out, np.nan, self.subjects.outcome)
        fit = replace(self, subjects=self.subjects._replace(outcome=outcome))
        assert fit.moments  # Any error comes now.
        return fit

    @np.errstate(all="ignore")
    def _refit(
        self, units: Units, squares: np.ndarray, starts: np.ndarray, held: Array | None = None
    ) -> Refits:
        """`squares` are those of each one's design, and `starts` are changes in θ."""
        sizes, directions = np.linalg.eigh(squares)
        lost = directions * (sizes < _LOST * sizes[:, -1:])[:, None]
        ridge, steps = lost @ lost.mT * self._fitted.information.max(), self.steps[1]

        def normal(theta: Array, elements: Array) -> Normal:
            if len(elements) == len(starts):
                return self._normal(theta, units, ridge)
            return self._normal(theta, units.take(np.asarray(elements)), ridge[elements])

        points = np.linalg.solve(steps, starts.T).T
        tolerance = _REFIT_TOLERANCE * self._maximum.least_information**0.5
        found = self._solve(normal, self.theta, points, steps, tolerance, held)
        there = self._normal(self.theta + found.next_point @ steps.T, units, ridge)
        beta, matrices = self.origin + there.best_coefficients, np.asarray(there.covariance.matrix)
        spare = cholesky(-found.loglik.hessian - LEAST_INFORMATION * np.eye(len(steps)))
        converged = found.converged & np.isfinite(spare.sum((1, 2)) + beta.sum(1))
        converged &= ~is_singular(matrices, self._negligible_variance).any(1)
        beta = np.where(converged[:, None], beta, self.moments.beta)
        matrices = np.where(converged[:, None, None, None], matrices, self.moments.covariances)
        # No design has a direction that is orthogonal to these irrational numbers.
        generic = np.sqrt(np.pi + np.arange(len(self.origin)))
        return Refits(Moments(beta, matrices), np.asarray(converged), lost @ lost.mT @ generic)

    def reweighted(self, weights: np.ndarray) -> Refits:
        """For frequencies as (batch, subjects)."""
        own, size = np.asarray(weights, float)[:, self.counted], len(self.theta)
        refits = []
        for rows in self._batches(len(own)):
            units = self._reduction.reweighted(own[rows])
            refits.append(self._refit(units, _squares(units), np.zeros((len(rows), size))))
        return concatenate(refits)

    @cached_property
    def leaving_one_out(self) -> Refits:
        """Refit i has one fewer of subject i. Its cost grows with the patterns alone."""
        beta, size, root = self._fitted.best_coefficients, len(self.origin), self._maximum.root
        scores = self._normal(self.theta, self.units).scores(beta, self.restricted)
        mixed = self._fitted.derivatives(beta, self.restricted).hessian[size:, :size]
        follows = mixed @ self._fitted.root @ self._fitted.root.T
        # One Newton step on the fit's own information is nearly there, and costs nothing.
        starts = -(scores[:, size:] + scores[:, :size] @ follows.T) @ root
        starts = starts / np.maximum(np.linalg.norm(starts, axis=1, keepdims=True), 1.0) @ root.T
        is_large = self.restricted and self._maximum.least_information > _MANY_SUBJECTS
        held = self._fitted.restricted_curvature if is_large else None
        refits, squares = [], _squares(self.stand_ins)
        for rows in self._batches(len(starts)):
            units = self._reduction.leaving_out(rows)
            fewer = squares + _squares(Units(*(part[:, -1:] for part in units)))
            refits.append(self._refit(units, fewer, starts[rows], held))
        itself = Refits(self.moments, np.ones(1, bool), np.zeros((1, size)))
        places = np.full(len(self.subjects.weight), -1)
        places[self.counted] = np.arange(len(starts))
        return take(concatenate([*refits, itself]), places)
