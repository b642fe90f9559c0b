"""The columns of a frame that a user's model for one row reads directly."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from jaxsel.api.calls.reading import check_observed
from jaxsel.errors import DataError
from jaxsel.frames import Table
from jaxsel.frames.column import EXACT_IN_FLOAT
from jaxsel.models.user.row import Row


@dataclass(frozen=True, eq=False)
class RowValues:
    """The outcomes and other columns that the model reads, by name."""

    table: Table
    outcomes: dict[str, np.ndarray]
    columns: dict[str, np.ndarray]
    is_single: bool

    @cached_property
    def y(self) -> np.ndarray:
        stacked = np.array(list(self.outcomes.values()))
        return stacked[0] if self.is_single else stacked

    @property
    def combined(self) -> np.ndarray:
        """One number for each row, which tells its outcomes apart and is NaN if any is missing."""
        names = sorted(self.outcomes)
        return np.pi ** -np.arange(len(names)) @ [self.outcomes[name] for name in names]

    @property
    def spread(self) -> float:
        """Of the first outcome: the unit of a departure that leaves the likelihood unchanged."""
        return float(np.nanstd(next(iter(self.outcomes.values())))) or 1.0

    def typed(self, row: Row) -> Row:
        whole = frozenset(
            name
            for name, values in (self.columns | self.outcomes).items()
            if (values == np.rint(values)).all() and np.abs(values).max() < EXACT_IN_FLOAT
        )
        stored = (name for name in self.outcomes if self.table.column(name).kind != "float")
        return row.with_types(whole.intersection(stored), whole)


def read_values(table: Table, outcome: Any, columns: Sequence[str]) -> RowValues:
    # A tuple can itself be the name of a column.
    is_single = not isinstance(outcome, list | tuple) or str(outcome) in table.columns
    names = [outcome] if is_single else outcome
    if not names or len(set(map(str, names))) < len(names):
        raise DataError(f"outcome must list one or more different columns, not {outcome!r:.60}.")
    if is_single and "~" in str(outcome) and str(outcome) not in table.columns:
        raise DataError(
            f"outcome names a column, and is not a formula such as {outcome!r}. Give the right "
            'side apart, as in predictors={"mu": "~ arm + age"}.'
        )
    values = {
        str(name): table.column(name, "outcome").floats_or_answers(f"The outcome {name!r}").copy()
        for name in names
    }
    for name, y in values.items():
        table.check_not_infinite(y, f"The outcome {name!r}")
        check_observed(y, name, need_missing=False)
    others = {name: table.numbers(name, "columns") for name in columns}
    return RowValues(table, values, others, is_single)
