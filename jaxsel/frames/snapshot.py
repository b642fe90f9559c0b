"""A private copy of a data frame of any library, as a `Table`."""

import os
from dataclasses import replace
from functools import partial
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
from narwhals.exceptions import DuplicateError

from jaxsel.errors import DataError
from jaxsel.frames.column import EXACT_IN_FLOAT, Column, read_column, read_narwhals_column
from jaxsel.frames.table import Source, Table


def is_frame(data: object) -> bool:
    """Whether this is a data frame of any library, eager or lazy."""
    return isinstance(data, pd.DataFrame) or _wrap(data, "data") is not None


def read_table(data: object, argument: str = "data") -> Table:
    """Snapshot an eager frame, without its wholly empty rows."""
    if isinstance(data, Table):
        return data
    if isinstance(data, pd.DataFrame):
        frame = data.copy(deep=True)
        labels, given = data.index, data.columns.tolist()
        # Names may be repeated, and take several times as long to look up.
        frame.columns = pd.RangeIndex(len(given))
        is_text = [dtype.kind not in "biuf" for dtype in frame.dtypes.tolist()]
    elif isinstance(wrapped := _wrap(data, argument), nw.DataFrame):
        frame = wrapped.clone()
        labels, given = pd.RangeIndex(len(frame)), frame.columns
        is_text = [not dtype.is_numeric() for dtype in frame.schema.dtypes()]
    else:
        fix = "Try pandas.DataFrame(...)."
        if isinstance(data, str | os.PathLike) and argument == "data":
            fix = "Read the file first, as with pandas.read_csv, read_excel or read_stata."
        if argument == "over":
            fix = "Give the rows themselves, as in over=data[data.age > 50]."
        if wrapped is not None:
            fix = "It is lazy: load it first, as with .collect()."
        raise DataError(
            f"{argument} must be a data frame in memory, such as a pandas or polars DataFrame, "
            f"not {type(data).__name__}. {fix}"
        )
    text_last = sorted(range(len(given)), key=is_text.__getitem__)
    names = [str(name) for name in given]
    sources: dict[str, Source] = {}
    for position, name in enumerate(names):
        sources[name] = (
            partial(_refuse_duplicate, name, argument)
            if name in sources
            else partial(_read_position, frame, position)
        )
    empty = np.ones(len(labels), dtype=bool)
    for position in text_last:  # One complete column of numbers usually settles it.
        column = _read_position(frame, position)
        if names.count(names[position]) == 1:
            sources[names[position]] = column
        empty &= column.missing
        if not empty.any():
            break
    if empty.all():
        raise DataError(f"{argument} has no rows that hold a value.")
    table = Table(sources, labels, argument)
    # With only an outcome, an empty row is a subject whose outcome is missing.
    if not empty.any() or len(names) == 1:
        return table
    kept = np.flatnonzero(~empty)
    sources = {name: partial(_take_restoring_integers, table, name, kept) for name in sources}
    return Table(sources, labels[kept], argument)


def _wrap(data: Any, argument: str) -> nw.DataFrame[Any] | nw.LazyFrame[Any] | None:
    try:
        wrapped = nw.from_native(data, pass_through=True)
    except DuplicateError as error:
        raise DataError(f"{argument} repeats a column's name. {error}") from error
    return wrapped if isinstance(wrapped, nw.DataFrame | nw.LazyFrame) else None


def _read_position(frame: pd.DataFrame | nw.DataFrame[Any], position: int) -> Column:
    if not isinstance(frame, pd.DataFrame):
        return read_narwhals_column(frame.get_column(frame.columns[position]))
    return read_column(frame[position])


def _refuse_duplicate(name: str, argument: str) -> Column:
    raise DataError(f"{argument} has more than one column named {name!r}. Rename or drop the rest.")


def _take_restoring_integers(table: Table, name: str, rows: np.ndarray) -> Column:
    """An empty row turns a pandas column of integers to floats; that must not rename levels."""
    column = table.column(name).take(rows)
    values = column.values
    if (
        column.kind == "float"
        and ((values == np.rint(values)) & (np.abs(values) < EXACT_IN_FLOAT)).all()
    ):
        return replace(column, kind="integer")
    return column
