"""A fitted model of repeated normal outcomes."""

import numpy as np
import pandas as pd

from jaxsel.api.fits.fit import Fit
from jaxsel.models.repeated.likelihood import RepeatedNormal


class RepeatedFit(Fit):
    """A `Fit` whose subjects' outcomes have a covariance matrix."""

    def residual_covariance(self) -> pd.DataFrame:
        """The covariance of a subject's outcomes, given the covariates.

        Returns:
            A row and a column for each visit. With a matrix for each level of a column, they are
            stacked, and that level comes first in the index.

        Examples:
            >>> fit = js.mmrm("bdi ~ C(month)", visits, subject="id", visit="month")
            >>> fit.residual_covariance().loc[8].round().tolist()
            [77.0, 87.0, 94.0, 95.0]
        """
        sample, likelihood = self._state.sample, self._state.model.likelihood
        assert isinstance(likelihood, RepeatedNormal) and sample.visits is not None
        matrices = likelihood.layout.matrices(np.asarray(self._state.mle.coefficients))
        rows = visits = pd.Index(sample.visits.levels, name=sample.visits.visit)
        if (by := sample.covariance_by) is not None:
            levels = pd.Index(sample.groups(by)[1], name=by)
            rows = pd.MultiIndex.from_product([levels, visits])
        return pd.DataFrame(np.reshape(matrices, (-1, len(visits))), rows, visits)
