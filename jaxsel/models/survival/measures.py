"""The measures of a time to an event: its risk by some time, and its restricted or whole mean."""

from dataclasses import dataclass, replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

from jaxsel.errors import DataError
from jaxsel.models.means import Means, Measure
from jaxsel.models.measures import RANGES
from jaxsel.models.outcomes.families import capped
from jaxsel.models.parameters import POSITIVE
from jaxsel.models.survival.errors import Errors, Logistic
from jaxsel.models.survival.likelihood import AcceleratedTime, SplineHazard
from jaxsel.models.survival.spline import SplineBasis, time_rule
from jaxsel.numerics.blocks import Block
from jaxsel.numerics.derivatives import Derivatives, with_known_derivatives
from jaxsel.numerics.predictors import Predictors, Widths
from jaxsel.numerics.types import Array

_OTHER_MEASURES = (
    "Use of=js.restricted_mean(t) for the mean up to a time t, or of=js.at_most(t) for the risk by "
    "then."
)
_INFINITE_MEAN = f"A log-logistic mean is infinite unless sigma is under 1. {_OTHER_MEASURES}"


def _tail(errors: Errors, z: Array, upper: bool) -> Array:
    log_survival = errors.log_survival(capped(z))
    return jnp.exp(log_survival) if upper else -jnp.expm1(log_survival)


@dataclass(frozen=True)
class _Tail:
    time: AcceleratedTime
    upper: bool

    def __call__(self, predictors: Predictors, block: Block, complement: bool) -> Array:
        z = self.time.index(predictors, jnp.log(block["threshold"])).z
        return _tail(self.time.errors, z, self.upper != complement)


@dataclass(frozen=True)
class _RestrictedMean:
    time: AcceleratedTime

    def __call__(self, predictors: Predictors, block: Block, complement: bool) -> Array:
        z, log_slope = self.time.index(predictors, jnp.log(block["threshold"]))
        return block["threshold"] * self.time.errors.restricted_share(z, jnp.exp(-log_slope))


@dataclass(frozen=True)
class _Mean:
    errors: Errors

    def __call__(self, predictors: Predictors, block: Block, complement: bool) -> Array:
        eta, *log_sigma = predictors
        return jnp.exp(eta + (self.errors.log_mean(jnp.exp(*log_sigma)) if log_sigma else 0.0))


@dataclass(frozen=True)
class _SplineTail:
    """After η, each of the spline's coefficients is a predictor."""

    upper: bool

    def __call__(self, predictors: Predictors, block: Block, complement: bool) -> Array:
        eta, *coefficients = predictors
        z = eta + jnp.stack(coefficients) @ block["basis"]
        return _tail(SplineHazard.errors, z, self.upper != complement)


@jax.jit
def _spline_integral(eta: Array, *rest: Array) -> Derivatives:
    *coefficients, basis, weights = rest
    baseline = jnp.exp(capped(jnp.stack(coefficients) @ basis))
    hazard = baseline[:, None] * jnp.exp(capped(eta))
    survival = jnp.exp(-hazard)
    # How the log cumulative hazard at each node moves with each predictor.
    rates = jnp.concatenate([jnp.ones_like(basis[:1]), basis])
    gradient = -(rates * weights) @ (hazard * survival)
    hessian = (rates[:, None] * rates * weights) @ (hazard * survival * (hazard - 1))
    return Derivatives(weights @ survival, gradient, hessian)


def _spline_restricted_mean(predictors: Predictors, block: Block, complement: bool) -> Array:
    return with_known_derivatives(_spline_integral, predictors, block["basis"], block["rule"])


def _with_threshold(measure: Measure, base: Means) -> Means:
    if not measure.has_threshold:
        raise DataError(f"js.survival does not give of={measure!r}. {_OTHER_MEASURES}")
    return RANGES["positive"].measured(measure, base)


def _accelerated(time: AcceleratedTime, base: Means, caveat: str, measure: Measure) -> Means:
    if measure.kind == "mean":
        if_undefined = _INFINITE_MEAN if time.errors == Logistic() else ""
        return replace(base, row=_Mean(time.errors), if_undefined=if_undefined, caveat=caveat)
    means = _with_threshold(measure, base)
    if measure.is_probability:
        return replace(means, row=_Tail(time, measure.kind == "at_least"))
    return replace(means, row=_RestrictedMean(time), is_costly=True)


def _of_spline(spline: SplineBasis, base: Means, measure: Measure) -> Means:
    if measure.kind == "mean":
        raise DataError(
            "A spline says nothing of the times after the last event, which the mean depends on. "
            + _OTHER_MEASURES
        )
    means = _with_threshold(measure, base)
    if measure.is_probability:
        arrays = {"basis": spline.at(np.log([measure.threshold]))[0][:, 0]}
        return replace(means, row=_SplineTail(measure.kind == "at_least"), shared=arrays)
    nodes, weights = time_rule(np.asarray(spline.knots), measure.threshold)
    arrays = {"basis": spline.at(nodes)[0], "rule": weights}
    return replace(means, row=_spline_restricted_mean, shared=arrays, is_costly=True)


def accelerated_means(
    time: AcceleratedTime, widths: Widths, to_natural: np.ndarray, last_time: float | None
) -> Means:
    """`last_time` is the end of follow-up, or None if every event was seen."""
    base, caveat = Means(widths, (to_natural,), POSITIVE, None), ""
    if last_time is not None:
        caveat = (
            f"The mean extrapolates the fitted curve past the last time seen, {last_time:.6g}, "
            f"where the data cannot check it. {_OTHER_MEASURES}"
        )
    return replace(base, has_mean=False, measures=partial(_accelerated, time, base, caveat))


def spline_means(spline: SplineBasis, to_natural: np.ndarray) -> Means:
    widths = (len(to_natural), *(0 for _ in spline.mixing))
    base = Means(widths, (to_natural,), POSITIVE, None)
    return replace(base, has_mean=False, measures=partial(_of_spline, spline, base))
