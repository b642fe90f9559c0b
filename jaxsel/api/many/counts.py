"""How many subjects and events are behind each row of a table of contrasts."""

from collections.abc import Sequence

import numpy as np

from jaxsel.api.many.averages import Row, has_values
from jaxsel.api.many.grid import Setting
from jaxsel.api.state import FitState
from jaxsel.errors import DataError
from jaxsel.frames import Table
from jaxsel.frames.sample import Sample
from jaxsel.frames.survival import EVENT, SurvivalSample
from jaxsel.models.parameters import UNIT

COUNTS = ("subjects", "observed", "events")


def _events(state: FitState, sample: Sample) -> np.ndarray:
    """For one subject of each row. NaN unless the outcome is an event."""
    if isinstance(sample, SurvivalSample):
        return np.asarray(sample.status == EVENT, float)
    means, rows = state.model.means, state.model.rows
    outcome = np.nan_to_num(np.asarray(sample.outcome))
    is_risk = means is not None and means.bounds == UNIT and sample is state.sample
    if is_risk and rows is not None and rows.copies is not None:
        return outcome / np.maximum(sample.frame.numbers(sample.weight_columns[-1], "trials"), 1)
    return outcome if is_risk and np.isin(outcome, (0, 1)).all() else np.full(len(outcome), np.nan)


def counts(state: FitState, rows: Sequence[Row], over: Table | None) -> dict[str, np.ndarray]:
    """Of the subjects who really have each row's levels, at its visit."""
    sample: Sample | None = state.sample
    if over is not None and state.sample.outcome is not None:
        sample = state.sample.subgroup(over)
    if sample is None or sample.outcome is None or not all(row.members for row in rows):
        raise DataError(
            "Counts are for the tables of compare_all and means, over subjects whose outcomes are "
            "known."
        )
    ones = np.ones(len(sample.outcome))
    by_row = sample.frequencies * np.array(
        [ones, ~np.isnan(sample.outcome), _events(state, sample)]
    )

    def of(row: Row, members: Setting) -> np.ndarray:
        chosen = sample.rows_at(sample.with_visit({**row.labelled.at, **members}))
        mask = has_values(sample.frame, members)[chosen]
        return np.asarray(by_row[:, chosen] @ mask).round()

    found = {}
    for side, prefix in ((-1, ""), (0, "reference_"))[: min(len(row.members) for row in rows)]:
        totals = np.array([of(row, row.members[side]) for row in rows]).T
        for name, total in zip(COUNTS, totals, strict=True):
            found[prefix + name] = total if np.isnan(total).any() else total.astype(int)
    return found
