"""Starts for the solves of a large grid, from a polynomial through the answers at a few rows."""

from collections.abc import Callable
from itertools import combinations_with_replacement
from math import comb

import numpy as np

from jaxsel.numerics.types import TINY

# This many rows are solved first, or this share of them if that is fewer. In a grid of under the
# third, that would save less than it costs.
_MOST_SOLVED = 64
_SOLVED_SHARE = 0.25
_FEWEST_ROWS = 100
# The polynomial has at most this degree, and this many terms for each row that is solved.
_MOST_DEGREE = 8
_TERMS_PER_ROW = 0.6
# It is not used if it misses one of those by more than this, in coordinates.
_MOST_MISS = 0.01


def _spread_out(grid: np.ndarray, count: int) -> list[int]:
    """Rows that are each the farthest from those before, which takes in the corners."""
    rows, distances = [0], np.full(len(grid), np.inf)
    while len(rows) < count:
        distances = np.minimum(distances, np.linalg.norm(grid - grid[rows[-1]], axis=1))
        rows.append(int(distances.argmax()))
    return rows


def _monomials(grid: np.ndarray, most: float) -> np.ndarray:
    axes = grid.shape[1]
    degree = max(k for k in range(_MOST_DEGREE + 1) if comb(k + axes, axes) <= most)
    factors = np.c_[np.ones(len(grid)), grid]
    powers = combinations_with_replacement(range(1 + axes), degree)
    return np.column_stack([factors[:, list(each)].prod(1) for each in powers])


def interpolated(grid: np.ndarray, solve: Callable[[np.ndarray], np.ndarray]) -> np.ndarray | None:
    """About what `solve` gives at each row. None if the grid is small or the answers are rough.

    `solve` gives a row of NaN where it fails.
    """
    if len(grid) < _FEWEST_ROWS:
        return None
    centred = grid - grid.mean(0)
    scaled = centred / (np.abs(centred).max(0) + TINY)
    rows = _spread_out(scaled, min(_MOST_SOLVED, int(_SOLVED_SHARE * len(grid))))
    if not np.isfinite(answers := solve(grid[rows])).all():
        return None
    terms = _monomials(scaled, _TERMS_PER_ROW * len(rows))
    found = terms @ np.linalg.lstsq(terms[rows], answers)[0]
    miss, found[rows] = np.abs(found[rows] - answers).max(), answers
    return found if miss < _MOST_MISS else None
