"""What a fit remembers of its frame: the rows to standardise over, and words for its reports."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxsel.errors import DataError, suggestion
from jaxsel.frames import Design, Table, read_table
from jaxsel.numerics.jets import Array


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
    weight: Array


@dataclass(frozen=True, eq=False)
class Study:
    title: str
    table: Table | None = None
    weight: Array = None  # subjects behind each row of the table
    y: Array = None  # by row of the table; NaN where missing
    outcome: str = ""
    designs: tuple[Design, ...] = ()  # those that the mean needs
    units: Any = field(default_factory=lambda: slice(None))  # the table's row for each unit
    counted_by: tuple[str, ...] = ()  # the columns of weights and trials
    offset: str | None = None
    columns: tuple[str, ...] = ()  # that a custom model reads
    variables: frozenset[str] = frozenset()  # in any formula
    is_sampled: bool = False
    by: str | None = None
    schedule: Schedule | None = None
    notes: tuple[str, ...] = ()

    @property
    def frame(self) -> Table:
        if self.table is None:
            raise DataError("This needs a model that was fitted to a data frame.")
        return self.table

    def refuse_if_sampled(self, what: str) -> None:
        if self.is_sampled:
            raise DataError(
                f'{what} is not valid with weight_type="sampling", where the fit maximises only a '
                "pseudo-likelihood. Use .wald(), which takes the sandwich, or "
                '.bootstrap(resample="subjects").'
            )

    def rows_at(self, at: Mapping[Any, Any]) -> Any:
        """Which rows of the table are one for each subject: in long data, those of one visit."""
        if self.schedule is None:
            return slice(None)
        return slice(self.schedule.position(at), None, len(self.schedule.levels))

    def population(self, over: Any, at: Mapping[Any, Any]) -> Population:
        """The rows that a mean is averaged over, with the columns of `at` set."""
        table, schedule = self.frame, self.schedule
        if schedule is not None:
            at = {**at, schedule.visit: schedule.levels[schedule.position(at)]}
        if over is None:
            weight = self.weight[self.rows_at(at)]
            table = table.take(np.arange(len(table))[self.rows_at(at)]) if schedule else table
        else:
            table = _one_row_each(read_table(over, "over"), schedule, at)
            weight = np.ones(len(table))
            for column in self.counted_by:
                weight = weight * table.weights(
                    column if column in table.columns else None, "sampling"
                )
            table, weight = table.take(weight > 0), weight[weight > 0]
        return Population(table.assign(at, "at", self.frame), weight)

    def inputs(self, table: Table) -> tuple[list[Array], dict[str, Array]]:
        """The design matrices and other columns that the model's mean needs for these rows."""
        offset = table.numbers(self.offset, "offset") if self.offset else np.zeros(len(table))
        own = np.reshape(
            [table.numbers(name, "columns") for name in self.columns], (-1, len(table))
        )
        return [design.matrix(table) for design in self.designs], {"offset": offset, "columns": own}

    def clusters(self, cluster: Any, units: int) -> tuple[Array, Array]:
        """Cluster codes by unit and by row of the table, from a column name or a value for each."""
        if np.ndim(cluster):
            if self.designs or len(cluster) != units:
                raise DataError(f"cluster must be a column's name or, for js.fit, {units} labels.")
            codes = read_table(pd.DataFrame({"cluster": np.asarray(cluster), "n": 1})).factor(
                "cluster", "cluster"
            )[0]
        else:
            codes = self.frame.factor(cluster, "cluster")[0]
        if self.schedule and np.ptp(codes.reshape(units, -1), axis=1).any():
            raise DataError(f"cluster {cluster!r} changes within a subject.")
        if len(codes[self.units]) != units:
            raise DataError(f"cluster has {len(codes)} rows, but the likelihood has {units} units.")
        if len(np.unique(codes[self.units])) < 2:
            raise DataError("cluster must have at least two levels.")
        return codes[self.units], codes

    def missing_counts(self, column: str | None, at: Mapping[Any, Any]) -> pd.DataFrame:
        """Subjects with and without an outcome, by the levels of `column`."""
        rows = self.rows_at(at)
        codes, levels = (
            self.frame.factor(column, "by") if column else (np.zeros(len(self.y), int), ["all"])
        )
        weight = np.ones(len(self.y)) if self.is_sampled else self.weight
        total, missing = (
            np.bincount(codes[rows], (weight * keep)[rows], len(levels)).round().astype(int)
            for keep in (1, np.isnan(self.y))
        )
        counts = {"subjects": total, "observed": total - missing, "missing": missing}
        return pd.DataFrame(counts, index=pd.Index(levels, name=column))


def _one_row_each(table: Table, schedule: Schedule | None, at: Mapping[Any, Any]) -> Table:
    """Each subject of long data counts once, by its row at the chosen visit if it has one."""
    if schedule is None or schedule.subject not in table.columns:
        return table
    subjects, order = table.factor(schedule.subject, "over")[0], np.arange(len(table))
    if schedule.visit in table.columns:
        codes, levels = table.factor(schedule.visit, "over")
        order = np.argsort(
            np.array([level != at[schedule.visit] for level in levels])[codes], kind="stable"
        )
    return table.take(order[np.unique(subjects[order], return_index=True)[1]])
