"""One column in a form that no longer depends on the library or dtype it came in."""

from collections.abc import Container
from dataclasses import dataclass, field, replace
from decimal import Decimal
from numbers import Integral, Real
from typing import Any, Literal

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
from pandas.io.stata import StataMissingValue

from jaxsel.errors import DataError, examples
from jaxsel.frames.text import (
    ANSWERS,
    check_not_missing,
    check_not_quantities,
    check_spelling,
    describe_text,
    missing_markers,
    spells_quantities,
)

Kind = Literal["float", "integer", "boolean", "text", "category", "other"]

EXACT_IN_FLOAT = 2**53  # From here on, float64 merges neighbouring integers.


@dataclass(frozen=True, eq=False)
class Column:
    """Numbers with NaN for missing, or else codes into `levels` with -1 for missing."""

    kind: Kind
    values: np.ndarray
    levels: list[Any] = field(default_factory=list)
    is_ordered: bool = False  # whether the user has said that the levels are a scale

    @property
    def is_numeric(self) -> bool:
        return self.kind in ("float", "integer", "boolean")

    @property
    def missing(self) -> np.ndarray:
        return np.isnan(self.values) if self.is_numeric else self.values < 0

    @property
    def used_levels(self) -> list[Any]:
        """The distinct values that occur, in order."""
        _, levels = self.factorize()
        return levels

    def take(self, rows: np.ndarray) -> "Column":
        return replace(self, values=self.values[rows])

    def take_or_missing(self, rows: np.ndarray) -> "Column":
        """Like `take`, but row -1 is a missing value."""
        if (rows >= 0).all():
            return self.take(rows)
        gap = np.nan if self.is_numeric else -1
        return replace(self, values=np.where(rows < 0, gap, self.values[rows]))

    def factorize(self) -> tuple[np.ndarray, list[Any]]:
        """Codes, with -1 for missing, and the levels that occur."""
        if self.is_numeric:
            codes, unique = pd.factorize(self.values, sort=True)
            if self.kind != "float":
                unique = unique.astype(bool if self.kind == "boolean" else np.int64)
            return codes, unique.tolist()
        used = np.flatnonzero(np.bincount(self.values + 1, minlength=len(self.levels) + 1)[1:])
        if len(used) == len(self.levels):
            return self.values, self.levels
        return _renumber(self.values, used, len(self.levels)), [self.levels[i] for i in used]

    def floats(self, what: str) -> np.ndarray:
        """The values as float64, not to be written to. Text is refused."""
        if self.is_numeric:
            return self.values.astype(np.float64, copy=False)
        codes, levels = self.factorize()
        if all(map(_is_number, levels)):
            return np.array([*levels, np.nan], dtype=np.float64)[codes]
        self.check_readable(what)
        raise DataError(f"{what} must hold numbers, but {describe_text(levels)}")

    def floats_or_answers(self, what: str) -> np.ndarray:
        """As `floats`, with yes as 1 and no as 0."""
        codes, levels = (self.values, []) if self.is_numeric else self.factorize()
        if not levels or not all(isinstance(level, str) for level in levels):
            return self.floats(what)
        answers = [ANSWERS.get(level.strip().lower()) for level in levels]
        if None not in answers:
            return np.array([*answers, np.nan])[codes]
        if len(levels) != 2 or missing_markers(levels) or spells_quantities(levels):
            return self.floats(what)
        raise DataError(
            f"{what} must hold numbers, or yes and no, but it holds {examples(levels)}. Say which "
            f"is the event: in a formula, with I(column == {levels[1]!r}), or else in a new column."
        )

    def checked_levels(self, what: str, named: Container[str] | None = None) -> list[Any]:
        """The levels that occur, provided none looks like a slip in typing or reading.

        Levels that a formula has `named` are meant, whatever they look like.
        """
        self.check_readable(what)
        levels = self.used_levels
        markers = [marker for marker in missing_markers(levels) if marker not in (named or ())]
        check_not_missing(markers, what, in_formula=named is not None)
        check_spelling(levels, what)
        return levels

    def check_safe_as_codes(self, what: str) -> None:
        """Refuse a factor whose codes could be taken for the quantity that it spells."""
        levels = self.checked_levels(what)
        if all(map(_is_number, levels)):
            if levels == list(range(len(levels))):
                return
            raise DataError(
                f"{what} holds numbers as categories: {examples(levels)}. Pass either the numbers, "
                "with .astype(float), or the codes, with .cat.codes."
            )
        check_not_quantities(levels, what)

    def check_readable(self, what: str) -> None:
        if self.kind == "other" and all(isinstance(level, bytes) for level in self.levels):
            raise DataError(
                f"{what} holds bytes, such as {examples(self.levels, 2)}. Read the file with an "
                'encoding, as in pandas.read_sas(path, encoding="utf-8").'
            )
        if self.kind == "other":
            raise DataError(
                f"{what} holds neither numbers nor text: {examples(self.levels, 2)}. Convert it "
                "first; a date or a duration can become a number of days."
            )


def read_column(values: pd.Series | np.ndarray) -> Column:
    """Faults are left for whoever uses the result."""
    dtype = values.dtype
    if isinstance(dtype, pd.CategoricalDtype):
        categorical = pd.Categorical(values)
        codes = categorical.codes.astype(np.intp)
        levels = categorical.categories.tolist()
        column = _without_blanks("category", codes, levels, list(range(len(levels))))
        return replace(column, is_ordered=bool(categorical.ordered))
    code = dtype.kind
    if code in "biuf" and not (code == "u" and (values > np.iinfo(np.int64).max).any()):
        kind: Kind = "float" if code == "f" else "boolean" if code == "b" else "integer"
        if not isinstance(dtype, np.dtype) and pd.isna(values).any():
            nullable = pd.Series(values)
            floats = nullable.to_numpy(dtype=np.float64, na_value=np.nan)
            if kind == "integer" and (np.abs(floats) >= EXACT_IN_FLOAT).any():
                return read_column(nullable.to_numpy(dtype=object))
            return Column(kind, floats)
        # Integers stay exact, since they may be identifiers beyond 2**53.
        array = values.values if isinstance(values, pd.Series) else values
        return Column(kind, np.asarray(array, np.int64 if kind == "integer" else np.float64))
    try:
        codes, unique = pd.factorize(values)
    except (TypeError, NotImplementedError):  # Lists, dicts and the like.
        if any(isinstance(value, StataMissingValue) for value in values):
            kept = [None if isinstance(value, StataMissingValue) else value for value in values]
            return read_column(np.fromiter(kept, object, len(kept)))
        shown = np.array([None if v is None else repr(v) for v in values], dtype=object)
        codes, unique = pd.factorize(shown)
        return Column("other", codes, list(unique))
    return _from_levels(codes, pd.Index(unique).tolist() if code in "mM" else unique.tolist())


def read_narwhals_column(series: nw.Series[Any]) -> Column:
    """A column of any frame but pandas's. Faults are left for whoever uses the result."""
    dtype = series.dtype
    if dtype == nw.Categorical and series.implementation.is_pyarrow():
        array = series.to_arrow()
        if any(isinstance(level, dict | list) for level in array.dictionary.to_pylist()):
            return _from_objects(series)
        return _from_dictionary(array.to_pandas().array)
    if dtype in (nw.String, nw.Categorical, nw.Enum):
        text = series.cast(nw.String).fill_null("")  # A blank is missing too.
        listed = list(dtype.categories) if isinstance(dtype, nw.Enum) else []
        levels = list(dict.fromkeys([*listed, *text.unique().to_list()]))
        if not levels:
            return Column("float", np.zeros(0))
        positions = list(range(len(levels)))
        codes = text.replace_strict(levels, positions, return_dtype=nw.Int64).to_numpy()
        if listed:
            return replace(_without_blanks("category", codes, levels, positions), is_ordered=True)
        return _from_levels(codes, levels)
    if dtype.is_integer() and dtype not in (nw.Int128, nw.UInt128) and not series.null_count():
        return read_column(series.to_numpy().copy())
    if dtype == nw.Boolean:
        return Column("boolean", series.cast(nw.Float64).to_numpy().copy())
    if dtype.is_numeric() and _fits_float(series):
        kind: Kind = "integer" if dtype.is_integer() else "float"
        return Column(kind, series.cast(nw.Float64).to_numpy().copy())
    return _from_objects(series)


def _from_objects(series: nw.Series[Any]) -> Column:
    return read_column(np.fromiter(series.to_list(), dtype=object, count=len(series)))


def _from_dictionary(values: pd.Categorical) -> Column:
    """Arrow's dictionaries hold any type. Unless ordered, they list it in order of appearance."""
    column = read_column(values)
    if values.ordered:
        return column
    if all(isinstance(level, str) for level in column.levels):
        return _from_levels(column.values, column.levels)
    order = _sorted_positions(column.levels)
    return _without_blanks("category", column.values, column.levels, order)


def _fits_float(series: nw.Series[Any]) -> bool:
    if not series.dtype.is_integer():
        return True
    return all(abs(end or 0) < EXACT_IN_FLOAT for end in (series.min(), series.max()))


def _from_levels(codes: np.ndarray, levels: list[Any]) -> Column:
    """Decide what a column of Python objects holds, from its distinct values."""
    present = [level for level in levels if not _is_blank(level)]
    if all(map(_is_number, present)):
        if any(
            isinstance(level, Integral) and abs(int(level)) > EXACT_IN_FLOAT for level in present
        ):
            # Floats would merge neighbouring identifiers.
            return _without_blanks("category", codes, levels, _sorted_positions(levels))
        kind: Kind = "float"
        if present and all(isinstance(level, bool | np.bool_) for level in present):
            kind = "boolean"
        elif present and all(isinstance(level, Integral) for level in present):
            kind = "integer"
        numbers = [np.nan if _is_blank(level) else float(level) for level in levels]
        return Column(kind, np.array([*numbers, np.nan])[codes])
    if all(isinstance(level, str) for level in present):
        return _without_blanks("text", codes, levels, _sorted_positions(levels))
    if all(isinstance(level, str) or _is_number(level) for level in present):
        merged, text = pd.factorize(np.array([str(level) for level in levels], dtype=object))
        return _from_levels(np.append(merged, -1)[codes], text.tolist())
    return _without_blanks("other", codes, levels, _sorted_positions(levels))


def _sorted_positions(levels: list[Any]) -> list[int]:
    try:
        return sorted(range(len(levels)), key=levels.__getitem__)
    except TypeError:
        return sorted(range(len(levels)), key=lambda i: str(levels[i]))


def _without_blanks(kind: Kind, codes: np.ndarray, levels: list[Any], order: list[int]) -> Column:
    kept = [i for i in order if not _is_blank(levels[i])]
    return Column(kind, _renumber(codes, kept, len(levels)), [levels[i] for i in kept])


def _renumber(codes: np.ndarray, kept: list[int] | np.ndarray, count: int) -> np.ndarray:
    new = np.full(count + 1, -1)  # The spare last entry serves code -1.
    new[kept] = np.arange(len(kept))
    return new[codes]


def _is_blank(value: object) -> bool:
    return isinstance(value, str) and not value.strip()


def _is_number(value: object) -> bool:
    return isinstance(value, Real | Decimal | np.bool_) and not isinstance(value, np.timedelta64)
