"""A fitted mixed model for repeated measures."""

import numpy as np

from jaxsel.api.repeated import RepeatedFit
from jaxsel.frames import Table
from jaxsel.frames.sample import Sample
from jaxsel.inference.estimand import require_means
from jaxsel.models.model import Model
from jaxsel.models.repeated.gls import GlsFit


class MmrmFit(RepeatedFit):
    """What `js.mmrm` returns."""

    def __init__(self, model: Model, sample: Sample, gls: GlsFit) -> None:
        super().__init__(model, sample)
        self._gls = gls

    def _design(self, grid: Table) -> np.ndarray:
        """As in `Subjects`, for the fit's grid with some columns changed."""
        [design], means = self._state.sample.designs, require_means(self._state.model)
        return (design.matrix(grid).T @ means.to_natural[0]).reshape(
            self._gls.subjects.design.shape
        )
