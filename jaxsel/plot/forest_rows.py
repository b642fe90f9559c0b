"""From what a forest plot is given to its rows."""

import warnings
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from jaxsel.api.contrasts.arithmetic import BaseContrast
from jaxsel.api.interval import Interval
from jaxsel.api.many.table import ContrastTable
from jaxsel.api.report import SMALLEST_P
from jaxsel.errors import DataError, FitWarning

Result: TypeAlias = Interval | BaseContrast | ContrastTable

# Those that a joint test shares with Wald limits.
_TEST_OPTIONS = ("cov", "cluster", "covariates", "df")


class Estimate(NamedTuple):
    """`quantity` names what is estimated. `counts` are by the heading of their column."""

    estimate: float
    pieces: Sequence[tuple[float, float]]
    null: float
    level: float
    flags: set[str]
    quantity: str
    counts: dict[str, str]


class Row(NamedTuple):
    """One without an estimate heads the subgroups below it, and has their `interaction` test."""

    name: str
    estimate: Estimate | None = None
    interaction: str = ""


def quantity_of(table: ContrastTable) -> str:
    """What all the rows of a table estimate."""
    if not (measure := table.measure):
        return "Estimate"
    if table.column is None:
        return measure[0].upper() + measure[1:]
    if not table.is_ratio:
        return f"Difference in {measure}"
    return f"{'Odds ratio' if 'odds ratio' in table.labels[0] else 'Ratio'} of {measure}"


def interval_words(level: str, options: Mapping[str, Any]) -> str:
    return f"{level} simultaneous interval" if options.get("simultaneous") else f"{level} interval"


def counts_of(table: ContrastTable) -> pd.DataFrame | None:
    """None if its contrasts are not of groups of subjects."""
    try:
        return table.counts()
    except DataError:
        return None


def _interval(result: Any, method: str, options: Mapping[str, Any]) -> Interval:
    if isinstance(result, BaseContrast):
        return result._by_method(method, **options)
    if not isinstance(result, Interval):
        raise DataError("This plot needs a list or dict of intervals or contrasts.")
    return result


def _line_names(intervals: list[Interval]) -> list[str]:
    """Name each line by what sets it apart: its contrast, its method, or both."""
    labels, methods = [each.label for each in intervals], [each._variant for each in intervals]
    if len(set(labels)) == 1:
        return methods
    if len(set(methods)) == 1:
        return labels
    return list(map(", ".join, zip(labels, methods, strict=True)))


def _named(column: str, level: Any) -> str:
    """A number alone would not say what it is a level of."""
    return level if isinstance(level, str) else f"{column} {level}"


def _count_cells(table: ContrastTable) -> list[dict[str, str]]:
    if (counts := counts_of(table)) is None:
        return [{}] * len(table)
    sides = {"": ""}
    if table.column is not None:
        levels, references = (table.settings[name].unique() for name in (table.column, "reference"))
        sides = {
            "": f"{_named(table.column, levels[0])}\n" if len(levels) == 1 else "Compared\n",
            "reference_": f"{_named(table.column, references[0])}\n"
            if len(references) == 1
            else "Reference\n",
        }
    cells: list[dict[str, str]] = [{} for _ in range(len(table))]
    for prefix, arm in sides.items():
        pairs = zip(counts[f"{prefix}events"], counts[f"{prefix}observed"], strict=True)
        for own, (events, observed) in zip(cells, pairs, strict=True):
            if np.isnan(events):
                own[f"{arm}observed"] = f"{observed:,.0f}"
            else:
                own[f"{arm}events / n"] = f"{events:,.0f} / {observed:,.0f}"
    return cells


def _interaction(table: Any, options: Mapping[str, Any]) -> str:
    if table.column is None:
        return ""
    shared = {name: options[name] for name in _TEST_OPTIONS if name in options}
    try:
        # The test warns if the formula has no such term, and its p-value would then mislead.
        with warnings.catch_warnings(action="error", category=FitWarning):
            p_value = table.test(equal=table.by, **shared).p_value
    except (DataError, FitWarning):
        return "not tested"
    return f"<{SMALLEST_P}" if p_value < SMALLEST_P else f"{p_value:#.2g}"


def _table_rows(
    table: ContrastTable, name: str | None, method: str, options: Mapping[str, Any]
) -> list[Row]:
    limits, settings, by = table._by_method(method, **options), table.settings, table.by
    parts, quantity = [settings[column].map(str) for column in by], quantity_of(table)
    if table.column is not None:
        compared = settings[table.column].map(partial(_named, table.column))
        pairs = compared + " vs " + settings["reference"].map(str)
        quantity += f", {pairs[0]}" if pairs.nunique() == 1 else ""
        parts += [pairs] if pairs.nunique() > 1 else []
    names = [", ".join(each) for each in zip(*parts, strict=True)]
    if not parts:
        names = table.labels if table.column is None else ["Overall"]
    rows = []
    for own, line, counts in zip(
        names, limits.to_dict("records"), _count_cells(table), strict=True
    ):
        pieces, flags = [(line["lower"], line["upper"])], set(line["flags"].split(", ")) - {""}
        facts = line["null"], limits.attrs["level"], flags, quantity, counts
        rows.append(Row(own, Estimate(line["estimate"], pieces, *facts)))
    if len(rows) == 1:
        return rows if name is None else [rows[0]._replace(name=name)]
    if name is None and not by:
        return rows
    heading = ", ".join(by) if name is None else name
    return [Row(heading, None, _interaction(table, options) if by else ""), *rows]


def forest_rows(
    results: Sequence[Result], names: Sequence[Any] | None, method: str, options: Mapping[str, Any]
) -> list[Row]:
    if not results:
        raise DataError("This plot needs a list or dict of intervals or contrasts.")
    if (options or method != "wald") and all(isinstance(each, Interval) for each in results):
        raise DataError("The intervals are already computed, so no option can apply to them.")
    single = {
        k: _interval(each, method, options)
        for k, each in enumerate(results)
        if not isinstance(each, ContrastTable)
    }
    own_names = dict(zip(single, _line_names(list(single.values())), strict=True))
    if len(single) < len(results):
        own_names = {k: each.label for k, each in single.items()}
    rows = []
    for k, result in enumerate(results):
        name = own_names.get(k) if names is None else str(names[k])
        if isinstance(result, ContrastTable):
            rows += _table_rows(result, name, method, options)
            continue
        each = single[k]
        facts = each.null, each.level, set(each.flags), each.label
        rows.append(Row(str(name), Estimate(each.estimate, each._pieces, *facts, {})))
    return rows
