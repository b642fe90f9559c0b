"""Exact and score intervals for a table, and the rule for when counts are sparse."""

from collections.abc import Callable, Hashable
from functools import lru_cache, partial
from typing import Any, NamedTuple, cast

import numpy as np
import scipy

from jaxsel.errors import DataError
from jaxsel.inference.estimands.estimand import Estimand
from jaxsel.inference.fits import Estimates
from jaxsel.inference.mle.result import MLE
from jaxsel.inference.objective import Objective
from jaxsel.inference.profile.ends import End, natural_value
from jaxsel.inference.references.reference import NORMAL
from jaxsel.inference.sparse import exact
from jaxsel.inference.sparse.counts import Counts
from jaxsel.inference.sparse.risks import TwoRisks, deviance
from jaxsel.inference.sparse.table import Table, recognise
from jaxsel.inference.sparse.unknown_family import Events
from jaxsel.inference.spec import Calibration, IntervalResult, IntervalSpec, NullTest
from jaxsel.numerics.batching import evenly_split, take
from jaxsel.numerics.types import Array
from jaxsel.optimize import Quadratic

# A count's steps can cost χ² limits 5.84 / √events points of coverage. From here on that is less
# than half a point.
_EVENTS_FOR_TABLE = 150
# Covariates smooth the steps away. From here on skewness adds about 0.3 points to a tail...
_EVENTS_FOR_MODEL = 8
# ...and estimating the other coefficients costs about half a point of coverage.
_EVENTS_PER_COEFFICIENT = 14
# Below any difference that a table can resolve, so that only the relative tolerance matters.
_SCORE_TOLERANCE = 1e-20
# Fits are screened in groups with about this many units in all, which stay in cache.
_CELLS_AT_ONCE = 2**16
# The trials of a study meet the same tables again and again.
_TABLES_KEPT = 4096


class Sparsity(NamedTuple):
    """For each fit. A table is neither, and nor is a fit that is not regular."""

    needs_nothing: np.ndarray
    needs_root: np.ndarray


def _effective_events(counts: Counts | Events, estimates: Estimates, index: int, mle: MLE) -> float:
    se, cov_gradient = take(estimates.delta_method, index)
    if not 0 < se < np.inf:
        return 0.0
    if mle.mode.diverges:
        # At infinity the information no longer shows what an event in an empty cell would do.
        near = mle.mode.restart[None]
        curvature = Quadratic.of(-Objective(mle.model).loglik(near).hessian[0], mle.mode.free)
        gradient = estimates.estimand.derivatives(mle.model.space, near).gradient[0]
        cov_gradient = curvature.solve(gradient)
    return counts.effective_events(mle, cov_gradient)


def sparse_counts(estimates: Estimates, index: int) -> Table | Counts | None:
    """A table to enumerate, counts that need the modified root, or None if χ² will do."""
    if estimates.fits.model.traits.count_family is None:
        return None
    mle = estimates.fits.mle(index)
    counts = Counts.of(mle.model)
    assert counts is not None
    # With δ or ρ estimated the likelihood is too far from quadratic for an expansion to help.
    if not mle.converged or mle.model.estimates_sensitivity:
        return None
    with np.errstate(all="ignore"):
        events = _effective_events(counts, estimates, index, mle)
        if events < _EVENTS_FOR_TABLE and (table := recognise(counts, estimates.estimand)):
            return table
    return counts if _are_few(counts, events) else None


def _are_few(counts: Counts | Events, events: Any) -> Any:
    return (counts.events_per_coefficient < _EVENTS_PER_COEFFICIENT) | (events < _EVENTS_FOR_MODEL)


@np.errstate(all="ignore")
def sparsity(estimates: Estimates) -> Sparsity:
    """`sparse_counts` for all the fits at once."""
    fits, counts = estimates.fits, Counts.of(estimates.fits.model)
    if counts is None or fits.model.estimates_sensitivity:
        return Sparsity(np.ones(len(fits), bool), np.zeros(len(fits), bool))
    se, cov_gradients = estimates.delta_method
    events, is_sparse = np.zeros(len(fits)), np.zeros(len(fits), bool)
    for part in evenly_split(np.arange(len(fits)), _CELLS_AT_ONCE // len(counts.weight)):
        own = Counts(fits.objective.model_of(part), counts.family)
        events[part] = own.finite_effective_events(fits.modes.point[part], cov_gradients[part])
        is_sparse[part] = _are_few(own, events[part])
    # Whether the contrast is one of a table depends on the design alone.
    is_table = events < _EVENTS_FOR_TABLE
    members = estimates.estimand.members
    if is_table.any() and all(recognise(counts, each) is None for each in members):
        is_table[:] = False
    is_known = fits.is_regular & (se > 0) & ~is_table
    return Sparsity(is_known & ~is_sparse, is_known & is_sparse)


@np.errstate(all="ignore")
def needs_calibration(estimates: Estimates, index: int) -> bool:
    """Whether a user's model has counts so sparse that a built-in one's limits would be moved."""
    model = estimates.fits.model
    if not model.traits.counts_events or model.estimates_sensitivity:
        return False
    events, mle = Events(model), estimates.fits.mle(index)
    effective = _effective_events(events, estimates, index, mle) if mle.converged else np.inf
    return mle.converged and bool(_are_few(events, effective))


def calibration_at(limits: Array, cutoffs: tuple[float, float]) -> Calibration:
    """Of limits that were found with no simulation. One on a boundary has no cutoff."""
    known = np.flatnonzero(~np.isnan(cutoffs))
    none = np.zeros(len(known))
    return Calibration(np.take(limits, known), np.take(cutoffs, known), none, none.astype(int))


def _both_limits(table: TwoRisks, lower_limit: Callable[[TwoRisks], float]) -> np.ndarray:
    edge = float(np.diff(table.scale.forward(np.array([1.0, 0.0])))[0])
    lower, upper = (
        lower_limit(each) if each.estimate > edge else edge for each in (table, table.swapped())
    )
    return np.array([lower, -upper])


@lru_cache(_TABLES_KEPT)
def _exact_limits(table: Any, tail: float) -> np.ndarray:
    """Of `TwoRisks` that holds plain numbers."""
    return _both_limits(table, partial(exact.lower_limit, tail=tail))


def _ends(table: Table, estimand: Estimand, limits: np.ndarray, on_edge: np.ndarray) -> list[End]:
    """On the natural scale, in the order of `limits`."""
    values = table.form.value(limits).tolist()
    ends = [
        End(v, "boundary" if edge else "crossing") for v, edge in zip(values, on_edge, strict=True)
    ]
    return [end._replace(value=natural_value(end, estimand, 0.0)) for end in ends]


def _null_difference(table: Table, estimand: Estimand, null: float) -> float:
    """NaN if the contrast cannot take the null."""
    low, high = estimand.bounds
    return table.form.difference(estimand.scale.forward(null)) if low <= null <= high else np.nan


def _two_risks_test(table: TwoRisks, null: float, limits: np.ndarray, level: float) -> NullTest:
    with np.errstate(all="ignore"):
        if np.isnan(table.estimate) or null == table.estimate:
            return NullTest(1.0)
        if not abs(null) < table.scale.reach:
            return NullTest(0.0)
        side = (table, null) if null < table.estimate else (table.swapped(), -null)
        p_value = min(2 * exact.largest_tail(*side), 1.0)
    # The test and the limits search different grids, and a spike may be on only one of them.
    if limits[0] < null < limits[1]:
        return NullTest(max(p_value, (1 - level) * (1 + exact.TIE)))
    return NullTest(min(p_value, (1 - level) * (1 - exact.TIE)))


def _one_risk_test(table: Table, null: float) -> NullTest:
    with np.errstate(over="ignore"):
        risk = table.scale.inverse(null)
    if not 0 <= risk <= 1:
        return NullTest(0.0)
    return NullTest(min(2 * exact.one_risk_tail(table.events[0], table.trials[0], risk), 1.0))


@np.errstate(all="ignore")
def exact_interval(
    table: Table, estimates: Estimates, index: int, level: float, null: float
) -> IntervalResult:
    estimand, tail = estimates.estimand, (1 - level) / 2
    tested = _null_difference(table, estimand, null)
    if len(table.events) == 1:
        [events], [trials] = table.events, table.trials
        risks = exact.one_risk_limits(events, trials, tail)
        limits, on_edge = table.scale.forward(risks), np.isin(risks, (0, 1))
        statistics, test = deviance(events, trials, risks), partial(_one_risk_test, table, tested)
    else:
        limits = _exact_limits(cast(Hashable, table.two_risks), tail).copy()
        on_edge, statistics = np.abs(limits) >= table.scale.reach, table.two_risks.root(limits) ** 2
        test = partial(_two_risks_test, table.two_risks, tested, limits, level)
    cutoffs = np.where(on_edge, np.nan, statistics).tolist()
    (lower, low_cutoff), (upper, high_cutoff) = sorted(
        zip(_ends(table, estimand, limits, on_edge), cutoffs, strict=True)
    )
    return IntervalResult(
        estimate=estimates.natural(index),
        pieces=[(lower.value, upper.value)],
        null=null,
        test=partial(NullTest, np.nan) if np.isnan(null) else test,
        verdicts=(lower.verdict, upper.verdict),
        cutoffs=(low_cutoff, high_cutoff),
        calibration=calibration_at(np.array([lower.value, upper.value]), (low_cutoff, high_cutoff)),
        correction="exact",
    )


def _score_limit(table: TwoRisks, quantile: float) -> float:
    def excess(d: float) -> float:
        return float(table.score(np.array(d))) - quantile

    low, high = exact.span(table, table.score, quantile / 2, 2 * quantile)
    return scipy.optimize.brentq(excess, low, high, xtol=_SCORE_TOLERANCE)


@np.errstate(all="ignore")
def score_intervals(estimates: Estimates, spec: IntervalSpec, null: float) -> list[IntervalResult]:
    """Miettinen and Nurminen's."""
    model, estimand = estimates.fits.model, estimates.estimand
    model.require_likelihood("A score interval")
    counts = Counts.of(model)
    table = recognise(counts, estimand) if counts and counts.is_binary else None
    if table is None or len(table.events) != 2:
        raise DataError(
            "A score interval compares two risks, from js.two_binomial or from a binomial js.glm "
            "of the groups alone. Use .profile(), which is calibrated when counts are sparse."
        )
    risks, tested = table.two_risks, _null_difference(table, estimand, null)
    limits = _both_limits(risks, partial(_score_limit, quantile=NORMAL.critical_value(spec.level)))
    lower, upper = sorted(_ends(table, estimand, limits, np.abs(limits) >= table.scale.reach))
    p_value = float(tested == risks.estimate)
    if abs(tested) < table.scale.reach:
        p_value = NORMAL.wald_p_value(float(risks.score(np.array(tested))))
    return [
        IntervalResult(
            estimate=estimates.natural(),
            pieces=[(lower.value, upper.value)],
            null=null,
            test=partial(NullTest, p_value),
            verdicts=(lower.verdict, upper.verdict),
        )
    ]
