"""The design of an analysis of covariance at one visit of long data."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy.linalg import solve_triangular

from jaxsel.errors import DataError
from jaxsel.frames.formulas.design import Design, learn_design
from jaxsel.frames.formulas.formula import read_formula
from jaxsel.frames.formulas.rank import triangular_factor
from jaxsel.frames.labels import find_labels
from jaxsel.frames.longitudinal.arms import Arms, visit_table
from jaxsel.frames.outcome import outcome_columns
from jaxsel.frames.sample import Sample
from jaxsel.frames.table import Table


def read_visit(sample: Sample, at: Mapping[Any, Any]) -> tuple[int, dict[str, Any]]:
    """The position of the visit that `at` names, by default the last; and its other settings."""
    assert sample.visits is not None
    named, others = set(), {}
    for key, value in at.items():
        column = sample.frame.resolve(key, "at")
        if column == sample.visits.visit or sample.names_visit(column):
            levels = sample.values_by_visit(column) or sample.visits.levels
            named.add(int(find_labels([value], levels, "at", column)[0]))
        else:
            others[column] = value
    if len(named) > 1:
        raise DataError(f"at={at!r} names more than one visit.")
    return named.pop() if named else len(sample.visits.levels) - 1, others


def _design_with_arm(
    adjust: Any, arms: Arms, table: Table, weight: np.ndarray
) -> tuple[Design, np.ndarray]:
    """That of `adjust`, with the arm added unless it has it already, as in `C(arm) * baseline`."""
    given = read_formula("~ 1" if adjust is None else adjust, "adjust", two_sided=False)
    design, matrix = learn_design(given, table, weight)
    if arms.column in design.variables:
        members = np.eye(len(arms.levels))[arms.codes]
        if np.allclose(matrix.T @ np.linalg.lstsq(matrix.T, members)[0], members):
            return design, matrix
    whole = read_formula(f"{given.text} + `{arms.column}`", "adjust", two_sided=False)
    return learn_design(whole, table, weight)


def read_ancova(
    sample: Sample,
    arms: Arms,
    weight: np.ndarray,
    visit: int,
    adjust: Any,
    compared: Sequence[int],
    settings: Mapping[str, Any],
) -> tuple[np.ndarray, list[np.ndarray]]:
    """The design, orthonormal under `weight`; and the same with all set to each `compared` arm.

    All are (subjects, columns).
    """
    table = visit_table(sample, arms, visit)
    design, matrix = _design_with_arm(adjust, arms, table, weight)
    assert sample.outcome_formula is not None
    if outcome_columns(sample.outcome_formula) <= design.variables:
        raise DataError(f"adjust={adjust!r} must not hold the outcome, {sample.outcome_name}.")
    for column in settings:
        if column == arms.column:
            raise DataError(f"{column!r} is the column being compared, so it cannot also be in at.")
        if column not in design.variables:
            raise DataError(
                f"at names {column!r}, which is neither the visit nor in adjust, so the analysis "
                "does not depend on it."
            )
    factor = triangular_factor(matrix, weight, design.names, "in the analysis at this visit")
    if weight.sum() <= len(factor):
        raise DataError(
            f"The analysis has {len(factor)} coefficients for {weight.sum():.0f} subjects, which "
            "leaves nothing to estimate its variance from. Use fewer terms in adjust."
        )
    to_basis = solve_triangular(factor, np.eye(len(factor))) / np.sqrt(weight.sum())
    table = table.assign(settings)
    sides = [table.assign({arms.column: arms.factor(np.full(len(table), k))}) for k in compared]
    return matrix.T @ to_basis, [design.matrix(side).T @ to_basis for side in sides]
