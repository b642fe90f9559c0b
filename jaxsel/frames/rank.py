"""The triangular factor that makes a design orthonormal, and the check that it has full rank."""

from collections.abc import Sequence

import numpy as np
from scipy.linalg import lapack

from jaxsel.errors import DataError
from jaxsel.frames.column import examples

# Bounds on the inverse of the factor of unit-length columns; roughly its condition number.
GRAM_IS_ACCURATE = 1e3  # Squaring it still leaves ten digits.
ALIASED = 1e11  # Rounding alone gives 1e13 or more; a cubic in calendar year about 1e9.
BLOCK_CELLS = 2**13  # Small enough to stay in the cache, and to keep BLAS from starting threads.


def triangular_factor(
    matrix: np.ndarray, weights: np.ndarray, names: Sequence[str], context: str
) -> np.ndarray:
    """Upper-triangular R, with R.T @ R the weighted mean cross-product of (columns, rows)."""
    columns, rows = len(matrix), np.count_nonzero(weights)
    context = f" {context}".rstrip()
    if rows < columns:
        raise DataError(
            f"There are {columns} coefficients ({examples(names, 8)}) but only {rows} "
            f"rows{context}. Use fewer terms."
        )
    if not columns:
        return np.zeros((0, 0))
    roots = np.sqrt(weights / weights.sum())
    step = max(BLOCK_CELLS // columns, 4 * columns)
    blocks = [slice(start, start + step) for start in range(0, len(weights), step)]

    gram = np.zeros((columns, columns))
    with np.errstate(all="ignore"):
        for block in blocks:
            weighted = matrix[:, block] * roots[block]
            gram += weighted @ weighted.T
    lengths = np.sqrt(gram.diagonal())
    if ((lengths > 1e-140) & (lengths < 1e140)).all():
        unit, failed = lapack.dpotrf(gram / np.outer(lengths, lengths))
        if not failed and np.abs(lapack.dtrtri(unit)[0]).max() < GRAM_IS_ACCURATE:
            return unit * lengths

    factor = np.zeros((columns, columns))
    for block in blocks:
        stacked = np.hstack([factor.T, matrix[:, block] * roots[block]]).T
        factor = np.triu(lapack.dgeqrf(stacked, lwork=64 * columns, overwrite_a=True)[0][:columns])
    _check_rank(factor, names, context)
    return factor * np.sign(factor.diagonal())[:, None]


def _check_rank(factor: np.ndarray, names: Sequence[str], context: str) -> None:
    lengths = np.hypot.reduce(factor, axis=0, initial=0.0)
    if zero := [name for name, length in zip(names, lengths, strict=True) if length == 0]:
        raise DataError(
            f"The design is always zero in {examples(zero)}{context}, so that coefficient cannot "
            "be estimated. Remove the term, or merge the level with another."
        )
    unit = factor / lengths
    np.fill_diagonal(unit, np.where(np.abs(unit.diagonal()) < 1e-20, 1e-20, unit.diagonal()))
    # Column j of the inverse is huge if column j is a combination of earlier ones, and names them.
    inverse = np.abs(lapack.dtrtri(unit)[0])
    for j, name in enumerate(names):
        if (largest := inverse[:, j].max()) > ALIASED:
            others = [names[i] for i in np.flatnonzero(inverse[:j, j] > 1e-7 * largest).tolist()]
            cause = f"is a linear combination of {examples(others, 8)}"
            raise DataError(
                f"{name!r} {'is constant' if others == ['Intercept'] else cause}{context}, so "
                "their effects cannot be told apart. Remove a term or merge levels; for high "
                "powers of a column, use poly()."
            )
