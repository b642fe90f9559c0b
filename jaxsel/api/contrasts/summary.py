"""A contrast's intervals side by side, with what a reader needs to judge them."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from jaxsel.api.contrasts.bootstrap import bootstrap
from jaxsel.api.contrasts.formatting import Kind, as_interval
from jaxsel.api.contrasts.sensitivity import arm_column
from jaxsel.api.fits.average_words import Average
from jaxsel.api.fits.parameter_table import assumption, maxima
from jaxsel.api.interval import Interval, ProfileInterval, WaldInterval, side_by_side
from jaxsel.api.options import read_null, read_specs
from jaxsel.api.report import Report, maxima_table
from jaxsel.api.state import ContrastState
from jaxsel.errors import DataError
from jaxsel.inference.fits import at_every_mode
from jaxsel.inference.spec import IntervalSpec
from jaxsel.inference.wald import has_wald_interval

_KINDS: dict[str, type[Interval]] = {"wald": WaldInterval, "profile": ProfileInterval}


def interval_of(
    state: ContrastState, method: str, level: float, options: Mapping[str, Any]
) -> Interval:
    """The interval by one method."""
    [spec] = read_specs(state.fit, [method], level, None, options)
    return single_interval(_KINDS[method], state, spec)


def single_interval(kind: type[Kind], state: ContrastState, spec: IntervalSpec) -> Kind:
    if spec.method == "wald" and not has_wald_interval(state.estimates):
        raise DataError(
            f'With scale="ratio" the estimate is {state.estimates.natural():.4g}, and a Wald '
            'interval is formed on its logarithm. Use the profile interval, or scale="difference".'
        )
    [[result]] = state.fit.intervals(lambda: [state.estimates], [spec])
    return as_interval(kind, result, spec, state.labelled.label, state.fit.model)


def standard_intervals(
    state: ContrastState,
    level: float,
    replicates: int,
    seed: int | None,
    null: Any,
    options: Mapping[str, Any],
) -> list[Interval]:
    fit, labelled = state.fit, state.labelled
    null = read_null(null, labelled.estimand.is_ratio)
    specs = read_specs(fit, ["wald"], level, null, {**options, "cutoff": None})
    is_robust = specs[0].variance == "robust"
    trusts_model = not is_robust and fit.model.declared is None
    if trusts_model or options.get("cutoff") is not None or not has_wald_interval(state.estimates):
        of_profile = {name: options.get(name) for name in ("cutoff", "alternative")}
        specs += read_specs(fit, ["profile"], level, null, of_profile, seed=seed)
    results = fit.intervals(lambda: [state.estimates], specs, test_now=True)
    intervals = [
        as_interval(_KINDS[spec.method], result, spec, labelled.label, fit.model)
        for spec, [result] in zip(specs, results, strict=True)
        if spec.method != "wald" or has_wald_interval(state.estimates)
    ]
    if replicates:
        cluster = options.get("cluster")
        resample: Any = "subjects" if is_robust and specs[0].clusters is None else None
        intervals += bootstrap(
            [state],
            replicates,
            level,
            seed=seed,
            resample=resample,
            cluster=cluster,
            null=null,
            alternative=options.get("alternative"),
        )
    return intervals


def contrast_maxima(state: ContrastState) -> pd.DataFrame:
    return maxima(state.fit).assign(estimate=at_every_mode(state.fit.mle, state.labelled.estimand))


def _counts(state: ContrastState) -> tuple[str | pd.DataFrame, ...]:
    """Outcomes by arm, of the subjects that the contrast is about, after any caption."""
    sample, labelled, caption = state.fit.sample, state.labelled, ""
    if sample.outcome is None:
        return ()
    column = sample.by if sample.names_visit(labelled.column) else arm_column(state)
    if isinstance(labelled, Average) and labelled.over is not None:
        if (subgroup := sample.subgroup(labelled.over)) is None:
            return ()
        sample, caption = subgroup, " of the subjects given"
        column = column if column is not None and str(column) in sample.frame.columns else None
    if visits := sample.visits:
        caption += f" at {visits.visit} {visits.levels[visits.position(labelled.at)]}"
    return f"Outcomes{caption}:" if caption else "", sample.missing_counts(column, labelled.at)


def contrast_summary(state: ContrastState, intervals: list[Interval]) -> Report:
    table, remarks, warnings = side_by_side(intervals)
    declared = state.fit.model.declared
    lines = [state.labelled.description, assumption(state.fit), declared and declared.description]
    heading = "\n".join(line for line in lines if line)
    rivals = maxima_table(contrast_maxima(state))
    return Report(heading, table, remarks, *_counts(state), rivals, warnings)
