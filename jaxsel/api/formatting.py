"""From the engine's result to the interval that users get, with its warnings."""

from typing import Any, TypeVar

import numpy as np
import pandas as pd

from jaxsel.api.interval import Interval
from jaxsel.errors import warn
from jaxsel.inference.spec import IntervalResult, IntervalSpec
from jaxsel.models.model import Model

Kind = TypeVar("Kind", bound=Interval)

# From here on, four digits would need an exponent.
_MANY_DF = 1e3


def _t_words(df: float) -> str:
    return f"t on {df:,.0f} df" if df >= _MANY_DF else f"t on {df:.4g} df"


def _wald_fields(result: IntervalResult, spec: IntervalSpec, model: Model | None) -> dict[str, Any]:
    details, df = [], float(result.reference.df)
    if spec.variance == "robust":
        details.append("robust" if spec.clusters is None else "clustered")
        if spec.df is None and df < np.inf:
            details.append("HC2" if spec.clusters is None else "CR2")
    if spec.random_covariates:
        details.append("covariates sampled")
    if df < np.inf:
        details.append(_t_words(df))
    return {"detail": ", ".join(details), "df": df, "asymmetry": result.asymmetry}


def _profile_fields(
    result: IntervalResult, spec: IntervalSpec, model: Model | None
) -> dict[str, Any]:
    fields: dict[str, Any] = {
        "pieces": result.pieces,
        "ends": result.verdicts,
        "cutoffs": result.cutoffs,
    }
    details = [] if result.correction is None else ["calibrated", result.correction]
    if result.reference.df < np.inf:
        details.append(_t_words(result.reference.df))
    fields["detail"] = ", ".join(details)
    if result.calibration is None:
        return fields
    fields["calibration"] = pd.DataFrame(result.calibration._asdict())
    if spec.simulation is None:
        return fields
    if failed := int(result.calibration.failed.sum()):
        warn(
            f"{failed:,} refits failed in the calibration. They count as extreme, which lengthens "
            "the interval."
        )
    return fields | {
        "detail": "calibrated",
        "monte_carlo_error": result.monte_carlo_error,
        "seed": spec.simulation.seed,
    }


def _score_fields(
    result: IntervalResult, spec: IntervalSpec, model: Model | None
) -> dict[str, Any]:
    return {"detail": "Miettinen–Nurminen"}


def _bootstrap_fields(
    result: IntervalResult, spec: IntervalSpec, model: Model | None
) -> dict[str, Any]:
    assert result.draws is not None and spec.simulation is not None and model is not None
    details, parameters = [spec.kind.replace("_", "-")], None
    if spec.kind == "expanded":
        df = result.reference.df
        details = [f"expanded, {_t_words(df)}" if df < np.inf else "percentile"]
    if spec.resample:
        details.append(f"{'subjects' if spec.clusters is None else 'clusters'} resampled")
    if result.parameter_draws is not None:
        parameters = pd.DataFrame(result.parameter_draws, columns=list(model.parameters.names))
    return {
        "detail": ", ".join(details),
        "draws": result.draws,
        "failed": int(np.isnan(result.draws).sum()),
        "monte_carlo_error": result.monte_carlo_error,
        "parameters": parameters,
        "seed": spec.simulation.seed,
    }


_FIELDS = {
    "wald": _wald_fields,
    "profile": _profile_fields,
    "score": _score_fields,
    "bootstrap": _bootstrap_fields,
}


def as_interval(
    kind: type[Kind], result: IntervalResult, spec: IntervalSpec, label: str, model: Model | None
) -> Kind:
    for message in result.messages.values():
        warn(message)
    return kind(
        estimate=result.estimate,
        lower=result.lower,
        upper=result.upper,
        level=spec.level,
        method=spec.method,
        se=result.se,
        label=label,
        messages=result.all_messages,
        null=result.null,
        _test=result.test,
        **_FIELDS[spec.method](result, spec, model),
    )
