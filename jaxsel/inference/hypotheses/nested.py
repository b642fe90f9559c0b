"""The likelihood-ratio test between two fits."""

import math
from itertools import compress

import numpy as np

from jaxsel.errors import DataError
from jaxsel.inference.estimands.estimand import linearised_parameters
from jaxsel.inference.fits import Estimates, SingleFit
from jaxsel.inference.mle.result import MLE
from jaxsel.inference.references.reference import NORMAL, Reference
from jaxsel.inference.references.small_sample import residual_reference
from jaxsel.models.model import Traits
from jaxsel.models.random_effects.model import structure_of

# A larger model can fall this far below a smaller one when its maximum is at infinity.
_SHORTFALL = 1e-3
# A statistic below this is zero, but for the solver's tolerance.
_NO_GAIN = 1e-7
# A fixed value comes back from the coordinates within rounding error of what was given.
_SAME_VALUE = 1e-12
NOT_NESTED = "Neither fit is nested in the other. Compare them by .aic."
# The first family is the second with one parameter at the edge of its range.
_LIMITING_FAMILIES = {("poisson", "negative_binomial"), ("gaussian", "student_t")}
# And these with some inside their range.
_NESTED_FAMILIES = _LIMITING_FAMILIES | {
    ("exponential", "weibull"),
    ("exponential", "spline"),
    ("weibull", "spline"),
}


def free_parameters(mle: MLE) -> int:
    return int(mle.model.space.free.sum())


def criterion(mle: MLE, name: str, penalty: float) -> float:
    """Minus twice the log-likelihood, plus `penalty` for each parameter."""
    mle.model.require_likelihood(name)
    count = free_parameters(mle)
    if mle.model.likelihood.is_restricted:  # It is a likelihood of the covariance alone.
        count = int(mle.model.parameters.with_role("dispersion").sum())
    return penalty * count - 2 * (mle.loglik + mle.model.constant)


def _reference(mle: MLE) -> Reference:
    """Which parameters a test constrains is not known, so this is that of a typical one."""
    fit, fixed = SingleFit.of(mle), mle.model.parameters.fixed
    if mle.model.likelihood.is_restricted:
        return NORMAL  # Only covariances are compared, for which F is no better.
    if mle.model.traits.declares_dispersion:
        has_dispersion = mle.model.parameters.with_role("dispersion").any()
        return residual_reference(mle.model) if has_dispersion else NORMAL
    estimands = compress(linearised_parameters(mle.model, mle.point), ~fixed)
    references = [Estimates(fit, estimand).references[0] for estimand in estimands]
    return sorted(references, key=lambda each: each.widening(0.95))[len(references) // 2]


def _count_effects(mle: MLE) -> int:
    structure = structure_of(mle.model)
    return 0 if structure is None else structure.size


def _group_reference(smaller: MLE, larger: MLE, df: int) -> Reference:
    """The widest among the new parameters', since those between groups have far fewer df."""
    known, before = larger.model.parameters, smaller.model.parameters
    is_mean = ~known.fixed & ~known.with_role("dispersion")
    is_new = is_mean & ~np.isin(known.names, list(compress(before.names, ~before.fixed)))
    if (
        not is_new.any()
        and df <= known.with_role("dispersion").sum() - before.with_role("dispersion").sum()
    ):
        return NORMAL  # The test of a variance by maximum likelihood is conservative as it is.
    fit, estimands = SingleFit.of(larger), linearised_parameters(larger.model, larger.point)
    tested = compress(estimands, is_new if is_new.any() else is_mean)
    references = [Estimates(fit, estimand).references[0] for estimand in tested]
    return max(references, key=lambda each: each.widening(0.95))


def check_kinds(smaller: Traits, larger: Traits) -> None:
    if {smaller.discrete, larger.discrete} == {True, False}:
        raise DataError(
            "One fit's likelihood is a density and the other's a probability mass, so they are not "
            "nested, and .aic cannot compare them either. Use one family for both."
        )
    if smaller.kind is None or larger.kind is None:
        return
    if smaller.kind.model != larger.kind.model:
        raise DataError(
            f"A {smaller.kind.model} model is not nested in a {larger.kind.model} model. Fit both "
            "with the same call."
        )
    families = smaller.kind.family, larger.kind.family
    if families[0] != families[1] and families not in _NESTED_FAMILIES:
        raise DataError(f"The families are {families[0]} and {families[1]}. {NOT_NESTED}")
    if smaller.kind.links != larger.kind.links:
        raise DataError(f"The fits have different links. {NOT_NESTED}")
    if smaller.kind.copula not in ("", larger.kind.copula):
        raise DataError(f"The fits have different copulas. {NOT_NESTED}")


def _fixed_values(mle: MLE) -> dict[str, float]:
    """Of the parameters that have the same meaning whatever the formulas."""
    known = mle.model.parameters
    held = known.fixed & ~known.with_role("sensitivity") & ~known.with_role("derived")
    return dict(compress(zip(known.names, mle.parameters.values, strict=True), held))


def _is_on_edge(smaller: MLE, larger: MLE) -> bool:
    """Whether the smaller model holds a parameter of the larger at the edge of its range."""
    if _count_effects(smaller) < _count_effects(larger):
        return True
    inner, outer = smaller.model.traits.kind, larger.model.traits.kind
    if inner is not None and outer is not None:
        return (inner.family, outer.family) in _LIMITING_FAMILIES
    known, held = larger.model.parameters, _fixed_values(smaller)
    estimated = compress(zip(known.names, known.bounds, strict=True), ~known.fixed)
    return any(held.get(name) in bounds for name, bounds in estimated)


def likelihood_ratio(smaller: MLE, larger: MLE) -> tuple[float, int, float]:
    """The statistic, its degrees of freedom and the p-value."""
    df = free_parameters(larger) - free_parameters(smaller)
    # REML's constant depends on how the mean is coded, and the rest only on its span.
    is_restricted = larger.model.likelihood.is_restricted
    constants = 0.0 if is_restricted else larger.model.constant - smaller.model.constant
    statistic = 2 * (larger.loglik - smaller.loglik + constants)
    held, names = _fixed_values(smaller), smaller.model.parameters.names
    differs = any(
        not math.isclose(held.get(name, math.nan), value, rel_tol=_SAME_VALUE)
        for name, value in _fixed_values(larger).items()
        if name in names
    )
    if not df or statistic < -_SHORTFALL or differs:
        raise DataError(NOT_NESTED)
    statistic, has_effects = max(statistic, 0.0), _count_effects(larger) > 0
    reference = _group_reference(smaller, larger, df) if has_effects else _reference(larger)
    p_value = reference.lr_p_value(statistic, df)
    if _is_on_edge(smaller, larger):
        # Half of the time the estimate is on that edge too, and its constraint costs nothing.
        # With several edges at once, this is an upper bound (Kodde and Palm 1986).
        at_edge = reference.lr_p_value(statistic, df - 1) if df > 1 else statistic < _NO_GAIN
        p_value = (p_value + at_edge) / 2
    return statistic, df, p_value
