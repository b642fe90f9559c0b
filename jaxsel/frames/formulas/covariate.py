"""One factor on the right of a formula: what it learns from the fitted rows, and its columns."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxsel.errors import DataError, examples, suggestion
from jaxsel.frames.column import Column, Kind, read_column
from jaxsel.frames.formulas.expression import Expression, Marked
from jaxsel.frames.formulas.formulaic_compat import Evaluated, Field, State, contrast_matrix, unwrap
from jaxsel.frames.formulas.slope import Derivative, differentiate
from jaxsel.frames.table import Table
from jaxsel.frames.text import check_not_numbers

MOST_REPEATED_ROWS = 2**23  # 64 MiB a column, when frequency weights are spelt out as rows.
SAME_VALUE = 1e-9  # Relative. Far above rounding, and far below any effect of other rows.
SUMS_TO_ONE = 1e-8  # Rounding, magnified by knots whose spacings differ by many powers of ten.


class Probe(NamedTuple):
    """A fitted row on its own, and the value that it had among the others."""

    row: Table
    fitted: np.ndarray


@dataclass(frozen=True)
class Coding:
    """Named columns of a factor: rows of a numeric value, or a table with an entry per level."""

    names: list[str]
    rows: list[int] | None = None
    by_level: np.ndarray | None = None

    def apply(self, value: np.ndarray) -> list[np.ndarray]:
        if self.by_level is None:
            return [value[row] for row in self.rows or ()]
        return [entries[value] for entries in self.by_level]


class Covariate:
    """A factor's value is level codes if it has `levels`, or else floats as (columns, rows)."""

    def __init__(self, expression: Expression, argument: str) -> None:
        self.expression = expression
        self.argument = argument
        self.variables: list[str] = []
        self.levels: list[Any] | None = None
        self.spans_intercept = False
        self._state: State = {}
        self._input_levels: dict[str, list[Any]] = {}
        self._input_kinds: dict[str, Kind] = {}
        self._contrasts: object = None
        self._fields: list[Field] | None = None
        self._dropped_field: Field | None = None
        self._probes: list[Probe] = []

    @property
    def _what(self) -> str:
        kind = "Column" if self.expression.code is None else "The term"
        return f"{kind} {self.expression.text!r}"

    def learn(self, table: Table, weights: np.ndarray) -> np.ndarray:
        self.expression.check_dotted_names(table.columns)
        self.variables = self.expression.variables(table.columns)
        columns = {name: table.complete(name, self.argument) for name in self.variables}
        for name, column in columns.items():
            self._input_kinds[name] = column.kind
            if not column.is_numeric:
                what = f"Column {name!r}"
                self._input_levels[name] = column.checked_levels(what, self.expression.strings)
        if self.expression.row_wise:
            return self._learn_value(self._evaluate(columns), columns, table)
        if (rows := _repeated_rows(weights)) is None:
            value = self._learn_value(self._evaluate(columns), columns, table)
        else:
            repeated = {name: column.take(rows) for name, column in columns.items()}
            value = self._learn_value(self._evaluate(repeated), repeated, table.take(rows))
            value = value[..., np.searchsorted(rows, np.arange(len(table)))]
        self._keep_probes(columns, value)
        return value

    def value(self, table: Table) -> np.ndarray:
        """The value on new rows, with everything that was learnt held fixed."""
        self._check_probes()
        return self._value(table)

    def derivative(self, table: Table, column: str) -> Derivative:
        """The slope of the value in a numeric column, as (columns, rows)."""
        if column not in self.variables:
            return Derivative(None, has_steps=False)
        if self.levels is not None or column in self._input_levels:
            return Derivative(None, has_steps=True)
        if self.expression.code is None:
            return Derivative(np.ones((1, len(table))), has_steps=False)
        identifier = next(v.identifier for v in self.expression.identifiers if v.column == column)
        scope = self.expression.scope(self._inputs(table))
        try:
            slope, has_steps = differentiate(self.expression.code, identifier, scope, self._state)
        except (ValueError, TypeError, KeyError) as error:
            raise DataError(
                f"{self._what} has no slope in {column!r} that can be computed: "
                f"{str(error).rstrip('.')}. Use .compare() on two of its values."
            ) from error
        return Derivative(None if slope is None else np.atleast_2d(slope), has_steps)

    def width(self, reduced: bool) -> int:
        return len(self.levels or self._fields or [None]) - int(reduced)

    def coding(self, reduced: bool) -> Coding:
        name = self.expression.text
        if self.levels is None:
            if self._fields is None:
                return Coding([name], rows=[0])
            rows = [
                i for i, f in enumerate(self._fields) if not reduced or f != self._dropped_field
            ]
            return Coding([f"{name}[{self._fields[i]}]" for i in rows], rows=rows)
        if self._contrasts is None:
            first = 1 if reduced else 0
            prefix = "T." if reduced else ""
            names = [f"{name}[{prefix}{level}]" for level in self.levels[first:]]
            return Coding(names, by_level=np.eye(len(self.levels))[first:])
        try:
            coded = contrast_matrix(name, self.levels, self._contrasts, reduced)
        except Exception as error:
            raise DataError(
                f"{self._what} cannot be coded: {error} Its levels are {examples(self.levels, 8)}."
            ) from error
        return Coding(coded.names, by_level=coded.by_level)

    def _evaluate(self, columns: dict[str, Column]) -> object:
        if self.expression.code is None:
            return columns[self.expression.text]
        if self.expression.is_plain_factor and columns:
            return Marked(columns[self.variables[0]])
        return self.expression.evaluate(columns, self._state)

    def _learn_value(self, result: object, columns: dict[str, Column], table: Table) -> np.ndarray:
        marked = result if isinstance(result, Marked) else None
        evaluated = _unwrap(result)
        if marked is None and evaluated.has_encoder:
            raise DataError(f"{self._what} has a coding that is not supported. Use C(...).")
        self._fields = evaluated.fields
        parts = self._columns(evaluated, table)
        if marked is None and (self._fields is not None or parts[0].is_numeric):
            self.spans_intercept = evaluated.spans_intercept
            self._dropped_field = evaluated.dropped_field
            value = self._floats(parts, table)
            if self._fields is not None and not self.spans_intercept and _sums_to_one(value):
                # As cr() and cc() do, though formulaic does not mark them.
                self.spans_intercept = True
                self._dropped_field = self._fields[0]
            return value
        if self._fields is not None:
            raise DataError(f"{self._what} must have one column inside C(...).")
        column = parts[0]
        column.check_readable(self._what)
        if column.kind == "float":
            self._floats(parts, table)
            column = _with_kind_of_inputs(column, columns)
        codes, self.levels = column.factorize()
        if marked is None and column.kind == "text":
            check_not_numbers(self.levels, self._what)
        self.spans_intercept = marked is None or marked.spans_intercept
        if marked is not None:
            self._contrasts = marked.contrasts
            if marked.levels is not None:
                self.levels = list(marked.levels)
        if (marked is not None and marked.levels is not None) or codes.min() < 0:
            codes = self._codes(column, self.levels, self._what, table)
        if len(self.levels) < 2:
            raise DataError(
                f"{self._what} has only one level, {examples(self.levels)}, so its effect cannot "
                f"be estimated. Remove it from {self.argument}."
            )
        return codes

    def _inputs(self, table: Table) -> dict[str, Column]:
        """The columns of new rows, with the kinds and levels that they had in the fit."""
        columns = {}
        for name in self.variables:
            column = table.complete(name, self.argument)
            what = f"Column {name!r}"
            if (levels := self._input_levels.get(name)) is not None:
                # Even inside I(arm == "drug"), a misspelt level must not pass as "not drug".
                codes = self._codes(column, levels, what, table)
                columns[name] = Column(self._input_kinds[name], codes, levels)
            else:
                columns[name] = Column(self._input_kinds[name], column.floats(what))
        return columns

    def _value(self, table: Table) -> np.ndarray:
        columns = self._inputs(table)
        if self.expression.code is None and self.levels is not None:
            return columns[self.expression.text].values
        parts = self._columns(_unwrap(self._evaluate(columns)), table)
        if self.levels is None:
            return self._floats(parts, table)
        return self._codes(parts[0], self.levels, self._what, table)

    def _columns(self, evaluated: Evaluated, table: Table) -> list[Column]:
        parts = evaluated.parts
        if parts and isinstance(parts[0], Column):
            return parts
        if not parts or any(np.shape(part) != (len(table),) for part in parts):
            raise DataError(f"{self._what} must give one value for each row.")
        return [read_column(p if hasattr(p, "dtype") else pd.Series(p)) for p in parts]

    def _floats(self, parts: list[Column], table: Table) -> np.ndarray:
        if self.expression.code is None:  # Already checked, and need not be copied.
            return parts[0].floats(self._what)[None]
        value = np.stack([part.floats(self._what) for part in parts])
        if (undefined := ~np.isfinite(value).all(axis=0)).any():
            inputs = "; ".join(
                f"{name!r} is {examples(table.column(name).take(undefined).used_levels)}"
                for name in self.variables
            )
            raise DataError(
                f"{self._what} is not finite in {table.describe_rows(undefined)}, where {inputs}. "
                "Use a transform that is defined for every row."
            )
        return value

    def _codes(self, column: Column, known: list[Any], what: str, table: Table) -> np.ndarray:
        codes, levels = column.factorize()
        if (missing := codes < 0).any():
            raise DataError(f"{what} is missing in {table.describe_rows(missing)}.")
        positions = {level: i for i, level in enumerate(known)}
        if unseen := [level for level in levels if level not in positions]:
            raise DataError(
                f"{what} has no level {examples(unseen)} in the model. "
                f"{suggestion(unseen[0], known)}"
            )
        return np.array([positions[level] for level in levels], dtype=np.intp)[codes]

    def _keep_probes(self, columns: dict[str, Column], value: np.ndarray) -> None:
        """Keep a few fitted rows. The extremes are the likeliest to change when taken alone."""
        arrays = [np.atleast_2d(value)[0], *(column.values for column in columns.values())]
        rows = {int(pick(array)) for array in arrays for pick in (np.argmin, np.argmax)}
        for row in sorted(rows | {len(arrays[0]) // 2}):
            alone = {name: column.take(np.array([row])) for name, column in columns.items()}
            self._probes.append(Probe(Table(alone, pd.RangeIndex(1), "data"), value[..., [row]]))

    def _check_probes(self) -> None:
        if not self._probes:
            return
        tolerance = SAME_VALUE * max(np.abs(probe.fitted).max() for probe in self._probes)
        try:
            same = all(
                np.abs(self._value(probe.row) - probe.fitted).max() <= tolerance
                for probe in self._probes
            )
        except DataError:
            same = False
        if not same:
            raise DataError(
                f"{self._what} depends on other rows, so it would change its meaning on new ones. "
                "Use center() or scale(), which remember the fitted data, or compute it as a "
                "column of the frame before fitting."
            )
        self._probes = []


def _sums_to_one(basis: np.ndarray) -> bool:
    return len(basis) > 1 and bool(np.abs(basis.sum(axis=0) - 1).max() < SUMS_TO_ONE)


def _unwrap(result: object) -> Evaluated:
    return unwrap(result.data if isinstance(result, Marked) else result)


def _with_kind_of_inputs(column: Column, inputs: dict[str, Column]) -> Column:
    """Code runs on floats, but C(week) of integers must name a level 4, and not 4.0."""
    kinds = {each.kind for each in inputs.values()}
    if kinds == {"boolean"} and np.isin(column.values, (0, 1)).all():
        return replace(column, kind="boolean")
    if "float" not in kinds and (column.values == np.rint(column.values)).all():
        return replace(column, kind="integer")
    return column


def _repeated_rows(weights: np.ndarray) -> np.ndarray | None:
    """The rows that frequency weights stand for; None if they are all 1, or are not counts."""
    if (weights == 1).all() or (weights != np.rint(weights)).any() or not weights.all():
        return None
    # A census cannot be written out in full: thin it in proportion, keeping every row.
    share = min(1.0, MOST_REPEATED_ROWS / weights.sum())
    return np.repeat(np.arange(len(weights)), np.ceil(weights * share).astype(np.intp))
