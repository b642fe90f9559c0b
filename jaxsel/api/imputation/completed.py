"""Completed outcomes, as long frames."""

from typing import Any

import numpy as np
import pandas as pd

from jaxsel.api.arguments import count, seed_or_fresh
from jaxsel.api.imputation.state import ImputationState
from jaxsel.errors import DataError
from jaxsel.frames.column import Column
from jaxsel.inference.imputation.multiple import copies, multiple_imputations
from jaxsel.progress import progress

# 2 GiB of float64. More is most likely a slip.
_MOST_CELLS = 2**28


def _values(column: Column) -> Any:
    if not column.is_numeric:
        factor = pd.Categorical.from_codes(column.values, column.levels)
        if column.kind == "category":
            return factor
        return pd.Series(np.asarray(factor)).infer_objects()
    if column.kind == "float":
        return column.values
    has_gaps = column.missing.any()
    types = {"integer": ("int64", "Int64"), "boolean": ("bool", "boolean")}[column.kind]
    return pd.Series(column.values).astype(types[int(has_gaps)])


def _unused(name: str, frame: pd.DataFrame) -> str:
    """A name for a new column, which must not replace one of the user's."""
    return _unused(f"_{name}", frame) if name in frame else name


def _outcome_column(state: ImputationState) -> str:
    """An outcome such as log(y) gets a column of its own."""
    formula = state.sample.outcome_formula
    assert formula is not None and formula.outcome is not None
    return formula.outcome.text


def _long_frame(state: ImputationState) -> pd.DataFrame:
    """A row for every subject and visit, with the outcome not yet completed."""
    table = state.sample.frame
    frame = pd.DataFrame({name: _values(table.column(name)) for name in table.columns})
    frame[_outcome_column(state)] = state.imputer.outcome.ravel()
    frame[_unused("imputed", frame)] = np.isnan(state.imputer.outcome).ravel()
    return frame


def conditional_means(state: ImputationState) -> pd.DataFrame:
    frame = _long_frame(state)
    completed = state.imputer.completed(state.model.moments, state.shifts)
    frame[_outcome_column(state)] = completed.ravel()
    return frame


@progress("Imputing")
def random_imputations(state: ImputationState, imputations: Any, seed: Any) -> pd.DataFrame:
    state.require_independence("Multiple imputations")
    imputations, seed = count(imputations, "imputations"), seed_or_fresh(seed)
    frame, visits = _long_frame(state), len(state.schedule.levels)
    rows = imputations * round(state.imputer.weight.sum()) * visits
    if rows * frame.shape[1] > _MOST_CELLS:
        raise DataError(
            f"{imputations:,} imputations would make a frame of {rows:,} rows and "
            f"{frame.shape[1]} columns. Ask for fewer, or fit a frame with fewer columns."
        )
    people = copies(state.imputer.weight)
    frame = frame.take((people[:, None] * visits + np.arange(visits)).ravel())
    if state.sample.weight_columns:
        frame[list(state.sample.weight_columns)] = 1
        numbers = 1 + np.arange(len(people)) - np.searchsorted(people, people)
        frame[_unused("copy", frame)] = np.repeat(numbers, visits)
    stacked = frame.take(np.tile(np.arange(len(frame)), imputations)).reset_index(drop=True)
    outcomes = multiple_imputations(state.model, state.imputer, state.shifts, imputations, seed)
    stacked[_outcome_column(state)] = outcomes.ravel()
    stacked.insert(0, _unused("imputation", frame), 1 + np.arange(len(stacked)) // len(frame))
    stacked.attrs["seed"] = seed
    return stacked
