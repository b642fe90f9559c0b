"""The left side of a formula: the one place where a value may be missing."""

import numpy as np

from jaxsel.errors import DataError, examples, warn
from jaxsel.frames.column import read_column
from jaxsel.frames.formulas.formula import Formula
from jaxsel.frames.table import Table
from jaxsel.frames.text import check_outcome_known

# What SPSS, surveys and data entry put for a missing number: -9, 77, 88, 99, 999 and the like.
_MISSING_CODES = [sign * int(d * n) for sign in (1, -1) for d in "789" for n in range(2, 8)] + [-9]


def outcome_columns(formula: Formula) -> frozenset[str]:
    return frozenset(formula.outcome.variables() if formula.outcome else ())


def count_recorded(formula: Formula, table: Table, mask: np.ndarray) -> int:
    """How many rows in `mask` hold a value in every column of the outcome."""
    return int(np.count_nonzero(_recorded(formula, table) & mask))


def read_outcome(formula: Formula, table: Table, only: np.ndarray | None = None) -> np.ndarray:
    """The outcome, with NaN where it is missing and in rows outside the mask `only`."""
    expression = formula.outcome
    if expression is None or not outcome_columns(formula):
        raise DataError(f"{formula.argument}={formula.text!r} needs an outcome column on the left.")
    recorded = _recorded(formula, table)
    if only is not None:
        recorded &= np.asarray(only, dtype=bool)
    if not recorded.any():
        return np.full(len(table), np.nan)
    # Only recorded rows are evaluated, or I(y > 0) would turn a missing y into a 0.
    rows = table.take(recorded)
    what = f"The outcome {expression.text!r}"
    columns = {name: rows.complete(name, "the outcome") for name in expression.variables()}
    for name, column in columns.items():
        if column.is_numeric:
            _warn_of_missing_codes(column.values, name)
    if expression.code is None:
        return _in_rows(columns[expression.text].floats_or_answers(what), recorded)
    for name, column in columns.items():
        if not column.is_numeric:  # In I(y == "yes"), a "Yes" or a "." must not pass as "no".
            levels = column.checked_levels(f"Column {name!r}", expression.strings)
            check_outcome_known(levels, f"Column {name!r}", expression.strings)
    result = np.asarray(expression.evaluate(columns, {}))
    if result.shape != (len(rows),):
        raise DataError(f"{what} must give one number for each row.")
    values = read_column(result).floats(what)
    if (undefined := ~np.isfinite(values)).any():
        inputs = "; ".join(
            f"{name!r} is {examples(column.take(undefined).used_levels)}"
            for name, column in columns.items()
        )
        raise DataError(
            f"{what} is not finite in {rows.describe_rows(undefined)}, where {inputs}. Those "
            "values were recorded, so they cannot count as missing. Correct them, or use another "
            "transform."
        )
    return _in_rows(values, recorded)


def _warn_of_missing_codes(values: np.ndarray, name: str) -> None:
    """Such a code recurs, and is further from the other values than they are from each other."""
    for end in (values.min(), values.max()):
        if end not in _MISSING_CODES or (count := np.count_nonzero(values == end)) < 2:
            continue
        others = values[~np.isin(values, _MISSING_CODES)]
        if len(others) and np.abs(others - end).min() > np.ptp(others) > 0:
            warn(
                f"{name!r} is {end:.0f} in {count:,} rows, far from its other values, which run "
                f"from {others.min():g} to {others.max():g}. It is analysed as a number. If it "
                "stands for a missing value, replace it with NaN."
            )


def _in_rows(values: np.ndarray, recorded: np.ndarray) -> np.ndarray:
    """A new array, with NaN in the other rows."""
    if len(values) == len(recorded):
        return values.copy()
    outcome = np.full(len(recorded), np.nan)
    outcome[recorded] = values
    return outcome


def _recorded(formula: Formula, table: Table) -> np.ndarray:
    if formula.outcome is not None:
        formula.outcome.check_dotted_names(table.columns)
    recorded = np.ones(len(table), dtype=bool)
    for name in sorted(outcome_columns(formula)):
        recorded &= ~table.column(name, formula.argument).missing
    return recorded
