"""Times to an event, and how each subject's follow-up ended."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxsel.errors import DataError, examples
from jaxsel.frames.formulas.formula import Formula
from jaxsel.frames.outcome import outcome_columns, read_outcome
from jaxsel.frames.sample import Sample
from jaxsel.frames.table import Table

CENSORED, EVENT, LOST = range(3)


def read_times(formula: Formula, table: Table) -> np.ndarray:
    """The left side of the formula, which must be known and positive in every row."""
    assert formula.outcome is not None
    if formula.outcome.text.startswith("Surv("):
        raise DataError(
            f"{formula.argument}={formula.text!r} must have the time alone on its left. Name the "
            'column of events apart, as in js.survival("time ~ arm", data, event="status").'
        )
    if formula.outcome.is_logged:
        raise DataError(f"The time {formula.left} is a logarithm. Give the time itself.")
    times = read_outcome(formula, table)
    if times.min() > 0:
        return times
    if (unknown := np.isnan(times)).any():
        raise DataError(
            f"The time {formula.left!r} is missing in {table.describe_rows(unknown)}. For a "
            "subject without the event, give the time at which they were last seen."
        )
    bad = times <= 0
    raise DataError(
        f"The time {formula.left!r} must be positive, but is {examples(np.unique(times[bad]))} in "
        f"{table.describe_rows(bad)}. Correct it, or remove those who were never at risk. An event "
        "on the first day can be given half a day."
    )


def _indicator(values: np.ndarray, table: Table, what: str, meaning: str) -> np.ndarray:
    is_one = values == 1
    if (bad := ~is_one & (values != 0)).any():
        found = "missing" if np.isnan(values[bad]).all() else examples(np.unique(values[bad]))
        raise DataError(
            f"{what} must be 1 for {meaning} and 0 otherwise, but is {found} in "
            f"{table.describe_rows(bad)}. Recode it, as a column of True and False if you like."
        )
    return is_one


class Endings(NamedTuple):
    """The column of events, and any formula whose left side marks those who left early."""

    event: str
    dropout: Formula | None

    @property
    def columns(self) -> frozenset[str]:
        return frozenset([self.event]).union(outcome_columns(self.dropout) if self.dropout else ())

    def read(self, table: Table) -> np.ndarray:
        """`CENSORED`, `EVENT` or `LOST`, by row."""
        what = f"The event column {self.event!r}"
        events = table.complete(self.event, "event").floats_or_answers(what)
        status = _indicator(events, table, what, "an event")
        if self.dropout is None:
            return status.astype(np.int8)
        name = self.dropout.left
        lost = _indicator(read_outcome(self.dropout, table), table, repr(name), "leaving early")
        if (both := lost & status).any():
            raise DataError(
                f"{name!r} and {self.event!r} are both 1 in {table.describe_rows(both)}. Follow-up "
                f"ends at whichever came first, so {name!r} marks only those who left without the "
                "event."
            )
        return np.where(lost, LOST, status).astype(np.int8)


@dataclass(frozen=True, eq=False, kw_only=True)
class SurvivalSample(Sample):
    """`outcome` holds the times, and `status` what `endings` reads."""

    endings: Endings
    status: np.ndarray

    @property
    def whole_outcome(self) -> np.ndarray:
        return np.asarray(self.outcome) + 1j * self.status

    def subgroup(self, over: Table) -> "SurvivalSample | None":
        if not self.endings.columns <= set(over.columns):
            return None
        table, weight = self._weighted(over)
        try:
            return replace(self, table=table, weight=weight, status=self.endings.read(table))
        except DataError:  # A mean can be averaged over subjects whose outcomes are not known.
            return None

    def missing_counts(self, column: str | None, at: Mapping[Any, Any]) -> pd.DataFrame:
        """Subjects by how their follow-up ended, and by the levels of `column`."""
        codes, levels = self.groups(column)
        cells = np.bincount(3 * codes + self.status, self.frequencies, 3 * len(levels))
        by_status = cells.round().astype(int).reshape(-1, 3).T
        counts = {"subjects": by_status.sum(0), "events": by_status[EVENT]}
        if self.endings.dropout is not None:
            counts["left early"] = by_status[LOST]
        counts["censored"] = by_status[CENSORED]
        return pd.DataFrame(counts, index=pd.Index(levels, name=column))

    def counts_in_words(self) -> str:
        counts = self.missing_counts(None, {}).iloc[0]
        left = f", {counts['left early']:,} left early" if "left early" in counts else ""
        return (
            f"Of {counts['subjects']:,} subjects, {counts['events']:,} had the event{left} and "
            f"{counts['censored']:,} were censored."
        )
