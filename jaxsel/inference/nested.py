"""The likelihood-ratio test between two fits."""

from itertools import compress

from jaxsel.errors import DataError
from jaxsel.inference.estimand import linearised_parameters
from jaxsel.inference.fits import Estimates, SingleFit
from jaxsel.inference.mle.result import MLE
from jaxsel.inference.reference import NORMAL, Reference
from jaxsel.inference.small_sample import residual_reference

# A larger model can fall this far below a smaller one when its maximum is at infinity.
_SHORTFALL = 1e-3
NOT_NESTED = "Neither fit is nested in the other. Compare them by .aic."


def free_parameters(mle: MLE) -> int:
    return int(mle.model.space.free.sum())


def akaike(mle: MLE) -> float:
    mle.model.require_likelihood("AIC")
    return 2 * (free_parameters(mle) - mle.loglik - mle.model.constant)


def _reference(mle: MLE) -> Reference:
    """Which parameters a test constrains is not known, so this is that of a typical one."""
    fit, fixed = SingleFit.of(mle), mle.model.parameters.fixed
    if mle.model.traits.declares_dispersion:
        has_dispersion = mle.model.parameters.with_role("dispersion").any()
        return residual_reference(mle.model) if has_dispersion else NORMAL
    estimands = compress(linearised_parameters(mle.model, mle.point), ~fixed)
    references = [Estimates(fit, estimand).references[0] for estimand in estimands]
    return sorted(references, key=lambda each: each.widening(0.95))[len(references) // 2]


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
    return statistic, df, _reference(larger).lr_p_value(statistic, df)
