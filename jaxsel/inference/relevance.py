"""Which of a fit's flags bear on one contrast."""

import numpy as np

from jaxsel.inference.diagnostics import ILL_CONDITIONED
from jaxsel.inference.fits import Estimates
from jaxsel.inference.references.few_groups import is_dispersion
from jaxsel.numerics.batching import concatenate, take

# Parameters at infinity touch a contrast if bringing them back, as far as the data allow, moves it
# by this many standard errors or lengthens that error by this share.
_MOVED = 0.5
_LONGER = 0.1
# A contrast within this many standard errors of its estimate is the same at another maximum.
_SAME = 0.1
# A contrast leans on the weakest directions if they give it this share of its variance.
_WEAK_SHARE = 0.01

_ARBITRARY = (
    "This contrast has no estimate: like a ratio of no events to no events, it can take any value "
    "at the maximum."
)


def _has_no_error(estimates: Estimates, index: int) -> bool:
    return not np.isfinite([estimates.values[index], estimates.delta_method.se[index]]).all()


def _feels_infinity(estimates: Estimates, index: int) -> bool:
    mle = estimates.fits.mle(index)
    if not mle.mode.diverges:
        # A variance of zero is at a finite point, and bears only on contrasts of the dispersions.
        return is_dispersion(mle, estimates.contrast.gradient[index])
    if _has_no_error(estimates, index) or (inner := mle.drawn_back) is None:
        return True
    contrast = take(estimates.estimand.derivatives(mle.model.space, inner.point[None]), 0)
    curvature, se = inner.curvature(), estimates.delta_method.se[index]
    there = inner.delta_method(contrast, curvature, inner.flat_directions(curvature)).se
    stays = abs(contrast.value - estimates.values[index]) <= _MOVED * se
    return not (stays and there <= (1 + _LONGER) * se)


def _differs_at_a_rival(estimates: Estimates, index: int) -> bool:
    if _has_no_error(estimates, index):
        return True
    mle = estimates.fits.mle(index)
    rivals = concatenate([take(mode, None) for mode in mle.rivals])
    values = rivals.limit_of(estimates.estimand.derivatives(mle.model.space, rivals.point))
    gaps = values - estimates.values[index]
    return not (np.abs(gaps) <= _SAME * estimates.delta_method.se[index]).all()


def _leans_on_weakest(estimates: Estimates, index: int) -> bool:
    curvature = take(estimates.fits.curvature, index)
    variances = curvature.components(estimates.contrast.gradient[index]) ** 2
    variances = variances / np.abs(curvature.eigenvalues)
    is_weak = np.abs(curvature.eigenvalues) < np.abs(curvature.eigenvalues).max() / ILL_CONDITIONED
    return bool(variances[is_weak].sum() > _WEAK_SHARE * variances.sum())


def _touches(flag: str, estimates: Estimates, index: int) -> bool:
    # Doubt about an estimated departure from missing at random is never local to some parameters.
    if flag in ("boundary", "weakly_identified") and estimates.fits.model.estimates_sensitivity:
        return True
    checks = {
        "separation": _feels_infinity,
        "boundary": _feels_infinity,
        "singular": _has_no_error,
        "weakly_identified": _leans_on_weakest,
        "multiple_maxima": _differs_at_a_rival,
    }
    return flag not in checks or checks[flag](estimates, index)


def messages_for(estimates: Estimates, index: int) -> dict[str, str]:
    """The messages of fit `index`, by flag, less those whose trouble cannot touch the contrast."""
    found = estimates.fits.diagnostics(index)
    messages = found.messages if found else {}
    kept = {flag: text for flag, text in messages.items() if _touches(flag, estimates, index)}
    if np.isnan(estimates.values[index]):
        for flag in kept.keys() & {"separation", "boundary"}:
            kept[flag] = f"{_ARBITRARY} {kept[flag]}"
    return kept
