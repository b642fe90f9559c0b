"""How a standardised contrast varies with the sample of covariates that it is averaged over."""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np

from jaxsel.inference.estimands.estimand import ContrastScale, Estimand, Standardisation
from jaxsel.models.means import Means
from jaxsel.models.model import Model
from jaxsel.numerics.blocks import Data
from jaxsel.numerics.derivatives import Derivatives
from jaxsel.numerics.types import Array


class CombinedRows(NamedTuple):
    """The rows behind each operand of a contrast that is made of others; None if it has none.

    `formula` gives the working value from the operands', which lie along a last axis.
    """

    formula: Callable[[np.ndarray], Derivatives]
    operands: tuple[Estimand, ...]
    rows: tuple["Standardisation | CombinedRows | None", ...]

    def values_at(self, coefficients: Array) -> np.ndarray:
        return np.stack([each.values_at(coefficients) for each in self.operands], axis=-1)


OwnRows: TypeAlias = Standardisation | CombinedRows


def covariate_influence(
    model: Model, estimand: Estimand, over: OwnRows, point: Array
) -> np.ndarray:
    """How one subject of each row moves the contrast, on its working scale, by its covariates."""
    if isinstance(over, CombinedRows):
        [slopes] = over.formula(over.values_at(model.space.coefficients(point)[None])).gradient
        parts = zip(slopes, over.operands, over.rows, strict=True)
        return np.sum(
            [
                slope * covariate_influence(model, e, rows, point)
                for slope, e, rows in parts
                if rows
            ],
            axis=0,
        )
    coefficients, total = model.space.coefficients(point), over.weight.sum()
    rows = np.array([over.means.each_row(coefficients, side) / over.divisor for side in over.sides])
    means = rows @ over.weight / total
    gradient = np.array([-1.0, 1.0])[-len(means) :]
    if over.scale == "odds_ratio":
        gradient = gradient / (means * (1 - means))
    elif over.scale == "ratio":
        gradient = gradient / means * (1.0 if estimand.is_log else means[1] / means[0])
    return gradient @ (rows - means[:, None]) / total * (over.weight > 0)


class Reweighting(NamedTuple):
    """A `Standardisation` in the form that a batch of resamples needs."""

    means: Means
    sides: tuple[Data, ...]
    weight: np.ndarray
    scale: ContrastScale
    divisor: np.ndarray | float

    @classmethod
    def of(cls, over: OwnRows) -> "Reweighting | CombinedReweighting":
        if isinstance(over, CombinedRows):
            parts = tuple(cls.of(rows) if rows else None for rows in over.rows)
            return CombinedReweighting(over._replace(rows=()), parts)
        sides = tuple(over.means.packed(side, over.weight).for_replicates() for side in over.sides)
        return cls(over.means, sides, over.weight, over.scale, over.divisor)

    def change(self, estimand: Estimand, coefficients: Array, weights: np.ndarray) -> np.ndarray:
        """What each resample's own `weights` on the rows add to its contrast's working value."""
        by_row = [
            self.means.by_row(coefficients, side)[:, : len(self.weight)] / self.divisor
            for side in self.sides
        ]

        def contrast(weight: np.ndarray) -> np.ndarray:
            means = np.array([(rows * weight).sum(-1) / weight.sum(-1) for rows in by_row])
            if self.scale == "odds_ratio":
                means = means / (1 - means)
            if self.scale == "difference":
                return means[1] - means[0] if len(means) > 1 else means[0]
            return np.log(means[1] / means[0]) if estimand.is_log else means[1] / means[0]

        change = contrast(weights * (self.weight > 0)) - contrast(self.weight)
        # An infinite contrast stays so, whatever it is averaged over.
        return np.where(np.isfinite(change), change, 0.0)


class CombinedReweighting(NamedTuple):
    """The same for `CombinedRows`."""

    combined: CombinedRows
    parts: tuple["Reweighting | CombinedReweighting | None", ...]

    def change(self, estimand: Estimand, coefficients: Array, weights: np.ndarray) -> np.ndarray:
        before = self.combined.values_at(coefficients)
        after, (formula, operands, _) = before.copy(), self.combined
        for column, part in enumerate(self.parts):
            if part is not None:
                after[:, column] += part.change(operands[column], coefficients, weights)
        change = formula(after).value - formula(before).value
        return np.where(np.isfinite(change), change, 0.0)
