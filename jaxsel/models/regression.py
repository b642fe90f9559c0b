"""Generalised linear models, and the outcome half of the selection models."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from scipy.linalg import block_diag

from jaxsel.errors import DataError
from jaxsel.models.families import Family
from jaxsel.models.means import Means
from jaxsel.models.model import HORIZON, Chart, Model
from jaxsel.models.parameters import POSITIVE, REAL, Parameters, Range
from jaxsel.models.rowwise import Basis, RowWise, repeat_units
from jaxsel.numerics.jets import Array
from jaxsel.numerics.rows import Block, Rows, Widths, pack


@dataclass(frozen=True)
class FamilyMean:
    family: Family

    def __call__(self, predictors: tuple[Array, ...], block: Block) -> Array:
        eta = predictors[0] + block["offset"]
        if block["flip"]:
            return self.family.link.complement(eta)
        return self.family.mean(eta, *predictors[1:])


class Outcome(NamedTuple):
    """An outcome with its design. `y` is NaN where it is missing."""

    family: Family
    basis: Basis
    y: Array
    offset: Array
    weight: Array
    name: str

    @property
    def widths(self) -> Widths:
        return (len(self.basis.names), *(0 for _ in self.family.extras))

    def columns(self, *more_lines: Array) -> dict[str, Array]:
        ones = np.ones((len(self.family.extras), len(self.y)))
        y = np.where(np.isnan(self.y), self.family.safe_value, self.y)
        design = np.concatenate([self.basis.lines, ones, *more_lines])
        return {"design": design, "y": y, "offset": self.offset, "weight": self.weight}

    def chart(self) -> Chart:
        """Centred on a least-squares fit to the observed outcomes, and scaled by its spread."""
        seen = ~np.isnan(self.y)
        seen = slice(None) if seen.all() else seen
        y, weight, offset = self.y[seen], self.weight[seen], self.offset[seen]
        basis = self.basis._replace(lines=self.basis.lines[:, seen])
        working = self.family.working(y, weight) - offset
        slopes = basis.project(working, weight)
        residuals = working - slopes @ basis.lines
        has_spread = bool({"sigma", "shape"} & set(self.family.extras))
        if has_spread and np.abs(residuals).max() <= 1e-13 * np.abs(working).max():
            raise DataError(
                f"The outcome {self.name!r} is constant or is fitted exactly by its formula, so "
                "its spread cannot be estimated. Check for a covariate that is the outcome itself."
            )
        unit, extras = self.family.start(y, slopes @ basis.lines + offset, weight)
        units = np.r_[np.full(len(slopes), unit), np.ones(len(extras))]
        return Chart(np.r_[slopes, extras], np.diag(units))

    def report(self, prefix: str) -> tuple[list[tuple[str, Range]], Array]:
        """Names with ranges, and the matrix that gives them from the coefficients."""
        names = [(prefix + name, REAL) for name in self.basis.names]
        names += [(name, POSITIVE) for name in self.family.extras]
        return names, block_diag(self.basis.to_natural, np.eye(len(self.family.extras)))

    def means(self) -> Means:
        row = None if self.family.linear_mean else FamilyMean(self.family)
        return Means(
            self.widths,
            (self.basis.to_natural,),
            self.family.mean_range,
            row,
            self.family.mean_range == POSITIVE,
        )


@dataclass(frozen=True)
class Regression(RowWise):
    family: Family
    pooled: bool = False  # y is the share of events among `weight` subjects

    def row(self, predictors: tuple[Array, ...], block: Block) -> Array:
        eta = predictors[0] + block["offset"]
        if self.pooled:
            return self.family.pooled_log_density(block["y"], eta)
        return self.family.log_density(block["y"], eta, *predictors[1:])

    def draw(self, key: Array, predictors: tuple[Array, ...], block: Block) -> dict[str, Array]:
        eta = predictors[0] + block["offset"]
        if self.pooled and self.family.sample_average:
            return {"y": self.family.sample_average(key, block["weight"], eta)}
        return {"y": self.family.sample(key, eta, *predictors[1:])}

    def population(self, rows: Rows) -> tuple[Self, Rows]:
        if self.family.sample_average and rows.column("weight").max() > 1:
            return replace(self, pooled=True), rows.trimmed()
        return self, repeat_units(rows)


def regression(outcome: Outcome, constant: float = 0.0) -> Model:
    """A regression on rows that all have an outcome."""
    names, matrix = outcome.report("")
    size = len(names)
    return Model(
        likelihood=Regression(outcome.widths, outcome.family),
        rows=pack(outcome.columns()),
        chart=outcome.chart(),
        parameters=Parameters.linear(names, matrix, np.zeros(size, bool)),
        starts=np.zeros((1, size)),
        free=np.ones(size, bool),
        horizon=np.full(size, HORIZON),
        nobs=round(outcome.weight.sum()),
        constant=constant,
        concave=outcome.family.concave,
        separable=outcome.family.separable,
        means=outcome.means(),
    )
