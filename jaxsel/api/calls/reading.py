"""The steps from a frame to a model's ingredients that the model-building calls share."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from jaxsel.api.arguments import by_level, number
from jaxsel.errors import DataError
from jaxsel.frames import (
    Design,
    Formula,
    Table,
    WeightType,
    learn_design,
    outcome_columns,
    read_table,
    triangular_factor,
)
from jaxsel.frames.sample import Sample
from jaxsel.models.rowwise import OrthonormalDesign
from jaxsel.models.selection.missingness import Slopes

# The scan follows two lines for each slope, and a trial has far fewer arms.
MOST_SLOPES = 20


class Weighted(NamedTuple):
    """The rows that count, and a note on any that do not."""

    table: Table
    weight: np.ndarray
    has_sampling_weights: bool = False
    weight_columns: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    weightless: Table | None = None

    def sample(self, title: str, outcome: np.ndarray, name: str, **fields: Any) -> Sample:
        return Sample(title, outcome=outcome, outcome_name=name, **self._asdict(), **fields)

    def offsets(self, column: str | None) -> np.ndarray:
        return np.zeros(len(self.table)) if column is None else self.table.numbers(column, "offset")


def read_weighted(data: Any, weights: Any, weight_type: WeightType, trials: Any = None) -> Weighted:
    table = read_table(data)
    weight, is_sampling = table.weights(weights, weight_type), weight_type == "sampling"
    if is_sampling and weights is None:
        raise DataError('weight_type="sampling" needs a column of weights.')
    kept = weight > 0
    if trials is not None:
        kept[kept] = table.take(kept).numbers(trials, "trials") != 0
    if not (is_whole := kept.all()):
        weight = weight[kept]
    return Weighted(
        table=table.take(kept),
        weight=weight / weight.mean() if is_sampling else weight,
        has_sampling_weights=is_sampling,
        weight_columns=tuple(str(column) for column in (weights, trials) if column is not None),
        notes=() if is_whole else (f"{(~kept).sum():,} rows have zero weight.",),
        weightless=table.take(~kept) if is_sampling and not is_whole else None,
    )


def read_design(
    formula: Formula,
    rows: Weighted,
    informative: np.ndarray | None = None,
    context: str = "in the data",
    known: np.ndarray | None = None,
) -> tuple[Design, OrthonormalDesign]:
    """The design, of full rank on the `informative` rows, and zero on any that are not `known`."""
    frequencies = np.ones(len(rows.table)) if rows.has_sampling_weights else rows.weight
    if known is None or known.all():
        design, matrix = learn_design(formula, rows.table, frequencies)
    else:
        design, part = learn_design(formula, rows.table.take(known), frequencies[known])
        matrix = np.zeros((len(part), len(known)))
        matrix[:, known] = part
    if not design.names:
        raise DataError(
            f"{formula.argument}={formula.text!r} has no terms. Use '1' for a constant."
        )
    weight = rows.weight if informative is None or informative.all() else rows.weight * informative
    factor = triangular_factor(matrix, weight, design.names, context)
    return design, OrthonormalDesign.of(tuple(design.names), matrix, factor)


def check_observed(y: np.ndarray, name: str, need_missing: bool) -> None:
    if np.isnan(y).all():
        raise DataError(f"The outcome {name!r} is missing in every row.")
    if need_missing and not np.isnan(y).any():
        raise DataError(
            f"The outcome {name!r} is never missing, so there is no response to model. Use js.glm, "
            "or keep the rows without an outcome and mark it as NaN."
        )


def has_two_values(y: np.ndarray) -> bool:
    """Whether the observed outcomes are binary, however they are coded."""
    observed = y[~np.isnan(y)]
    is_end = (observed == observed.min()) | (observed == observed.max())
    return len(observed) > 2 and bool(is_end.all() and np.ptp(observed) > 0)


def check_response(outcome: Formula, response: Formula) -> None:
    variables = {name for factor in response.right.factors for name in factor.variables()}
    if used := outcome_columns(outcome) & variables:
        raise DataError(f"response must not hold the outcome {min(used)!r}: its slope is `delta`.")


def read_slopes(table: Table, delta: Any, by: Any, rows: slice = slice(None)) -> Slopes:
    is_mapping = isinstance(delta, Mapping) or hasattr(delta, "to_dict")
    if by is None:
        if is_mapping:
            raise DataError("delta has a slope for each level, so name their column with by=.")
        values = None if delta is None else np.array([number(delta, "delta")])
        return Slopes(("delta",), np.ones((1, len(table)))[:, rows], values)
    codes, levels = table.factor(by, "by")
    if len(levels) > MOST_SLOPES:
        raise DataError(f"by={by!r} has {len(levels)} levels, over the limit of {MOST_SLOPES}.")
    given = by_level(dict(delta), levels, "delta", by) if is_mapping else [delta] * len(levels)
    values = None if delta is None else np.array([number(each, "delta") for each in given])
    members = (codes[rows] == np.arange(len(levels))[:, None]).astype(float)
    return Slopes(tuple(f"delta[{level}]" for level in levels), members, values)
