"""The likelihood-ratio test between two fits."""

from jaxsel.errors import DataError
from jaxsel.inference.mle.result import MLE
from jaxsel.inference.reference import NORMAL

# A larger model can fall this far below a smaller one when its maximum is at infinity.
_SHORTFALL = 1e-3
NOT_NESTED = "Neither fit is nested in the other. Compare them by .aic."


def free_parameters(mle: MLE) -> int:
    return int(mle.model.space.free.sum())


def akaike(mle: MLE) -> float:
    mle.model.require_likelihood("AIC")
    return 2 * (free_parameters(mle) - mle.loglik - mle.model.constant)


def likelihood_ratio(smaller: MLE, larger: MLE) -> tuple[float, int, float]:
    """The statistic, its degrees of freedom and the p-value."""
    df = free_parameters(larger) - free_parameters(smaller)
    statistic = 2 * (
        larger.loglik + larger.model.constant - smaller.loglik - smaller.model.constant
    )
    kinds = {smaller.model.traits.kind, larger.model.traits.kind} - {None}
    if not df or statistic < -_SHORTFALL or len(kinds) > 1:
        raise DataError(NOT_NESTED)
    statistic = max(statistic, 0.0)
    return statistic, df, NORMAL.lr_p_value(statistic, df)
