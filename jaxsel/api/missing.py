"""The calls that build models for outcomes missing not at random."""

from dataclasses import replace
from typing import Any

import numpy as np

from jaxsel.api.arguments import number
from jaxsel.api.fit import Fit
from jaxsel.api.reading import (
    Weighted,
    check_observed,
    check_response,
    names_of,
    read_basis,
    read_slopes,
    read_weighted,
)
from jaxsel.api.study import Schedule, Study
from jaxsel.errors import DataError, check_choice
from jaxsel.frames import (
    Formula,
    count_recorded,
    read_formula,
    read_outcome,
    read_table,
    read_visits,
)
from jaxsel.models import diggle_kenward as dropout
from jaxsel.models.families import Family, get_family
from jaxsel.models.heckman import heckman as heckman_model
from jaxsel.models.links import LINKS
from jaxsel.models.regression import Outcome
from jaxsel.models.rowwise import Basis
from jaxsel.models.selection import selection as selection_model
from jaxsel.numerics.jets import Array


def _read_both(
    title: str,
    outcome: Formula,
    response: Formula,
    rows: Weighted,
    y: Array,
    family: Family,
    offset: Any,
    weights: Any,
) -> tuple[Outcome, Basis, bool, Study]:
    """The outcome, the response design, and whether that has a covariate of its own."""
    name, seen = str(outcome.left), ~np.isnan(y)
    check_observed(y, name, need_missing=True)
    family.check(y[seen], name)
    design, basis = read_basis(outcome, rows, seen, "among the rows with an outcome")
    response_design, response_basis = read_basis(response, rows)
    check_response(outcome, response_design)
    offsets = np.zeros(len(y)) if offset is None else rows.table.numbers(offset, "offset")
    study = Study(
        f"{title}\nOutcome: {outcome.text}\nObserved: {response.text}",
        rows.table,
        rows.weight,
        y,
        name,
        (design,),
        counted_by=names_of(weights),
        offset=None if offset is None else str(offset),
        variables=design.variables | response_design.variables,
        is_sampled=rows.is_sampled,
        notes=rows.notes,
    )
    has_instrument = bool(response_design.variables - design.variables)
    return (
        Outcome(family, basis, y, offsets, rows.weight, name),
        response_basis,
        has_instrument,
        study,
    )


def selection(
    outcome: str,
    response: str,
    data: Any,
    family: str = "gaussian",
    link: str | None = None,
    *,
    response_link: str = "logit",
    delta: Any = None,
    by: str | None = None,
    offset: str | None = None,
    weights: str | None = None,
    weight_type: str = "frequency",
) -> Fit:
    """A selection model: P(observed) is the inverse link of z'γ + δ·y.

    Args:
        outcome: The formula for the outcome y, which is NaN or null where it is missing.
        response: A one-sided formula for z.
        data: A pandas or polars frame.
        family: As in `glm`.
        link: As in `glm`.
        response_link: `"logit"` or `"probit"`.
        delta: The slope of being *observed* on y, per unit of y. `None` estimates it, a number
            fixes it, and 0 is missing at random. With `by`, a dict fixes each level's slope.
        by: A column with one slope for each level.
        offset: A column to add to the outcome's predictor.
        weights: A column of weights.
        weight_type: `"frequency"` or `"sampling"`.
    """
    kind = get_family(family, link)
    check_choice("response_link", response_link, ["logit", "probit"])
    formulas = (
        read_formula(outcome, "outcome", two_sided=True),
        read_formula(response, "response", two_sided=False),
    )
    rows = read_weighted(data, weights, weight_type)
    y, slopes = read_outcome(formulas[0], rows.table), read_slopes(rows.table, delta, by)
    title = (
        f"Selection model, {kind.name} outcome ({kind.link.name} link), {response_link} response"
    )
    parts, basis, has_instrument, study = _read_both(
        title, *formulas, rows, y, kind, offset, weights
    )
    model = selection_model(parts, basis, LINKS[response_link], slopes, has_instrument)
    return Fit(model, replace(study, by=by))


def heckman(
    outcome: str,
    response: str,
    data: Any,
    family: str = "gaussian",
    *,
    rho: float | None = None,
    weights: str | None = None,
    weight_type: str = "frequency",
) -> Fit:
    """Heckman's model: probit selection whose error has correlation `rho` with the outcome's.

    Args:
        outcome: The formula for the outcome.
        response: The selection formula: one-sided, or with the 0/1 column of observed rows on
            its left. An outcome recorded where that column is 0 is treated as not observed.
        data: A pandas or polars frame.
        family: `"gaussian"`, or `"binomial"` for a probit outcome.
        rho: `None` estimates the correlation, and a number fixes it.
        weights: A column of weights.
        weight_type: `"frequency"` or `"sampling"`.
    """
    check_choice("family", family, ["gaussian", "binomial"])
    kind = get_family(family, "probit" if family == "binomial" else None)
    rho = None if rho is None else number(rho, "rho", -1, 1)
    formula, selecting = (
        read_formula(outcome, "outcome", two_sided=True),
        read_formula(response, "response", two_sided=None),
    )
    rows, selected = read_weighted(data, weights, weight_type), None
    if selecting.left is not None:
        indicator = read_outcome(selecting, rows.table)
        if (bad := ~np.isin(indicator, (0, 1))).any():
            raise DataError(
                f"{selecting.left!r} must be 0 or 1, but is not in {rows.table.describe_rows(bad)}."
            )
        selected = indicator == 1
        if unused := count_recorded(formula, rows.table, ~selected):
            note = (
                f"{unused:,} outcomes recorded where {selecting.left} is 0 are treated as not "
                "observed."
            )
            rows = rows._replace(notes=(*rows.notes, note))
    y = read_outcome(formula, rows.table, only=selected)
    if selected is not None and (bad := selected & np.isnan(y)).any():
        raise DataError(
            f"{formula.left!r} is missing where {selecting.left!r} is 1, in "
            f"{rows.table.describe_rows(bad)}. Set the indicator to 0 there, or remove the rows."
        )
    title = f"Heckman model, {'probit' if family == 'binomial' else 'normal'} outcome"
    parts, basis, has_instrument, study = _read_both(
        title, formula, selecting, rows, y, kind, None, weights
    )
    return Fit(heckman_model(parts, basis, rho, has_instrument), study)


def diggle_kenward(
    outcome: str,
    response: str,
    data: Any,
    *,
    subject: str,
    visit: str,
    delta: Any = None,
    by: str | None = None,
) -> Fit:
    """Repeated normal outcomes with unstructured covariance, and dropout that may depend on them.

    The log-odds of still being observed at visit j are z'γ + ψ·y[j-1] + δ·y[j]. A visit missed
    before a later observed one is a gap, and is missing at random.

    Args:
        outcome: The formula for the mean, such as `"change ~ C(week) * (arm + baseline)"`.
        response: A one-sided formula for z.
        data: Long data. An absent row equals a row without an outcome.
        subject: The column that identifies subjects.
        visit: The column of visits. Contrasts are at the last, unless `at` names another.
        delta: As in `selection`.
        by: As in `selection`.
    """
    formula, staying = (
        read_formula(outcome, "outcome", two_sided=True),
        read_formula(response, "response", two_sided=False),
    )
    visits = read_visits(read_table(data), subject, visit, formula, ())
    table, y, (subjects, count) = visits.table, visits.outcome.T, visits.outcome.shape
    seen, later = ~np.isnan(y), np.arange(len(table)) % count > 0
    if seen[-1].all():
        raise DataError(
            f"The outcome {formula.left!r} is observed for everyone at the last visit: "
            "nobody drops out."
        )

    def visit_by_visit(basis: Basis) -> Basis:
        lines = basis.lines.reshape(len(basis.lines), subjects, -1)
        return basis._replace(lines=lines.transpose(0, 2, 1).reshape(len(lines), -1))

    rows = Weighted(table, np.ones(len(table)), False, ())
    design, basis = read_basis(formula, rows, seen.T.ravel(), "among the rows with an outcome")
    at_risk = Weighted(table.take(later), rows.weight[later], False, ())
    terms = dropout.response_terms(seen).T.ravel()
    response_design, response_basis = read_basis(
        staying, at_risk, terms, "among the visits at risk of dropout"
    )
    check_response(formula, response_design)
    if by is not None and np.ptp(table.factor(by, "by")[0].reshape(subjects, count), axis=1).any():
        raise DataError(f"by={by!r} changes within a subject.")
    units = slice(count - 1, None, count)
    model = dropout.diggle_kenward(
        y,
        [str(level) for level in visits.levels],
        visit_by_visit(basis),
        visit_by_visit(response_basis),
        read_slopes(table, delta, by, units),
        bool(response_design.variables - design.variables),
    )
    gaps = dropout.find_gaps(seen).sum()
    study = Study(
        f"Diggle-Kenward model, {count} visits\nOutcome: {outcome}\nStaying: {response}",
        table,
        rows.weight,
        visits.outcome.ravel(),
        str(formula.left),
        (design,),
        units,
        variables=design.variables | response_design.variables,
        by=by,
        schedule=Schedule(str(subject), str(visit), visits.levels),
        notes=(f"{gaps:,} visits missed before a later observed one are missing at random.",)
        * bool(gaps),
    )
    return Fit(model, study)
