"""A frame of covariates, repeated or thinned to any number of subjects."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np
import pandas as pd

from jaxsel.frames import Table
from jaxsel.frames.column import read_column


def with_columns(table: Table, columns: Mapping[str, np.ndarray]) -> Table:
    kept = {name: partial(table.column, name) for name in table.columns}
    new = {name: read_column(values) for name, values in columns.items()}
    return Table({**kept, **new}, pd.RangeIndex(len(table)), table.argument)


@dataclass(frozen=True, eq=False)
class Units:
    """`rows` lists each unit's, with similar units side by side. `column` names the units."""

    table: Table
    column: str | None
    rows: list[np.ndarray]

    @classmethod
    def of(cls, table: Table, column: str | None) -> Self:
        codes = np.arange(len(table)) if column is None else table.factor(column, "unit")[0]
        rows = np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes))[:-1])
        firsts = np.array([each[0] for each in rows])
        readable = set(table.columns) - set(table.unreadable()) - {column}
        keys = [table.column(n).factorize()[0][firsts] for n in table.columns if n in readable]
        # The column with the fewest levels, which is usually the arm, is kept in proportion best.
        keys.sort(key=lambda key: len(np.unique(key)))
        order = np.lexsort([[len(each) for each in rows], *keys[::-1]])
        return cls(table, column, [rows[k] for k in order])

    def __len__(self) -> int:
        return len(self.rows)

    def resized(self, size: int) -> Table:
        """Whole copies of the frame, and then an evenly spaced sample of its units."""
        copies, rest = divmod(size, len(self))
        spaced = ((np.arange(rest) + 0.5) * len(self) / max(rest, 1)).astype(int)
        chosen = [self.rows[k] for k in np.r_[np.tile(np.arange(len(self)), copies), spaced]]
        labels = np.repeat(np.arange(size), [len(each) for each in chosen])
        renamed = {} if self.column is None else {self.column: labels}
        return with_columns(self.table.take(np.concatenate(chosen)), renamed)
