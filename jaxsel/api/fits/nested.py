"""The likelihood-ratio test between two fits, as users call it."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxsel.api.state import FitState
from jaxsel.errors import DataError
from jaxsel.frames.nesting import Pairing, Span, has_effects_of, pairings, predictor_spans
from jaxsel.inference.hypotheses.nested import (
    NOT_NESTED,
    check_kinds,
    free_parameters,
    likelihood_ratio,
)
from jaxsel.models.repeated.likelihood import RepeatedNormal
from jaxsel.models.survival.spline import SplineBasis

_OTHER_OUTCOMES = (
    "The two fits are not of the same outcomes and weights, so they cannot be compared."
)

_OTHER_MEANS = (
    "REML likelihoods with different mean formulas are of different data, so neither a "
    'likelihood-ratio test nor .aic can compare them. Fit both with method="ml", or test a '
    "contrast with .wald() or .profile()."
)


class LikelihoodRatioTest(NamedTuple):
    """The test of a nested model.

    Attributes:
        statistic: Twice the difference in log-likelihood.
        df: The difference in the number of free parameters.
        p_value: The chance of a statistic as large under the smaller model.
    """

    statistic: float
    df: int
    p_value: float

    def to_frame(self) -> pd.DataFrame:
        """The test as a tidy frame.

        Returns:
            One row.

        Examples:
            >>> test = js.glm("bdi ~ treatment", trial).lr_test(js.glm("bdi ~ 1", trial))
            >>> test.to_frame().round(3)
               statistic  df  p_value
            0      3.566   1    0.065
        """
        return pd.DataFrame([self._asdict()])


def _spans(state: FitState) -> dict[str, Span]:
    """Those of the linear predictors, of each row's δ or ρ, and of its covariance matrix."""
    spans, parameter = predictor_spans(state.sample), state.model.sensitivity
    treated = state.sample.treated
    if treated is not None:
        spans["treated"] = Span(np.zeros((0, len(treated))), treated.astype(float))
    if parameter is not None and state.model.traits.kind and spans.keys() & {"response", "treated"}:
        codes, levels = state.sample.groups(state.sample.by)
        if treated is not None:
            levels = list(parameter.names)
            codes = treated * (len(levels) - 1)
            # Any sigma differs between the arms whenever rho does.
            by_arm = np.eye(len(levels))[:, codes] * state.model.traits.has_scale
            spans["spread"] = Span(by_arm, np.zeros(len(codes)))
        is_free = state.model.space.free[parameter.indices]
        values = np.where(is_free, 0.0, parameter.scale.inverse(state.mle.point[parameter.indices]))
        spans["departure"] = Span(np.eye(len(levels))[is_free][:, codes], values[codes])
    if state.sample.visits is not None:
        codes, levels = state.sample.groups(state.sample.covariance_by)
        spans["covariance"] = Span(np.eye(len(levels))[:, codes], np.zeros(len(codes)))
    return spans


def _check_designs(smaller: FitState, larger: FitState) -> None:
    pair = smaller, larger
    units = [np.unique(each.model.require_rows("lr_test").counted) for each in pair]
    inner, outer = map(_spans, pair)
    is_built_in = all(each.model.traits.kind for each in pair)
    is_alike = is_built_in or (inner.keys() <= outer.keys() and not larger.sample.columns)
    # Otherwise it is not known where a predictor enters the larger model, only that it must.
    has_variables = smaller.sample.variables <= larger.sample.variables
    frame = larger.sample.frame
    read = [frame.numbers(name, "columns") for name in larger.sample.columns]

    def is_nested(pairing: Pairing) -> bool:
        if not has_effects_of(larger.sample, smaller.sample, pairing):
            return False
        if is_alike:
            return all(outer[name].contains(span, pairing) for name, span in inner.items())
        columns = np.vstack(
            [np.ones(len(frame)), *read, *(each.columns for each in outer.values())]
        )
        pooled = Span(columns, np.zeros(len(frame)))
        return has_variables or all(pooled.contains(span, pairing) for span in inner.values())

    message = _OTHER_OUTCOMES
    for pairing in pairings(smaller.sample, larger.sample, units):
        if is_nested(pairing):
            return
        is_restricted = larger.model.likelihood.is_restricted
        has_other_means = is_restricted and not outer["outcome"].contains(inner["outcome"], pairing)
        message = _OTHER_MEANS if has_other_means else NOT_NESTED
    raise DataError(message)


def _check_likelihoods(smaller: FitState, larger: FitState) -> None:
    """Of repeated outcomes: what REML allows, and whether the covariances are nested."""
    inner, outer = smaller.model.likelihood, larger.model.likelihood
    if inner.is_restricted != outer.is_restricted:
        raise DataError(
            "One fit is by REML and the other is not, so neither a likelihood-ratio test nor .aic "
            'can compare them. Fit both with js.mmrm and method="ml".'
        )
    if not (isinstance(inner, RepeatedNormal) and isinstance(outer, RepeatedNormal)):
        return
    if inner.restricted and inner.layout.columns != outer.layout.columns:
        raise DataError(_OTHER_MEANS)
    if not outer.layout.structure.contains(inner.layout.structure):
        raise DataError(f"The covariances have different structures. {NOT_NESTED}")


def _check_knots(smaller: FitState, larger: FitState) -> None:
    inner, outer = (each.model.data.shared.get("spline") for each in (smaller, larger))
    if isinstance(inner, SplineBasis) and isinstance(outer, SplineBasis) and not outer.spans(inner):
        raise DataError(f"The larger spline lacks a knot of the smaller. {NOT_NESTED}")


def lr_test(one: FitState, other: FitState) -> LikelihoodRatioTest:
    smaller, larger = pair = sorted([one, other], key=lambda each: free_parameters(each.mle))
    for each in pair:
        each.model.require_likelihood("A likelihood-ratio test")
    _check_likelihoods(smaller, larger)
    check_kinds(smaller.model.traits, larger.model.traits)
    is_grouped = any(each.sample.random and each.sample.visits is None for each in pair)
    is_grouped = is_grouped and all(each.sample.outcome is not None for each in pair)
    if smaller.model.nobs != larger.model.nobs and not is_grouped:
        raise DataError(_OTHER_OUTCOMES)
    if all(each.sample.outcome is not None for each in pair):
        _check_designs(smaller, larger)
    _check_knots(smaller, larger)
    return LikelihoodRatioTest(*likelihood_ratio(smaller.mle, larger.mle))
