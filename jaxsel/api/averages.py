"""Contrasts of means that are averaged over the rows of a frame."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from jaxsel.api.fitted import Fitted, Target
from jaxsel.api.study import Population
from jaxsel.errors import DataError, check_choice
from jaxsel.frames import Table, pattern_table, read_table
from jaxsel.inference.estimand import SCALES, Estimand, of_means
from jaxsel.models.means import Means
from jaxsel.models.parameters import REAL, UNIT
from jaxsel.numerics.jets import Array


def _means(fitted: Fitted) -> Means:
    if fitted.model.means is None:
        raise DataError(
            "This model has no mean to compare. Use .contrast() with a function of the parameters."
        )
    return fitted.model.means


def _settings(at: Any, argument: str = "at") -> dict[Any, Any]:
    if at is not None and not isinstance(at, Mapping | pd.Series):
        raise DataError(f"{argument} must be a dict from column names to values, not {at!r:.60}.")
    return {} if at is None else dict(at)


def _check_moves_mean(fitted: Fitted, column: str, at: Mapping[Any, Any]) -> None:
    study = fitted.study
    name = study.frame.resolve(column, "column")
    if name not in {study.offset, *study.columns} and not any(
        name in d.variables for d in study.designs
    ):
        raise DataError(
            f"{column!r} is not in the outcome's formula, so the mean does not depend on it."
        )
    if column in at:
        raise DataError(f"{column!r} is the column being compared, so it cannot also be in at.")


def _estimand(fitted: Fitted, sides: list[Population], scale: str) -> Estimand:
    """Each side's weights are its rows' shares."""
    check_choice("scale", scale, SCALES)
    size, averages = len(fitted.model.chart.origin), []
    for table, shares in sides:
        matrices, columns = fitted.study.inputs(table)
        averages.append(_means(fitted).average(matrices, columns | {"weight": shares}, size))
    return of_means(fitted.model, tuple(averages), scale)


def _each_row(fitted: Fitted, table: Table, point: Array) -> Array:
    return _means(fitted).each_row(
        fitted.model.chart.coefficients(point), *fitted.study.inputs(table)
    )


def _slopes_in_means(means: Array, scale: str, is_log: bool) -> Array:
    """The gradient of the contrast, on its working scale, in its one or two means."""
    signs = np.array([-1.0, 1.0])[-len(means) :]
    if scale == "difference":
        return signs
    if scale == "odds_ratio":
        return signs / (means * (1 - means))
    return signs / means * (1.0 if is_log else means[1] / means[0])


def _covariate_influence(
    fitted: Fitted, sides: list[Population], per: Array, scale: str, is_log: bool, point: Array
) -> Array:
    weight = sides[0].weight
    rows = np.array([_each_row(fitted, side.table, point) / per for side in sides])
    means = np.array([weight @ row / weight.sum() for row in rows])
    slopes = _slopes_in_means(means, scale, is_log)
    return slopes @ (rows - means[:, None]) / weight.sum()


def _standardised(
    fitted: Fitted,
    sides: list[Population],
    scale: str,
    over: Any,
    label: str,
    what: str,
    per: Array = 1.0,
    **more: Any,
) -> Target:
    """The means over `sides`, each row divided by `per`, compared on `scale`."""
    study, total = fitted.study, sides[0].weight.sum()
    estimand = _estimand(
        fitted, [Population(table, weight / total / per) for table, weight in sides], scale
    )

    settings = dict(more["at"])
    if study.schedule and more.get("column") != study.schedule.visit:
        settings.setdefault(study.schedule.visit, study.schedule.levels[-1])
    subjects = len(sides[0].weight) if study.is_sampled else round(total)
    whom = f"the {subjects:,} subjects given" if over is not None else f"all {subjects:,} subjects"
    whom += ", with or without an outcome" * bool(over is None and np.isnan(study.y).any())
    whom += ", by their sampling weights" * study.is_sampled
    where = f", at {_pattern(settings)}" * bool(settings)
    influence = partial(_covariate_influence, fitted, sides, per, scale, estimand.is_log)
    return Target(
        estimand,
        label + where,
        f"{what}{where}, averaged over {whom}.",
        covariate_influence=influence if over is None else None,
        **more,
    )


def _pattern(values: Mapping[Any, Any]) -> str:
    return ", ".join(f"{name} = {value}" for name, value in values.items())


def _noun(fitted: Fitted) -> str:
    return f"{'risk of' if _means(fitted).range == UNIT else 'mean'} {fitted.study.outcome}"


def _comparison(fitted: Fitted, scale: str) -> str:
    check_choice("scale", scale, SCALES)
    words = {"difference": "Difference in", "ratio": "Ratio of", "odds_ratio": "Odds ratio for the"}
    return f"{words[scale]} {_noun(fitted)}"


def compare(fitted: Fitted, column: str, a: Any, b: Any, scale: str, at: Any, over: Any) -> Target:
    what, at = f"{_comparison(fitted, scale)}, with {column} set to {b} against {a}", _settings(at)
    _check_moves_mean(fitted, column, at)
    if np.ndim(a) == np.ndim(b) == 0 and a == b:
        raise DataError(f"{column!r} is compared at the same value twice: {a!r}.")
    sides = [fitted.study.population(over, at | {column: value}) for value in (a, b)]
    label = f"{column}: {b} vs {a}" + f" ({scale.replace('_', ' ')})" * (scale != "difference")
    return _standardised(fitted, sides, scale, over, label, what, column=column, at=at)


def mean(fitted: Fitted, at: Any, over: Any) -> Target:
    noun, at = _noun(fitted), _settings(at)
    return _standardised(
        fitted, [fitted.study.population(over, at)], "difference", over, noun, f"The {noun}", at=at
    )


def compare_at(fitted: Fitted, a: Any, b: Any, scale: str) -> Target:
    what, study, sides = _comparison(fitted, scale), fitted.study, []
    for argument, given in (("a", a), ("b", b)):
        pattern = _settings(given, argument)
        for name in pattern:
            study.frame.resolve(name, argument)
        if study.schedule:
            pattern[study.schedule.visit] = study.schedule.levels[study.schedule.position(pattern)]
        if (
            study.offset
            and scale == "ratio"
            and _means(fitted).offset_cancels
            and study.offset not in {**a, **b}
        ):
            pattern[study.offset] = 0.0
        sides.append(Population(pattern_table(pattern, argument), np.ones(1)))
    label = f"({_pattern(b)}) vs ({_pattern(a)})"
    description = f"{what}, for a subject with {_pattern(b)} against one with {_pattern(a)}."
    return Target(_estimand(fitted, sides, scale), label, description, at=dict(b))


def marginal_effect(fitted: Fitted, column: str, at: Any, over: Any) -> Target:
    noun, study, at = _noun(fitted), fitted.study, _settings(at)
    _check_moves_mean(fitted, column, at)
    is_numeric = study.frame.column(column).is_numeric
    levels = (
        np.unique(study.frame.numbers(column, "column"))
        if is_numeric
        else study.frame.factor(column, "column")[1]
    )
    if len(levels) == 2 and not (is_numeric and levels[1] - levels[0] != 1):
        low, high = study.frame.factor(column, "column")[1]
        return compare(fitted, column, low, high, "difference", at, over)
    if not is_numeric:
        raise DataError(
            f"{column!r} has {len(levels)} levels and no slope. Use .compare() on two of them."
        )
    table, weight = study.population(over, at)
    values, step = (
        table.numbers(column, "column"),
        1e-5 * np.subtract(*np.quantile(levels, [0.75, 0.25])),
    )
    # A central difference that stays within the data, since splines stop at their end knots.
    ends = (
        np.maximum(values - step, np.minimum(values, levels[0])),
        np.minimum(values + step, np.maximum(values, levels[-1])),
    )
    sides = [Population(table.assign({column: end}), weight) for end in ends]
    target = _standardised(
        fitted,
        sides,
        "difference",
        over,
        f"slope in {column}",
        f"Slope of the {noun} in {column}",
        per=ends[1] - ends[0],
        at=at,
    )
    return replace(target, estimand=replace(target.estimand, range=REAL))


def predict(fitted: Fitted, data: Any) -> pd.Series:
    _means(fitted)
    table = fitted.study.frame if data is None else read_table(data)
    values = pd.Series(
        _each_row(fitted, table, fitted.estimate.point), table.labels, name=fitted.study.outcome
    )
    if data is None or len(data) == len(table):
        return values
    # A wholly empty row keeps its place.
    labels = data.index if isinstance(data, pd.DataFrame) else pd.RangeIndex(len(data))
    return values.reindex(labels) if labels.is_unique else values
