"""How few events a contrast has, in a user's model of binary outcomes or counts.

With no family there is no fitted variance for each row, so the rows' own events stand in for it.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from jaxsel.inference.mle.result import MLE
from jaxsel.models.model import Model
from jaxsel.models.rowwise import RowWise
from jaxsel.numerics.predictors import linear_predictors
from jaxsel.numerics.types import TINY, Array


@dataclass(frozen=True, eq=False)
class Events:
    """Reads the columns that `Traits.counts_events` promises."""

    model: Model

    @cached_property
    def _kinds(self) -> np.ndarray:
        """By unit, the events of each outcome and, of a binary one, its non-events too."""
        data = self.model.data
        outcomes = np.atleast_2d(data.unblocked(data.columns["y"]))
        kinds = [*outcomes, *(1 - y for y in outcomes if np.nanmax(y) <= 1)]
        return np.nan_to_num(kinds) * data.unblocked(data.weight)

    @property
    def events_per_coefficient(self) -> float:
        return float(self._kinds.sum(1).min()) / max(self.model.traits.n_coefficients, 1)

    def effective_events(self, mle: MLE, cov_gradient: Array) -> float:
        """As in `Counts`. A unit's move is the largest in any of its linear predictors."""
        data, likelihood = self.model.data, self.model.likelihood
        assert isinstance(likelihood, RowWise)
        step, design = self.model.space.basis @ cov_gradient, data.unblocked(data.columns["design"])
        moved = linear_predictors(likelihood.widths, step, design)
        if not (by_row := [np.abs(each) for each in moved if np.ndim(each)]):
            return np.inf
        moves = np.max(by_row, axis=0) * (data.unblocked(data.weight) > 0)
        moves /= moves.max() + TINY
        # An empty cell has no event to count, though it could well have had one.
        spreads = self._kinds * moves**2
        spreads[:, moves.argmax()] += mle.mode.diverges
        with np.errstate(invalid="ignore"):
            effective = spreads.sum(1) ** 3 / (spreads @ moves) ** 2
        return float(np.nan_to_num(effective, nan=np.inf).min())
