"""Contrasts of means that are averaged over the rows of a frame: their arguments and words."""

from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, get_args

import numpy as np
import pandas as pd

from jaxsel.api.state import FitState, LabelledEstimand
from jaxsel.errors import DataError, check_choice
from jaxsel.frames import Table, pattern_table, read_table
from jaxsel.frames.sample import Sample
from jaxsel.inference.estimand import ContrastScale, Standardisation, require_means, standardised
from jaxsel.inference.slopes import slope_standardisation
from jaxsel.models.means import Covariates
from jaxsel.models.model import Model
from jaxsel.models.parameters import UNIT

_COMPARISONS = {
    "difference": "Difference in",
    "ratio": "Ratio of",
    "odds_ratio": "Odds ratio for the",
}


@dataclass(frozen=True, eq=False)
class Average(LabelledEstimand):
    """`compared` are the two values of `column`, and `over` is any frame that was given."""

    compared: tuple[Any, ...] = ()
    over: Table | None = None


def _settings(at: Any, argument: str = "at") -> dict[Any, Any]:
    if at is not None and not isinstance(at, Mapping | pd.Series):
        raise DataError(f"{argument} must be a dict from column names to values, not {at!r:.60}.")
    return {} if at is None else dict(at)


def _check_moves_mean(sample: Sample, column: str, at: Mapping[Any, Any]) -> None:
    if sample.frame.resolve(column, "column") not in sample.mean_columns:
        raise DataError(
            f"{column!r} is not in the outcome's formula, so the mean does not depend on it."
        )
    if column in at:
        raise DataError(f"{column!r} is the column being compared, so it cannot also be in at.")


def _standardisation(
    sample: Sample,
    tables: Sequence[Table],
    weight: np.ndarray,
    scale: ContrastScale,
    divisor: Any = 1.0,
) -> Standardisation:
    sides = tuple(Covariates(*sample.inputs(table)) for table in tables)
    return Standardisation(sides, weight, scale, divisor)


def _pattern(values: Mapping[Any, Any]) -> str:
    return ", ".join(f"{name} = {value}" for name, value in values.items())


def _whom(sample: Sample, weight: np.ndarray, over: Any, set_columns: Container[Any]) -> str:
    subjects = np.count_nonzero(weight) if sample.has_sampling_weights else round(weight.sum())
    phrases = [f"all {subjects:,} subjects" if over is None else f"the {subjects:,} subjects given"]
    if not weight.all():
        among = "" if over is None else " given"
        names = " and ".join(name for name in sample.partly_known if name not in set_columns)
        phrases = [f"only the {subjects:,} subjects{among} with a known {names}"]
    elif over is None and sample.has_missing:
        phrases.append("with or without an outcome")
    if sample.has_sampling_weights:
        phrases.append("by their sampling weights")
    return ", ".join(phrases)


def _averaged(
    state: FitState,
    rows: partial[Standardisation],
    over: Any,
    at: Mapping[Any, Any],
    label: str,
    what: str,
    column: str | None = None,
    compared: tuple[Any, ...] = (),
) -> LabelledEstimand:
    sample, built = state.sample, rows()
    if sample.visits and not sample.names_visit(column):
        at = sample.with_visit(at)
        # Between the visits, the last one supplies whatever else the mean needs of a visit.
        if any(map(sample.values_by_visit, sample.mean_columns - at.keys())):
            at.setdefault(sample.visits.visit, sample.visits.levels[-1])
    where = f", at {_pattern(at)}" if at else ""
    whom = _whom(sample, built.weight, over, [*at, column])
    return Average(
        estimand=standardised(state.model, built),
        label=label + where,
        description=f"{what}{where}, averaged over {whom}.",
        column=column,
        at=at,
        own_rows=rows if over is None else None,
        compared=compared,
        over=None if over is None else read_table(over, "over"),
    )


def _noun(state: FitState) -> str:
    quantity = "risk of" if require_means(state.model).bounds == UNIT else "mean"
    return f"{quantity} {state.sample.outcome_name}"


def _comparison(state: FitState, scale: ContrastScale) -> str:
    check_choice("scale", scale, get_args(ContrastScale))
    formula = state.sample.outcome_formula
    if scale == "ratio" and formula and formula.outcome and formula.outcome.is_logged:
        raise DataError(
            f"The outcome {formula.left} is a logarithm, and a ratio of mean logs changes with the "
            'units. Use scale="difference", whose antilog is the ratio of geometric means, limits '
            'included. For a ratio of means, fit the outcome itself with family="lognormal" in '
            "js.glm or js.selection."
        )
    return f"{_COMPARISONS[scale]} {_noun(state)}"


def compare(
    state: FitState, column: str, a: Any, b: Any, scale: ContrastScale, at: Any, over: Any
) -> LabelledEstimand:
    what = f"{_comparison(state, scale)}, with {column} set to {b} against {a}"
    sample, at = state.sample, _settings(at)
    _check_moves_mean(sample, column, at)
    if np.ndim(a) == np.ndim(b) == 0 and a == b:
        raise DataError(f"{column!r} is compared at the same value twice: {a!r}.")
    # Both sides are at one visit, unless it is visits that are compared.
    shared = at if sample.names_visit(column) else sample.with_visit(at)
    sides = [sample.population(over, shared | {column: value}) for value in (a, b)]
    rows = partial(_standardisation, sample, [side.table for side in sides], sides[0].weight, scale)
    suffix = "" if scale == "difference" else f" ({scale.replace('_', ' ')})"
    return _averaged(state, rows, over, at, f"{column}: {b} vs {a}{suffix}", what, column, (a, b))


def mean(state: FitState, at: Any, over: Any) -> LabelledEstimand:
    noun, at = _noun(state), _settings(at)
    table, weight = state.sample.population(over, at)
    rows = partial(_standardisation, state.sample, [table], weight, "difference")
    return _averaged(state, rows, over, at, noun, f"The {noun}")


def compare_at(state: FitState, a: Any, b: Any, scale: ContrastScale) -> LabelledEstimand:
    what, sample, tables = _comparison(state, scale), state.sample, []
    patterns = {"a": _settings(a, "a"), "b": _settings(b, "b")}
    offset_cancels = scale == "ratio" and require_means(state.model).offset_cancels
    needs_no_offset = offset_cancels and sample.offset not in {None, *patterns["a"], *patterns["b"]}
    for argument, pattern in patterns.items():
        for name in pattern:
            sample.frame.resolve(name, argument)
        if sample.visits:
            position = sample.visits.position(sample.with_visit(pattern))
            pattern[sample.visits.visit] = sample.visits.levels[position]
        if needs_no_offset:
            pattern[sample.offset] = 0.0
        tables.append(pattern_table(pattern, argument))
    return LabelledEstimand(
        estimand=standardised(state.model, _standardisation(sample, tables, np.ones(1), scale)),
        label=f"({_pattern(b)}) vs ({_pattern(a)})",
        description=f"{what}, for a subject with {_pattern(b)} against one with {_pattern(a)}.",
        at=sample.with_visit(dict(b)),
    )


def _slope_rows(
    model: Model, sample: Sample, table: Table, weight: np.ndarray, column: str
) -> Standardisation:
    name, ones = sample.frame.resolve(column, "column"), np.ones(len(table))
    slopes = Covariates(
        [design.slope_matrix(table, name) for design in sample.designs],
        ones * (name == sample.offset),
        np.outer([name == each for each in sample.columns], ones),
    )
    return slope_standardisation(model, Covariates(*sample.inputs(table)), slopes, weight)


def marginal_effect(state: FitState, column: str, at: Any, over: Any) -> LabelledEstimand:
    noun, sample, at = _noun(state), state.sample, _settings(at)
    _check_moves_mean(sample, column, {})
    frame = sample.frame.take(sample.is_known(sample.frame))
    is_numeric = frame.column(column).is_numeric
    levels: Any = (
        np.unique(frame.numbers(column, "column"))
        if is_numeric
        else frame.factor(column, "column", already_checked=True)[1]
    )
    if len(levels) == 2 and not (is_numeric and levels[1] - levels[0] != 1):
        low, high = frame.factor(column, "column", already_checked=True)[1]
        return compare(state, column, low, high, "difference", at, over)
    if not is_numeric:
        raise DataError(
            f"{column!r} has {len(levels)} levels and no slope. Use .compare() on two of them."
        )
    table, weight = sample.population(over, at)
    steps = any(design.has_steps(table, column) for design in sample.designs)
    what = f"Slope of the {noun} in {column}{', not counting its jumps' if steps else ''}"
    rows = partial(_slope_rows, state.model, sample, table, weight, column)
    return _averaged(state, rows, over, at, f"slope in {column}", what)


def predict(state: FitState, data: Any) -> pd.Series:
    means, sample = require_means(state.model), state.sample
    table = sample.frame if data is None else read_table(data)
    known, predicted = sample.is_known(table), np.full(len(table), np.nan)
    rows = Covariates(*sample.inputs(table.take(known)))
    predicted[known] = means.each_row(state.mle.coefficients, rows)
    values = pd.Series(predicted, table.labels, name=sample.outcome_name)
    if data is None or len(data) == len(table):
        return values
    # A wholly empty row keeps its place.
    labels = data.index if isinstance(data, pd.DataFrame) else pd.RangeIndex(len(data))
    return values.reindex(labels) if labels.is_unique else values
