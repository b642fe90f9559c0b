"""Contrasts of means that are averaged over the rows of a frame."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from jaxsel.api.arguments import by_column
from jaxsel.api.fits.average_words import Words, comparison, comparison_words, labelled, pattern
from jaxsel.api.fits.measures import Quantity
from jaxsel.api.state import FitState, LabelledEstimand
from jaxsel.errors import DataError, warn
from jaxsel.frames import Table, pattern_table, read_table
from jaxsel.inference.estimands.estimand import (
    ContrastScale,
    Estimand,
    Standardisation,
    standardised,
)
from jaxsel.inference.estimands.slopes import slope_standardisation
from jaxsel.models.means import MEAN, Covariates, Means
from jaxsel.models.parameters import UNIT


def check_moves(quantity: Quantity, column: str, at: Mapping[Any, Any]) -> None:
    sample, designs = quantity.sample, quantity.means.designs or ("outcome",)
    if (name := sample.frame.resolve(column, "column")) not in sample.mean_columns:
        formulas = " or the ".join(f"{d}'s" for d in ("outcome", "response") if d in designs)
        noun = "mean" if quantity.measure == MEAN else quantity.noun
        response, advice = sample.measure_designs.get("response"), ""
        if response is not None and name in response.variables:
            advice = ' It does move of="observed_mean" and of="response_rate".'
        raise DataError(
            f"{column!r} is not in the {formulas} formula, so the {noun} does not depend on it."
            + advice
        )
    if column in at:
        raise DataError(f"{column!r} is the column being compared, so it cannot also be in at.")


def standardisation(
    quantity: Quantity, tables: Sequence[Table], weight: np.ndarray, scale: ContrastScale
) -> Standardisation:
    sides = tuple(Covariates(*quantity.sample.inputs(table)) for table in tables)
    return Standardisation(quantity.means, sides, weight, scale)


def _each_row(state: FitState, quantity: Quantity, table: Table) -> np.ndarray:
    rows = Covariates(*quantity.sample.inputs(table))
    return quantity.means.each_row(state.mle.coefficients, rows)


def check_defined(state: FitState, estimand: Estimand, means: Means) -> None:
    reason, point = means.if_undefined, state.mle.point[None]
    if reason and not np.isfinite(estimand.derivatives(state.model.space, point).value):
        raise DataError(f"This measure is NaN or infinite at the estimate. {reason}")


def _estimand(state: FitState, over: Standardisation) -> Estimand:
    estimand = standardised(state.model, over)
    check_defined(state, estimand, over.means)
    if over.means.caveat:
        warn(over.means.caveat)
    return estimand


def _averaged(
    state: FitState,
    quantity: Quantity,
    rows: partial[Standardisation],
    over: Any,
    at: Mapping[Any, Any],
    words: Words,
) -> LabelledEstimand:
    built, table = rows(), None if over is None else read_table(over, "over")
    own_rows = rows if over is None else None
    return labelled(quantity, _estimand(state, built), built.weight, table, at, words, own_rows)


def for_scale(
    state: FitState, quantity: Quantity, tables: Sequence[Table], scale: ContrastScale
) -> Quantity:
    """To ask for the odds ratio of a function is to say that it is a risk."""
    if scale != "odds_ratio" or quantity.is_risk:
        return quantity
    values = np.array([_each_row(state, quantity, table) for table in tables])
    if values.min() < 0 or values.max() > 1:
        raise DataError(
            f'scale="odds_ratio" compares risks, but {quantity.label} runs from '
            f"{values.min():.4g} to {values.max():.4g}."
        )
    return replace(quantity, means=replace(quantity.means, bounds=UNIT))


def compare(
    state: FitState,
    quantity: Quantity,
    column: str,
    a: Any,
    b: Any,
    scale: ContrastScale,
    at: Any,
    over: Any,
) -> LabelledEstimand:
    label, what = comparison_words(quantity, comparison(quantity, scale), column, a, b, scale)
    sample, at = quantity.sample, by_column(at)
    check_moves(quantity, column, at)
    if np.ndim(a) == np.ndim(b) == 0 and a == b:
        raise DataError(f"{column!r} is compared at the same value twice: {a!r}.")
    # Both sides are at one visit, unless it is visits that are compared.
    shared = at if sample.names_visit(column) else sample.with_visit(at)
    sides = [sample.population(over, shared | {column: value}) for value in (a, b)]
    tables = [side.table for side in sides]
    quantity = for_scale(state, quantity, tables, scale)
    rows = partial(standardisation, quantity, tables, sides[0].weight, scale)
    return _averaged(state, quantity, rows, over, at, Words(label, what, column, (a, b)))


def mean(state: FitState, quantity: Quantity, at: Any, over: Any) -> LabelledEstimand:
    sample, at = quantity.sample, by_column(at)
    table, weight = sample.population(over, at)
    rows = partial(standardisation, quantity, [table], weight, "difference")
    return _averaged(state, quantity, rows, over, at, Words(quantity.label, f"The {quantity.noun}"))


def compare_at(
    state: FitState, quantity: Quantity, a: Any, b: Any, scale: ContrastScale
) -> LabelledEstimand:
    what, sample, tables = comparison(quantity, scale), quantity.sample, []
    patterns = {"a": by_column(a, "a"), "b": by_column(b, "b")}
    offset_cancels = scale == "ratio" and quantity.means.offset_cancels
    needs_no_offset = offset_cancels and sample.offset not in {None, *patterns["a"], *patterns["b"]}
    for argument, values in patterns.items():
        for name in values:
            sample.frame.resolve(name, argument)
        if sample.visits:
            position = sample.visits.position(sample.with_visit(values))
            values[sample.visits.visit] = sample.visits.levels[position]
        if needs_no_offset:
            values[sample.offset] = 0.0
        tables.append(pattern_table(values, argument))
    quantity = for_scale(state, quantity, tables, scale)
    whom = f"a subject with {pattern(b)} against one with {pattern(a)}"
    return LabelledEstimand(
        estimand=_estimand(state, standardisation(quantity, tables, np.ones(1), scale)),
        label=quantity.labelled(f"({pattern(b)}) vs ({pattern(a)})"),
        description=f"{what}, for {whom}. {quantity.means.caveat}".strip(),
        at=sample.with_visit(dict(b)),
    )


def _slope_rows(
    quantity: Quantity, table: Table, weight: np.ndarray, column: str
) -> Standardisation:
    sample = quantity.sample
    name, ones = sample.frame.resolve(column, "column"), np.ones(len(table))
    slopes = Covariates(
        [design.slope_matrix(table, name) for design in sample.designs],
        ones * (name == sample.offset),
        np.outer([name == each for each in sample.columns], ones),
    )
    return slope_standardisation(quantity.means, Covariates(*sample.inputs(table)), slopes, weight)


def marginal_effect(
    state: FitState, quantity: Quantity, column: str, at: Any, over: Any
) -> LabelledEstimand:
    sample, at = quantity.sample, by_column(at)
    check_moves(quantity, column, {})
    frame = sample.frame.take(sample.is_known(sample.frame))
    is_numeric = frame.column(column).is_numeric
    levels: Any = (
        np.unique(frame.numbers(column, "column"))
        if is_numeric
        else frame.factor(column, "column", already_checked=True)[1]
    )
    if len(levels) == 2 and not (is_numeric and levels[1] - levels[0] != 1):
        low, high = frame.factor(column, "column", already_checked=True)[1]
        return compare(state, quantity, column, low, high, "difference", at, over)
    if not is_numeric:
        raise DataError(
            f"{column!r} has {len(levels)} levels and no slope. Use .compare() on two of them."
        )
    table, weight = sample.population(over, at)
    steps = any(design.has_steps(table, column) for design in sample.designs)
    what = f"Slope of the {quantity.noun} in {column}{', not counting its jumps' if steps else ''}"
    rows = partial(_slope_rows, quantity, table, weight, column)
    return _averaged(
        state, quantity, rows, over, at, Words(quantity.labelled(f"slope in {column}"), what)
    )


def predict(state: FitState, quantity: Quantity, data: Any) -> pd.Series:
    sample, reason = quantity.sample, quantity.means.if_undefined
    table = sample.frame if data is None else read_table(data)
    known, predicted = sample.is_known(table), np.full(len(table), np.nan)
    predicted[known] = _each_row(state, quantity, table.take(known))
    if reason and (undefined := known & ~np.isfinite(predicted)).any():
        rows = table.describe_rows(undefined)
        raise DataError(f"This measure is NaN or infinite in {rows}. {reason}")
    if quantity.means.caveat:
        warn(quantity.means.caveat)
    name = sample.outcome_name if quantity.measure == MEAN else quantity.label
    values = pd.Series(predicted, table.labels, name=name)
    if data is None or len(data) == len(table):
        return values
    # A wholly empty row keeps its place.
    labels = data.index if isinstance(data, pd.DataFrame) else pd.RangeIndex(len(data))
    return values.reindex(labels) if labels.is_unique else values
