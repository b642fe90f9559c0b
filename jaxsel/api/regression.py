"""Regression by maximum likelihood, and the comparison of two risks."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import gammaln

from jaxsel.api.arguments import numbers
from jaxsel.api.contrast import Contrast
from jaxsel.api.fit import Fit
from jaxsel.api.reading import Weighted, check_observed, names_of, read_basis, read_weighted
from jaxsel.api.study import Study
from jaxsel.errors import DataError
from jaxsel.frames import read_formula, read_outcome
from jaxsel.models.families import get_family
from jaxsel.models.model import Model
from jaxsel.models.parameters import UNIT, Parameters
from jaxsel.models.regression import Outcome, regression
from jaxsel.numerics.jets import Array


def _read_trials(rows: Weighted, column: str, events: Array, name: str) -> Array:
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
    family: str,
    link: str | None,
    trials: Any,
    offset: Any,
    weights: Any,
    weight_type: str,
) -> tuple[Model, Study]:
    kind, parsed = get_family(family, link), read_formula(formula, "formula", two_sided=True)
    if trials is not None and kind.name != "binomial":
        raise DataError(f'trials needs family="binomial", not {family!r}.')
    if trials is not None and weight_type == "sampling":
        raise DataError(
            'trials cannot be combined with weight_type="sampling". Give a row for each subject.'
        )
    rows, name = read_weighted(data, weights, weight_type, trials), str(parsed.left)
    y = read_outcome(parsed, rows.table)
    check_observed(y, name, need_missing=False)
    seen, constant = ~np.isnan(y), 0.0
    units: Any = slice(None) if seen.all() else np.flatnonzero(seen)
    unit_y, unit_weight = y[units], rows.weight[units]
    if trials is None:
        kind.check(unit_y, name)
    else:
        # A row of counts becomes two weighted rows, of events and of the rest.
        sizes = _read_trials(rows, trials, y, name)
        counts = np.stack([unit_y, sizes[units] - unit_y])
        constant = unit_weight @ (gammaln(sizes[units] + 1) - gammaln(counts + 1).sum(0))
        is_rest, place = np.nonzero(counts)
        unit_y, unit_weight = 1.0 - is_rest, (counts * unit_weight)[is_rest, place]
        units, rows = np.flatnonzero(seen)[place], rows._replace(weight=rows.weight * sizes)
    design, basis = read_basis(parsed, rows, seen, "among the rows with an outcome")
    offsets = np.zeros(len(y)) if offset is None else rows.table.numbers(offset, "offset")
    basis = basis._replace(lines=basis.lines[:, units])
    model = regression(
        Outcome(kind, basis, unit_y, offsets[units], unit_weight, name), float(constant)
    )
    study = Study(
        f"Regression, {kind.name} with {kind.link.name} link: {formula}",
        rows.table,
        rows.weight,
        y,
        name,
        (design,),
        units,
        names_of(weights, trials),
        None if offset is None else str(offset),
        variables=design.variables,
        is_sampled=rows.is_sampled,
        notes=rows.notes,
    )
    return replace(model, nobs=int(seen.sum())) if rows.is_sampled else model, study


def glm(
    formula: str,
    data: Any,
    family: str = "gaussian",
    link: str | None = None,
    *,
    trials: str | None = None,
    offset: str | None = None,
    weights: str | None = None,
    weight_type: str = "frequency",
) -> Fit:
    """Regression by maximum likelihood. A missing outcome is taken as missing at random.

    Args:
        formula: Such as `"event ~ arm + age"`.
        data: A pandas or polars frame.
        family: `gaussian`, `binomial`, `poisson`, `negative_binomial`, `lognormal`, `gamma` or
            `student_t`.
        link: For `binomial`: `logit`, `probit` or `cloglog`. For `gaussian`: `identity` or `log`.
        trials: The column of trials, when the outcome counts events. A row is that many subjects.
        offset: A column to add on the link scale.
        weights: A column of weights.
        weight_type: `"frequency"` for counts of repeated rows, or `"sampling"`.
    """
    return Fit(*_read_glm(formula, data, family, link, trials, offset, weights, weight_type))


def two_binomial(events: Any, trials: Any, scale: str = "difference") -> Contrast:
    """The second of two risks against the first. The parameters are `"p0"` and `"p1"`.

    Args:
        events: The two counts of events.
        trials: The two group sizes.
        scale: `"difference"`, `"ratio"` or `"odds_ratio"`.
    """
    counts = {"events": numbers(events, "events"), "trials": numbers(trials, "trials")}
    for argument, values in counts.items():
        if values.shape != (2,) or (argument == "trials" and (values < 1).any()):
            raise DataError(
                f"{argument} must be two counts, one for each group, not {values.tolist()}."
            )
    table = pd.DataFrame({"group": [0, 1], **counts})
    model, study = _read_glm(
        "events ~ 0 + C(group)", table, "binomial", None, "trials", None, None, "frequency"
    )
    risks = Parameters.linear(
        [("p0", UNIT), ("p1", UNIT)], model.parameters.constants, np.zeros(2, bool)
    )
    fit = Fit(replace(model, parameters=risks), replace(study, title="Two binomial risks"))
    return fit.compare("group", 0, 1, scale=scale)
