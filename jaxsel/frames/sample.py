"""What a fit remembers of its frame: the rows to standardise over, and words for its reports."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxsel.errors import DataError
from jaxsel.frames.formulas.design import Design
from jaxsel.frames.formulas.formula import Formula
from jaxsel.frames.groups import Groups
from jaxsel.frames.longitudinal.schedule import Schedule
from jaxsel.frames.outcome import outcome_columns, read_outcome
from jaxsel.frames.snapshot import read_table
from jaxsel.frames.table import Table


class Predictor(NamedTuple):
    """A formula, and a mask of the rows on which its design was learnt; None for all."""

    formula: Formula
    rows: np.ndarray | None = None


class Population(NamedTuple):
    """A row whose covariates are unknown keeps its place, with no weight and another's values."""

    table: Table
    weight: np.ndarray


@dataclass(frozen=True, eq=False)
class Sample:
    """A likelihood that was given as a function may have nothing but a title.

    Attributes:
        weight: By row of the table; None for ones.
        outcome: By row of the table, with NaN where it is missing.
        designs: Those that the mean needs.
        predictors: Every linear predictor. A built-in model's are "outcome" and "response".
        partly_known: Columns of the mean that are unknown in some rows without an outcome.
        weight_columns: The columns of weights and trials.
        columns: Other columns that the model reads.
        variables: The columns in any formula.
        by: The column with a sensitivity parameter for each level.
        covariance_by: The column with a covariance matrix for each level.
        assumption: What is assumed of missing outcomes, when no departure is.
        departure: What is allowed for when one is.
        always_assumes: Whether those two matter though no outcome is missing.
        treated: By row, in a model of who is treated.
        subjects: What those with a weight are called, if that is only some of the rows.
        notes: Sentences for the summary.
        measure_designs: By name, the designs that a measure other than the mean may read.
        random: The groups of any random terms.
        weightless: The rows of zero sampling weight, which still belong to a survey's design.
    """

    title: str
    table: Table | None = None
    weight: np.ndarray | None = None
    has_sampling_weights: bool = False
    outcome: np.ndarray | None = None
    outcome_name: str = ""
    designs: tuple[Design, ...] = ()
    predictors: Mapping[str, Predictor] = field(default_factory=dict)
    partly_known: tuple[str, ...] = ()
    weight_columns: tuple[str, ...] = ()
    offset: str | None = None
    columns: tuple[str, ...] = ()
    variables: frozenset[str] = frozenset()
    by: str | None = None
    covariance_by: str | None = None
    visits: Schedule | None = None
    assumption: str = "Outcomes are taken to be missing at random, given what is observed."
    departure: str = "Outcomes may be missing not at random"
    always_assumes: bool = False
    treated: np.ndarray | None = None
    subjects: str = ""
    notes: tuple[str, ...] = ()
    measure_designs: Mapping[str, Any] = field(default_factory=dict)
    random: Groups | None = None
    weightless: Table | None = None

    @property
    def frame(self) -> Table:
        if self.table is None:
            raise DataError("This needs a model that was fitted to a data frame.")
        return self.table

    @property
    def has_missing(self) -> bool:
        return self.outcome is not None and bool(np.isnan(self.outcome).any())

    @property
    def whole_outcome(self) -> np.ndarray:
        """By row, a value that two fits share only if all that they model of the row is equal."""
        return np.asarray(self.outcome)

    @property
    def weights(self) -> np.ndarray:
        return np.ones(len(self.frame)) if self.weight is None else self.weight

    @property
    def frequencies(self) -> np.ndarray:
        """How many subjects each row stands for in the sample."""
        return np.ones(len(self.frame)) if self.has_sampling_weights else self.weights

    @property
    def mean_columns(self) -> frozenset[str]:
        named = [*self.columns, *([self.offset] if self.offset else [])]
        return frozenset(named).union(*(design.variables for design in self.designs))

    @property
    def outcome_formula(self) -> Formula | None:
        predictor = self.predictors.get("outcome")
        return predictor.formula if predictor and predictor.formula.outcome else None

    @cached_property
    def _by_visit(self) -> dict[str, list[Any] | None]:
        return {}

    def values_by_visit(self, name: Any) -> list[Any] | None:
        """A column's value at each visit, if the visit alone decides it."""
        if self.visits is None or (name := str(name)) not in self.frame.columns:
            return None
        if name not in self._by_visit:
            codes, levels = self.frame.column(name).factorize()
            grid = codes.reshape(-1, len(self.visits.levels))
            follows = len(levels) > 1 and (grid == grid[0]).all() and grid.min() >= 0
            self._by_visit[name] = [levels[code] for code in grid[0]] if follows else None
        return self._by_visit[name]

    def names_visit(self, name: Any) -> bool:
        """Whether a column has a value of its own for each visit, as the visit's has."""
        values = self.values_by_visit(name)
        return values is not None and len(set(values)) == len(values)

    def with_visit(self, at: Mapping[Any, Any]) -> dict[Any, Any]:
        """`at` with the last visit that agrees with it, unless it names one or none agrees."""
        if self.visits is None or self.visits.visit in at:
            return dict(at)
        agrees = np.ones(len(self.visits.levels), bool)
        for name, value in at.items():
            if np.ndim(value) == 0 and (values := self.values_by_visit(name)) is not None:
                agrees &= [each == value for each in values]
        if not agrees.any():
            return dict(at)
        return {**at, self.visits.visit: self.visits.levels[np.flatnonzero(agrees)[-1]]}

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
            position = visits.position(self.with_visit(at))
            # A subject's row in `over` may be of another visit.
            by_visit = {name: self.values_by_visit(name) for name in sorted(self.mean_columns)}
            implied = {name: values[position] for name, values in by_visit.items() if values}
            at = {**implied, **at, visits.visit: visits.levels[position]}
        if over is None:
            weight = self.weights[self.rows_at(at)]
            table = table.take(np.arange(len(table))[self.rows_at(at)]) if visits else table
        else:
            given = read_table(over, "over")
            table, weight = self._weighted(visits.one_row_each(given, at) if visits else given)
        table = table.assign(at, "at", self.frame)
        known = self.is_known(table)
        if known.all():
            return Population(table, weight)
        stand_ins = np.where(known, np.arange(len(table)), known.argmax())
        return Population(table.take(stand_ins), weight * known)

    def _weighted(self, table: Table) -> Population:
        weight = np.ones(len(table))
        for column in self.weight_columns:
            if column in table.columns:
                weight = weight * table.weights(column, "sampling")
        return Population(table.take(weight > 0), weight[weight > 0])

    def is_known(self, table: Table) -> np.ndarray:
        """The rows that have every partly known column. At least one must."""
        known = table.has_values(self.partly_known)
        if not known.any():
            names = " and ".join(map(repr, self.partly_known))
            raise DataError(f"The mean needs {names}, which no row of {table.argument} has.")
        return known

    def subgroup(self, over: Table) -> "Sample | None":
        """The subjects of `over`, for counting their outcomes. None if it does not tell them."""
        assert self.outcome is not None
        if self.visits is not None:
            if (subject := self.visits.subject) not in over.columns:
                return None
            codes, fitted = self.frame.factor(subject, "subject", already_checked=True)
            chosen = pd.Index(fitted).get_indexer(pd.Index(over.column(subject).used_levels))
            if chosen.min() < 0:
                return None
            rows = np.isin(codes, chosen)
            table, weight = self.frame.take(rows), self.weights[rows]
            return replace(self, table=table, weight=weight, outcome=self.outcome[rows])
        # Heckman's response may have an indicator of the observed rows on its left.
        formulas = [each.formula for name, each in self.predictors.items() if name != "treatment"]
        needed = (formulas and outcome_columns(formulas[0])) or {str(self.outcome_name)}
        if not set(needed).union(*map(outcome_columns, formulas)) <= set(over.columns):
            return None
        table, weight = self._weighted(over)
        observed = table.has_values(needed)
        for formula in formulas[1:]:
            if formula.outcome is not None:
                observed &= read_outcome(formula, table) == 1
        return replace(self, table=table, weight=weight, outcome=np.where(observed, 0.0, np.nan))

    def inputs(self, table: Table) -> tuple[list[np.ndarray], np.ndarray, np.ndarray]:
        """The design matrices, offset and other columns that the mean needs for these rows."""
        offset = table.numbers(self.offset, "offset") if self.offset else np.zeros(len(table))
        columns = [table.numbers(name, "columns") for name in self.columns]
        matrices = [design.matrix(table) for design in self.designs]
        return matrices, offset, np.reshape(columns, (-1, len(table)))

    def labels(self, given: Any, count: int, argument: str) -> tuple[np.ndarray, list[Any]]:
        """Codes and levels for the model's `count` rows, from a column's name or their labels."""
        if np.ndim(given):
            if (
                self.table is not None
                and 0 < len(given) < count
                and str(next(iter(given))) in self.table.columns
            ):
                raise DataError(
                    f"{argument} takes one column, not a list. For PSUs within strata, give "
                    "cluster= and strata=; for nested clusters, name the outermost."
                )
            if self.designs or len(given) != count:
                raise DataError(
                    f"{argument} must be a column's name or, for js.fit, {count} labels."
                )
            labels = read_table(pd.DataFrame({argument: np.asarray(given), "n": 1}))
            return labels.factor(argument, argument)
        codes, levels = self.frame.factor(given, argument)
        if self.visits and np.ptp(codes.reshape(count, -1), axis=1).any():
            raise DataError(f"{argument} {given!r} changes within a subject.")
        if len(codes[self.rows_at({})]) != count:
            raise DataError(
                f"{argument} has {len(codes)} rows, but the likelihood has {count} units."
            )
        return codes[self.rows_at({})], levels

    def groups(self, column: str | None) -> tuple[np.ndarray, list[Any]]:
        """Codes by row and their levels; without a column, one group of all."""
        if column is None:
            return np.zeros(len(self.frame), int), ["all"]
        known = self.frame.has_values([column])
        codes, levels = self.frame.take(known).factor(column, "by", already_checked=True)
        if known.all():
            return codes, levels
        with_unknown = np.full(len(known), len(levels))
        with_unknown[known] = codes
        return with_unknown, [*levels, "(unknown)"]

    def missing_counts(self, column: str | None, at: Mapping[Any, Any]) -> pd.DataFrame:
        """Subjects with and without an outcome, by the levels of `column`."""
        assert self.outcome is not None
        rows, (codes, levels) = self.rows_at(at), self.groups(column)
        weight = self.frequencies
        total, missing = (
            np.bincount(codes[rows], counted[rows], len(levels)).round().astype(int)
            for counted in (weight, weight * np.isnan(self.outcome))
        )
        counts = {"subjects": total, "observed": total - missing, "missing": missing}
        return pd.DataFrame(counts, index=pd.Index(levels, name=column))

    def counts_in_words(self) -> str:
        counts, visits = self.missing_counts(None, {}).iloc[0], self.visits
        place = f" at {visits.visit} {visits.levels[-1]}" if visits else ""
        return f"{counts['missing']:,} of {counts['subjects']:,} outcomes are missing{place}."
