"""The likelihood-ratio test between two fits."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import chdtrc

from jaxsel.api.fitted import Fitted
from jaxsel.errors import DataError


class LikelihoodRatioTest(NamedTuple):
    """The test of a nested model."""

    statistic: float
    df: int
    p_value: float

    def to_frame(self) -> pd.DataFrame:
        """One tidy row."""
        return pd.DataFrame([self._asdict()])


def lr_test(one: Fitted, other: Fitted) -> LikelihoodRatioTest:
    inner, outer = pair = sorted([one, other], key=lambda each: each.model.free.sum())
    for each in pair:
        each.study.refuse_if_sampled("A likelihood-ratio test")
    outcomes = [np.sort(each.study.y) for each in pair if each.study.y is not None]
    outcomes_differ = len(outcomes) == 2 and not np.array_equal(
        outcomes[0], outcomes[1], equal_nan=True
    )
    if outcomes_differ or inner.model.nobs != outer.model.nobs:
        raise DataError(
            "The two fits are not of the same outcomes, so their likelihoods cannot be compared."
        )
    lower, higher = (each.estimate.loglik + each.model.constant for each in pair)
    df, statistic = int(outer.model.free.sum() - inner.model.free.sum()), 2 * (higher - lower)
    # Of a user's own likelihood we cannot tell what kind of model it is.
    kinds = {type(each.model.likelihood) for each in pair if each.model.charted}
    has_variables = inner.study.variables <= outer.study.variables
    if not df or statistic < -1e-3 or len(kinds) > 1 or not has_variables:
        raise DataError("Neither fit is nested in the other. Compare them by .aic.")
    statistic = max(statistic, 0.0)
    return LikelihoodRatioTest(statistic, df, float(chdtrc(df, statistic)))
