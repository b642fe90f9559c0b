"""Long data, arranged as a complete grid of subjects by visits."""

import re
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from jaxsel.errors import DataError, examples
from jaxsel.frames.column import Column
from jaxsel.frames.formulas.formula import Formula
from jaxsel.frames.outcome import outcome_columns, read_outcome
from jaxsel.frames.table import Source, Table

MOST_VISITS = 30  # An unstructured covariance then has 465 parameters.
NO_VARIATION = 1e-12  # As a share of the largest outcome: what rounding leaves of a difference.
# The minus is a sign in "Day -1", but a hyphen in "visit-1".
NUMBER = re.compile(r"((?:(?<!\w)-)?\d+(?:\.\d+)?)")


@dataclass(frozen=True, eq=False)
class Visits:
    table: Table  # A row for every subject and visit, subject by subject, labelled by both.
    outcome: np.ndarray  # (subjects, visits), with NaN where it is missing.
    levels: list[Any]
    subjects: pd.Index


def read_visits(
    table: Table,
    subject: Hashable,
    visit: Hashable,
    outcome_formula: Formula,
    needed_columns: Iterable[str],
    values: np.ndarray | None = None,
) -> Visits:
    """`values` are the outcomes by row, if they have been read already."""
    subject = table.resolve(subject, "subject")
    visit = table.resolve(visit, "visit")
    if subject == visit:
        raise DataError(f"subject and visit must be different columns, but both are {visit!r}.")
    subject_codes, subjects = table.factor(subject, "subject")
    if table.column(subject).kind == "category":  # The order must not depend on the dtype.
        subject_codes, subjects = _reorder(
            subject_codes, subjects, [(isinstance(s, str), s) for s in subjects]
        )
    visit_codes, levels = table.factor(visit, "visit")
    if not 2 <= len(levels) <= MOST_VISITS:
        fix = "For one visit, use selection()." if len(levels) < 2 else "Use the scheduled visit."
        raise DataError(
            f"Column {visit!r} must have from 2 to {MOST_VISITS} distinct visits, but has "
            f"{len(levels)}: {examples(levels)}. {fix}"
        )
    visit_is_text = table.column(visit).kind == "text"
    if visit_is_text:
        keys = _visit_numbers(table, visit, visit_codes) or _natural_keys(levels, visit)
        visit_codes, levels = _reorder(visit_codes, levels, keys)

    shape = len(subjects), len(levels)
    cells = subject_codes * shape[1] + visit_codes
    grid_subjects, grid_visits = np.indices(shape).reshape(2, -1)
    labels = pd.MultiIndex([subjects, levels], [grid_subjects, grid_visits], names=[subject, visit])
    if (repeated := np.bincount(cells, minlength=len(labels)) > 1).any():
        raise DataError(
            f"Some pairs of {subject!r} and {visit!r} have more than one row: "
            f"{examples(labels[repeated])}. Keep one row for each; if subjects are numbered "
            "within sites or arms, give each a label of their own."
        )
    source_rows = np.full(len(labels), -1)
    source_rows[cells] = np.arange(len(table))
    values = read_outcome(outcome_formula, table) if values is None else values
    outcome = np.append(values, np.nan)[source_rows].reshape(shape)
    unseen = np.isnan(outcome)
    if len(empty := np.flatnonzero(unseen.all(axis=0))):
        raise DataError(
            f"The outcome {outcome_formula.left!r} is never observed for {len(empty)} of the "
            f"{len(levels)} values of {visit!r}: {examples(levels[i] for i in empty)}. The model "
            "needs an outcome at every visit. Remove those rows."
        )
    if not outcome_formula.random:  # Otherwise no visit has a variance of its own.
        _check_varies(outcome, outcome_formula, visit, levels)

    # An outcome such as I(score - baseline) may share a column with the covariates.
    needed = set(needed_columns)
    outcomes = outcome_columns(outcome_formula)
    never_filled = outcomes if len(outcomes) == 1 else outcomes - needed
    sources: dict[str, Source] = {
        name: partial(_fill, table, name, source_rows, unseen & (name not in never_filled))
        for name in table.columns
    }
    if visit_is_text:  # So that a design takes the first visit as its reference.
        sources[visit] = Column("category", grid_visits, levels)
    grid = Table(sources, labels, table.argument, unseen.ravel())
    for name in sorted(needed):
        if (grid.column(name).missing & unseen.ravel()).any():
            grid.complete(name, "the model")
    return Visits(grid, outcome, levels, pd.Index(subjects, name=subject))


def _check_varies(outcome: np.ndarray, formula: Formula, visit: str, levels: list[Any]) -> None:
    lowest = np.nanmin(outcome, axis=0)
    is_flat = np.nanmax(outcome, axis=0) - lowest <= NO_VARIATION * np.nanmax(np.abs(outcome))
    is_flat &= np.count_nonzero(~np.isnan(outcome), axis=0) > 1
    if len(flat := np.flatnonzero(is_flat)):
        raise DataError(
            f"The outcome {formula.left!r} never varies where {visit!r} is "
            f"{examples(levels[i] for i in flat)}: it is the same for every subject "
            f"({examples(lowest[flat])}), so its variance there is zero. Remove the rows of that "
            "visit. For a change from baseline, keep the baseline value as a covariate."
        )


def _reorder(codes: np.ndarray, levels: list[Any], keys: list[Any]) -> tuple[np.ndarray, list[Any]]:
    order = sorted(range(len(levels)), key=keys.__getitem__)
    return np.argsort(order)[codes], [levels[i] for i in order]


def _visit_numbers(table: Table, visit: str, codes: np.ndarray) -> list[Any]:
    """Each visit's number, if a column has them as ADaM's AVISITN has those of AVISIT."""
    name = visit + ("N" if visit.isupper() else "n")
    if name not in table.columns or not table.column(name).is_numeric:
        return []
    given, numbers = table.column(name).values, np.full(codes.max() + 1, np.nan)
    np.fmax.at(numbers, codes, given)
    is_one_each = not (given < numbers[codes]).any() and len(np.unique(numbers)) == len(numbers)
    return numbers.tolist() if is_one_each and np.isfinite(numbers).all() else []


def _natural_keys(levels: list[str], visit: str) -> list[tuple[float, ...]]:
    """Labels have a natural order only if they differ in their numbers and in nothing else."""
    pieces = [NUMBER.split(level) for level in levels]
    wordings = {tuple(w.strip().casefold().removesuffix("s") for w in p[::2]) for p in pieces}
    keys = [tuple(map(float, each[1::2])) for each in pieces]
    # Several numbers may be a date, and 01/02 does not say whether the day comes first.
    is_date = len(keys[0]) > 1 and not any(c.isalpha() for c in levels[0])
    year_first = all(re.match(r"\d{4}\D", level) for level in levels)
    if len(wordings) > 1 or len(set(keys)) < len(keys) or (is_date and not year_first):
        raise DataError(
            f"The order of the visits in column {visit!r} is not clear: {examples(levels, 8)}. "
            "Make it a Categorical (an Enum in polars) with the visits in order of time."
        )
    return keys


def _fill(table: Table, name: str, source_rows: np.ndarray, fillable: np.ndarray) -> Column:
    """A column on the grid, with its `fillable` gaps filled if the subject or visit decides it."""
    column = table.column(name)
    rows = source_rows.reshape(fillable.shape)
    known = (rows >= 0) & ~column.missing[rows]
    if (gaps := fillable & ~known).any():
        for axis in (1, 0):
            donors = np.where(known, rows, -1).max(axis=axis, keepdims=True)
            if ((column.values[rows] == column.values[donors]) | ~known).all():
                rows = np.where(gaps, donors, rows)
                break
    return column.take_or_missing(rows.ravel())
