"""Design matrices: learnt once from the fitted rows, then rebuilt for any others."""

from collections.abc import Hashable, Set
from dataclasses import dataclass
from functools import reduce
from itertools import product
from math import prod

import numpy as np

from jaxsel.errors import DataError, examples
from jaxsel.frames.formulas.covariate import Coding, Covariate
from jaxsel.frames.formulas.formula import Formula, expand
from jaxsel.frames.formulas.formulaic_compat import CodedFactor, Product
from jaxsel.frames.formulas.slope import times
from jaxsel.frames.table import Table

MOST_COLUMNS = 2_000  # Each Newton step factors a square matrix of this size.
MOST_CELLS = 2**28  # 2 GiB of float64.
MANY_LEVELS = 20  # A factor with more is the likely cause of a design that is too large.


@dataclass(frozen=True, eq=False)
class Design:
    """The right side of a formula, with the levels and transforms that the fit gave it."""

    names: list[str]
    variables: frozenset[str]
    _covariates: list[Covariate]
    _products: tuple[Product, ...]
    _codings: dict[CodedFactor, Coding]

    def matrix(self, table: Table) -> np.ndarray:
        """The design on new rows, as (columns, rows)."""
        _check_size(len(self.names), len(table), self._covariates, table.argument)
        return self._assemble([each.value(table) for each in self._covariates], table)

    def slope_matrix(self, table: Table, column: Hashable) -> np.ndarray:
        """The derivative of `matrix(table)` in a numeric column, row by row.

        Jumps add nothing, even in a row that sits on one. At a kink the slope is that of one
        side, or the mean of both. A column that the design does not use gives zeros.

        Raises:
            DataError: If the column enters only as a factor or through steps, or if the slope is
                infinite in some row.
        """
        name = str(column)
        _check_size(len(self.names), len(table), self._covariates, table.argument)
        values = [each.value(table) for each in self._covariates]
        slopes = [each.derivative(table, name).slope for each in self._covariates]
        if name in self.variables and all(slope is None for slope in slopes):
            raise DataError(
                f"{name!r} enters the formula only as a factor or through steps, so it has no "
                "slope. Use .compare() on two of its values."
            )
        with np.errstate(all="ignore"):
            matrix = self._product_rule(values, slopes, len(table))
        if (infinite := ~np.isfinite(matrix).all(axis=0)).any():
            where = examples(table.column(name).take(infinite).used_levels)
            raise DataError(
                f"The slope in {name!r} is infinite in {table.describe_rows(infinite)}, where it "
                f"is {where}. Use .compare() on two of its values."
            )
        return matrix

    def has_steps(self, table: Table, column: Hashable) -> bool:
        """Whether the design may jump as the column changes, which `slope_matrix` leaves out."""
        return any(each.derivative(table, str(column)).has_steps for each in self._covariates)

    def joins(self, column: str, others: Set[str]) -> bool:
        """Whether some term holds both `column` and one of `others`."""
        terms = (
            {name for key in term.factors for name in self._covariates[key.position].variables}
            for term in self._products
        )
        return any(column in names and not others.isdisjoint(names) for names in terms)

    def _product_rule(
        self, values: list[np.ndarray], slopes: list[np.ndarray | None], rows: int
    ) -> np.ndarray:
        coded = {key: coding.apply(values[key.position]) for key, coding in self._codings.items()}
        matrix = np.zeros((len(self.names), rows))
        start = 0
        for term in self._products:
            for varied in term.factors:
                if (slope := slopes[varied.position]) is None:
                    continue
                factors = {**coded, varied: self._codings[varied].apply(slope)}
                combinations = product(*(factors[key] for key in reversed(term.factors)))
                for position, parts in enumerate(combinations, start):
                    matrix[position] += term.scale * reduce(times, parts)
            start += prod(len(coded[key]) for key in term.factors)
        return matrix

    def _assemble(self, values: list[np.ndarray], table: Table) -> np.ndarray:
        coded = {key: coding.apply(values[key.position]) for key, coding in self._codings.items()}
        matrix = np.empty((len(self.names), len(table)))
        rows = zip(self.names, matrix, strict=True)
        for term in self._products:
            for parts in product(*(coded[key] for key in reversed(term.factors))):
                name, row = next(rows)
                if term.scale == 1 and len(parts) == 1:
                    row[:] = parts[0]
                    continue
                row[:] = term.scale
                try:
                    with np.errstate(over="raise"):
                        for part in parts:
                            row *= part
                except FloatingPointError:
                    raise DataError(f"The term {name!r} overflows. Rescale its columns.") from None
        return matrix


def learn_design(formula: Formula, table: Table, weights: np.ndarray) -> tuple[Design, np.ndarray]:
    """The design of a formula's right side, and its matrix on these rows as (columns, rows)."""
    if not len(table):
        raise DataError(f"No rows are left for {formula.argument}={formula.text!r}.")
    covariates = [Covariate(factor, formula.argument) for factor in formula.right.factors]
    values = [covariate.learn(table, np.asarray(weights)) for covariate in covariates]
    products = expand(formula.right, tuple(each.spans_intercept for each in covariates))
    width = sum(
        prod(covariates[key.position].width(key.reduced) for key in term.factors)
        for term in products
    )
    _check_size(width, len(table), covariates, formula.argument)
    used = {key for term in products for key in term.factors}
    codings = {key: covariates[key.position].coding(key.reduced) for key in used}
    names = [
        ":".join(reversed(parts)) or "Intercept"  # As in formulaic, the first varies fastest.
        for term in products
        for parts in product(*(codings[key].names for key in reversed(term.factors)))
    ]
    if len(set(names)) < len(names):
        twice = next(name for name in names if names.count(name) > 1)
        raise DataError(f"Two coefficients would be named {twice!r}. Rename that column.")
    variables = frozenset(name for each in covariates for name in each.variables)
    design = Design(names, variables, covariates, products, codings)
    return design, design._assemble(values, table)


def _check_size(columns: int, rows: int, covariates: list[Covariate], argument: str) -> None:
    if columns <= MOST_COLUMNS and columns * rows <= MOST_CELLS:
        return
    advice = "Use fewer terms, or merge identical rows and give their counts as weights."
    widest = max(covariates, key=lambda each: each.width(False), default=None)
    if widest is not None and widest.levels is not None and len(widest.levels) > MANY_LEVELS:
        advice = (
            f"{widest.expression.text!r} has {len(widest.levels):,} levels: leave it out if it is "
            "an identifier, or else merge levels."
        )
    raise DataError(
        f"The design for {argument} would have {columns:,} columns and {rows:,} rows; the limit "
        f"is {MOST_COLUMNS:,} columns and {MOST_CELLS:,} cells. {advice}"
    )
