"""A survival model's starting values, coordinates and parameters."""

from dataclasses import replace
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from jaxsel.errors import DataError
from jaxsel.models.means import Means
from jaxsel.models.model import Kind, Model, Rows, Traits
from jaxsel.models.parameters import CORRELATION, POSITIVE, Parameter, Parameters
from jaxsel.models.rowwise import OrthonormalDesign
from jaxsel.models.selection.missingness import instrument_forms
from jaxsel.models.sensitivity import Instruments, SensitivityParameter, response_correlation
from jaxsel.models.space import SearchSpace
from jaxsel.models.survival.errors import Errors, ExtremeValue, Logistic, Normal
from jaxsel.models.survival.likelihood import (
    AcceleratedTime,
    SplineHazard,
    Survival,
    SurvivalWithDropout,
)
from jaxsel.models.survival.measures import accelerated_means, spline_means
from jaxsel.models.survival.spline import SplineBasis
from jaxsel.numerics.blocks import pack
from jaxsel.numerics.matrices import block_diag
from jaxsel.numerics.predictors import Widths

SurvivalFamily: TypeAlias = Literal["exponential", "weibull", "lognormal", "loglogistic", "spline"]

_ERRORS: dict[str, Errors] = {"lognormal": Normal(), "loglogistic": Logistic()}
# Steps toward the Weibull's σ without covariates. Each costs far less than one of the solver's.
_SCALE_STEPS = 2
# A start moves no row's log hazard by more than this, since a rare level can ask for far more.
_MOST_START_EFFECT = 3.0
# Log times that spread less than this differ only by rounding.
_NO_SPREAD = 1e-10
# Up to this many rows stay on the host, where NumPy is as quick as compiled code.
_FEW_ROWS = 4096


class Times(NamedTuple):
    """When each row's follow-up ended, and whether it was by the event that is modelled."""

    log_time: np.ndarray
    ended: np.ndarray
    weight: np.ndarray
    name: str


class Dropout(NamedTuple):
    """`rho` is None if it is estimated."""

    design: OrthonormalDesign
    lost: np.ndarray
    rho: float | None
    has_instrument: bool


class _Margin(NamedTuple):
    """One time's part of a model. `to_natural` gives its parameters from its coefficients."""

    time: AcceleratedTime | SplineHazard
    widths: Widths
    columns: list[np.ndarray]
    space: SearchSpace
    parameters: list[Parameter]
    to_natural: np.ndarray
    means: Means
    spline: SplineBasis | None = None


def _weibull_scale(times: Times, centred: np.ndarray) -> float:
    """Without covariates, σ is the mean of `centred`, weighted by the cumulative hazard."""
    highest = centred.max()
    if highest < _NO_SPREAD:
        raise DataError(
            f"The times {times.name!r} that are modelled are all the same, and nobody is followed "
            "for longer, so their spread cannot be estimated."
        )
    # It is no larger than this, and the Newton steps are in its logarithm.
    sigma = min(np.sqrt(times.weight @ centred**2 / times.weight.sum()), highest)
    for _ in range(_SCALE_STEPS):
        shares = times.weight * np.exp((centred - highest) / sigma)
        mean, square = (shares @ power / shares.sum() for power in (centred, centred * centred))
        sigma *= np.exp(np.clip((mean - sigma) / (sigma + (square - mean**2) / sigma), -1, 1))
    return float(sigma)


def _start(
    times: Times, design: OrthonormalDesign, errors: Errors, has_scale: bool = True
) -> tuple[np.ndarray, float]:
    """η's coefficients, and σ: a Weibull fit without covariates, and a scoring step for them."""
    events = times.weight * times.ended
    count, centre = events.sum(), events @ times.log_time / events.sum()
    centred = times.log_time - centre
    sigma = _weibull_scale(times, centred) if has_scale else 1.0
    highest = centred.max()
    hazard = np.exp((centred - highest) / sigma)
    factor = count / (times.weight @ hazard)
    residual = (factor * hazard - times.ended) * (times.weight.sum() / count)
    constant, effects = design.project(np.stack([np.ones(len(hazard)), residual]), times.weight).T
    effects *= _MOST_START_EFFECT / max(np.abs(effects @ design.columns).max(), _MOST_START_EFFECT)
    # Any other family is made to agree with the Weibull at two times among the events.
    typical = max(np.log(factor) - highest / sigma, -np.log(times.weight.sum()))
    low, high = errors.at_log_hazard(typical + np.array([-1.0, 1.0]))
    own_sigma = 2 * sigma / (high - low)
    return (centre - own_sigma * (low + high) / 2) * constant + sigma * effects, own_sigma


def _accelerated(times: Times, design: OrthonormalDesign, family: str, prefix: str) -> _Margin:
    time, has_scale = AcceleratedTime(_ERRORS.get(family, ExtremeValue())), family != "exponential"
    slopes, sigma = _start(times, design, time.errors, has_scale)
    scales = [np.log(sigma)] if has_scale else []
    widths, ones = (len(slopes), *(0 for _ in scales)), np.ones(len(scales))
    listed = [Parameter(prefix + name) for name in design.names]
    listed += [Parameter("sigma", POSITIVE, "dispersion") for _ in scales]
    units, to_natural = np.append(np.full(len(slopes), sigma), ones), np.eye(len(listed))
    to_natural[: len(slopes), : len(slopes)] = design.to_natural
    last_time = None if times.ended.all() else float(np.exp(times.log_time.max()))
    return _Margin(
        time=time,
        widths=widths,
        columns=[design.columns, np.ones((len(scales), len(times.weight)))],
        space=SearchSpace.around(np.append(slopes, scales), np.diag(units)),
        parameters=listed,
        to_natural=to_natural,
        means=accelerated_means(time, widths, design.to_natural, last_time),
    )


def _spline(times: Times, design: OrthonormalDesign, knots: np.ndarray, prefix: str) -> _Margin:
    """It starts as a Weibull. Its coordinates move the spline apart from what η can match."""
    size, df = len(design.names), len(knots) - 1
    values, slopes = map(np.asarray, SplineBasis(knots, np.eye(df)).at(times.log_time))
    matched = design.project(values, times.weight)
    rest = (values - matched.T @ design.columns) * np.sqrt(times.weight / times.weight.sum())
    factor = np.asarray(np.linalg.qr(rest.T, mode="r"))
    if np.abs(factor.diagonal()).min() < _NO_SPREAD * np.abs(values).max():
        raise DataError(
            f"The covariates all but decide the times {times.name!r}, so a spline in those cannot "
            "be estimated. Check for a covariate that is the time itself, or lower df."
        )
    mixing = np.linalg.inv(factor).T
    spline = SplineBasis(knots, mixing)
    eta, sigma = _start(times, design, SplineHazard.errors)
    start = factor[:, 0] / sigma
    basis = np.eye(size + 2 * df, size + df)
    basis[:size, size:], basis[-df:, size:] = -matched @ mixing.T, np.eye(df)
    to_natural = np.zeros((size + df, size + 2 * df))
    to_natural[:size, :size], to_natural[size:, size:-df] = design.to_natural, mixing.T
    listed = [Parameter(prefix + name) for name in design.names]
    listed += [Parameter(f"gamma[{k + 1}]", role="other") for k in range(df)]
    return _Margin(
        time=SplineHazard(),
        widths=(size, df, df),
        columns=[design.columns, mixing @ values, mixing @ slopes],
        space=SearchSpace.around(np.concatenate([-eta / sigma, start, start]), basis),
        parameters=listed,
        to_natural=to_natural,
        means=spline_means(spline, design.to_natural),
        spline=spline,
    )


def _traits(margin: _Margin, family: SurvivalFamily, has_dropout: bool) -> Traits:
    return Traits(
        n_coefficients=margin.widths[0],
        # One time's likelihood is concave in (β / σ, 1 / σ), or in a spline's coefficients.
        concave=not has_dropout,
        separable=True,
        known_smooth=True,
        preconditioned=True,
        starts_near=not has_dropout,
        cheap_hessian=True,
        has_scale=family not in ("exponential", "spline"),
        declares_dispersion=True,
        kind=Kind("survival with dropout" if has_dropout else "survival", family, ()),
        discrete=False,
        # With dropout that is not proven, but at a fixed rho a search of 193 small and misspecified
        # studies found no second mode. An estimated rho is still scanned.
        needs_search=False,
    )


def _correlation(
    times: Times, own: _Margin, design: OrthonormalDesign, dropout: Dropout
) -> SensitivityParameter:
    """The last coordinate, after the event time's and the leaving time's."""
    first, count = len(own.space.origin), len(dropout.design.names)
    forms = instrument_forms(design, dropout.design, times.weight, first, first + count)
    instruments = Instruments(dropout.has_instrument, forms)
    return replace(
        response_correlation(own.space.size + count + 2, times.name, instruments),
        meaning="correlation of the event time with the leaving time",
        origin="independent censoring",
        equation="dropout",
        dependence="how leaving early is tied to the event",
        has_shifts=False,
    )


def survival(
    times: Times,
    design: OrthonormalDesign,
    family: SurvivalFamily,
    knots: np.ndarray | None,
    dropout: Dropout | None,
    has_sampling_weights: bool,
) -> Model:
    """`knots` are a spline's, in log time."""
    prefix = "" if dropout is None else "outcome:"
    if knots is None:
        own = _accelerated(times, design, family, prefix)
    else:
        own = _spline(times, design, knots, prefix)
    likelihood, sensitivity = Survival(own.widths, own.time), None
    designs, space, listed, to_natural = own.columns, own.space, own.parameters, own.to_natural
    columns = {"log_time": times.log_time, "event": times.ended}
    if dropout is not None:
        of_leaving = times._replace(ended=dropout.lost)
        leaving = _accelerated(of_leaving, dropout.design, "weibull", "dropout:")
        likelihood = SurvivalWithDropout((*own.widths, *leaving.widths, 0), own.time)
        designs = [*designs, *leaving.columns, np.ones((1, len(times.weight)))]
        *slopes, scale = leaving.parameters
        listed = [*listed, *slopes, scale._replace(name="dropout:sigma")]
        listed.append(Parameter("rho", CORRELATION, "sensitivity"))
        to_natural = block_diag(to_natural, leaving.to_natural, 1.0)
        sensitivity = _correlation(times, own, design, dropout)
        space = space.joined(leaving.space).joined(SearchSpace.around(np.zeros(1), np.eye(1)))
        space = sensitivity.confine(space, None if dropout.rho is None else np.array([dropout.rho]))
        columns["lost"] = dropout.lost
    columns["design"] = np.concatenate(designs)
    shared = None if own.spline is None else {"spline": own.spline}
    on_device = dropout is not None or len(times.weight) > _FEW_ROWS
    return Model(
        likelihood=likelihood,
        data=pack(columns, times.weight, shared, on_device=on_device),
        space=space,
        parameters=Parameters.elementwise(listed, to_natural, ~space.free),
        traits=_traits(own, family, dropout is not None),
        rows=Rows(times.weight, np.arange(len(times.weight)), has_sampling_weights),
        means=own.means,
        sensitivity=sensitivity,
    )
