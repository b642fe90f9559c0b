"""Barndorff-Nielsen's modified root, r* = r + log(u / r) / r, for a binary or count outcome.

The signed root r of the likelihood ratio is shifted by skewness and by the estimation of other
parameters. r* removes both, so each tail is right. u is that of Davison, Fraser and Reid (2006),
with the local canonical parameter φ(θ) = E[score at the fit × log-likelihood at θ]. The expectation
is a sum over the outcomes that each unit could have had.

r* does not exist at an infinite estimate. There the outcomes that the fit rules out are given a
fraction of an event, which is a continuity correction.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.linalg import null_space

from jaxsel.inference.estimand import Estimand
from jaxsel.inference.mle.mode import Mode
from jaxsel.inference.mle.result import MLE
from jaxsel.inference.objective import Objective
from jaxsel.inference.profile.curve import CONSTRAINED_TOLERANCE
from jaxsel.inference.small_sample import mean_basis
from jaxsel.inference.sparse.counts import Counts
from jaxsel.models.likelihood import compiled_unit_logliks
from jaxsel.numerics.batching import take
from jaxsel.numerics.blocks import Data, pack
from jaxsel.numerics.types import TINY, Array
from jaxsel.optimize import EqualityConstrained, Solution

# A count's outcomes are listed to this many standard deviations and a few events more, in at most
# this many equal steps. Poisson regression needs only their mean and variance to be about right.
_COUNT_REACH = 4
_SPARE_EVENTS = 2
_MOST_OUTCOMES = 12
# What an empty cell is given, if it alone sets the limit. A half would give the exact limit of a
# single count, and a quarter its mid-p limit.
_ADDED_EVENTS = 0.38
_MOST_ADDED_SHARE = 0.5
# The fit rules out an outcome if it is this many times as likely at the limit.
_RULED_OUT = 1e6
# Fewer added events than this would only leave a direction that is nearly flat.
_LEAST_ADDED = 1e-5
# Closer to the estimate than this, log(u / r) / r is rounding error over nothing.
_LEAST_ROOT = 0.02
_MAX_STEPS = 100


@dataclass(frozen=True, eq=False)
class Outcomes:
    """A copy of each unit for each outcome that it could have had. `unit` says whose each is."""

    counts: Counts
    unit: np.ndarray
    columns: dict[str, np.ndarray]

    @classmethod
    def of(cls, counts: Counts, coefficients: Array) -> "Outcomes":
        units = np.flatnonzero(counts.column("weight"))
        low, step, number = np.zeros(len(units)), np.ones(len(units)), np.full(len(units), 2)
        if not counts.is_binary:
            mean = counts.means(coefficients)[units]
            size = counts.model.traits.n_coefficients
            auxiliary = coefficients[size : size + len(counts.family.auxiliary)]
            reach = _COUNT_REACH * np.asarray(counts.family.bulk(np.log(mean), *auxiliary)[1])
            low = np.maximum(np.floor(mean - reach), 0)
            width = np.floor(mean + reach) + _SPARE_EVENTS - low
            step = np.ceil(width / _MOST_OUTCOMES)
            number = np.ceil(width / step).astype(int)
        number = number + counts.may_be_missing
        place = np.repeat(np.arange(len(units)), number)
        rank = np.arange(len(place)) - (number.cumsum() - number)[place]
        columns = {
            name: counts.column(name)[..., units[place]] for name in counts.model.data.columns
        }
        columns["y"] = low[place] + step[place] * rank
        if counts.may_be_missing:
            columns["observed"] = rank < number[place] - 1
            columns["y"][~columns["observed"]] = counts.family.safe_value
        return cls(counts, units[place], columns)

    @cached_property
    def _data(self) -> Data:
        return pack(self.columns, np.ones(len(self.unit)), self.counts.model.data.shared)

    def logliks(self, point: Array) -> np.ndarray:
        model = self.counts.model
        found = compiled_unit_logliks(model.likelihood, model.space.coefficients(point), self._data)
        return found[: len(self.unit)]

    def scores(self, point: Array) -> np.ndarray:
        model = self.counts.model
        found = model.likelihood.scores_at(model.space.coefficients(point), self._data)
        return found[: len(self.unit)] @ model.space.basis

    def expected(self, point: Array) -> np.ndarray:
        """How often each outcome is expected. Listed counts stand for those between them."""
        chances = np.exp(self.logliks(point))
        is_seen = self.columns.get("observed", np.ones(len(chances), bool))
        total = 1 - np.bincount(self.unit, chances * ~is_seen)
        shares = (total / (np.bincount(self.unit, chances * is_seen) + TINY))[self.unit]
        return self.counts.column("weight")[self.unit] * chances * np.where(is_seen, shares, 1.0)


def continuity_corrected(mle: MLE, counts: Counts, at_limit: Array, half_cutoff: float) -> MLE:
    """The fit to data in which the outcomes that `mle` rules out have a share of their expected
    frequency at the χ² limit. A lone empty cell expects `half_cutoff` events there.
    """
    model, outcomes = mle.model, Outcomes.of(counts, mle.model.space.coefficients(at_limit))
    added = min(_ADDED_EVENTS / half_cutoff, _MOST_ADDED_SHARE) * outcomes.expected(at_limit)
    is_ruled_out = outcomes.logliks(at_limit) - outcomes.logliks(mle.point) > np.log(_RULED_OUT)
    chosen = np.flatnonzero(is_ruled_out & (added > _LEAST_ADDED * added.sum() / len(added) ** 2))
    if added[chosen].sum() < _LEAST_ADDED:
        return mle
    weight = counts.column("weight")
    weight = weight - np.bincount(outcomes.unit[chosen], added[chosen], len(weight))
    kept = np.flatnonzero(weight)
    columns = {
        name: np.concatenate([counts.column(name)[..., kept], values[..., chosen]], axis=-1)
        for name, values in outcomes.columns.items()
    }
    model = replace(
        model, data=pack(columns, np.r_[weight[kept], added[chosen]], model.data.shared)
    )
    found = Mode.of(Objective(model).maximize(model.space.starts[:1]))
    return MLE(model, (take(found, 0),))


class Roots(NamedTuple):
    """Positive below the estimate, and NaN where the constrained fit failed."""

    plain: float
    modified: float
    slope: float  # of the plain root, in the contrast
    restart: Array


def constrained(mle: MLE, estimand: Estimand, target: float, start: Array, se: float) -> Solution:
    residual = target - estimand.derivatives(mle.model.space, start[None]).value
    problem = EqualityConstrained.of(target, se, CONSTRAINED_TOLERANCE, residual)
    return take(Objective(mle.model).solve(problem, start[None], estimand, max_steps=_MAX_STEPS), 0)


@dataclass(frozen=True, eq=False)
class ModifiedRoot:
    """`counts` are the real units, whether or not `mle` has a continuity correction."""

    mle: MLE
    counts: Counts
    estimand: Estimand
    se: float

    @cached_property
    def estimate(self) -> float:
        mode = take(self.mle.mode, None)
        return float(mode.limit_of(self.estimand.derivatives(self.mle.model.space, mode.point))[0])

    @cached_property
    def _axes(self) -> np.ndarray:
        """The directions that count, one standard error long.

        A parameter at infinity is left out, as the rows that it predicts say nothing of the rest.
        So is a dispersion, which the reference distribution allows for.
        """
        basis = mean_basis(self.mle)
        flat = self.mle.curvature.eigenvectors[:, self.mle.flat_directions]
        loadings = np.linalg.svd(basis.T @ flat)
        basis = basis @ loadings.U[:, np.sum(np.sqrt(0.5) < loadings.S) :]
        sizes, axes = np.linalg.eigh(basis.T @ self.mle.mode.information @ basis)
        return basis @ axes / np.sqrt(np.abs(sizes))

    @cached_property
    def _outcomes(self) -> Outcomes:
        return Outcomes.of(self.counts, self.mle.coefficients)

    @cached_property
    def _at_fit(self) -> tuple[np.ndarray, np.ndarray, float]:
        """The matrix that gives φ from the outcomes' log-likelihoods; φ; and log |dφ|."""
        outcomes, point = self._outcomes, self.mle.point
        scores, expected = outcomes.scores(point) @ self._axes, outcomes.expected(point)
        weighted = scores.T * expected
        # A unit's listed outcomes may not centre its score exactly.
        shares = expected / self.counts.column("weight")[outcomes.unit]
        for row in weighted:
            row -= shares * np.bincount(outcomes.unit, row)[outcomes.unit]
        return weighted, weighted @ outcomes.logliks(point), _log_determinant(weighted @ scores)

    def _log_u(self, held: Solution, multiplier: float) -> float:
        (weighted, at_fit, log_jacobian), outcomes = self._at_fit, self._outcomes
        tangents = self._axes @ null_space((held.contrast.gradient @ self._axes)[None])
        change = at_fit - weighted @ outcomes.logliks(held.point)
        matrix = np.column_stack([change, weighted @ outcomes.scores(held.point) @ tangents])
        information = multiplier * held.contrast.hessian - held.loglik.hessian
        nuisance = _log_determinant(tangents.T @ information @ tangents)
        return _log_determinant(matrix) - log_jacobian - nuisance / 2

    def at(self, target: float, start: Array) -> Roots:
        held = constrained(self.mle, self.estimand, target, start, self.se)
        size = float(np.sqrt(np.maximum(2 * (self.mle.loglik - held.optimum), 0.0)))
        if not np.isfinite(size):
            return Roots(np.nan, np.nan, np.nan, start)
        sign, normal = np.sign(self.estimate - target), held.contrast.gradient * held.free
        multiplier = float(held.loglik.gradient @ normal / (normal @ normal + TINY))
        shift = 0.0
        if size > _LEAST_ROOT and self._axes.size:
            shift = (self._log_u(held, multiplier) - np.log(size)) / size
        slope = -abs(multiplier) / max(size, _LEAST_ROOT)
        return Roots(sign * size, sign * (size + shift), slope, held.restart)


def _log_determinant(matrix: Array) -> float:
    return float(np.linalg.slogdet(matrix).logabsdet)
