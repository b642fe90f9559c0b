"""Regression by maximum likelihood, and the comparison of two risks."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from jaxsel.api.arguments import numbers
from jaxsel.api.calls.outcomes import choose_family, read_outcomes
from jaxsel.api.calls.random_terms import with_random_terms
from jaxsel.api.calls.reading import (
    Weighted,
    WeightType,
    check_observed,
    read_design,
    read_weighted,
)
from jaxsel.api.contrasts.contrast import Contrast
from jaxsel.api.fits.fit import Fit
from jaxsel.errors import DataError
from jaxsel.frames import read_formula
from jaxsel.frames.sample import Predictor, Sample
from jaxsel.inference.estimands.estimand import ContrastScale
from jaxsel.models.model import Model
from jaxsel.models.outcomes.families import FamilyName
from jaxsel.models.outcomes.links import LinkName
from jaxsel.models.outcomes.regression import Outcome, regression
from jaxsel.models.parameters import UNIT, Parameter, Parameters


def _read_trials(rows: Weighted, column: str, events: np.ndarray, name: str) -> np.ndarray:
    trials = rows.table.numbers(column, "trials")
    if (bad := (trials < 0) | (trials % 1 != 0)).any():
        raise DataError(f"trials {column!r} is not a count in {rows.table.describe_rows(bad)}.")
    if (bad := (events < 0) | (events > trials) | (events % 1 > 0)).any():
        raise DataError(
            f"{name!r} must count events, from 0 to {column!r}, but does not in "
            f"{rows.table.describe_rows(bad)}. Multiply a proportion by the trials first."
        )
    return trials


def _read_glm(
    formula: str,
    data: Any,
    family: FamilyName,
    link: LinkName | None = None,
    trials: str | None = None,
    offset: str | None = None,
    weights: str | None = None,
    weight_type: WeightType = "frequency",
) -> tuple[Model, Sample]:
    kind = choose_family(family, link)
    parsed = read_formula(formula, "formula", two_sided=True, takes_random=True)
    if trials is not None and kind.support != "binary":
        raise DataError(f'trials needs family="binomial", not {family!r}.')
    if trials is not None and weight_type == "sampling":
        raise DataError(
            'trials cannot be combined with weight_type="sampling". Give a row for each subject.'
        )
    rows = read_weighted(data, weights, weight_type, trials)
    kind, parsed, rows, y, name = read_outcomes(kind, parsed, rows)
    check_observed(y, name, need_missing=False)
    observed, frequencies, sizes = ~np.isnan(y), rows.weight, None
    if trials is None:
        kind.check(y[observed], name)
    else:
        sizes = _read_trials(rows, trials, y, name)
        rows = rows._replace(weight=frequencies * sizes)
    design, orthonormal = read_design(parsed, rows, observed, "among the rows with an outcome")
    outcome = Outcome(kind, orthonormal, y, rows.offsets(offset), frequencies, name)
    sample = rows.sample(
        f"Regression, {kind.name} with {kind.link.name} link: {formula}",
        y,
        name,
        designs=(design,),
        predictors={"outcome": Predictor(parsed)},
        offset=None if offset is None else str(offset),
        variables=design.variables,
    )
    return with_random_terms(regression(outcome, sizes, rows.has_sampling_weights), sample)


def glm(
    formula: str,
    data: Any,
    family: FamilyName = "gaussian",
    link: LinkName | None = None,
    *,
    trials: str | None = None,
    offset: str | None = None,
    weights: str | None = None,
    weight_type: WeightType = "frequency",
) -> Fit:
    """Regression by maximum likelihood. A missing outcome is taken as missing at random.

    Args:
        formula: Such as `"event ~ arm + age"`, or with random effects `"y ~ arm + (1 | site)"`.
        data: A pandas frame, or another that narwhals reads, such as polars'.
        family: `gaussian`, `binomial`, `poisson`, `negative_binomial`, `lognormal`, `gamma`,
            `student_t`, or `ordinal` for an ordered categorical or numeric codes.
        link: For `binomial`: `logit`, `probit` or `cloglog`. For `gaussian`: `identity` or `log`.
            For `ordinal`: `logit` or `probit`.
        trials: The column of trials, when the outcome counts events. A row is that many subjects.
        offset: A column to add on the link scale.
        weights: A column of weights.
        weight_type: `"frequency"` for counts of repeated rows, or `"sampling"`.

    Returns:
        The fit.

    Raises:
        DataError: If the data do not suit the formula or the family.

    Examples:
        >>> fit = js.glm("I(bdi >= 14) ~ treatment + baseline", trial, "binomial")
        >>> round(float(fit.params["treatment[T.TAU]"]), 3)
        1.177
    """
    return Fit(*_read_glm(formula, data, family, link, trials, offset, weights, weight_type))


def two_binomial(
    events: ArrayLike, trials: ArrayLike, scale: ContrastScale = "difference"
) -> Contrast:
    """The second of two risks against the first. The parameters are `"p0"` and `"p1"`.

    Args:
        events: The two counts of events.
        trials: The two group sizes.
        scale: `"difference"`, `"ratio"` or `"odds_ratio"`.

    Returns:
        The contrast.

    Raises:
        DataError: Unless there are two counts of events, each from zero to its group's size.

    Examples:
        >>> round(js.two_binomial(events=(4, 12), trials=(20, 20)).estimate, 3)
        0.4
    """
    counts = {"events": numbers(events, "events"), "trials": numbers(trials, "trials")}
    for argument, values in counts.items():
        if values.shape != (2,) or (argument == "trials" and (values < 1).any()):
            raise DataError(
                f"{argument} must be two counts, one for each group, not {values.tolist()}."
            )
    table = pd.DataFrame({"group": [0, 1], **counts})
    model, sample = _read_glm("events ~ 0 + C(group)", table, "binomial", trials="trials")
    listed = [Parameter(name, UNIT, "other") for name in ("p0", "p1")]
    risks = Parameters.elementwise(listed, model.parameters.constants, model.parameters.fixed)
    fit = Fit(replace(model, parameters=risks), replace(sample, title="Two binomial risks"))
    return fit.compare("group", 0, 1, scale=scale)
