"""A trial's arms, and its covariates as they would be in the reference arm."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxsel.errors import DataError, examples
from jaxsel.frames.labels import find_labels
from jaxsel.frames.longitudinal.events import subject_ids
from jaxsel.frames.sample import Sample
from jaxsel.frames.table import Table

# A column with more levels is a covariate or an identifier that was named by mistake.
MOST_ARMS = 50


class Arms(NamedTuple):
    """`codes` has each subject's position among `levels`."""

    column: str
    codes: np.ndarray
    levels: list[Any]

    def find(self, label: Any, what: str) -> int:
        return int(find_labels([label], self.levels, what, self.column)[0])

    def factor(self, codes: np.ndarray) -> pd.Categorical:
        return pd.Categorical.from_codes(codes, self.levels)

    def decide(self, values: np.ndarray) -> bool:
        """Whether subjects of one arm always have the same `values`, along a first axis."""
        firsts = np.unique(self.codes, return_index=True)[1]
        return bool((values == values[firsts[self.codes]]).all())


def read_arms(sample: Sample, arm: Any) -> Arms:
    assert sample.visits is not None
    column = sample.frame.resolve(arm, "arm")
    known = sample.frame.has_values([column])
    checked = column in sample.variables
    known_codes, levels = sample.frame.take(known).factor(column, "arm", already_checked=checked)
    is_known = known.reshape(-1, len(sample.visits.levels))
    codes = np.full(is_known.shape, -1)
    codes[is_known] = known_codes
    highest = codes.max(axis=1)
    changes = ((codes >= 0) & (codes != highest[:, None])).any(axis=1)
    for fault, subjects in (("is unknown for", highest < 0), ("changes within", changes)):
        if subjects.any():
            ids = subject_ids(sample)
            raise DataError(
                f"arm={column!r} {fault} {sample.visits.subject} "
                f"{examples(ids[k] for k in np.flatnonzero(subjects))}. It must be the arm that "
                "each subject was randomised to."
            )
    if not 2 <= len(levels) <= MOST_ARMS:
        raise DataError(
            f"arm={column!r} must have from 2 to {MOST_ARMS} levels, but has {len(levels):,}: "
            f"{examples(levels)}."
        )
    return Arms(column, highest, levels)


def in_reference_arm(sample: Sample, arms: Arms, reference: int) -> Table:
    """The columns of the mean, with every subject moved to the reference arm.

    Any column that the arm and the visit decide moves too, as a dose or a coded arm does.
    """
    table, subjects = sample.frame, len(arms.codes)
    rows = np.arange(len(table)).reshape(subjects, -1)
    donors = np.tile(rows[np.argmax(arms.codes == reference)], subjects)
    columns = {name: table.column(name) for name in sample.mean_columns}
    moved = {
        name: column.take(donors)
        for name, column in columns.items()
        if arms.decide(column.values.reshape(subjects, -1))
    }
    return Table(columns | moved, table.labels, table.argument)


def reference_groups(groups: np.ndarray, arms: Arms, reference: int) -> np.ndarray:
    """The covariance matrix that each subject would have in the reference arm."""
    in_reference = groups[arms.codes == reference]
    if arms.decide(groups):
        return np.full_like(groups, in_reference[0])
    if not np.isin(groups, in_reference).all():
        raise DataError(
            f"Some levels of the fit's by= column do not occur in the arm "
            f"{arms.levels[reference]!r}, so their subjects have no reference covariance. Fit the "
            f"model with by={arms.column!r}, or without by."
        )
    return groups


def visit_table(sample: Sample, arms: Arms, visit: int) -> Table:
    """A row for each subject, at one visit, in which the arm is a factor whatever its type."""
    rows = np.arange(len(sample.frame)).reshape(len(arms.codes), -1)[:, visit]
    return sample.frame.take(rows).assign({arms.column: arms.factor(arms.codes)})
