"""From the engine's result to the interval that users get, with its warnings."""

import re
from collections.abc import Callable, Iterable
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
DEGREES_OF_FREEDOM = re.compile(r"t on ([\d.,]+) df")


def t_words(df: float) -> str:
    return f"t on {df:,.0f} df" if df >= _MANY_DF else f"t on {df:.4g} df"


def kinds_of(details: Iterable[str]) -> list[str]:
    """Each kind of interval once, with the range of its degrees of freedom."""
    kinds: dict[str, set[str]] = {}
    for words in details:
        kind = DEGREES_OF_FREEDOM.sub("t on {} df", words)
        kinds.setdefault(kind, set()).update(DEGREES_OF_FREEDOM.findall(words))
    described = []
    for kind, found in kinds.items():
        ordered = sorted(found, key=lambda df: float(df.replace(",", "")))
        span = " to ".join(ordered if len(ordered) < 2 else (ordered[0], ordered[-1]))
        described.append(kind.replace("{}", span))
    named = list(filter(None, described))
    return [*named, "otherwise large-sample"] if named and "" in described else named


def _variance_words(result: IntervalResult, spec: IntervalSpec) -> list[str]:
    words = []
    if spec.design is not None:
        words.append("survey design")
    elif spec.variance == "robust":
        words.append("robust" if spec.clusters is None else "clustered")
        if spec.df is None and result.reference.df < np.inf:
            words.append("HC2" if spec.clusters is None else "CR2")
    return words + ["covariates sampled"] * spec.random_covariates


def detail(result: IntervalResult, spec: IntervalSpec, model: Model | None = None) -> str:
    """How an interval was made or corrected, beyond what its method's name says."""
    t = [t_words(result.reference.df)] if result.reference.df < np.inf else []
    if spec.method == "wald":
        words = [result.correction] if result.correction else _variance_words(result, spec)
        words += t
    elif spec.method == "profile":
        words = ["calibrated"] * (result.calibration is not None)
        words += [result.correction, *t] if result.correction else t
    elif spec.method == "score":
        words = ["Miettinen–Nurminen"]
    else:
        is_plain = spec.kind == "expanded" and not t
        words = ["percentile" if is_plain else spec.kind.replace("_", "-"), *t]
        if spec.design is not None:
            words.append("PSUs resampled" + " within strata" * (len(spec.design.sizes) > 1))
        elif spec.resample:
            words.append(f"{'subjects' if spec.clusters is None else 'clusters'} resampled")
    words += ["one-sided"] * (spec.alternative != "two-sided")
    if model is not None and model.likelihood.is_gls:
        words.insert(0, "REML" if model.likelihood.is_restricted else "ML")
    return ", ".join(words)


def _wald_fields(result: IntervalResult, spec: IntervalSpec, model: Model | None) -> dict[str, Any]:
    return {"df": float(result.reference.df), "asymmetry": result.asymmetry}


def _profile_fields(
    result: IntervalResult, spec: IntervalSpec, model: Model | None
) -> dict[str, Any]:
    fields: dict[str, Any] = {
        "pieces": result.pieces,
        "ends": result.verdicts,
        "cutoffs": result.cutoffs,
    }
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
        "monte_carlo_error": result.monte_carlo_error,
        "seed": spec.simulation.seed,
    }


def _bootstrap_fields(
    result: IntervalResult, spec: IntervalSpec, model: Model | None
) -> dict[str, Any]:
    assert result.draws is not None and spec.simulation is not None and model is not None
    parameters = None
    if result.parameter_draws is not None:
        parameters = pd.DataFrame(result.parameter_draws, columns=list(model.parameters.names))
    return {
        "draws": result.draws,
        "failed": int(np.isnan(result.draws).sum()),
        "monte_carlo_error": result.monte_carlo_error,
        "parameters": parameters,
        "seed": spec.simulation.seed,
    }


_FIELDS: dict[str, Callable[..., dict[str, Any]]] = {
    "wald": _wald_fields,
    "profile": _profile_fields,
    "score": lambda *_: {},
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
        alternative=spec.alternative,
        method=spec.method,
        detail=detail(result, spec, model),
        se=result.se,
        label=label,
        messages=result.all_messages,
        null=result.null,
        _test=result.test,
        **_FIELDS[spec.method](result, spec, model),
    )
