"""Whether one fit's predictors are special cases of another's, on the same outcomes.

Designs are compared by their column spaces, so neither names nor codings matter. Any pairing of the
two fits' units that keeps their outcomes will do, so neither does the order of the rows.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxsel.frames.column import Column
from jaxsel.frames.formulas.design import learn_design
from jaxsel.frames.sample import Sample

# As a share of a column's spread. Rounding in a high polynomial leaves less, and so does a file
# that was written to seven digits.
_IN_SPAN = 1e-6
# As a share of a column's length: what rounding leaves of a constant.
_ROUNDING = 1e-11
# Below the least singular value of any design that was accepted as having full rank.
_RANK = 1e-13


class Pairing(NamedTuple):
    """Rows of two tables that stand for the same subjects."""

    smaller: np.ndarray
    larger: np.ndarray


class Span(NamedTuple):
    """The values that a predictor can take: `offset` plus any combination of `columns`.

    Rows lie along the last axis, and have a NaN offset where the predictor is not defined.
    """

    columns: np.ndarray
    offset: np.ndarray

    def contains(self, smaller: "Span", pairing: Pairing) -> bool:
        gap = smaller.offset[pairing.smaller] - self.offset[pairing.larger]
        defined = ~np.isnan(gap)
        wanted = np.vstack([smaller.columns[:, pairing.smaller[defined]], gap[defined]]).T
        available = self.columns[:, pairing.larger[defined]].T
        lengths = np.linalg.norm(available, axis=0)
        available = available / np.where(lengths > 0, lengths, 1.0)
        left = wanted - available @ np.linalg.lstsq(available, wanted, rcond=_RANK)[0]
        allowed = _IN_SPAN * np.linalg.norm(wanted - wanted.mean(0), axis=0)
        allowed += _ROUNDING * np.linalg.norm(wanted, axis=0)
        # The gap between equal offsets that were computed in two ways is itself only rounding.
        allowed[-1] += _IN_SPAN * np.linalg.norm(smaller.offset[pairing.smaller[defined]])
        return bool((np.linalg.norm(left, axis=0) <= allowed).all())


def predictor_spans(sample: Sample) -> dict[str, Span]:
    spans, table = {}, sample.frame
    for name, (formula, mask) in sample.predictors.items():
        rows = np.ones(len(table), bool) if mask is None else mask
        _, matrix = learn_design(formula, table.take(rows), sample.frequencies[rows])
        columns = np.zeros((len(matrix), len(table)))
        columns[:, rows] = matrix
        has_offset = name == "outcome" and sample.offset is not None
        offset = table.numbers(sample.offset, "offset") if has_offset else 0.0
        spans[name] = Span(columns, np.where(rows, offset, np.nan))
    return spans


def has_effects_of(larger: Sample, smaller: Sample, pairing: Pairing) -> bool:
    """Whether the groups are the same, and each set of correlated effects lies within another."""
    inner, outer = smaller.random, larger.random
    if inner is None or outer is None:
        return inner is None
    codes = np.array([inner.codes[pairing.smaller], outer.codes[pairing.larger]])
    if not len(np.unique(codes, axis=1).T) == len(np.unique(codes[0])) == len(np.unique(codes[1])):
        return False

    def span(matrix: np.ndarray) -> Span:
        return Span(matrix, np.zeros(matrix.shape[1]))

    return all(
        any(
            name == other and span(wider).contains(span(matrix), pairing)
            for other, wider in outer.sets
        )
        for name, matrix in inner.sets
    )


def _joint_values(columns: list[Column], rows: list[np.ndarray]) -> np.ndarray:
    return np.concatenate(
        [
            (
                each.values
                if each.is_numeric
                else np.array([*each.levels, None], object)[each.values]
            )[r]
            for each, r in zip(columns, rows, strict=True)
        ]
    )


def pairings(smaller: Sample, larger: Sample, units: list[np.ndarray]) -> Iterator[Pairing]:
    """The likeliest pairings, or none if the outcomes differ.

    `units` are, for each sample, the subjects that its likelihood counts.
    """
    samples = smaller, larger
    width, other_width = (len(each.visits.levels) if each.visits else 1 for each in samples)
    if width != other_width:
        return
    rows = [each[:, None] * width + np.arange(width) for each in units]
    weights = [each.weights[own[:, 0]] for each, own in zip(samples, rows, strict=True)]
    signed, count = np.concatenate([weights[0], -weights[1]]), len(units[0])

    def split(cells: np.ndarray, values: np.ndarray) -> np.ndarray | None:
        """Finer cells of units, if each still holds as many subjects of one fit as of the other."""
        for at_visit in values.T:
            codes, levels = pd.factorize(at_visit, use_na_sentinel=False)
            cells = pd.factorize(cells * len(levels) + codes)[0]
        return None if np.bincount(cells, signed).any() else cells

    def paired(cells: np.ndarray) -> Pairing:
        orders = [np.argsort(part, kind="stable") for part in (cells[:count], cells[count:])]
        # A frequency may stand for several rows of the other fit.
        totals = [np.cumsum(weight[order]) for weight, order in zip(weights, orders, strict=True)]
        ends = np.union1d(*totals)
        picked = zip(rows, orders, totals, strict=True)
        return Pairing(*(own[order[np.searchsorted(t, ends)]].ravel() for own, order, t in picked))

    outcomes = [each.whole_outcome[own] for each, own in zip(samples, rows, strict=True)]
    if (cells := split(np.zeros(len(signed), int), np.concatenate(outcomes))) is None:
        return
    yield paired(cells)
    used = smaller.variables | larger.variables | {smaller.offset, larger.offset}
    shared = set(smaller.frame.columns) & set(larger.frame.columns)
    for name in sorted(shared, key=lambda name: (name not in used, name)):
        finer = split(cells, _joint_values([each.frame.column(name) for each in samples], rows))
        if finer is not None and finer.max() > cells.max():
            cells = finer
            yield paired(cells)
