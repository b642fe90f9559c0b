"""The measures of a family's outcome: its mean, its tails, and its restricted mean."""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from jaxsel.errors import DataError
from jaxsel.models.means import Means, Measure, Measures, Transform
from jaxsel.models.outcomes.families import Family, Support, get_family
from jaxsel.models.outcomes.tails import Split, has_continued_fraction, split
from jaxsel.models.parameters import POSITIVE, REAL, UNIT, Bounds
from jaxsel.numerics.blocks import Block
from jaxsel.numerics.predictors import Predictors, Widths
from jaxsel.numerics.types import Array

# A threshold this near a whole number, as 0.1 * 30 is, differs from it only by rounding.
_ROUNDING = 1e-12
HEAVY_TAILS = (
    "A t outcome has no mean unless df is above 1, nor one that can be found if it is near 1."
)


class Range(NamedTuple):
    """The values of an outcome. Those of a discrete one are whole numbers."""

    bounds: Bounds
    is_discrete: bool

    def cut(self, measure: Measure) -> float:
        """The c at which a measure divides the outcomes, into Y ≤ c and Y > c."""
        (low, high), cut = self.bounds, measure.threshold
        if self.is_discrete:
            cut = round(cut) if math.isclose(cut, round(cut), rel_tol=_ROUNDING) else cut
            cut = math.ceil(cut) - 1 if measure.kind == "at_least" else math.floor(cut)
        if measure.kind == "restricted_mean":
            is_constant = measure.threshold <= low
        else:
            is_constant = cut < low or cut >= high or (cut == low and not self.is_discrete)
        if is_constant:
            raise DataError(
                f"of={measure!r} is the same whatever the parameters, since each subject's outcome "
                f"is {self._words}. Choose a threshold inside that range."
            )
        return float(cut)

    @property
    def _words(self) -> str:
        low, high = self.bounds
        if self.is_discrete and self.bounds == UNIT:
            return "0 or 1"
        if self.is_discrete:
            return f"a whole number from {low:g} {'up' if high == math.inf else f'to {high:g}'}"
        ends = [(f"above {low:g}", low), (f"below {high:g}", high)]
        return " and ".join(words for words, end in ends if math.isfinite(end))

    def measured(self, measure: Measure, means: Means) -> Means:
        """`means` with a measure's bounds, and with `threshold` and `cut` for its rows to read."""
        low, high = self.bounds
        arrays = {"threshold": np.float64(measure.threshold), "cut": np.float64(self.cut(measure))}
        bounds = UNIT if measure.is_probability else (low, min(high, measure.threshold))
        return replace(means, bounds=bounds, shared=means.shared | arrays)


RANGES: dict[Support, Range] = {
    "real": Range(REAL, False),
    "positive": Range(POSITIVE, False),
    "count": Range(POSITIVE, True),
    "binary": Range(UNIT, True),
}


def range_of(family: Family) -> Range:
    return RANGES.get(family.support) or Range(family.mean_bounds, True)


@dataclass(frozen=True)
class FamilyMean:
    family: Family

    def __call__(self, predictors: Predictors, block: Block, complement: bool) -> Array:
        eta, *auxiliary = predictors
        if complement:
            return self.family.link.complement(eta + block["offset"])
        return self.family.mean(eta + block["offset"], *auxiliary)


def _split(family: Family, predictors: Predictors, block: Block) -> Split:
    eta, *auxiliary = predictors
    return split(family, block["cut"], eta + block["offset"], *auxiliary)


@dataclass(frozen=True)
class _TailProbability:
    family: Family
    upper: bool

    def __call__(self, predictors: Predictors, block: Block, complement: bool) -> Array:
        parts = _split(self.family, predictors, block)
        return parts.upper if self.upper != complement else parts.lower


@dataclass(frozen=True)
class _RestrictedMean:
    family: Family

    def __call__(self, predictors: Predictors, block: Block, complement: bool) -> Array:
        parts = _split(self.family, predictors, block)
        return parts.partial_mean + block["threshold"] * parts.upper


def _measured(family: Family, base: Means, of_response: Measures, measure: Measure) -> Means:
    if measure.kind == "function":
        raise DataError(
            "of= takes a function only in js.custom, where it is given the row's `p`. Use "
            "js.at_most, js.at_least or js.restricted_mean, or .contrast() with a function of the "
            "parameters."
        )
    if measure.is_of_response:
        return of_response(measure)
    base = replace(base, is_costly=has_continued_fraction(family))
    if measure.is_probability:
        means = replace(base, row=_TailProbability(family, measure.kind == "at_least"))
    else:
        if_undefined = HEAVY_TAILS if "df" in family.auxiliary else ""
        means = replace(base, row=_RestrictedMean(family), if_undefined=if_undefined)
    return range_of(family).measured(measure, means)


def family_means(
    family: Family, widths: Widths, to_natural: np.ndarray, of_response: Measures | None
) -> Means:
    """`of_response` gives the observed mean and the response rate. None asks for the mean alone."""
    row = None if family.linear_mean else FamilyMean(family)
    base = Means(widths, (to_natural,), family.mean_bounds, row)
    measures = None if of_response is None else partial(_measured, family, base, of_response)
    return replace(base, offset_cancels=family.mean_bounds == POSITIVE, measures=measures)


def _without_dropout_model(measure: Measure) -> Means:
    raise DataError(
        f"of={measure!r} needs a model of who drops out, and js.mmrm has none. Use "
        "js.diggle_kenward, where delta=0 is missing at random."
    )


def repeated_normal_means(
    to_natural: np.ndarray, transform: Transform, constants: Any, cells: int
) -> Means:
    """Of normal outcomes whose standard deviation differs between `cells`, such as visits.

    `transform(coefficients, constants)` gives the mean's coefficients and then each cell's log
    standard deviation. The sample's designs "outcome" and "spread" go with those.
    """
    base = Means(
        widths=(len(to_natural), cells),
        to_natural=(to_natural, np.eye(cells)),
        bounds=REAL,
        row=None,
        designs=("outcome", "spread"),
        shared={"constants": constants},
        transform=transform,
    )
    measures = partial(_measured, get_family("gaussian"), base, _without_dropout_model)
    return Means((len(to_natural),), (to_natural,), REAL, None, measures=measures)
