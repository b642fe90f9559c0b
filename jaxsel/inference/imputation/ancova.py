"""The analysis of completed outcomes at one visit, and its repetition on resampled subjects.

An estimate is linear in the shifts. So it is kept as *terms* along a last axis: its value with no
shift, and then its slope in each arm's shift.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from jaxsel.inference.imputation.strategies import Imputer
from jaxsel.models.repeated.gls import Moments, Refits
from jaxsel.numerics.linalg import dot, matvec

# The basis is orthonormal, so a direction that a replicate has lost keeps only rounding error...
_LOST = 1e-9
# ...and a contrast needs such a direction if it has more than this share of its length there.
_NEEDED = 1e-6
# An estimate needs a coefficient if it moves by this share of a change in it. Rounding is less.
_MOVED = 1e-8


def _where_determined(refits: Refits, analyse: Callable[[Moments], np.ndarray]) -> np.ndarray:
    """Terms, with NaN where a refit failed or has lost a level that its imputations need."""
    moments = refits.moments
    terms, failed = analyse(moments), ~refits.converged
    if refits.undetermined.any():
        scale = np.abs(moments.beta).max() + np.sqrt(moments.covariances.max())
        moved = analyse(moments._replace(beta=moments.beta + scale * refits.undetermined))
        failed |= np.abs(moved[:, 0] - terms[:, 0]) > _MOVED * scale
    return np.where(failed[:, None], np.nan, terms)


@dataclass(frozen=True, eq=False)
class Ancova:
    """One regression over all arms, and a contrast of its coefficients.

    Attributes:
        basis: The design as (subjects, columns), orthonormal under the subjects' weights.
        contrast_rows: As (subjects, columns). The contrast is their weighted mean.
        members: 1 for the subjects that the mean is over; the others' rows are zero.
    """

    imputer: Imputer
    visit: int
    basis: np.ndarray
    contrast_rows: np.ndarray
    members: np.ndarray

    @property
    def subjects(self) -> float:
        return float(self.imputer.weight.sum())

    @property
    def averaged(self) -> float:
        return float(self.imputer.weight @ self.members)

    @property
    def residual_df(self) -> float:
        return self.subjects - self.basis.shape[1]

    @cached_property
    def contrast(self) -> np.ndarray:
        return self.imputer.weight @ self.contrast_rows / self.averaged

    @cached_property
    def _weighted_basis(self) -> np.ndarray:
        return self.basis * self.imputer.weight[:, None]

    def responses(self, outcome: np.ndarray) -> np.ndarray:
        """Completed outcomes as (subjects, terms)."""
        return np.column_stack([outcome, self.imputer.shifted_by_arm(self.visit)])

    def coefficients(self, responses: np.ndarray) -> np.ndarray:
        return self._weighted_basis.T @ responses

    def terms(self, moments: Moments) -> np.ndarray:
        """At the first of `moments`."""
        means, _ = self.imputer.at_visit(moments, self.visit)
        return self.contrast @ self.coefficients(self.responses(means[0]))

    def reweighted(self, refits: Refits, weights: np.ndarray) -> np.ndarray:
        """A row of terms for each row of weights; NaN where the contrast is not estimable."""
        return _where_determined(refits, partial(self._reweighted, weights=weights))

    def leaving_one_out(self, refits: Refits) -> np.ndarray:
        """As `reweighted`, where replicate i lacks one of subject i."""
        return _where_determined(refits, self._leaving_one_out)

    def _reweighted(self, moments: Moments, weights: np.ndarray) -> np.ndarray:
        weighted = self.basis.T * weights[:, None]
        sizes, directions = np.linalg.eigh(weighted @ self.basis)
        averaged = weights @ self.members
        shares = weights / np.where(averaged > 0, averaged, np.nan)[:, None]
        contrasts = matvec(directions.mT, shares @ self.contrast_rows)
        is_lost = sizes < _LOST
        solved = matvec(directions, contrasts / np.where(is_lost, np.inf, sizes))
        multipliers = matvec(weighted.mT, solved)
        means, _ = self.imputer.at_visit(moments, self.visit)
        slopes = multipliers @ self.imputer.shifted_by_arm(self.visit)
        terms = np.column_stack([dot(multipliers, means), slopes])
        lost = np.linalg.norm(contrasts * is_lost, axis=1)
        terms[lost > _NEEDED * np.linalg.norm(contrasts, axis=1)] = np.nan
        return terms

    def _leaving_one_out(self, moments: Moments) -> np.ndarray:
        """Each is the whole regression less one row, so its work does not grow with the sample."""
        totals, own = self._reimputed(moments)
        responses = self.responses(own)
        sums = np.tile(self.coefficients(responses), (len(own), 1, 1))
        sums[..., 0] = totals
        sums -= self.basis[..., None] * responses[:, None]

        left = self.averaged - self.members
        contrasts = self.averaged * self.contrast - self.contrast_rows
        contrasts /= np.where(left > 0, left, np.nan)[:, None]
        along, rest = dot(contrasts, self.basis), 1 - dot(self.basis, self.basis)
        is_lost = rest < _LOST
        # Sherman and Morrison's inverse.
        update = (along / np.where(is_lost, np.inf, rest))[:, None] * self.basis
        terms = np.einsum("ic,ict->it", contrasts + update, sums)
        terms[is_lost & (np.abs(along) > _NEEDED * np.linalg.norm(contrasts, axis=1))] = np.nan
        return terms

    def _reimputed(self, moments: Moments) -> tuple[np.ndarray, np.ndarray]:
        """At the i-th `moments`: the coefficients of all completed outcomes, and subject i's."""
        own, wanted = np.nan_to_num(self.imputer.outcome[:, self.visit]), np.array([self.visit])
        totals = np.tile(self.coefficients(own), (len(own), 1))
        for pattern in self.imputer.missing_at(self.visit):
            rows, (slopes, _) = pattern.subjects, pattern.regression(moments, wanted)
            # A conditional mean is linear in a subject's data, so subjects can be summed first.
            summed = self._weighted_basis[rows].T
            means = np.tensordot(moments.beta, np.tensordot(summed, pattern.design, 1), (1, 2))
            outcome = summed @ pattern.outcome
            totals += pattern.conditional_means(means, outcome, slopes, wanted)[..., 0]
            means = np.einsum("ivc,ic->iv", pattern.design, moments.beta[rows])
            own[rows] = pattern.conditional_means(
                means[:, None], pattern.outcome[:, None], slopes[rows], wanted
            ).ravel()
        return totals, own
