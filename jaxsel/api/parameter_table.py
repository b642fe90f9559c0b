"""A fit's parameters as a tidy frame, and as a summary for people."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from jaxsel.api.formatting import detail
from jaxsel.api.options import read_specs
from jaxsel.api.report import Report, maxima_table, warning_lines
from jaxsel.api.state import FitState
from jaxsel.inference.estimand import linearised_parameters, parameter
from jaxsel.inference.fits import Estimates


def parameter_table(
    state: FitState, level: float, method: str, options: Mapping[str, Any]
) -> pd.DataFrame:
    [spec] = read_specs(state, [method], level, None, options)
    known = state.model.parameters
    estimated = np.flatnonzero(~known.fixed).tolist()

    def contrasts() -> list[Estimates]:
        if method == "wald":
            tangents = linearised_parameters(state.model, state.mle.point)
            return [Estimates(state.fit, tangents[index]) for index in estimated]
        return [Estimates(state.fit, parameter(state.model, index)) for index in estimated]

    [results] = state.intervals(contrasts, [replace(spec, check=False)], test_now=True)
    table = pd.DataFrame(
        [(each.se, each.lower, each.upper, each.test().p_value) for each in results],
        estimated,
        ["se", "lower", "upper", "p_value"],
    ).reindex(range(len(known.names)))
    table["p_value"] = table["p_value"].where([low < 0 < high for low, high in known.bounds])
    table.insert(0, "parameter", list(known.names))
    table.insert(1, "estimate", state.mle.parameters.values)
    details = pd.Series(
        [detail(each, spec, state.model) for each in results], estimated, dtype=object
    )
    return table.assign(fixed=known.fixed, detail=details.reindex(table.index, fill_value=""))


def maxima(state: FitState) -> pd.DataFrame:
    modes = (state.mle.mode, *state.mle.secondary_modes)
    logliks = [float(mode.loglik) + state.model.constant for mode in modes]
    return pd.DataFrame({"loglik": logliks, "boundary": [bool(mode.diverges) for mode in modes]})


def assumption(state: FitState) -> str:
    """What is assumed of the missing outcomes, as a sentence."""
    model, sensitivity = state.model, state.model.sensitivity
    if not (state.sample.has_missing or state.sample.always_assumes):
        return ""
    if sensitivity is None:
        return state.sample.assumption
    values = sensitivity.scale.inverse(state.mle.point[sensitivity.indices])
    if not (model.estimates_sensitivity or values.any()):
        return state.sample.assumption
    listed = ", ".join(
        f"{name} = {value:.4g}" for name, value in zip(sensitivity.names, values, strict=True)
    )
    held = "estimated as" if model.estimates_sensitivity else "fixed at"
    return f"{state.sample.departure}: the {sensitivity.meaning} is {held} {listed}."


def _facts(state: FitState) -> list[str]:
    sample, model = state.sample, state.model
    units = f", {model.nobs:,} units" if model.nobs else ""
    name = "REML log-likelihood" if model.likelihood.is_restricted else "Log-likelihood"
    facts = [f"{name} {state.mle.loglik + model.constant:.3f}{units}."]
    if sample.outcome is not None:
        facts.append(f"{sample.counts_in_words()} {assumption(state)}".strip())
    facts += sample.notes
    if model.declared is not None:
        facts.append(model.declared.description)
    elif model.has_sampling_weights:
        facts.append("Sampling weights: standard errors are from the sandwich.")
    return facts


def fit_summary(state: FitState, options: Mapping[str, Any]) -> Report:
    method = "wald" if options.get("cutoff") is None else "profile"
    tidy = parameter_table(state, 0.95, method, options).set_index("parameter").rename_axis(None)
    headings = {"estimate": "estimate", "se": "SE", "p_value": "p"}
    table = tidy[list(headings)].astype(object).rename(columns=headings)
    table.loc[tidy["fixed"], "SE"] = "fixed"
    table.loc[tidy["p_value"].isna(), "p"] = ""
    details, facts = set(tidy.loc[~tidy["fixed"], "detail"]), _facts(state)
    if len(details) > 1:
        table["detail"] = tidy["detail"]
    elif any(details):
        facts.insert(0, f"{method.capitalize()} tests: {details.pop()}.")
    return Report(
        state.sample.title,
        table if method == "wald" else table.drop(columns="SE"),
        "\n".join(facts),
        maxima_table(maxima(state)),
        warning_lines(state.fit.diagnostics().messages),
    )
