"""How a standardised contrast varies with the sample of covariates that it is averaged over."""

from typing import NamedTuple

import numpy as np

from jaxsel.inference.estimand import ContrastScale, Estimand, Standardisation
from jaxsel.models.means import Means
from jaxsel.models.model import Model
from jaxsel.numerics.blocks import Data
from jaxsel.numerics.types import Array


def covariate_influence(
    model: Model, estimand: Estimand, over: Standardisation, point: Array
) -> np.ndarray:
    """How one subject of each row moves the contrast, on its working scale, by its covariates."""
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
    def of(cls, over: Standardisation) -> "Reweighting":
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
