"""The design of a parameter that has a value for each level of some columns."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np

from jaxsel.errors import DataError, suggestion
from jaxsel.frames.table import Table


@dataclass(frozen=True, eq=False)
class Indicators:
    """One for each combination of `levels`, with the last column's fastest. Used as a `Design`."""

    levels: Mapping[str, list[Any]]

    @property
    def variables(self) -> frozenset[str]:
        return frozenset(self.levels)

    @property
    def _width(self) -> int:
        return prod(map(len, self.levels.values()))

    def matrix(self, table: Table) -> np.ndarray:
        cells = np.zeros(len(table), int)
        for name, known in self.levels.items():
            codes, levels = table.factor(name, "the model", already_checked=True)
            if unseen := [level for level in levels if level not in known]:
                raise DataError(
                    f"The fit has no level {unseen[0]!r} of {name!r}. "
                    f"{suggestion(unseen[0], known)}"
                )
            cells = cells * len(known) + np.array([known.index(level) for level in levels])[codes]
        return (cells == np.arange(self._width)[:, None]).astype(float)

    def slope_matrix(self, table: Table, column: Hashable) -> np.ndarray:
        if str(column) in self.levels:
            raise DataError(
                f"Each level of {column!r} has parameters of its own, so this measure has no slope "
                "in it. Use .compare() on two of its values."
            )
        return np.zeros((self._width, len(table)))

    def has_steps(self, table: Table, column: Hashable) -> bool:
        return str(column) in self.levels
