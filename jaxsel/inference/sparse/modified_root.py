"""Barndorff-Nielsen's modified root, r* = r + log(u / r) / r, for a binary or count outcome.

The signed root r of the likelihood ratio is shifted by skewness and by the estimation of other
parameters. r* removes both, so each tail is right. u is that of Davison, Fraser and Reid (2006),
with the local canonical parameter φ(θ) = E[score at the fit × log-likelihood at θ]. The expectation
is a sum over the outcomes that each unit could have had.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from jaxsel.inference.estimands.estimand import Estimand
from jaxsel.inference.mle.mode import Mode
from jaxsel.inference.mle.result import MLE
from jaxsel.inference.objective import Objective
from jaxsel.inference.profile.curve import CONSTRAINED_TOLERANCE
from jaxsel.inference.references.small_sample import mean_basis
from jaxsel.inference.sparse.counts import Counts
from jaxsel.inference.sparse.outcomes import canonical
from jaxsel.numerics.batching import put, take
from jaxsel.numerics.linalg import dot, log_determinant, matvec, scaled
from jaxsel.numerics.types import TINY, Array
from jaxsel.optimize import EqualityConstrained, Solution

# Closer to the estimate than this, log(u / r) / r is rounding error over nothing.
_LEAST_ROOT = 0.02
_MAX_STEPS = 100


# A limit is found to within this of its root.
_TOLERANCE = 1e-5
_MOST_TRIALS = 40
# The longest step allowed, at first a standard error, grows by this factor with each trial.
_MOST_GROWTH = 3.0


class Roots(NamedTuple):
    """At a batch of targets. Positive below the estimate, and NaN where the solve failed."""

    target: np.ndarray
    plain: np.ndarray
    modified: np.ndarray
    multiplier: Array
    restart: Array


def constrained(
    objective: Objective, estimand: Estimand, near: Roots, fits: Array, se: Array, free: Array
) -> Solution:
    """At the targets of `near`, from its restart points and multipliers."""
    residuals = near.target - estimand.derivatives(objective.model.space, near.restart, fits).value
    problem = EqualityConstrained.of(
        near.target, se, CONSTRAINED_TOLERANCE, residuals, near.multiplier
    )
    return objective.solve_near(problem, near.restart, estimand, fits, free, _MAX_STEPS)


def unsolved(targets: Array, starts: Array) -> Roots:
    unknown = np.full(len(targets), np.nan)
    return Roots(np.asarray(targets), unknown, unknown, np.zeros(len(targets)), np.asarray(starts))


@dataclass(frozen=True, eq=False)
class ModifiedRoot:
    """Of a batch of fits, whose indices serve as their `dataset_index`.

    Attributes:
        units: Has the real units, whether or not `objective` has a continuity correction.
        basis: The directions that count. A dispersion does not, since the reference distribution
            allows for it.
    """

    objective: Objective
    units: Objective
    modes: Mode
    basis: np.ndarray
    estimand: Estimand
    se: Array

    @classmethod
    def of(cls, mle: MLE, counts: Counts, estimand: Estimand, se: float) -> Self:
        """A parameter at infinity is left out: the rows it predicts say nothing of the rest."""
        basis = mean_basis(mle)
        loadings = np.linalg.svd(basis.T @ mle.curvature.eigenvectors[:, mle.flat_directions])
        basis = basis @ loadings.U[:, np.sum(np.sqrt(0.5) < loadings.S) :]
        objective, units = Objective(mle.model), Objective(counts.model)
        return cls(objective, units, take(mle.mode, None), basis, estimand, np.array([se]))

    @cached_property
    def estimates(self) -> np.ndarray:
        space, modes = self.objective.model.space, self.modes
        every = np.arange(len(modes.point))
        return modes.limit_of(self.estimand.derivatives(space, modes.point, every))

    @cached_property
    def _axes(self) -> np.ndarray:
        """For each fit, the directions that count, one standard error long."""
        sizes, axes = np.linalg.eigh(self.basis.T @ self.modes.information @ self.basis)
        return self.basis @ axes / np.sqrt(np.abs(sizes))[:, None]

    def _log_u(self, fits: np.ndarray, held: Solution, multipliers: Array) -> np.ndarray:
        axes = self._axes[fits]
        change, at_fit, at_held = canonical(self.units, self.modes.point[fits], held.point, fits)
        normals = matvec(axes.mT, held.contrast.gradient)[..., None]
        tangents = axes @ np.linalg.qr(normals, "complete").Q[..., 1:]
        matrix = axes.mT @ np.concatenate([change[..., None], at_held @ tangents], -1)
        information = -held.loglik.hessian - scaled(multipliers, held.contrast.hessian)
        nuisance = log_determinant(tangents.mT @ information @ tangents)
        return log_determinant(matrix) - log_determinant(axes.mT @ at_fit @ axes) - nuisance / 2

    @np.errstate(all="ignore")
    def at(self, fits: np.ndarray, near: Roots) -> Roots:
        """At the targets of `near`, whose solves set out from there."""
        free = self.modes.free[fits]
        held = constrained(self.objective, self.estimand, near, fits, self.se[fits], free)
        sizes = np.sqrt(np.maximum(2 * (self.modes.loglik[fits] - held.optimum), 0.0))
        signs, normals = np.sign(self.estimates[fits] - near.target), held.contrast.gradient * free
        multipliers = -dot(held.loglik.gradient, normals) / (dot(normals, normals) + TINY)
        shifts, failed = np.zeros(len(fits)), ~np.isfinite(sizes)
        if self.basis.size and (is_far := ~failed & (sizes > _LEAST_ROOT)).any():
            log_u = self._log_u(fits[is_far], take(held, is_far), multipliers[is_far])
            shifts[is_far] = (log_u - np.log(sizes[is_far])) / sizes[is_far]
        found = Roots(
            near.target, signs * sizes, signs * (sizes + shifts), multipliers, held.restart
        )
        return put(found, failed, take(unsolved(near.target, near.restart), failed))

    @np.errstate(all="ignore")
    def crossings(
        self, fits: np.ndarray, signs: np.ndarray, quantiles: Array, first: Roots
    ) -> Roots:
        """Where each root meets its quantile, on the side of its sign; NaN if there is no place.

        By secants within a bracket, in the distance outward, from the targets of `first`.
        """
        found, live, count = first, np.arange(len(fits)), len(fits)
        inside, outside = signs * self.estimates[fits], np.full(count, np.inf)
        longest, (last_place, last_excess) = self.se[fits], np.full((2, count), np.nan)
        for _ in range(_MOST_TRIALS):
            found = put(found, live, self.at(fits[live], take(found, live)))
            place, excess = signs * found.target, -signs * found.modified - quantiles
            if not len(live := np.flatnonzero(~(np.abs(excess) < _TOLERANCE))):
                return found
            # A value that cannot be attained is outside.
            inside, outside = np.where(excess < 0, (place, outside), (inside, place))
            plain_slope = np.abs(found.multiplier) / np.maximum(np.abs(found.plain), _LEAST_ROOT)
            secant = (excess - last_excess) / (place - last_place)
            longest = longest * _MOST_GROWTH
            step = np.clip(
                -excess / np.where(np.isnan(last_place), plain_slope, secant), -longest, longest
            )
            last_place, last_excess = np.where(
                np.isfinite(excess), (place, excess), (last_place, last_excess)
            )
            trial = np.select(
                [(inside < place + step) & (place + step < outside), np.isfinite(outside - inside)],
                [place + step, (inside + outside) / 2],
                place + np.where(excess < 0, longest, -longest),
            )
            found.target[live] = (signs * trial)[live]
        found.target[live] = np.nan
        return found
