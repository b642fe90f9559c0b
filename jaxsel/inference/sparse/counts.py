"""The units of a model whose outcome is binary or a count, and how few events a contrast has."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from jaxsel.inference.mle.result import MLE
from jaxsel.inference.sparse.risks import RISK_SCALES
from jaxsel.models.families import Family
from jaxsel.models.model import Model
from jaxsel.numerics.types import TINY, Array

# A maximum at infinity leaves far less than this in the units that it predicts perfectly.
_NO_VARIANCE = 1e-6


@dataclass(frozen=True, eq=False)
class Counts:
    """Reads the columns that `Traits.count_family` promises. Padding has no weight."""

    model: Model
    family: Family

    @classmethod
    def of(cls, model: Model) -> "Counts | None":
        family = model.traits.count_family
        return None if family is None else cls(model, family)

    @property
    def is_binary(self) -> bool:
        return self.family.support == "binary"

    @property
    def may_be_missing(self) -> bool:
        return "observed" in self.model.data.columns

    def column(self, name: str) -> np.ndarray:
        return self.model.data.unblocked(self.model.data.blocked[name])

    @cached_property
    def weight(self) -> np.ndarray:
        """Zero for a unit with no outcome."""
        weight = self.column("weight")
        return weight * self.column("observed") if self.may_be_missing else weight

    def linear(self, coefficients: Array) -> np.ndarray:
        """Each unit's predictor, without its offset."""
        data, size = self.model.data, self.model.traits.n_coefficients
        blocks = np.asarray(data.columns["design"])[: int(data.n_blocks), :size]
        return np.ravel(np.asarray(coefficients)[:size] @ blocks)

    def means(self, coefficients: Array) -> np.ndarray:
        inverse = RISK_SCALES[self.family.link.name].inverse
        return inverse(self.linear(coefficients) + self.column("offset"))

    @cached_property
    def events_per_coefficient(self) -> float:
        """Of a binary outcome, the rarer value counts."""
        events = float(self.weight @ self.column("y"))
        if self.is_binary:
            events = min(events, float(self.weight.sum()) - events)
        return events / max(self.model.traits.n_coefficients, 1)

    def _variances(self, coefficients: Array) -> np.ndarray:
        means = self.means(coefficients)
        return self.weight * (means * (1 - means) if self.is_binary else means)

    def effective_events(self, mle: MLE, cov_gradient: Array) -> float:
        """The mean of the Poisson count that is as skewed as the contrast's score can be.

        An event moves the contrast by a, and the events of a unit have variance v, so this is
        (Σ v a²)³ / (Σ v |a|³)². For a small group against a large one, it is the small one's count.
        """
        variances = self._variances(mle.coefficients)
        moves = np.abs(self.linear(self.model.space.basis @ cov_gradient))
        moves /= moves.max() + TINY
        if mle.mode.diverges:
            # An empty cell shows no variance, though it could well have had an event.
            is_empty = (self.weight > 0) & (variances < _NO_VARIANCE)
            variances[np.argmax(moves * is_empty)] += is_empty.any()
        spread = variances * moves**2
        return float(spread.sum() ** 3 / (spread @ moves) ** 2) if spread.any() else 0.0
