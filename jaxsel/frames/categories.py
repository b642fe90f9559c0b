"""An ordinal outcome: its categories in their order, which score 0, 1, and so on."""

from typing import Any, NamedTuple

import numpy as np

from jaxsel.errors import DataError, examples
from jaxsel.frames.column import Column
from jaxsel.frames.formulas.formula import Formula
from jaxsel.frames.outcome import read_outcome
from jaxsel.frames.table import Table
from jaxsel.frames.text import check_outcome_known

# Each has a parameter in every row's derivatives. With more, the outcome is as good as continuous.
MOST_CATEGORIES = 30
# Steps between numeric codes that agree to this share are equal but for rounding.
_ROUNDING = 1e-9


class Categories(NamedTuple):
    """`scores` are by row, and NaN where missing. `labels` may include some that no row has."""

    scores: np.ndarray
    labels: list[Any]

    @property
    def unused(self) -> list[Any]:
        used = set(np.unique(self.scores).tolist())
        return [label for score, label in enumerate(self.labels) if score not in used]


def _check_count(count: int, what: str) -> None:
    if count > MOST_CATEGORIES:
        raise DataError(
            f"{what} has {count:,} categories, over the limit of {MOST_CATEGORIES} for "
            'family="ordinal". Merge some, as with pandas.cut, or use a continuous family.'
        )


def _from_numbers(values: np.ndarray, what: str) -> Categories:
    """Codes lie at equal steps, and one that is skipped is a category that no row has."""
    if np.isinf(values).any():
        raise DataError(f"{what} has infinite values. Correct them or set them to missing.")
    used = np.unique(values[~np.isnan(values)])
    _check_count(len(used), what)
    if len(used) < 2:
        return Categories(values * 0, used.tolist())
    step = np.diff(used).min()
    steps = np.diff(used) / step
    count = round(steps.sum()) + 1
    # After a longer gap, a code such as 9 or 99 is more likely to mean "missing".
    if not np.isclose(steps[:, None], [1, 2], rtol=_ROUNDING).any(1).all():
        shown = examples((f"{each:g}" for each in used), MOST_CATEGORIES).replace("'", "")
        raise DataError(
            f"{what} has the codes {shown}, whose steps are uneven, so their scores are not clear. "
            "Set any code that means missing to NaN, or list the categories with "
            "pandas.Categorical(values, categories=[...], ordered=True)."
        )
    _check_count(count, what)
    codes = (used[0] + step * np.arange(count)).tolist()
    labels = [int(code) if code % 1 == 0 else float(f"{code:.12g}") for code in codes]
    return Categories(((values - used[0]) / step).round(), labels)


def _from_labels(column: Column, what: str) -> Categories:
    levels = column.checked_levels(what)
    if not column.is_ordered:
        raise DataError(
            f"{what} holds {examples(levels)} with no stated order. List its categories from "
            "lowest to highest, with pandas.Categorical(values, categories=[...], ordered=True) or "
            "polars.Enum([...])."
        )
    check_outcome_known(levels, what, ())
    _check_count(len(column.levels), what)
    return Categories(np.where(column.missing, np.nan, column.values), column.levels)


def read_categories(formula: Formula, table: Table, only: np.ndarray | None = None) -> Categories:
    """As `read_outcome`, for an ordered column or numeric codes."""
    what, expression = f"The outcome {formula.left!r}", formula.outcome
    if expression is not None and expression.code is None:
        column = table.column(expression.text, formula.argument)
        if only is not None:
            column = column.take_or_missing(np.where(only, np.arange(len(table)), -1))
        is_text = not column.is_numeric and any(isinstance(v, str) for v in column.used_levels)
        if column.is_ordered or is_text:
            return _from_labels(column, what)
    return _from_numbers(read_outcome(formula, table, only), what)
