"""Named columns, which are read and checked only when used."""

from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, Literal, get_args

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from jaxsel.errors import DataError, check_choice, examples, suggestion
from jaxsel.frames.column import EXACT_IN_FLOAT, Column, read_column
from jaxsel.frames.text import check_not_missing, check_spelling, missing_markers

# A column, or how to get it. Partials rather than closures, so that a Table can be pickled.
Source = Column | Callable[[], Column]
WeightType = Literal["frequency", "sampling"]

WHOLE_NUMBER = 1e-12  # Relative. Counts that were computed, as 0.1 * 30, are off by rounding.


class Table:
    """Named columns of one length. Its methods return new tables and fresh arrays."""

    def __init__(
        self,
        sources: Mapping[str, Source],
        labels: pd.Index,
        argument: str,
        unobserved: np.ndarray | None = None,
    ) -> None:
        self._sources = dict(sources)
        self._unobserved = unobserved  # In long data, marks the visits absent or without outcome.
        self.labels = labels
        self.argument = argument

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def columns(self) -> list[str]:
        return list(self._sources)

    def column(self, name: Hashable, argument: str = "") -> Column:
        key = self.resolve(name, argument)
        source = self._sources[key]
        if not isinstance(source, Column):
            source = self._sources[key] = source()
        return source

    def resolve(self, name: Hashable, argument: str = "") -> str:
        """The name under which a column is held; `argument` is what asked for it."""
        if not isinstance(name, str | tuple) and np.ndim(np.asarray(name)) > 0:
            raise DataError(f"{argument} must be the name of a column, not its values.")
        if str(name) not in self._sources:
            named = f", named in {argument}" if argument else ""
            raise DataError(f"{self.argument} has no column {name!r}{named}. {self._where(name)}")
        return str(name)

    def _where(self, name: Hashable) -> str:
        """What may have become of a column that is not there."""
        if name is not None and name in self.labels.names:
            return "It is in the index: make it a column, with .reset_index()."
        for separator in ";\t|,":
            if any(str(name) in column.split(separator) for column in self.columns):
                return f"The columns were not split: read the file with sep={separator!r}."
        if 2 * sum(column.startswith("Unnamed: ") for column in self.columns) > len(self.columns):
            return "Most have no name. If a title is above their headings, read it with skiprows=."
        return suggestion(name, self.columns)

    def describe_rows(self, mask: np.ndarray) -> str:
        """For messages: how many rows are marked, and which."""
        rows = np.flatnonzero(mask)
        return f"{len(rows)} of {len(self)} rows (at {examples(self.labels[rows[:5]])})"

    def has_values(self, names: Iterable[Hashable]) -> np.ndarray:
        """The rows in which none of these columns is missing."""
        present = np.ones(len(self), bool)
        for name in names:
            present &= ~self.column(name).missing
        return present

    def complete(self, name: Hashable, argument: str) -> Column:
        """A column in which every value is present and finite."""
        column = self.column(name, argument)
        if column.is_numeric and np.isfinite(column.values).all():
            return column
        if (missing := column.missing).any():
            raise DataError(self._describe_missing(missing, f"Column {name!r}", argument))
        if column.is_numeric:
            self.check_not_infinite(column.values, f"Column {name!r}, used in {argument},")
        return column

    def _describe_missing(self, missing: np.ndarray, what: str, argument: str) -> str:
        unobserved = self._unobserved
        if unobserved is not None and unobserved[missing].all():
            return (
                f"{what} is needed in {argument} at visits that are absent from the data or have "
                f"no outcome, but is unknown at {missing.sum()} of them "
                f"({examples(self.labels[missing][:5])}). It can be filled in only if it is "
                "constant within each subject, or within each visit. Add rows that give it at "
                "those visits, or use its first value."
            )
        rows = self.describe_rows(missing)
        if unobserved is not None:
            rows = f"{self.take(~unobserved).describe_rows(missing[~unobserved])} with an outcome"
        return (
            f"{what}, used in {argument}, is missing in {rows}. Fill in those values, or remove "
            "the rows."
        )

    def check_not_infinite(self, values: np.ndarray, what: str) -> None:
        if (infinite := np.isinf(values)).any():
            raise DataError(
                f"{what} is infinite in {self.describe_rows(infinite)}. Look for a division by "
                "zero or a log of zero where it was computed."
            )

    def take(self, rows: ArrayLike) -> "Table":
        """The rows picked by a mask, or by positions."""
        rows = np.asarray(rows)
        if rows.dtype == bool and len(rows) == len(self) and rows.all():
            return self
        rows = np.arange(len(self))[rows if rows.size else slice(0)]
        sources = {name: partial(_take, self, name, rows) for name in self._sources}
        unobserved = None if self._unobserved is None else self._unobserved[rows]
        return Table(sources, self.labels[rows], self.argument, unobserved)

    def assign(
        self, values: Mapping[Any, Any], argument: str = "at", known: "Table | None" = None
    ) -> "Table":
        """Set columns of this table or of `known`, each to one value or to one value per row."""
        _check_mapping(values, argument)
        sources: dict[str, Source] = {n: partial(self.column, n) for n in self._sources}
        for name, value in values.items():
            sources[(known or self).resolve(name, argument)] = _given_column(name, value, len(self))
        return Table(sources, self.labels, self.argument, self._unobserved)

    def numbers(self, column: Hashable, argument: str, allow_missing: bool = False) -> np.ndarray:
        what = f"Column {column!r}, used in {argument},"
        values = self.column(column, argument).floats(what)
        self.check_not_infinite(values, what)
        if not allow_missing:
            self.complete(column, argument)
        return values.copy()

    def weights(self, column: Hashable | None, weight_type: WeightType = "frequency") -> np.ndarray:
        check_choice("weight_type", weight_type, get_args(WeightType))
        if column is None:
            return np.ones(len(self))
        weights = self.numbers(column, "weights")
        if (negative := weights < 0).any():
            raise DataError(
                f"The weights in column {column!r} are negative in {self.describe_rows(negative)}"
                f": {examples(weights[negative])}. A weight must be zero or more."
            )
        if weight_type == "frequency":
            whole = np.rint(weights)
            if (fraction := np.abs(weights - whole) > WHOLE_NUMBER * whole).any():
                raise DataError(
                    f"The weights in column {column!r} count repeated rows, but some are "
                    f"fractions: {examples(weights[fraction])}. For survey or inverse-probability "
                    'weights, pass weight_type="sampling".'
                )
            weights = whole
        if not weights.any():
            raise DataError(f"The weights in column {column!r} are all zero: no row is left.")
        return weights

    def factor(
        self, column: Hashable, argument: str, *, already_checked: bool = False
    ) -> tuple[np.ndarray, list[Any]]:
        """Codes, and the levels that occur: in Categorical order, or else sorted.

        With `already_checked`, as for a column that a formula has accepted, "NA" may be a level.
        """
        codes, levels = self.complete(column, argument).factorize()
        if not already_checked:
            what = f"Column {column!r}, used in {argument},"
            check_not_missing(missing_markers(levels), what, in_formula=False)
            check_spelling(levels, what)
        whole = [int(v) if isinstance(v, float) and v.is_integer() else v for v in levels]
        return codes.copy(), whole

    def arrays(self) -> dict[str, np.ndarray]:
        """Every column that is safe to read as numbers, with text as codes in level order.

        Codes with a missing value become floats, to hold the NaN. See `unreadable` for the rest.
        """
        arrays = {}
        unreadable = self.unreadable()
        for name in self._sources:
            if name in unreadable:
                continue
            column = self.column(name)
            values = column.values if column.is_numeric else column.factorize()[0]
            if (missing := column.missing).any():
                arrays[name] = np.where(missing, np.nan, values)
            else:
                is_float = column.kind in ("float", "boolean")
                arrays[name] = values.astype(np.float64 if is_float else np.int64)
        return arrays

    def unreadable(self) -> dict[str, str]:
        """For each column that `arrays` leaves out, a message with the cause and the fix."""
        messages = {}
        for name in self._sources:
            try:
                column = self.column(name)
                if not column.is_numeric:
                    column.check_safe_as_codes(f"Column {name!r}")
            except DataError as error:
                messages[name] = str(error)
        return messages


def pattern_table(values: Mapping[Any, Any], argument: str) -> Table:
    """One row, from a mapping of columns to values."""
    _check_mapping(values, argument)
    sources = {str(name): _given_column(name, value, 1) for name, value in values.items()}
    return Table(sources, pd.RangeIndex(1), argument)


def _check_mapping(values: object, argument: str) -> None:
    if not isinstance(values, Mapping | pd.Series):
        raise DataError(
            f"{argument} must be a dict from column names to values, not {type(values).__name__}."
        )


def _given_column(name: Hashable, value: Any, rows: int) -> Column:
    if isinstance(value, Column):
        return value
    if np.ndim(value) == 0:
        single = value.item() if isinstance(value, np.ndarray) else value
        # A small number needs none of the work that other objects do.
        is_plain = isinstance(single, int | float) and abs(single) < EXACT_IN_FLOAT
        one = read_column(np.array([single]) if is_plain else np.fromiter([single], dtype=object))
        column = replace(one, values=one.values.repeat(rows))
    elif np.shape(value) == (rows,):
        column = read_column(
            pd.Series(value if hasattr(value, "dtype") else list(value), copy=True)
        )
    else:
        allowed = f"one value, or to {rows}" if rows > 1 else "one value"
        raise DataError(
            f"Column {name!r} must be set to {allowed}, but was given shape {np.shape(value)}."
        )
    if column.missing.any():
        raise DataError(f"Column {name!r} cannot be set to a missing value.")
    return column


def _take(table: Table, name: str, rows: np.ndarray) -> Column:
    return table.column(name).take(rows)
