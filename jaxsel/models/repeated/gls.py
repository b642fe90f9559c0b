"""The fit by generalised least squares, with its refits under other weights and its draws."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from jaxsel.models.repeated.determinacy import (
    LEAST_INFORMATION,
    is_singular,
)
from jaxsel.models.repeated.matrices import cholesky, stacked
from jaxsel.models.repeated.maximum import LOST, CovarianceFit
from jaxsel.models.repeated.normal import Normal, batch_size
from jaxsel.models.repeated.subjects import Units
from jaxsel.numerics.batching import concatenate, evenly_split, put, take
from jaxsel.numerics.linalg import matvec
from jaxsel.numerics.types import Array

# A refit's tolerance is this times the root of the sample size, which leaves it about twice this
# many standard errors from its maximum.
_REFIT_TOLERANCE = 5e-6
# With this many subjects' information in every direction, one subject hardly changes a small part
# of the Hessian.
_MANY_SUBJECTS = 30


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


def _squares(units: Units) -> np.ndarray:
    rows = stacked(units.design * units.observed[..., None])
    return np.asarray(stacked(units.design * units.weight[..., None, None]).mT @ rows)


@dataclass(frozen=True, eq=False)
class GlsFit(CovarianceFit):
    """Many refits are solved together, each from the fit."""

    @cached_property
    def moments(self) -> Moments:
        """A batch of one."""
        beta = self.origin + self._fitted.best_coefficients
        return Moments(beta[None], np.asarray(self._fitted.covariance.matrix)[None])

    @property
    def size(self) -> int:
        return len(self.origin) + len(self.theta)

    def _batches(self, count: int) -> list[np.ndarray]:
        return evenly_split(np.arange(count), batch_size(self.stand_ins, len(self.labels.groups)))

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
        _ = fit.theta  # Any error comes now.
        return fit

    @np.errstate(all="ignore")
    def _refit(
        self, units: Units, squares: np.ndarray, starts: np.ndarray, held: Array | None = None
    ) -> Refits:
        """`squares` are those of each one's design, and `starts` are changes in θ."""
        sizes, directions = np.linalg.eigh(squares)
        lost = directions * (sizes < LOST * sizes[:, -1:])[:, None]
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
            found = self._refit(units, fewer, starts[rows], held)
            # In a small trial that step can pass the maximum, on the way to a singular matrix.
            if len(failed := np.flatnonzero(~found.converged)):
                again = self._refit(units.take(failed), fewer[failed], 0 * starts[failed])
                found = put(found, failed, again)
            refits.append(found)
        itself = Refits(self.moments, np.ones(1, bool), np.zeros((1, size)))
        places = np.full(len(self.subjects.weight), -1)
        places[self.counted] = np.arange(len(starts))
        return take(concatenate([*refits, itself]), places)
