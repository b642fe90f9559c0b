"""The outcome of a built-in model with its family, which for an ordinal one the data completes."""

from dataclasses import replace
from typing import NamedTuple, get_args

import numpy as np

from jaxsel.api.calls.reading import Weighted, check_observed
from jaxsel.errors import DataError, check_choice, examples
from jaxsel.frames import Formula, read_outcome
from jaxsel.frames.categories import MOST_CATEGORIES, read_categories
from jaxsel.models.outcomes.families import Family, FamilyName, get_family
from jaxsel.models.outcomes.links import LINKS
from jaxsel.models.outcomes.ordinal import Ordinal

_INTERCEPT = ("1",)


class Outcomes(NamedTuple):
    """`formula` and `rows` replace the caller's. `y` is NaN where it is missing."""

    family: Family
    formula: Formula
    rows: Weighted
    y: np.ndarray
    name: str


def choose_family(name: str, link: str | None = None) -> Family:
    check_choice("family", name, get_args(FamilyName))
    if name != Ordinal.name:
        return get_family(name, link)
    check_choice("link", link := Ordinal.links[0] if link is None else link, Ordinal.links)
    return Ordinal(LINKS[link])


def _with_intercept(formula: Formula) -> Formula:
    """The cuts span an intercept, so factors are coded beside one whatever the formula says."""
    others = tuple(term for term in formula.right.terms if term != _INTERCEPT)
    return replace(formula, right=replace(formula.right, terms=(_INTERCEPT, *others)))


def read_outcomes(
    family: Family, formula: Formula, rows: Weighted, only: np.ndarray | None = None
) -> Outcomes:
    """Outcomes outside the mask `only` count as missing."""
    name = str(formula.left)
    if not isinstance(family, Ordinal):
        return Outcomes(family, formula, rows, read_outcome(formula, rows.table, only), name)
    y, labels = categories = read_categories(formula, rows.table, only)
    check_observed(y, name, need_missing=False)
    observed = ~np.isnan(y)
    if not np.ptp(y[observed]):
        raise DataError(
            f"Every observed value of {name!r} is {labels[int(y[observed][0])]!r}, so there is no "
            "order to model."
        )
    note = f"The categories of {name} score 0 to {len(labels) - 1}: "
    note += f"{examples(labels, MOST_CATEGORIES)}."
    if unused := categories.unused:
        note += f" No row has {examples(unused, MOST_CATEGORIES)}, which the model gives no chance."
    return Outcomes(
        family=family.of_outcomes(y[observed], rows.weight[observed]),
        formula=_with_intercept(formula),
        rows=rows._replace(notes=(*rows.notes, note)),
        y=y,
        name=f"{name} score",
    )
