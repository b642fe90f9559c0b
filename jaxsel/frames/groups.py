"""The groups of a model's random terms, and the design of their effects."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxsel.errors import DataError
from jaxsel.frames.formulas.design import Design
from jaxsel.frames.formulas.formula import Formula
from jaxsel.frames.formulas.random_terms import several_factors
from jaxsel.frames.table import Table


@dataclass(frozen=True, eq=False)
class EffectsDesign:
    """The designs of all the random terms, one after another. It is read as a `Design` is."""

    parts: tuple[Design, ...]

    @property
    def variables(self) -> frozenset[str]:
        return frozenset().union(*(part.variables for part in self.parts))

    def matrix(self, table: Table) -> np.ndarray:
        return np.concatenate([part.matrix(table) for part in self.parts])

    def slope_matrix(self, table: Table, column: Hashable) -> np.ndarray:
        return np.concatenate([part.slope_matrix(table, column) for part in self.parts])

    def has_steps(self, table: Table, column: Hashable) -> bool:
        return any(part.has_steps(table, column) for part in self.parts)


class Groups(NamedTuple):
    """What a fit remembers of its random terms.

    Attributes:
        labels: Of the groups, in the order of their levels.
        codes: Each row's place in `labels`.
        units: Each group's unit in the likelihood; -1 if it has none.
        names: Of the effects.
        sets: For each set of correlated effects, its predictor and its design by row.
    """

    labels: pd.Index
    codes: np.ndarray
    units: np.ndarray
    names: tuple[str, ...]
    sets: tuple[tuple[str, np.ndarray], ...]


def grouping_columns(formulas: Mapping[str, Formula]) -> tuple[str, ...]:
    """Those of the one factor that all the random terms share."""
    with_terms = [formula for formula in formulas.values() if formula.random]
    factors = {frozenset(term.group): term.group for each in with_terms for term in each.random}
    if len(factors) > 1:
        what = " with ".join(f"{each.argument}={each.text!r}" for each in with_terms)
        raise several_factors(what, tuple(map(":".join, factors.values())))
    return next(iter(factors.values()))


def read_groups(table: Table, columns: tuple[str, ...]) -> tuple[np.ndarray, pd.Index]:
    """Each row's code, and the groups' labels."""
    factors = [table.factor(column, "the grouping factor") for column in columns]
    if len(factors) == 1:
        return factors[0][0], pd.Index(factors[0][1], name=columns[0])
    cells, codes = np.unique([codes for codes, _ in factors], axis=1, return_inverse=True)
    return codes.ravel(), pd.MultiIndex([levels for _, levels in factors], cells, names=columns)


def check_sizes(name: str, sizes: np.ndarray, has_scale: bool) -> None:
    """`sizes` counts the outcomes of each group."""
    if np.count_nonzero(sizes) < 2:
        raise DataError(
            f"The grouping factor {name!r} needs at least two groups with an outcome, to estimate "
            "a variance between them."
        )
    if has_scale and sizes.max() <= 1:
        raise DataError(
            f"No group of {name!r} has more than one outcome, so the variance between groups "
            "cannot be told from that within them. Remove the term, or check the grouping factor."
        )
