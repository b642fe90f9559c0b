"""Subjects' outcomes by visit, and a few stand-ins that have the same normal likelihood.

That likelihood needs only the sums of squares and products of the subjects who share a covariance
and a pattern of visits. Any rows with the same sums will do, and it takes only about as many as
there are visits and baseline covariates.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy.linalg import lapack

from jaxsel.numerics.types import TINY, Array

# With the columns scaled, a smaller pivot of their products is rounding error.
_ROUNDING = 1e-13
# Stand-ins number the visits and the baseline covariates, so with only this many subjects more than
# visits, finding them would save too little.
_FEW_SPARE = 6


class Subjects(NamedTuple):
    """Every subject, those without an outcome too."""

    design: np.ndarray  # (subjects, visits, columns)
    outcome: np.ndarray  # (subjects, visits), with NaN where it is missing
    weight: np.ndarray  # frequencies
    group: np.ndarray  # which covariance matrix

    @property
    def observed(self) -> np.ndarray:
        return ~np.isnan(self.outcome)


class Patterns(NamedTuple):
    """The matrices to factorise: each is a group's covariance without the visits that are gaps.

    Later visits do not change a Cholesky factor's earlier rows, so dropout needs no matrix of its
    own.
    """

    group: Array
    gaps: Array

    @classmethod
    def of(cls, observed: np.ndarray, group: np.ndarray) -> tuple[Self, np.ndarray]:
        """The distinct ones, and each subject's."""
        gaps = find_gaps(observed)
        _, first, pattern = np.unique(_codes(gaps, group), return_index=True, return_inverse=True)
        return cls(group[first], gaps[first]), pattern


class Units(NamedTuple):
    """Subjects or their stand-ins. Each array may have batch axes before that of the units.

    Attributes:
        design: As (units, visits, columns).
        y: As (units, visits), less the mean at some reference coefficients. Like the design, it is
            finite but ignored where it is not observed.
        weight: What a unit's squares and products are multiplied by.
        frequency: How many subjects' determinants it stands for.
        pattern: Its place among the `Patterns`.
    """

    design: Array
    y: Array
    observed: Array
    weight: Array
    frequency: Array
    pattern: Array

    def take(self, rows: np.ndarray) -> "Units":
        return Units(*(part[rows] for part in self))


def find_gaps(observed: np.ndarray) -> np.ndarray:
    """Visits missed before a later observed one, for an array of (subjects, visits)."""
    return ~observed & np.logical_or.accumulate(observed[:, ::-1], axis=1)[:, ::-1]


def _codes(flags: np.ndarray, label: np.ndarray) -> np.ndarray:
    visits = flags.shape[1]
    return flags @ (1 << np.arange(visits)) + (label.astype(np.int64) << visits)


class _Cell(NamedTuple):
    """Subjects whose rows are combinations of the rows of `basis`, as their `pivots` say."""

    subjects: np.ndarray
    basis: np.ndarray
    pivots: np.ndarray


def _cell(subjects: np.ndarray, rows: np.ndarray, weight: np.ndarray, visits: int) -> _Cell:
    rooted = rows[subjects] * np.sqrt(weight[subjects, None])
    products = rooted.T @ rooted
    # The design is orthonormal, so its columns share a scale, and a far shorter one is rounding.
    lengths = np.sqrt(np.diag(products)).reshape(visits, -1)
    lengths[:, :-1] = lengths[:, :-1].max()
    lengths = lengths.ravel() + TINY**0.5
    factor, order, rank, _ = lapack.dpstrf(products / lengths / lengths[:, None], tol=_ROUNDING)
    rank = max(rank, 1)  # One row of zeros still carries the count.
    basis = np.empty((rank, len(lengths)))
    basis[:, order - 1] = np.triu(factor[:rank])
    return _Cell(subjects, basis * lengths, order[:rank] - 1)


@dataclass(frozen=True, eq=False)
class StandIns:
    """For `units` that are subjects, each with a positive weight."""

    units: Units

    @cached_property
    def _rows(self) -> np.ndarray:
        design, y, observed = self.units[:3]
        rows = np.concatenate([design, y[..., None]], axis=-1)
        rows[~observed] = 0.0
        return rows.reshape(len(rows), -1)

    @cached_property
    def _split(self) -> tuple[np.ndarray, list[_Cell]]:
        """The subjects who stand for themselves, and the cells of the rest."""
        observed, weight = np.asarray(self.units.observed), np.asarray(self.units.weight)
        codes = _codes(observed, np.asarray(self.units.pattern))
        _, first, cell, sizes = np.unique_all(codes)
        is_large = sizes > observed[first].sum(1) + _FEW_SPARE
        members = (np.flatnonzero(cell == each) for each in np.flatnonzero(is_large))
        cells = [_cell(subjects, self._rows, weight, observed.shape[1]) for subjects in members]
        return np.flatnonzero(~is_large[cell]), cells

    @cached_property
    def _coordinates(self) -> list[np.ndarray]:
        return [
            self._rows[np.ix_(subjects, pivots)] @ np.linalg.pinv(basis[:, pivots], rcond=0)
            for subjects, basis, pivots in self._split[1]
        ]

    def _joined(self, bases: list[np.ndarray], weights: np.ndarray) -> Units:
        (alone, cells), batch = self._split, weights.shape[:-1]
        own = np.broadcast_to(self._rows[alone], (*batch, len(alone), self._rows.shape[1]))
        rows = np.concatenate([own, *bases], axis=-2)
        rows = rows.reshape(*rows.shape[:-1], self.units.y.shape[1], -1)
        weight, count = np.ones(rows.shape[:-2]), np.zeros(rows.shape[:-2])
        weight[..., : len(alone)] = count[..., : len(alone)] = weights[..., alone]
        like, place = np.zeros(weight.shape, int), len(alone)
        like[..., :place] = alone
        for subjects, basis, _ in cells:
            like[..., place : place + len(basis)] = subjects[0]
            count[..., place] = weights[..., subjects].sum(-1)
            place += len(basis)
        observed, pattern = self.units.observed[like], self.units.pattern[like]
        return Units(rows[..., :-1].copy(), rows[..., -1].copy(), observed, weight, count, pattern)

    @cached_property
    def fitted(self) -> Units:
        """At the subjects' own weights."""
        return self._joined([cell.basis for cell in self._split[1]], np.asarray(self.units.weight))

    def reweighted(self, weights: np.ndarray) -> Units:
        """A batch, for weights as (batch, subjects)."""
        bases = []
        for cell, coordinates in zip(self._split[1], self._coordinates, strict=True):
            products = coordinates.T * weights[:, None, cell.subjects] @ coordinates
            sizes, directions = np.linalg.eigh(products)
            bases.append(np.sqrt(np.maximum(sizes, 0.0))[..., None] * directions.mT @ cell.basis)
        return self._joined(bases, weights)

    def leaving_out(self, subjects: np.ndarray) -> Units:
        """A batch, in which each has one of these subjects again with a weight of minus one."""
        minus = -np.ones(len(subjects))
        again = self.units.take(subjects)._replace(weight=minus, frequency=minus)
        parts = []
        for rest, one in zip(self.fitted, again, strict=True):
            part = np.empty((len(one), len(rest) + 1, *rest.shape[1:]), rest.dtype)
            part[:, :-1], part[:, -1] = rest, one
            parts.append(part)
        return Units(*parts)
