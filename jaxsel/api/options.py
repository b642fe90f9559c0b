"""From the options that users type to the specification of an interval."""

import math
from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import replace
from functools import partial
from typing import Any, Literal, TypeAlias, TypedDict, get_args

import numpy as np

from jaxsel.api.arguments import confidence, count, degrees_of_freedom, number, seed_or_fresh
from jaxsel.api.fits.clusters import check_information, variance_of_call
from jaxsel.api.state import FitState
from jaxsel.errors import DataError, check_choice, suggestion
from jaxsel.inference.references.reference import chi2_level
from jaxsel.inference.spec import (
    Alternative,
    Cutoff,
    DegreesOfFreedom,
    IntervalSpec,
    Simulation,
    Variance,
)
from jaxsel.models.model import Model
from jaxsel.runtime.execution import run

Covariates: TypeAlias = Literal["fixed", "sampled"]
LimitMethod: TypeAlias = Literal["wald", "profile"]

# A calibration needs this many replicates beyond its cutoff. By default it has four times that,
# and at least this many in all.
_LEAST_IN_TAIL = 5
_USUAL_IN_TAIL = 20
_CALIBRATION_REPLICATES = 2000


class IntervalOptions(TypedDict, total=False):
    """The options that every table, grid, study and plot of intervals takes.

    Attributes:
        df: As in `Contrast.wald`.
        cov: As in `Contrast.wald`.
        cluster: As in `Contrast.wald`.
        covariates: As in `Contrast.wald`.
        cutoff: As in `Contrast.profile`.
        alternative: As in `Contrast.wald`.
    """

    df: DegreesOfFreedom
    cov: Variance | None
    cluster: Any
    covariates: Covariates
    cutoff: Cutoff
    alternative: Alternative


def read_null(null: Any, is_ratio: bool) -> float | None:
    return None if null is None else number(null, "null", 0 if is_ratio else -np.inf)


def base_spec(level: Any, null: float | None, alternative: Any = None) -> IntervalSpec:
    """What every method shares."""
    level, alternative = confidence(level), "two-sided" if alternative is None else alternative
    check_choice("alternative", alternative, get_args(Alternative))
    is_one_sided = alternative != "two-sided"
    if is_one_sided and level <= 0.5:
        raise DataError(f"A one-sided interval needs a level above 0.5, not {level:g}.")
    return IntervalSpec("wald", level, null, alternative=alternative, tests_draws=is_one_sided)


def _check_named_df(model: Model, df: str, is_robust: bool) -> None:
    of_gls = ["satterthwaite", "kenward_roger"]
    if df in of_gls and not model.likelihood.is_gls:
        raise DataError(
            f"df={df!r} is for js.mmrm. Leave df out for this model's own small-sample correction."
        )
    check_choice("df", df, ["residual", *(of_gls if model.likelihood.is_gls else [])])
    if df in of_gls and is_robust:
        raise DataError(
            f"df={df!r} is for the model's own variance. Leave df out, and the sandwich has Bell "
            "and McCaffrey's degrees of freedom."
        )
    if df == "kenward_roger" and not model.likelihood.is_restricted:
        raise DataError('Kenward and Roger\'s correction is for REML. Fit with method="reml".')


def wald_spec(
    state: FitState,
    base: IntervalSpec,
    *,
    df: Any = None,
    cov: Any = None,
    cluster: Any = None,
    covariates: Any = None,
) -> IntervalSpec:
    check_choice("covariates", covariates, [None, *get_args(Covariates)])
    check_choice("cov", cov, [None, *get_args(Variance)])
    needs_sandwich = cluster is not None or covariates == "sampled"
    if cov == "information":
        check_information(state.model, needs_sandwich, 'cluster and covariates="sampled"')
    declared = None if cov == "information" else variance_of_call(state, cluster)
    needs_sandwich = needs_sandwich or declared is not None
    if isinstance(df, str):
        _check_named_df(state.model, df, cov == "robust" or needs_sandwich)
    elif df is not None:
        df = degrees_of_freedom(df)
    is_robust = cov == "robust" or needs_sandwich or state.model.has_sampling_weights
    return replace(
        base,
        method="wald",
        variance="robust" if is_robust else "information",
        clusters=declared.clusters if declared else None,
        design=declared.design if declared else None,
        random_covariates=covariates == "sampled",
        fixed_covariates=covariates == "fixed",
        df=df,
    )


def profile_spec(
    state: FitState,
    base: IntervalSpec,
    *,
    cutoff: Any = None,
    seed: Any = None,
    replicates: Any = None,
    executor: Executor | None = None,
) -> IntervalSpec:
    state.model.require_likelihood("A profile interval")
    level, simulation = base.level, None
    if isinstance(cutoff, str):
        check_choice("cutoff", cutoff, ["chi2", "bootstrap"])
    elif cutoff is not None:
        cutoff = number(cutoff, "cutoff", 0)
        level = chi2_level(cutoff)
        level = level if base.alternative == "two-sided" else (1 + level) / 2
    if cutoff == "bootstrap":
        least = math.ceil(_LEAST_IN_TAIL / (1 - level))
        if replicates is None:
            replicates = max(_CALIBRATION_REPLICATES, least * _USUAL_IN_TAIL // _LEAST_IN_TAIL)
        replicates = count(replicates, "replicates", least)
        simulation = Simulation(
            replicates, seed_or_fresh(seed), run=partial(run, executor=executor)
        )
    elif replicates is not None or executor is not None:
        raise DataError('replicates and executor need cutoff="bootstrap".')
    return replace(base, method="profile", level=level, cutoff=cutoff, simulation=simulation)


def split_options(options: Mapping[str, Any]) -> tuple[dict[str, Any], Any]:
    """Those that are given for Wald limits, and the profile's cutoff."""
    known = IntervalOptions.__optional_keys__
    for name in options.keys() - known:
        raise TypeError(f"There is no option {name!r}. {suggestion(name, sorted(known))}")
    given = {name: value for name, value in options.items() if value is not None}
    given.pop("alternative", None)
    return given, given.pop("cutoff", None)


def read_specs(
    state: FitState,
    methods: Sequence[str],
    level: Any,
    null: float | None,
    options: Mapping[str, Any],
    **calibration: Any,
) -> list[IntervalSpec]:
    """A specification for each of Wald and profile in `methods`. No option may go unused."""
    for method in methods:
        check_choice("method", method, get_args(LimitMethod))
    given, cutoff = split_options(options)
    if cutoff is not None and "profile" not in methods:
        raise DataError('cutoff is for profile limits, so it needs the method "profile".')
    # A profile holds the covariates fixed too.
    only_for_wald = [name for name in given if (name, str(given[name])) != ("covariates", "fixed")]
    if only_for_wald and "wald" not in methods:
        raise DataError(f'{min(only_for_wald)} is for Wald limits, so it needs the method "wald".')
    base, specs = base_spec(level, null, options.get("alternative")), []
    for method in methods:
        if method == "wald":
            specs.append(wald_spec(state, base, **given))
        else:
            settings = calibration if cutoff == "bootstrap" else {}
            specs.append(profile_spec(state, base, cutoff=cutoff, **settings))
    return specs
