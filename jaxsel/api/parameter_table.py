"""A fit's parameters as a tidy frame, and as a summary for people."""

import numpy as np
import pandas as pd
from scipy.special import ndtr, ndtri

from jaxsel.api.arguments import confidence
from jaxsel.api.fitted import Fitted
from jaxsel.api.report import Report, rivals_table, warning_lines


def parameter_table(fitted: Fitted, level: float = 0.95) -> pd.DataFrame:
    known, values = fitted.model.parameters, fitted.reported.values
    se = np.where(known.fixed, np.nan, np.sqrt(np.diag(fitted.covariance())))
    reach = ndtri((1 + confidence(level)) / 2) * se
    can_be_zero = np.array([low < 0 < high for low, high in known.ranges])
    with np.errstate(all="ignore"):
        return pd.DataFrame(
            {
                "parameter": list(known.names),
                "estimate": values,
                "se": se,
                "lower": values - reach,
                "upper": values + reach,
                "p_value": np.where(can_be_zero, 2 * ndtr(-np.abs(values / se)), np.nan),
                "fixed": known.fixed,
            }
        )


def _facts(fitted: Fitted) -> list[str]:
    study, model = fitted.study, fitted.model
    units = f", {model.nobs:,} units" if model.nobs else ""
    facts = [f"Log-likelihood {fitted.estimate.loglik + model.constant:.3f}{units}."]
    if study.y is not None:
        total, _, missing = study.missing_counts(None, {}).iloc[0]
        place = f" at {study.schedule.visit} {study.schedule.levels[-1]}" if study.schedule else ""
        facts.append(f"{missing:,} of {total:,} outcomes are missing{place}. {fitted.assumption()}")
    facts += study.notes
    if study.is_sampled:
        facts.append("Sampling weights: standard errors are from the sandwich.")
    return [fact.strip() for fact in facts]


def fit_summary(fitted: Fitted) -> Report:
    tidy = parameter_table(fitted).set_index("parameter").rename_axis(None)
    headings = {"estimate": "estimate", "se": "SE", "p_value": "p"}
    table = tidy[list(headings)].astype(object).rename(columns=headings)
    table.loc[tidy["fixed"], "SE"] = "fixed"
    table.loc[tidy["p_value"].isna(), "p"] = ""
    return Report(
        fitted.study.title,
        table,
        "\n".join(_facts(fitted)),
        rivals_table(fitted.maxima()[0]),
        warning_lines(fitted.diagnostics.messages),
    )
