"""The base of models whose rows are independent given a few linear predictors."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from scipy.linalg import solve_triangular

from jaxsel.errors import DataError
from jaxsel.numerics.jets import Array, Jet
from jaxsel.numerics.rows import (
    Block,
    Rows,
    Widths,
    pack,
    predictors,
    put_last,
    row_gradients,
    total_jet,
)

MAX_SIMULATED_CELLS = 2**28


class Basis(NamedTuple):
    """A design matrix, with a line for each column, and the factor that makes it orthonormal."""

    names: tuple[str, ...]
    lines: Array
    to_natural: Array

    @classmethod
    def of(cls, names: tuple[str, ...], matrix: Array, factor: Array) -> Self:
        inverse = solve_triangular(factor, np.eye(len(factor))) if len(factor) else factor
        return cls(names, inverse.T @ matrix, inverse)

    def project(self, values: Array, weights: Array) -> Array:
        """Weighted least-squares coefficients."""
        scaled = self.lines * weights
        return np.linalg.solve(scaled @ self.lines.T, scaled @ values.T)


def repeat_units(rows: Rows) -> Rows:
    """One row of weight 1 for each subject that the frequency weights stand for."""
    counts = rows.column("weight").round().astype(int)
    if counts.max() == 1:
        return rows.trimmed()
    cells = counts.sum() * rows.columns["design"][0, ..., 0].size
    if cells > MAX_SIMULATED_CELLS:
        raise DataError(
            f"The weights stand for {counts.sum():,} subjects, whose design would pass the limit "
            f'of {MAX_SIMULATED_CELLS:,} cells for simulation. Use resample="subjects".'
        )
    columns = {name: np.repeat(rows.column(name), counts, axis=-1) for name in rows.columns}
    return pack(columns | {"weight": np.ones(counts.sum())}, spare=False)


@dataclass(frozen=True)
class RowWise:
    """A subclass gives `row` and `draw`, each on a block of rows, and gets fast derivatives."""

    widths: Widths

    def row(self, predictors: tuple[Array, ...], block: Block) -> Array:
        raise NotImplementedError

    def draw(self, key: Array, predictors: tuple[Array, ...], block: Block) -> dict[str, Array]:
        """New values for the column `y` and, if outcomes can be missing, `seen`."""
        raise NotImplementedError

    def __call__(self, coefficients: Array, rows: Rows) -> Jet:
        return total_jet(self.row, self.widths, coefficients, rows)

    def scores(self, coefficients: Array, rows: Rows) -> Array:
        return row_gradients(self.row, self.widths, coefficients, rows)

    def simulate(self, key: Array, coefficients: Array, rows: Rows) -> Rows:
        def draw(key: Array, block: Block) -> dict[str, Array]:
            return self.draw(key, predictors(self.widths, coefficients, block["design"]), block)

        weight = rows.columns["weight"]
        drawn = jax.vmap(draw)(jax.random.split(key, len(weight)), rows.columns)
        return self.arrange(rows.replace(**drawn))

    def arrange(self, rows: Rows) -> Rows:
        """Put simulated rows in the order that is quickest to evaluate."""
        return rows

    def population(self, rows: Rows) -> tuple[Self, Rows]:
        return self, repeat_units(rows)


def missing_last(rows: Rows) -> Rows:
    """Only blocks with a missing outcome pay for the integral, so gather those at the end."""
    return put_last(rows, jnp.logical_not(rows.columns["seen"]))
