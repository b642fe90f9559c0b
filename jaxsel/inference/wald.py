"""Wald limits, and whether the likelihood bears them out."""

from collections.abc import Callable
from functools import cache, partial

import numpy as np

from jaxsel.inference.advice import instead_of_wald
from jaxsel.inference.estimands.estimand import Estimand
from jaxsel.inference.fits import Estimates
from jaxsel.inference.mle.mode import Candidate
from jaxsel.inference.references.reference import NORMAL, Reference
from jaxsel.inference.spec import IntervalResult, IntervalSpec, NullTest
from jaxsel.inference.variances.variance import TOO_FEW_CLUSTERS, robust_error, wald_errors
from jaxsel.numerics.batching import take
from jaxsel.numerics.linalg import outer
from jaxsel.numerics.types import Array, ArrayLike
from jaxsel.optimize import EqualityConstrained

# The signed root of the likelihood ratio at a Wald limit may be off by this share of its value.
# It was chosen by simulation: see benchmarks/thresholds.py.
NOT_QUADRATIC = 0.15
# A table solves only for those of its contrasts whose bound on that share is not far below it.
_CLEARLY_QUADRATIC = NOT_QUADRATIC / 2
# That needs only a rough solve, and one that takes more steps is far from quadratic anyway.
_TOLERANCE = 0.02
_MAX_STEPS = 15
# Under 4 degrees of freedom CR2 can be too short: see benchmarks/sandwich_coverage.py. Equal
# clusters keep nearly one each, and hold their level however few they are.
_FEWEST_CLUSTER_DF = 4
_LEAST_DF_PER_CLUSTER = 0.4
# An error that should be this many times as large leaves a 95% interval covering 92.5%.
_COVARIATES_MATTER = 1.1

_OUTSIDE_RANGE = "A Wald limit is outside what the contrast can be."
_NOT_QUADRATIC = "The likelihood is far from the parabola that a Wald interval assumes."
_ONE_PSU = (
    "A single PSU decides part of this contrast, as with one in an arm or a level. A survey's "
    "variance cannot see that part, so the interval is too short. Merge levels or drop terms."
)
_FIXED_COVARIATES = (
    "These limits hold the sample's covariates fixed, and are too narrow for the population that "
    'the survey sampled. For that, pass covariates="sampled"; to keep them, covariates="fixed".'
)
_DOMINANT_CLUSTERS = (
    "A few clusters dominate this contrast, and leave it under 4 degrees of freedom. If outcomes "
    "are alike within clusters, the interval can be too short. Compare an analysis of their means."
)


def has_wald_interval(estimates: Estimates) -> bool:
    """A ratio that is not positive has no logarithm to form one on."""
    if estimates.estimand.origin is not None:
        return has_wald_interval(estimates.untransformed)
    return not estimates.estimand.is_ratio or estimates.estimand.is_log or estimates.values[0] > 0


def _limits(estimand: Estimand, values: Array, half_widths: Array) -> np.ndarray:
    """Natural limits along a last axis, from values and half-widths on the working scale."""
    values, offsets = values[:, None], np.multiply.outer(half_widths, [-1, 1])
    with np.errstate(invalid="ignore", divide="ignore", over="ignore"):
        if estimand.is_ratio and not estimand.is_log:
            return np.where(values > 0, values * np.exp(offsets / np.abs(values)), np.nan)
        return estimand.scale.inverse(np.where(np.isinf(offsets), offsets, values + offsets))


def wald_statistic(estimand: Estimand, estimate: float, se: float, null: ArrayLike) -> ArrayLike:
    """From natural values. That of a ratio is formed on its logarithm."""
    with np.errstate(all="ignore"):
        if estimand.is_ratio:
            return np.log(np.divide(estimate, null)) * estimate / se
        return np.subtract(estimate, null) / se


def _test(
    estimand: Estimand, estimate: float, se: float, null: float, reference: Reference
) -> NullTest:
    if not 0 < se < np.inf:
        return NullTest(np.nan)
    return NullTest(reference.wald_p_value(float(wald_statistic(estimand, estimate, se, null))))


def _each(references: list[Reference], function: Callable[[Reference], float]) -> np.ndarray:
    """The fits of a large grid all have the same reference."""
    values = {reference: function(reference) for reference in set(references)}
    return np.array([values[reference] for reference in references])


def _asymmetry(estimates: Estimates, spec: IntervalSpec) -> tuple[np.ndarray, dict[int, Candidate]]:
    """The worst share by which the root at a model-based limit misses the profile's own."""
    fits, estimand, contrast = estimates.fits, estimates.estimand, estimates.contrast
    is_corrected = spec.is_corrected
    if is_corrected and fits.model.traits.least_squares and estimand.is_linear:
        return np.zeros(len(fits)), {}
    references = estimates.references if is_corrected else [NORMAL] * len(fits)
    distance = _each(references, lambda each: each.critical_value(spec.level) * each.factor**0.5)
    critical = _each(references, lambda each: each.cutoff(spec.level) ** 0.5)
    modes, (se, cov_gradient) = fits.modes, estimates.delta_method
    targets = estimand.scale.forward(_limits(estimand, contrast.value, distance * se))
    # A contrast with no error is either fixed, or at a place where the delta method fails.
    bends = np.any(contrast.hessian * outer(modes.free), (-2, -1))
    varies = np.any(contrast.gradient * modes.free, -1) | bends
    worst = np.where(varies, np.inf, 0.0)
    is_regular = (se > 0) & (se < np.inf) & np.isfinite(targets).all(-1)
    bound = estimates.asymmetry_bound(critical)
    is_clear = is_regular & (bound < _CLEARLY_QUADRATIC)
    worst[is_clear] = bound[is_clear]
    if not len(regular := np.flatnonzero(is_regular & ~is_clear)):
        return worst, {}
    fit, targets = np.repeat(regular, 2), targets[regular].ravel()
    multipliers = (targets - contrast.value[fit]) / se[fit] ** 2
    solution = fits.objective.solve_near(
        EqualityConstrained.of(targets, se[fit], _TOLERANCE, multiplier=multipliers),
        modes.point[fit] + multipliers[:, None] * cov_gradient[fit],
        estimand,
        dataset_index=fit,
        free=modes.free[fit],
        max_steps=_MAX_STEPS,
    )
    roots = np.sqrt(2 * np.maximum(modes.loglik[fit] - solution.optimum, 0.0))
    misses = np.where(np.isnan(roots), np.inf, np.abs(roots / critical[fit] - 1))
    worst[regular] = misses.reshape(-1, 2).max(1)
    higher = np.unique(fit[solution.best_loglik > modes.loglik[fit]]).tolist()
    return worst, {index: Candidate.among(take(solution, fit == index)) for index in higher}


def _has_dominant_clusters(spec: IntervalSpec, reference: Reference) -> bool:
    if spec.clusters is None or spec.design or spec.df is not None:
        return False
    count = spec.clusters.max() + 1
    return reference.df < min(_FEWEST_CLUSTER_DF, _LEAST_DF_PER_CLUSTER * count)


def _survey_messages(estimates: Estimates, spec: IntervalSpec) -> dict[str, str]:
    """Of one contrast. These are matters of the design, so a grid's first fit tells for all."""
    if spec.design is None or not spec.check:
        return {}
    messages = {}
    if estimates.fits.sandwich(0, spec).rests_on_one_group(estimates.contrast.gradient[0]):
        messages["too_few_clusters"] = _ONE_PSU
    if not (spec.random_covariates or spec.fixed_covariates or estimates.own_rows is None):
        fixed, sampled = (robust_error(estimates, 0, spec, each).se for each in (False, True))
        if sampled > _COVARIATES_MATTER * fixed:
            messages["fixed_covariates"] = _FIXED_COVARIATES
    return messages


def wald_intervals(estimates: Estimates, spec: IntervalSpec, null: float) -> list[IntervalResult]:
    fits, estimand = estimates.fits, estimates.estimand
    se, references, corrections = wald_errors(estimates, spec)
    lacks_clusters = np.isnan(se) & np.isfinite(estimates.delta_method.se)
    se = se * np.sqrt([reference.factor for reference in references])
    critical = _each(references, lambda each: each.critical_value(spec.level))
    limits = _limits(estimand, estimates.values, critical * se)
    natural = estimand.scale.inverse(estimates.values)
    with np.errstate(invalid="ignore"):
        se = np.where(np.isfinite(se), se * estimand.scale.derivative(estimates.values), se)
    asymmetry, higher = np.full(len(fits), np.nan), dict[int, Candidate]()
    if spec.check:
        asymmetry, higher = _asymmetry(estimates, spec)

    results, of_survey = [], cache(partial(_survey_messages, spec=spec))
    columns = (column.tolist() for column in (natural, se, limits, asymmetry))
    for index, (estimate, error, (lower, upper), share) in enumerate(zip(*columns, strict=True)):
        messages, reference = dict(of_survey(estimates.alone(index)[0])), references[index]
        if lacks_clusters[index]:
            messages["too_few_clusters"] = TOO_FEW_CLUSTERS
        elif _has_dominant_clusters(spec, reference):
            messages["dominant_clusters"] = _DOMINANT_CLUSTERS
        if lower < estimand.bounds[0] or upper > estimand.bounds[1]:
            messages["outside_range"] = f"{_OUTSIDE_RANGE} {instead_of_wald(fits.model)}"
        if share > NOT_QUADRATIC:
            messages["not_quadratic"] = f"{_NOT_QUADRATIC} {instead_of_wald(fits.model)}"
        results.append(
            IntervalResult(
                estimate=estimate,
                pieces=[(lower, upper)],
                se=error,
                reference=reference,
                messages=messages,
                null=null,
                test=partial(_test, estimand, estimate, error, null, reference),
                better_point=fits.mle(index).better_point(higher[index])
                if index in higher
                else None,
                asymmetry=share,
                correction=corrections[index] if corrections else None,
            )
        )
    return results
