"""What a fit remembers of its frame: the rows to standardise over, and words for its reports."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxsel.errors import DataError, suggestion
from jaxsel.frames.design import Design
from jaxsel.frames.table import Table, read_table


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


class Population(NamedTuple):
    table: Table
    weight: np.ndarray


@dataclass(frozen=True, eq=False)
class Sample:
    """A likelihood that was given as a function may have nothing but a title.

    Attributes:
        weight: By row of the table; None for ones.
        outcome: By row of the table, with NaN where it is missing.
        designs: Those that the mean needs.
        weight_columns: The columns of weights and trials.
        columns: Other columns that the model reads.
        variables: The columns in any formula.
        by: The column with a sensitivity parameter for each level.
        assumption: What is assumed of missing outcomes, when no departure is.
        notes: Sentences for the summary.
    """

    title: str
    table: Table | None = None
    weight: np.ndarray | None = None
    has_sampling_weights: bool = False
    outcome: np.ndarray | None = None
    outcome_name: str = ""
    designs: tuple[Design, ...] = ()
    weight_columns: tuple[str, ...] = ()
    offset: str | None = None
    columns: tuple[str, ...] = ()
    variables: frozenset[str] = frozenset()
    by: str | None = None
    visits: Schedule | None = None
    assumption: str = "Outcomes are taken to be missing at random, given what is observed."
    notes: tuple[str, ...] = ()

    @property
    def frame(self) -> Table:
        if self.table is None:
            raise DataError("This needs a model that was fitted to a data frame.")
        return self.table

    @property
    def has_missing(self) -> bool:
        return self.outcome is not None and bool(np.isnan(self.outcome).any())

    @property
    def _weights(self) -> np.ndarray:
        return np.ones(len(self.frame)) if self.weight is None else self.weight

    def rows_at(self, at: Mapping[Any, Any]) -> slice:
        """Which rows of the table are one for each subject: in long data, those of one visit."""
        if self.visits is None:
            return slice(None)
        return slice(self.visits.position(at), None, len(self.visits.levels))

    def subject_labels(self, count: int) -> pd.Index | None:
        """The labels of the model's `count` rows, if they are the table's."""
        if self.table is None:
            return None
        labels = self.table.labels[self.rows_at({})]
        if self.visits:
            return labels.get_level_values(0)
        return labels if len(labels) == count else None

    def population(self, over: Any, at: Mapping[Any, Any]) -> Population:
        """The rows that a mean is averaged over, with the columns of `at` set."""
        table, visits = self.frame, self.visits
        if visits is not None:
            at = {**at, visits.visit: visits.levels[visits.position(at)]}
        if over is None:
            weight = self._weights[self.rows_at(at)]
            table = table.take(np.arange(len(table))[self.rows_at(at)]) if visits else table
        else:
            table = _one_row_each(read_table(over, "over"), visits, at)
            weight = np.ones(len(table))
            for column in self.weight_columns:
                if column in table.columns:
                    weight = weight * table.weights(column, "sampling")
            table, weight = table.take(weight > 0), weight[weight > 0]
        return Population(table.assign(at, "at", self.frame), weight)

    def inputs(self, table: Table) -> tuple[list[np.ndarray], np.ndarray, np.ndarray]:
        """The design matrices, offset and other columns that the mean needs for these rows."""
        offset = table.numbers(self.offset, "offset") if self.offset else np.zeros(len(table))
        columns = [table.numbers(name, "columns") for name in self.columns]
        matrices = [design.matrix(table) for design in self.designs]
        return matrices, offset, np.reshape(columns, (-1, len(table)))

    def clusters(self, cluster: Any, count: int) -> np.ndarray:
        """A code for each of the model's `count` rows, from a column's name or a label for each."""
        if np.ndim(cluster):
            if self.designs or len(cluster) != count:
                raise DataError(f"cluster must be a column's name or, for js.fit, {count} labels.")
            labels = read_table(pd.DataFrame({"cluster": np.asarray(cluster), "n": 1}))
            return labels.factor("cluster", "cluster")[0]
        codes, _ = self.frame.factor(cluster, "cluster")
        if self.visits and np.ptp(codes.reshape(count, -1), axis=1).any():
            raise DataError(f"cluster {cluster!r} changes within a subject.")
        if len(codes[self.rows_at({})]) != count:
            raise DataError(f"cluster has {len(codes)} rows, but the likelihood has {count} units.")
        return codes[self.rows_at({})]

    def groups(self, column: str | None) -> tuple[np.ndarray, list[Any]]:
        """Codes by row and their levels; without a column, one group of all."""
        if column is None:
            return np.zeros(len(self.frame), int), ["all"]
        return self.frame.factor(column, "by", already_checked=True)

    def missing_counts(self, column: str | None, at: Mapping[Any, Any]) -> pd.DataFrame:
        """Subjects with and without an outcome, by the levels of `column`."""
        assert self.outcome is not None
        rows, (codes, levels) = self.rows_at(at), self.groups(column)
        weight = np.ones(len(codes)) if self.has_sampling_weights else self._weights
        total, missing = (
            np.bincount(codes[rows], counted[rows], len(levels)).round().astype(int)
            for counted in (weight, weight * np.isnan(self.outcome))
        )
        counts = {"subjects": total, "observed": total - missing, "missing": missing}
        return pd.DataFrame(counts, index=pd.Index(levels, name=column))


def _one_row_each(table: Table, visits: Schedule | None, at: Mapping[Any, Any]) -> Table:
    """Each subject of long data counts once, by its row at the chosen visit if it has one."""
    if visits is None or visits.subject not in table.columns:
        return table
    subjects, _ = table.factor(visits.subject, "over")
    order = np.arange(len(table))
    if visits.visit in table.columns:
        codes, levels = table.factor(visits.visit, "over")
        is_other_visit = np.array([level != at[visits.visit] for level in levels])[codes]
        order = np.argsort(is_other_visit, kind="stable")
    return table.take(order[np.unique(subjects[order], return_index=True)[1]])
