"""The labels and sentences that describe an average, or a comparison of two."""

from collections.abc import Callable, Container, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, get_args

import numpy as np

from jaxsel.api.fits.measures import Quantity
from jaxsel.api.state import LabelledEstimand
from jaxsel.errors import DataError, check_choice
from jaxsel.frames import Table
from jaxsel.frames.sample import Sample
from jaxsel.inference.estimands.estimand import (
    ContrastScale,
    Estimand,
    Standardisation,
)

_COMPARISONS = {
    "difference": "Difference in",
    "ratio": "Ratio of",
    "odds_ratio": "Odds ratio for the",
}


@dataclass(frozen=True, eq=False)
class Average(LabelledEstimand):
    """`compared` are the two values of `column`, and `over` is any frame that was given."""

    compared: tuple[Any, ...] = ()
    over: Table | None = None


def pattern(values: Mapping[Any, Any]) -> str:
    return ", ".join(f"{name} = {value}" for name, value in values.items())


def _whom(
    sample: Sample, weight: np.ndarray, over: Any, set_columns: Container[Any], subgroup: str
) -> str:
    subjects = np.count_nonzero(weight) if sample.has_sampling_weights else round(weight.sum())
    phrases = [f"all {subjects:,} subjects" if over is None else f"the {subjects:,} subjects given"]
    if subgroup:
        phrases = [f"the {subjects:,} {sample.subjects or 'subjects'} with {subgroup}"]
    elif sample.subjects:
        phrases = [f"the {subjects:,} {sample.subjects}"]
    elif not weight.all():
        among = "" if over is None else " given"
        names = " and ".join(name for name in sample.partly_known if name not in set_columns)
        phrases = [f"only the {subjects:,} subjects{among} with a known {names}"]
    elif over is None and sample.has_missing:
        phrases.append("with or without an outcome")
    if sample.has_sampling_weights:
        phrases.append("by their sampling weights")
    return ", ".join(phrases)


class Words(NamedTuple):
    """A label and a sentence that say neither where an average is nor whom it is over."""

    label: str
    what: str
    column: str | None = None
    compared: tuple[Any, ...] = ()
    subgroup: str = ""


def labelled(
    quantity: Quantity,
    estimand: Estimand,
    weight: np.ndarray,
    over: Table | None,
    at: Mapping[Any, Any],
    words: Words,
    own_rows: Callable[[], Standardisation] | None = None,
) -> Average:
    sample, (label, what, column, compared, subgroup) = quantity.sample, words
    if sample.visits and not sample.names_visit(column):
        at = sample.with_visit(at)
        # Between the visits, the last one supplies whatever else the mean needs of a visit.
        if any(map(sample.values_by_visit, sample.mean_columns - at.keys())):
            at.setdefault(sample.visits.visit, sample.visits.levels[-1])
    where = f", at {pattern(at)}" if at else ""
    whom = _whom(sample, weight, over, [*at, column], subgroup)
    return Average(
        estimand=estimand,
        label=label + where + (f", among {subgroup}" if subgroup else ""),
        description=f"{what}{where}, averaged over {whom}. {quantity.means.caveat}".strip(),
        column=column,
        at=at,
        own_rows=own_rows,
        compared=compared,
        over=over,
    )


def comparison_words(
    quantity: Quantity, noun: str, column: str, a: Any, b: Any, scale: ContrastScale
) -> tuple[str, str]:
    suffix = "" if scale == "difference" else f" ({scale.replace('_', ' ')})"
    label = quantity.labelled(f"{column}: {b} vs {a}{suffix}")
    return label, f"{noun}, with {column} set to {b} against {a}"


def comparison(quantity: Quantity, scale: ContrastScale) -> str:
    check_choice("scale", scale, get_args(ContrastScale))
    formula = quantity.sample.outcome_formula
    is_logged = formula and formula.outcome and formula.outcome.is_logged
    if scale == "ratio" and formula and is_logged and quantity.in_outcome_units:
        raise DataError(
            f"The outcome {formula.left} is a logarithm, and a ratio of mean logs changes with the "
            'units. Use scale="difference", whose antilog is the ratio of geometric means, limits '
            'included. For a ratio of means, fit the outcome itself with family="lognormal" in '
            "place of its logarithm."
        )
    if scale == "odds_ratio" and not quantity.is_risk and quantity.measure.function is None:
        raise DataError(
            'scale="odds_ratio" compares risks, so it needs a binary outcome, or a probability '
            "such as of=js.at_least(v)."
        )
    return f"{_COMPARISONS[scale]} {quantity.noun}"
