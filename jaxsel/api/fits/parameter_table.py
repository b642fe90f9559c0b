"""A fit's parameters as a tidy frame, and as a summary for people."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from jaxsel.api.contrasts.formatting import DEGREES_OF_FREEDOM, detail, kinds_of
from jaxsel.api.options import read_specs
from jaxsel.api.report import Report, maxima_table, percent, warning_lines
from jaxsel.api.state import FitState
from jaxsel.errors import DataError, suggestion
from jaxsel.inference.advice import instead_of_wald
from jaxsel.inference.estimands.estimand import linearised_parameters, parameter
from jaxsel.inference.fits import Estimates
from jaxsel.models.parameters import REAL, Parameters, Role


def _to_exponentiate(known: Parameters, exponentiate: Any) -> np.ndarray:
    """A mask. A user's own parameters have no roles, so all that are unbounded count."""
    is_unbounded = np.array([bounds == REAL for bounds in known.bounds])
    if isinstance(exponentiate, bool | np.bool_):
        role: Role = "coefficient" if "coefficient" in known.roles else "other"
        return known.with_role(role) & is_unbounded & exponentiate
    names = [exponentiate] if isinstance(exponentiate, str) else exponentiate
    if not isinstance(names, list | tuple):
        raise DataError(f"exponentiate must be True or a list of parameters, not {names!r:.60}.")
    for name in names:
        if name not in known.names:
            raise DataError(f"There is no parameter {name!r}. {suggestion(name, known.names)}")
    return np.array([name in names for name in known.names])


def _exponentiated(table: pd.DataFrame, chosen: np.ndarray) -> pd.DataFrame:
    """The limits and the null carry over, so the test is the same."""
    carried = ["estimate", "lower", "upper", "null"]
    with np.errstate(over="ignore"):
        table.loc[chosen, carried] = np.exp(table.loc[chosen, carried])
    is_scaled = chosen & np.isfinite(table["se"])
    table.loc[is_scaled, "se"] *= table.loc[is_scaled, "estimate"]
    return table.assign(exponentiated=chosen)


def parameter_table(
    state: FitState,
    level: float,
    method: str,
    options: Mapping[str, Any],
    exponentiate: Any = False,
) -> pd.DataFrame:
    [spec] = read_specs(state, [method], level, None, options)
    known = state.model.parameters
    estimated = np.flatnonzero(~known.fixed).tolist()
    chosen = _to_exponentiate(known, exponentiate)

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
    table["null"] = np.where(table["p_value"].isna(), np.nan, 0.0)
    table.insert(0, "parameter", list(known.names))
    table.insert(1, "estimate", state.mle.parameters.values)
    details = pd.Series(
        [detail(each, spec, state.model) for each in results], estimated, dtype=object
    )
    table = table.assign(fixed=known.fixed, detail=details.reindex(table.index, fill_value=""))
    table.attrs["level"] = spec.level
    return table if exponentiate is False else _exponentiated(table, chosen)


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


def fit_summary(state: FitState, options: Mapping[str, Any], exponentiate: Any = False) -> Report:
    method = "wald" if options.get("cutoff") is None else "profile"
    tidy = parameter_table(state, 0.95, method, options, exponentiate)
    lower, upper = (f"{percent(tidy.attrs['level'])} {side}" for side in ("lower", "upper"))
    tidy, has_ratios = tidy.set_index("parameter").rename_axis(None), "exponentiated" in tidy
    headings = {"estimate": "estimate", "se": "SE", "lower": lower, "upper": upper}
    headings |= {"null": "null", "p_value": "p"} if has_ratios else {"p_value": "p"}
    table = tidy[list(headings)].astype(object).rename(columns=headings)
    if has_ratios:
        table["null"] = ["" if np.isnan(null) else f"{null:g}" for null in tidy["null"]]
    table.loc[tidy["fixed"], [lower, upper]] = ""
    table.loc[tidy["fixed"], "SE"] = "fixed"
    table.loc[tidy["p_value"].isna(), "p"] = ""
    details, facts = tidy.loc[~tidy["fixed"], "detail"], _facts(state)
    if details.nunique() > 1:
        table.insert(2, "df", tidy["detail"].str.extract(DEGREES_OF_FREEDOM)[0].fillna(""))
    if kinds := kinds_of(details):
        facts.insert(0, f"{method.capitalize()} tests: {'; '.join(kinds)}.")
    low, high = np.transpose(state.model.parameters.bounds)
    is_outside = ((tidy["lower"] < low) | (tidy["upper"] > high)) & np.isfinite(tidy["se"])
    if len(outside := tidy.index[is_outside & ~tidy.get("exponentiated", np.False_)]):
        facts.append(
            f"A Wald limit is outside the range of {', '.join(outside)}. "
            + instead_of_wald(state.model)
        )
    if has_ratios:
        table.index = table.index.where(~tidy["exponentiated"], "exp(" + table.index + ")")
    return Report(
        state.sample.title,
        table if method == "wald" else table.drop(columns="SE"),
        "\n".join(facts),
        maxima_table(maxima(state)),
        warning_lines(state.fit.diagnostics().messages),
    )
