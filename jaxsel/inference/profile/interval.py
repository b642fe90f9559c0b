"""Profile intervals from a specification."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from jaxsel.inference.fits import Estimates
from jaxsel.inference.profile.curve import CONSTRAINED_TOLERANCE, Curve, profile_curve
from jaxsel.inference.profile.ends import natural_value
from jaxsel.inference.profile.least_squares import closed_limits, closed_statistics, has_closed_form
from jaxsel.inference.profile.limits import ConfidenceSet, Profile
from jaxsel.inference.references.reference import NORMAL, Reference
from jaxsel.inference.simulation.calibration import Calibrator
from jaxsel.inference.sparse.adjusted import AdjustedSet, adjusted_limits, adjusted_statistics
from jaxsel.inference.sparse.interval import (
    calibration_at,
    exact_interval,
    needs_calibration,
    sparse_counts,
    sparsity,
)
from jaxsel.inference.sparse.table import Table
from jaxsel.inference.spec import IntervalResult, IntervalSpec, NullTest
from jaxsel.numerics.batching import take
from jaxsel.numerics.types import Array

# The curve's search starts from the 95% region, which the usual interval has already explored.
_CURVE_CUTOFF = NORMAL.cutoff(0.95)
# A default curve spans the 99.5% set in this many values. An infinite end is drawn for at least
# this many widths, or units of a logarithm.
_SPAN_CUTOFF = 7.88
_SPAN_VALUES = 61
_OPEN_END = 3.0

_FAILED = (
    "The search for a profile limit failed, so it is NaN. The likelihood or the contrast may be "
    "undefined or not smooth there. Look at .curve(), or use the bootstrap."
)
_UNCALIBRATED = (
    "The counts are sparse, but a profile limit could not be calibrated. It is the large-sample "
    'one, which may be too short. Use cutoff="bootstrap".'
)


def curve_at(estimates: Estimates, values: np.ndarray) -> Curve:
    return profile_curve(estimates.smooth.profile(0, _CURVE_CUTOFF), values)


def spanning_values(estimates: Estimates) -> tuple[np.ndarray, Array | None]:
    """Natural values across the set or its finite part, and any better point."""
    estimates = estimates.smooth
    profile, estimand = estimates.profile(0, _SPAN_CUTOFF), estimates.estimand
    pieces, best = profile.confidence_set()
    ends = np.array([end.value for piece in pieces for end in piece])
    finite = [value for value in (*ends, estimates.values[0]) if np.isfinite(value)] or [0.0]
    low, high = min(finite), max(finite)
    margin = max(high - low, _OPEN_END * (1.0 if estimand.is_log else profile.width))
    low, high = low - margin * np.isinf(ends[0]), high + margin * np.isinf(ends[-1])
    values = estimand.scale.inverse(np.linspace(low, high, _SPAN_VALUES))
    return values, profile.region.mle.better_point(best)


def _test(
    profile: Profile,
    null: float,
    reference: Reference | Calibrator,
    adjusted: AdjustedSet | None = None,
) -> NullTest:
    if np.isnan(null):
        return NullTest(np.nan)
    curve = profile_curve(profile, np.array([null]))
    statistic = float(curve.statistic[0])
    if curve.better_point is not None:
        return NullTest(np.nan, curve.better_point)
    if isinstance(reference, Calibrator):
        return NullTest(reference.p_value(null, statistic))
    if adjusted is not None:
        statistic = adjusted.statistic(null, statistic)
    return NullTest(reference.lr_p_value(statistic))


def _adjustment(limits: np.ndarray, cutoffs: tuple[float, float]) -> dict:
    """What a result says of natural limits that the modified root has moved."""
    calibration = calibration_at(limits, cutoffs)
    return {"cutoffs": cutoffs, "calibration": calibration, "correction": "modified root"}


def _interval(
    estimates: Estimates,
    index: int,
    spec: IntervalSpec,
    null: float,
    reference: Reference,
    cutoff: float,
) -> IntervalResult:
    sparse = sparse_counts(estimates, index) if spec.cutoff is None else None
    if isinstance(sparse, Table):
        return exact_interval(sparse, estimates, index, spec.level, null)
    estimand = estimates.estimand
    profile = estimates.profile(index, cutoff)
    found: ConfidenceSet = profile.confidence_set()
    details: dict = {"cutoffs": (cutoff, cutoff), "test": partial(_test, profile, null, reference)}
    messages, mle = {}, profile.region.mle
    is_settled = mle.converged and mle.better_point(found.best) is None
    if sparse is not None and is_settled:
        adjusted = AdjustedSet(profile, sparse, found.pieces)
        if not adjusted.is_complete:
            messages["uncalibrated"] = _UNCALIBRATED
        if any(adjusted.limits):
            found = found._replace(pieces=adjusted.moved_pieces())
            limits = estimand.scale.inverse(np.array([end.value for end in adjusted.hull]))
            details = _adjustment(limits, adjusted.cutoffs)
            details["test"] = partial(_test, profile, null, reference, adjusted)
    elif spec.cutoff == "bootstrap" and is_settled:
        assert spec.simulation is not None
        calibrator = Calibrator(profile, estimates.fits.simulator(index), spec.simulation)
        found, cutoffs, errors, calibration = calibrator.confidence_set(spec.level)
        details = {
            "cutoffs": cutoffs,
            "monte_carlo_error": errors,
            "calibration": calibration,
            "test": partial(_test, profile, null, calibrator),
        }
    pieces = [
        (
            natural_value(lower, estimand, profile.width),
            natural_value(upper, estimand, profile.width),
        )
        for lower, upper in found.pieces
    ]
    if np.isnan(pieces).any():
        messages["failed"] = _FAILED
    return IntervalResult(
        estimate=estimates.natural(index),
        pieces=pieces,
        reference=reference,
        verdicts=(found.pieces[0].lower.verdict, found.pieces[-1].upper.verdict),
        messages=messages,
        null=null,
        better_point=mle.better_point(found.best),
        **details,
    )


class _Batched(NamedTuple):
    """By fit and side, natural limits and their cutoffs. NaN where a fit needs more."""

    limits: np.ndarray
    cutoffs: np.ndarray
    is_adjusted: np.ndarray


def _batched(estimates: Estimates, spec: IntervalSpec, cutoffs: np.ndarray) -> _Batched:
    count = len(cutoffs)
    limits, at_ends = np.full((count, 2), np.nan), np.c_[cutoffs, cutoffs]
    is_plain, needs_root = np.full(count, spec.cutoff != "bootstrap"), np.zeros(count, bool)
    if spec.cutoff != "bootstrap" and has_closed_form(estimates):
        return _Batched(closed_limits(estimates, cutoffs), at_ends, needs_root)
    if spec.cutoff is None:
        is_plain, needs_root = sparsity(estimates)
        # A single fit will be tested too, which reuses the search for its limits.
        needs_root &= count > 1
    fits = np.flatnonzero(is_plain | needs_root)
    found = estimates.local.limits(fits, cutoffs[fits])
    limits[fits] = found.values
    if (is_moved := needs_root[fits] & ~np.isnan(found.values[:, 0])).any():
        moved = fits[is_moved]
        plain = take(found, is_moved)
        limits[moved], at_ends[moved] = adjusted_limits(estimates, moved, cutoffs[moved], plain)
    return _Batched(estimates.estimand.scale.inverse(limits), at_ends, needs_root)


@np.errstate(all="ignore")
def _local_statistics(estimates: Estimates, null: float, is_adjusted: list[bool]) -> np.ndarray:
    """Of the null, in one batch for a stack of contrasts. NaN where one needs more."""
    if has_closed_form(estimates):
        return closed_statistics(estimates, null)
    local, count = estimates.local, len(estimates.fits)
    statistics = np.full(count, np.nan)
    if len(estimates.estimand.members) == 1 or np.isnan(null):
        return statistics
    targets = np.full(count, estimates.estimand.scale.forward(null))
    roots = np.asarray(local.ellipsoids.roots_of(targets))
    if len(near := np.flatnonzero(local.reaches(np.arange(count), roots))):
        found, is_trusted = local.constrained(near, targets[near], CONSTRAINED_TOLERANCE)
        drops = np.maximum(estimates.fits.modes.loglik[near] - found.optimum, 0.0)
        statistics[near] = np.where(is_trusted, 2 * drops, np.nan)
        if (is_moved := is_trusted & np.take(is_adjusted, near)).any():
            moved, points = near[is_moved], found.point[is_moved]
            statistics[moved] = adjusted_statistics(estimates, moved, targets[moved], points)
    return statistics


def profile_intervals(
    estimates: Estimates, spec: IntervalSpec, null: float
) -> list[IntervalResult]:
    estimates.fits.model.require_likelihood("A profile interval")
    estimates = estimates.smooth
    references = estimates.references if spec.cutoff is None else [NORMAL] * len(estimates.fits)
    by_reference = {
        each: spec.cutoff if isinstance(spec.cutoff, float) else each.cutoff(spec.level)
        for each in set(references)
    }
    cutoffs = [by_reference[each] for each in references]
    limits, at_ends, is_adjusted = (
        each.tolist() for each in _batched(estimates, spec, np.array(cutoffs))
    )
    natural = estimates.estimand.scale.inverse(estimates.values).tolist()

    statistics = cache(partial(_local_statistics, estimates, null, is_adjusted))

    def test(index: int, alone: Callable[[], IntervalResult]) -> NullTest:
        if not np.isnan(statistic := statistics()[index]):
            return NullTest(references[index].lr_p_value(statistic))
        if is_adjusted[index]:
            return alone().test()
        own, place = estimates.alone(index)
        return _test(own.profile(place, cutoffs[index]), null, references[index])

    def result(index: int) -> IntervalResult:
        (lower, upper), reference, cutoff = limits[index], references[index], cutoffs[index]
        alone = partial(_interval, *estimates.alone(index), spec, null, reference, cutoff)
        if not lower <= upper:
            return alone()
        own = tuple(at_ends[index])
        details: dict = {"test": partial(test, index, alone)}
        if is_adjusted[index]:
            details |= _adjustment(np.array([lower, upper]), own)
        details |= {"reference": reference, "null": null, "cutoffs": own}
        return IntervalResult(natural[index], [(lower, upper)], **details)

    def flagged(index: int, found: IntervalResult) -> IntervalResult:
        if spec.check and spec.cutoff is None and needs_calibration(*estimates.alone(index)):
            return replace(found, messages=found.messages | {"uncalibrated": _UNCALIBRATED})
        return found

    return [flagged(index, result(index)) for index in range(len(estimates.fits))]
