"""An imputation's jackknife and bootstrap, when whole clusters are the independent units."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from jaxsel.inference.imputation.ancova import Ancova
from jaxsel.inference.imputation.strategies import Imputer
from jaxsel.models.repeated.gls import GlsFit, Refits
from jaxsel.numerics.batching import evenly_split

# A batch of refits has about this many cells of designs.
_BATCH_CELLS = 2**22


@dataclass(frozen=True, eq=False)
class Clusters:
    """`codes` are by subject, and count from zero."""

    codes: np.ndarray
    model: GlsFit
    imputer: Imputer

    @property
    def count(self) -> int:
        return int(self.codes.max()) + 1

    @cached_property
    def strata(self) -> np.ndarray:
        """By cluster: its arm if clusters were randomised whole, and otherwise zero."""
        arms = np.zeros(self.count, int)
        arms[self.codes] = self.imputer.arm
        return arms * np.array_equal(arms[self.codes], self.imputer.arm)

    def _without(self, left_out: np.ndarray) -> np.ndarray:
        return self.imputer.weight * (self.codes != left_out[:, None])

    @cached_property
    def _refits(self) -> list[tuple[np.ndarray, Refits]]:
        size = _BATCH_CELLS // self.model.subjects.design.size
        batches = evenly_split(np.arange(self.count), size)
        return [(batch, self.model.reweighted(self._without(batch))) for batch in batches]

    def leaving_one_out(self, ancova: Ancova) -> np.ndarray:
        """A row of terms without each cluster."""
        return np.vstack(
            [ancova.reweighted(refits, self._without(batch)) for batch, refits in self._refits]
        )

    def resampled(self, generator: np.random.Generator) -> np.ndarray:
        """Each subject's frequency, with as many clusters drawn in each stratum as it has."""
        times = np.zeros(self.count)
        for stratum in np.unique(self.strata):
            size = np.count_nonzero(self.strata == stratum)
            times[self.strata == stratum] = generator.multinomial(size, np.full(size, 1 / size))
        return self.imputer.weight * times[self.codes]
