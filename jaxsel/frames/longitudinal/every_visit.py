"""A design at every visit, from one row of a subject."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from jaxsel.errors import DataError
from jaxsel.frames.formulas.design import Design
from jaxsel.frames.indicators import Indicators
from jaxsel.frames.longitudinal.schedule import Schedule
from jaxsel.frames.sample import Sample
from jaxsel.frames.table import Table

_WHY = "Being observed at a visit depends on every visit up to it"


@dataclass(frozen=True, eq=False)
class EveryVisit:
    """The design at each visit from `first` on, stacked. Used as a `Design`.

    `by_visit` has the values of each column that the visit decides. The subject decides the rest.
    """

    design: Design
    frame: Table
    visits: Schedule
    by_visit: dict[str, list[Any]]
    first: int

    @classmethod
    def of(cls, design: Design, sample: Sample, first: int) -> Self:
        assert sample.visits is not None
        by_visit, count = {}, len(sample.visits.levels)
        for name in sorted(design.variables):
            codes = sample.frame.column(name).factorize()[0].reshape(-1, count)
            if (values := sample.values_by_visit(name)) is not None:
                by_visit[name] = values
            elif ((codes != codes.max(1, keepdims=True)) & (codes >= 0)).any():
                raise DataError(
                    f"{_WHY}, so each covariate must be decided by the subject or by the visit, "
                    f"and {name!r} is by neither. If it is a product, put that in the formula."
                )
        return cls(design, sample.frame, sample.visits, by_visit, first)

    @property
    def variables(self) -> frozenset[str]:
        return self.design.variables

    def _tables(self, table: Table) -> list[Table]:
        positions = Indicators({self.visits.visit: self.visits.levels}).matrix(table).argmax(0)
        for name in self.by_visit.keys() & set(table.columns):
            codes, levels = table.column(name).factorize()
            pairs = np.unique([codes, positions], axis=1).T
            if any(code >= 0 and levels[code] != self.by_visit[name][k] for code, k in pairs):
                raise DataError(f"{_WHY}, so {name!r} cannot be set apart from the visit.")
        return [
            table.assign({name: each[k] for name, each in self.by_visit.items()}, "at", self.frame)
            for k in range(self.first, len(self.visits.levels))
        ]

    def matrix(self, table: Table) -> np.ndarray:
        return np.concatenate([self.design.matrix(each) for each in self._tables(table)])

    def slope_matrix(self, table: Table, column: Hashable) -> np.ndarray:
        if str(column) in self.by_visit:
            raise DataError(
                f"{_WHY}, so it has no slope in {column!r}. Use .compare() on two visits."
            )
        tables = self._tables(table)
        return np.concatenate([self.design.slope_matrix(each, column) for each in tables])

    def has_steps(self, table: Table, column: Hashable) -> bool:
        return any(self.design.has_steps(each, column) for each in self._tables(table))
