"""The units of a model whose outcome is binary or a count, and how few events a contrast has."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from jaxsel.inference.mle.result import MLE
from jaxsel.inference.sparse.risks import RISK_SCALES
from jaxsel.models.model import Model
from jaxsel.models.outcomes.families import Family
from jaxsel.numerics.types import TINY, Array

# A maximum at infinity leaves far less than this in the units that it predicts perfectly.
_NO_VARIANCE = 1e-6


@dataclass(frozen=True, eq=False)
class Counts:
    """Reads the columns that `Traits.count_family` promises. Padding has no weight.

    The data may be a batch of data sets, and coefficients may be a batch too.
    """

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
        return self._joined(self._blocks(name))

    def _blocks(self, name: str) -> np.ndarray:
        """Those in use, along the axis before the last."""
        data = self.model.data
        blocks = np.moveaxis(np.asarray(data.blocked[name]), np.ndim(data.n_blocks), -2)
        return blocks[..., : int(np.max(data.n_blocks)), :]

    @staticmethod
    def _joined(blocks: np.ndarray) -> np.ndarray:
        return blocks.reshape(*blocks.shape[:-2], blocks.shape[-2] * blocks.shape[-1])

    @cached_property
    def weight(self) -> np.ndarray:
        """Zero for a unit with no outcome."""
        weight = self.column("weight")
        return weight * self.column("observed") if self.may_be_missing else weight

    def linear(self, coefficients: Array) -> np.ndarray:
        """Each unit's predictor, without its offset."""
        size = self.model.traits.n_coefficients
        blocks = np.swapaxes(self._blocks("design")[..., :size, :, :], -3, -2)
        return self._joined((np.asarray(coefficients)[..., None, None, :size] @ blocks)[..., 0, :])

    def means(self, coefficients: Array) -> np.ndarray:
        inverse = RISK_SCALES[self.family.link.name].inverse
        return inverse(self.linear(coefficients) + self.column("offset"))

    @cached_property
    def events_per_coefficient(self) -> np.ndarray:
        """Of a binary outcome, the rarer value counts."""
        events = np.vecdot(self.weight, self.column("y"))
        if self.is_binary:
            events = np.minimum(events, self.weight.sum(-1) - events)
        return events / max(self.model.traits.n_coefficients, 1)

    def _variances(self, coefficients: Array) -> np.ndarray:
        means = self.means(coefficients)
        return self.weight * (means * (1 - means) if self.is_binary else means)

    def effective_events(self, mle: MLE, cov_gradient: Array) -> float:
        """The mean of the Poisson count that is as skewed as the contrast's score can be.

        An event moves the contrast by a, and the events of a unit have variance v, so this is
        (Σ v a²)³ / (Σ v |a|³)². For a small group against a large one, it is the small one's count.
        """
        variances, moves = self._variances(mle.coefficients), self._moves(cov_gradient)
        if mle.mode.diverges:
            # An empty cell shows no variance, though it could well have had an event.
            is_empty = (self.weight > 0) & (variances < _NO_VARIANCE)
            variances[np.argmax(moves * is_empty)] += is_empty.any()
        return float(_effective(variances, moves))

    def finite_effective_events(self, points: Array, cov_gradients: Array) -> np.ndarray:
        """`effective_events` at each of a batch of modes that are finite."""
        variances = self._variances(self.model.space.coefficients(points))
        return _effective(variances, self._moves(cov_gradients))

    def _moves(self, cov_gradient: Array) -> np.ndarray:
        moves = np.abs(self.linear(cov_gradient @ self.model.space.basis.T))
        return moves / (moves.max(-1, keepdims=True) + TINY)


def _effective(variances: np.ndarray, moves: np.ndarray) -> np.ndarray:
    spread = variances * moves**2
    with np.errstate(invalid="ignore", divide="ignore"):
        return np.where(spread.any(-1), spread.sum(-1) ** 3 / np.vecdot(spread, moves) ** 2, 0.0)
