"""Where a subject's visits are in long data."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from jaxsel.errors import DataError, suggestion
from jaxsel.frames.table import Table


class Schedule(NamedTuple):
    """The layout of long data, whose table has a row for every subject at every visit."""

    subject: str
    visit: str
    levels: list[Any]

    def position(self, at: Mapping[Any, Any]) -> int:
        level = at.get(self.visit, self.levels[-1])
        if level not in self.levels:
            raise DataError(
                f"{self.visit!r} has no visit {level!r}. {suggestion(level, self.levels)}"
            )
        return self.levels.index(level)

    def one_row_each(self, table: Table, at: Mapping[Any, Any]) -> Table:
        """Each subject counts once, by its row at the chosen visit if it has one."""
        if self.subject not in table.columns:
            return table
        subjects, _ = table.factor(self.subject, "over")
        order = np.arange(len(table))
        if self.visit in table.columns:
            codes, levels = table.factor(self.visit, "over")
            is_other_visit = np.array([level != at[self.visit] for level in levels])[codes]
            order = np.argsort(is_other_visit, kind="stable")
        return table.take(order[np.unique(subjects[order], return_index=True)[1]])
