"""The one road to an interval. Contrasts, tables, grids, tipping points and studies all take it."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from jaxsel.inference.estimands.stacked import stacks
from jaxsel.inference.estimands.transforms import carried_over
from jaxsel.inference.fits import Estimates
from jaxsel.inference.hypotheses.null import default_null
from jaxsel.inference.hypotheses.one_sided import one_sided, two_sided_level
from jaxsel.inference.profile.interval import profile_intervals
from jaxsel.inference.relevance import messages_for
from jaxsel.inference.simulation.bootstrap import bootstrap_intervals
from jaxsel.inference.sparse.interval import score_intervals
from jaxsel.inference.spec import IntervalResult, IntervalSpec
from jaxsel.inference.wald import wald_intervals

_METHODS = {"wald": wald_intervals, "profile": profile_intervals, "score": score_intervals}

Table = list[list[IntervalResult]]


def untransformed(estimates: Estimates, null: float | None) -> tuple[Estimates, float | None]:
    """The contrast that is beneath any transforms, and the null on its scale."""
    if (origin := estimates.estimand.origin) is None:
        return estimates, null
    inner = estimates.untransformed
    if null is None and not origin.carries_null:
        null = default_null(estimates)
    if null is not None and not np.isnan(null):
        null = origin.transform.inverse(null, inner.natural(), origin.estimand.bounds)
    return untransformed(inner, null)


def _transformed(
    estimates: Estimates, results: list[IntervalResult], null: float | None
) -> list[IntervalResult]:
    if (origin := estimates.estimand.origin) is None:
        return results
    shown = default_null(estimates) if null is None else null
    return [
        carried_over(each, origin.transform, np.nan if np.isnan(results[k].null) else shown)
        for k, each in enumerate(_transformed(estimates.untransformed, results, None))
    ]


def _by_method(
    contrasts: Sequence[Estimates], nulls: Sequence[float | None], spec: IntervalSpec
) -> Table:
    if spec.method == "bootstrap":
        return bootstrap_intervals(contrasts, spec, nulls)
    is_stackable = spec.method != "score" and not spec.random_covariates and len(set(nulls)) == 1
    table: Table = [[] for _ in contrasts]
    for positions, batch in stacks(contrasts, is_stackable):
        null = nulls[positions[0]]
        results = _METHODS[spec.method](batch, spec, default_null(batch) if null is None else null)
        for place, position in enumerate(positions):
            table[position] = [results[place]] if positions[1:] else results
    return table


def _with_fit_messages(estimates: Estimates, index: int, result: IntervalResult) -> IntervalResult:
    messages = messages_for(estimates, index)
    return replace(result, fit_messages=messages) if messages else result


def compute_intervals(contrasts: Sequence[Estimates], spec: IntervalSpec) -> Table:
    """A result for each contrast at each fit. The contrasts share their fits."""
    if not contrasts:
        return []
    plain, nulls = zip(*(untransformed(each, spec.null) for each in contrasts), strict=True)
    level = two_sided_level(spec.level, spec.alternative)
    table = _by_method(plain, nulls, replace(spec, level=level, alternative="two-sided"))

    def finished(
        estimates: Estimates, inner: Estimates, results: list[IntervalResult]
    ) -> list[IntervalResult]:
        if spec.check:
            results = [_with_fit_messages(inner, *each) for each in enumerate(results)]
        results = _transformed(estimates, results, spec.null)
        return [one_sided(each, spec.alternative, estimates.estimand.bounds) for each in results]

    return list(map(finished, contrasts, plain, table))
