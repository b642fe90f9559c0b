"""Wald intervals: of a fit's contrast, and from published estimates."""

from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np
import pandas as pd
from scipy.special import ndtri, stdtr, stdtrit

from jaxsel.api.arguments import confidence, number, numbers
from jaxsel.api.fitted import Fitted, Target
from jaxsel.api.interval import WaldInterval
from jaxsel.errors import DataError, check_choice, warn
from jaxsel.inference.covariance import sandwich
from jaxsel.inference.wald import (
    NOT_QUADRATIC,
    asymmetry,
    check_positive_ratio,
    outside_range,
    wald_limits,
)
from jaxsel.models.parameters import Named
from jaxsel.numerics.drivers import take
from jaxsel.numerics.jets import Array
from jaxsel.numerics.lanes import require_float64


def null_value(target: Target, null: Any) -> float:
    estimand = target.estimand
    return (
        estimand.null if null is None else number(null, "null", 0 if estimand.is_ratio else -np.inf)
    )


def _robust_error(
    fitted: Fitted, target: Target, cluster: Any, is_sampled: bool
) -> tuple[float, int]:
    """The sandwich's standard error on the working scale, and how many clusters it rests on."""
    study, (scores, weight) = fitted.study, fitted.scores()
    influence = scores @ fitted.region(target).response
    codes, row_codes = (None, None) if cluster is None else study.clusters(cluster, len(weight))
    if is_sampled:
        if target.covariate_influence is None:
            raise DataError(
                'covariates="sampled" needs a contrast that is averaged over the fit\'s own rows.'
            )
        pulls, rows = target.covariate_influence(fitted.estimate.point), study.rows_at({})
        # Rows without an outcome that the likelihood leaves out still move the average.
        units = np.arange(len(pulls))[slice(None) if study.schedule else study.units]
        others = np.setdiff1d(np.arange(len(pulls)), units)
        influence = np.r_[influence + pulls[units], pulls[others]]
        weight = np.r_[weight, study.weight[rows][others]]
        codes = None if row_codes is None else np.r_[codes, row_codes[rows][others]]
    error = np.sqrt(sandwich(influence[:, None], weight, study.is_sampled, codes)[0, 0])
    return float(error), 0 if codes is None else len(np.unique(codes))


def _small_sample(fitted: Fitted, is_robust: bool, clusters: int) -> tuple[float, float]:
    """Residual degrees of freedom, and the factor on the variance that goes with them."""
    model, study = fitted.model, fitted.study
    if model.nobs is None:
        raise DataError(
            'df="residual" needs one log-likelihood value for each unit. Give df as a number.'
        )
    units, used = model.nobs, int(model.free.sum())
    if model.charted and model.means is not None:
        units = int(study.missing_counts(None, {})["observed"].iloc[0])
        used = -(-model.means.widths[0] // (len(study.schedule.levels) if study.schedule else 1))
    if units <= used:
        raise DataError(f'df="residual" is not positive: {units} outcomes and {used} coefficients.')
    if clusters:
        return clusters - 1, clusters / (clusters - 1) * (units - 1) / (units - used)
    has_scale = model.charted and any(name.startswith("sigma") for name in model.parameters.names)
    return units - used, units / (units - used) if is_robust or has_scale else 1.0


def wald_interval(
    fitted: Fitted,
    target: Target,
    level: float,
    cov: str | None,
    cluster: Any,
    covariates: str,
    df: Any,
    null: Any,
) -> WaldInterval:
    level, null, estimand = confidence(level), null_value(target, null), target.estimand
    check_choice("covariates", covariates, ["fixed", "sampled"])
    is_robust = (
        cov == "robust" or cluster is not None or covariates == "sampled" or fitted.study.is_sampled
    )
    if cov is not None:
        check_choice("cov", cov, ["information", "robust"])
    if cov == "information" and is_robust:
        fitted.study.refuse_if_sampled('cov="information"')
        raise DataError(
            'cluster and covariates="sampled" use the sandwich, so cov cannot be "information".'
        )

    def measure(objective: Any) -> float:
        tops, jets = take(fitted.estimate.top, None), take(fitted.region(target).contrast, None)
        return float(asymmetry(objective, estimand, tops, jets, ndtri((1 + level) / 2))[0])

    check_positive_ratio(estimand, fitted.centre(target))
    lopsided = fitted.checked(measure)
    centre, error, clusters, factor = fitted.centre(target), fitted.region(target).error, 0, 1.0
    if is_robust:
        robust, clusters = _robust_error(fitted, target, cluster, covariates == "sampled")
        error = robust if np.isfinite(error) else error
    if isinstance(df, str):
        check_choice("df", df, ["residual"])
        df, factor = _small_sample(fitted, is_robust, clusters)
    df, error = np.inf if df is None else number(df, "df", 0), error * factor**0.5
    limits = wald_limits(estimand, centre, error, stdtrit(df, (1 + level) / 2))

    messages, instead = {}, "Report the profile interval or the bootstrap."
    if outside_range(estimand, limits):
        messages["outside_range"] = f"A Wald limit is outside what the contrast can be. {instead}"
    if lopsided > NOT_QUADRATIC:
        messages["not_quadratic"] = (
            f"The likelihood is far from the parabola that a Wald interval assumes. {instead}"
        )
    for message in messages.values():
        warn(message)
    estimate = float(estimand.natural(centre))
    with np.errstate(all="ignore"):
        se = error * estimate if estimand.is_log and np.isfinite(error) else error
        distance = (
            np.log(np.float64(estimate) / null) * estimate
            if estimand.is_ratio
            else np.float64(estimate) - null
        )
        # With no standard error there is no test.
        p_value = float(2 * stdtr(df, -abs(distance / se))) if 0 < se < np.inf else np.nan
    details = ["clustered" if clusters else "robust"] * is_robust + ["covariates sampled"] * (
        covariates == "sampled"
    )
    return WaldInterval(
        estimate=estimate,
        lower=float(limits[0]),
        upper=float(limits[1]),
        level=level,
        method="wald",
        se=float(se),
        label=target.label,
        detail=", ".join(details + [f"t on {df:g} df"] * bool(df < np.inf)),
        messages=fitted.diagnostics.messages | messages,
        df=float(df),
        asymmetry=lopsided,
        _test=lambda: p_value,
    )


def _read_matrix(matrix: Any, argument: str, names: list[Any] | None, size: int) -> Array:
    if isinstance(matrix, pd.DataFrame) and names is not None:
        if set(matrix.index) != set(names) or set(matrix.columns) != set(names):
            raise DataError(f"{argument} must be labelled with the names of theta: {names}.")
        matrix = matrix.loc[names, names]
    values = np.atleast_2d(numbers(matrix, argument))
    if values.shape != (size, size):
        raise DataError(f"{argument} must be {size} by {size}, like theta, not {values.shape}.")
    scales = np.sqrt(np.abs(np.diag(values)))
    scaled = values / np.where(np.outer(scales, scales) > 0, np.outer(scales, scales), 1.0)
    if not np.allclose(scaled, scaled.T, rtol=0, atol=1e-6):
        raise DataError(f"{argument} must be symmetric.")
    if np.linalg.eigvalsh(scaled)[0] < (-1e-10 if argument == "cov" else 1e-13):
        raise DataError(
            f"{argument} must be positive definite. Check its entries, and their rounding."
        )
    return values


def wald(
    g: Callable[[Any], Any],
    theta: Any,
    *,
    cov: Any = None,
    information: Any = None,
    level: float = 0.95,
) -> WaldInterval:
    """The delta-method interval for `g(theta)`, from published estimates.

    Args:
        g: A JAX function that returns one number.
        theta: The estimates. A dict or a Series reaches `g` as a mapping by name.
        cov: Their covariance matrix.
        information: Or their information matrix, which is inverted whole.
        level: The confidence level.
    """
    require_float64()
    if (cov is None) == (information is None):
        raise DataError("Give exactly one of cov and information.")
    level, names = (
        confidence(level),
        list(theta.keys()) if isinstance(theta, Mapping | pd.Series) else None,
    )
    point = np.atleast_1d(
        numbers(theta if names is None else [theta[name] for name in names], "theta")
    )
    if point.ndim > 1:
        raise DataError(f"theta must be a vector, not of shape {point.shape}.")

    def value(vector: Array) -> Array:
        result = g(vector if names is None else Named(zip(names, vector, strict=True)))
        if np.size(result) != 1:
            raise DataError(f"g must return one number, not shape {np.shape(result)}.")
        return jax.numpy.asarray(result, float).reshape(())

    estimate, gradient = map(np.asarray, jax.value_and_grad(value)(point))
    if not np.isfinite([estimate, *gradient]).all():
        raise DataError("g or its gradient is not finite at theta.")
    if cov is None:
        variance = gradient @ np.linalg.solve(
            _read_matrix(information, "information", names, len(point)), gradient
        )
    else:
        variance = gradient @ _read_matrix(cov, "cov", names, len(point)) @ gradient
    se, centre = float(np.sqrt(max(variance, 0.0))), float(estimate)
    reach = float(ndtri((1 + level) / 2)) * se
    return WaldInterval(
        estimate=centre,
        lower=centre - reach,
        upper=centre + reach,
        level=level,
        method="wald",
        se=se,
        label="g(theta)",
        _test=lambda: float(2 * stdtr(np.inf, -abs(centre / se))) if se else np.nan,
    )
