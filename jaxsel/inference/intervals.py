"""The one road to an interval. Contrasts, tables, grids, tipping points and studies all take it."""

from collections.abc import Sequence
from dataclasses import replace

from jaxsel.inference.fits import Estimates
from jaxsel.inference.null import default_null
from jaxsel.inference.profile.interval import profile_intervals
from jaxsel.inference.relevance import messages_for
from jaxsel.inference.simulation.bootstrap import bootstrap_intervals
from jaxsel.inference.sparse.interval import score_intervals
from jaxsel.inference.spec import IntervalResult, IntervalSpec
from jaxsel.inference.wald import wald_intervals

_METHODS = {"wald": wald_intervals, "profile": profile_intervals, "score": score_intervals}


def _with_tests(estimates: Estimates, spec: IntervalSpec) -> list[IntervalResult]:
    null = default_null(estimates) if spec.null is None else spec.null
    return _METHODS[spec.method](estimates, spec, null)


def compute_intervals(
    contrasts: Sequence[Estimates], spec: IntervalSpec
) -> list[list[IntervalResult]]:
    """A result for each contrast at each fit. The contrasts share their fits."""
    if spec.method == "bootstrap":
        table = bootstrap_intervals(contrasts, spec)
    else:
        table = [_with_tests(estimates, spec) for estimates in contrasts]
    if not spec.check:
        return table

    def with_fit_messages(
        estimates: Estimates, index: int, result: IntervalResult
    ) -> IntervalResult:
        messages = messages_for(estimates, index)
        return replace(result, fit_messages=messages) if messages else result

    return [
        [with_fit_messages(estimates, *each) for each in enumerate(results)]
        for estimates, results in zip(contrasts, table, strict=True)
    ]
