"""The table of intercurrent events: for some subjects, the first visit affected and a strategy."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxsel.errors import DataError, examples, suggestion
from jaxsel.frames.labels import find_labels
from jaxsel.frames.sample import Sample
from jaxsel.frames.snapshot import is_frame, read_table
from jaxsel.frames.table import Table

# Short names from rbmi, SAS macros and papers. They are only suggested, since CR and CIR differ by
# a letter.
_ABBREVIATIONS = {
    "mar": "missing_at_random",
    "jr": "jump_to_reference",
    "j2r": "jump_to_reference",
    "cr": "copy_reference",
    "cir": "copy_increments",
    "lmcf": "last_mean_carried_forward",
}


class ListedEvents(NamedTuple):
    """For each event, positions among the subjects, the visits and the strategies."""

    subject: np.ndarray
    visit: np.ndarray
    strategy: np.ndarray


def find_strategy(name: Any, strategies: Sequence[str], what: str) -> int:
    if isinstance(name, str) and name in strategies:
        return strategies.index(name)
    meant = _ABBREVIATIONS.get(str(name).strip().lower())
    advice = f"Did you mean {meant!r}?" if meant else suggestion(name, strategies)
    raise DataError(f"{what} names {name!r:.60}, which is not a strategy. {advice}")


def _labels(table: Table, column: str) -> tuple[np.ndarray, list[Any]]:
    return table.factor(column, "events", already_checked=True)


def _positions(table: Table, column: str, known: Sequence[Any]) -> np.ndarray:
    codes, labels = _labels(table, column)
    return find_labels(labels, known, "events", column)[codes]


def read_events(events: Any, sample: Sample, strategies: Sequence[str]) -> ListedEvents:
    if events is None or (is_frame(events) and hasattr(events, "__len__") and not len(events)):
        return ListedEvents(*np.zeros((3, 0), int))
    schedule, table = sample.visits, read_table(events, "events")
    assert schedule is not None
    # AVISITN serves as well as AVISIT, and ADaM writes every name in capitals.
    visit_columns = filter(sample.names_visit, table.columns)
    visit = schedule.visit if schedule.visit in table.columns else next(visit_columns, None)
    named = next((name for name in ("strategy", "STRATEGY") if name in table.columns), None)
    if schedule.subject not in table.columns or visit is None or named is None:
        raise DataError(
            f"events needs the columns {schedule.subject!r}, {schedule.visit!r} (the first visit "
            f"affected) and 'strategy', but has {examples(table.columns, 8)}."
        )
    subjects = subject_ids(sample)
    subject = _positions(table, schedule.subject, subjects)
    if len(repeated := np.flatnonzero(np.bincount(subject) > 1)):
        raise DataError(
            f"events has more than one row for {schedule.subject} "
            f"{examples(subjects[k] for k in repeated)}. Keep the event that decides each "
            "subject's strategy, which is usually the first."
        )
    codes, names = _labels(table, named)
    strategy = np.array([find_strategy(name, strategies, "events") for name in names])[codes]
    levels = schedule.levels if visit == schedule.visit else sample.values_by_visit(visit)
    assert levels is not None
    return ListedEvents(subject, _positions(table, visit, levels), strategy)


def subject_ids(sample: Sample) -> list[Any]:
    return sample.frame.labels[sample.rows_at({})].get_level_values(0).tolist()
