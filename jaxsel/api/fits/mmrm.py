"""A fitted mixed model for repeated measures."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxsel.api.fits.repeated import RepeatedFit
from jaxsel.api.imputation.imputation import Imputation
from jaxsel.api.imputation.state import read_imputation
from jaxsel.frames import Table
from jaxsel.frames.sample import Sample
from jaxsel.inference.estimands.estimand import require_means
from jaxsel.inference.imputation.strategies import Strategy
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

    def impute(
        self,
        strategy: Strategy,
        *,
        arm: str,
        reference: Any = None,
        events: Any = None,
        shift: Mapping[Any, float] | None = None,
    ) -> Imputation:
        """Impute the missing outcomes, with those after an event like the reference arm's.

        Args:
            strategy: `"missing_at_random"`, `"jump_to_reference"`, `"copy_reference"`,
                `"copy_increments"` or `"last_mean_carried_forward"`. It applies in every arm, from
                each subject's dropout.
            arm: The column of randomised arms.
            reference: The reference arm, for the three strategies that have one.
            events: A frame that overrides the event and the strategy for some subjects. It has the
                subject, the first visit affected, and `strategy`. Outcomes from that visit on stay
                in the analysis. Unless the strategy is missing at random, the model is refitted
                without them.
            shift: By arm, a number to add to the outcomes that are imputed from an event on.

        Returns:
            The imputation. Its `compare` gives the analysis of covariance.

        Raises:
            DataError: If a subject, visit, arm or strategy is unknown, if there is no mean to carry
                forward, or if a covariate is unknown at a missed visit.

        Examples:
            >>> fit = js.mmrm("bdi ~ C(month) * treatment", visits, subject="id", visit="month")
            >>> imputation = fit.impute("jump_to_reference", arm="treatment", reference="TAU")
            >>> round(imputation.compare("TAU", "BtheB").wald().lower, 1)
            -3.5
        """
        model = self._state, self._gls, self._design
        return Imputation(read_imputation(*model, strategy, arm, reference, events, shift))
