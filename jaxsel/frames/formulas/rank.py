"""The triangular factor that makes a design orthonormal, and the check that it has full rank."""

from collections.abc import Sequence

import numpy as np
from scipy.linalg import lapack

from jaxsel.errors import DataError, examples
from jaxsel.numerics.matrices import cross_products, row_blocks

# Bounds on the inverse of the factor of unit-length columns; roughly its condition number.
GRAM_IS_ACCURATE = 1e3  # Squaring it still leaves ten digits.
ALIASED = 1e11  # Rounding alone gives 1e13 or more; a cubic in calendar year about 1e9.
LAPACK_BLOCK = 64  # Workspace for each column, enough for the blocked QR.
SAFE_LENGTH = 1e140  # The square of this, and of its inverse, is well within float64.
SMALLEST_PIVOT = 1e-20  # Stands in for zero: below rounding, yet the inverse stays finite.
NAMED_SHARE = 1e-7  # A column with a smaller share in a dependence is there by rounding.


def triangular_factor(
    matrix: np.ndarray, weights: np.ndarray, names: Sequence[str], context: str
) -> np.ndarray:
    """Upper-triangular R, with R.T @ R the weighted mean cross-product of (columns, rows)."""
    columns = len(matrix)
    rows = np.count_nonzero(weights != 0)
    context = f" {context}".rstrip()
    if rows < columns:
        raise DataError(
            f"There are {columns} coefficients ({examples(names, 8)}) but only {rows} "
            f"rows{context}. Use fewer terms."
        )
    if not columns:
        return np.zeros((0, 0))
    shares = weights / weights.sum()
    with np.errstate(all="ignore"):
        gram = cross_products(matrix, shares)
    lengths = np.sqrt(gram.diagonal())
    if ((lengths > 1 / SAFE_LENGTH) & (lengths < SAFE_LENGTH)).all():
        unit, failed = lapack.dpotrf(gram / np.outer(lengths, lengths))
        if not failed and np.abs(lapack.dtrtri(unit)[0]).max() < GRAM_IS_ACCURATE:
            return unit * lengths

    factor, roots = np.zeros((columns, columns)), np.sqrt(shares)
    for block in row_blocks(*matrix.shape):
        stacked = np.hstack([factor.T, matrix[:, block] * roots[block]]).T
        packed, *_ = lapack.dgeqrf(stacked, lwork=LAPACK_BLOCK * columns, overwrite_a=True)
        factor = np.triu(packed[:columns])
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
    pivots = unit.diagonal()
    np.fill_diagonal(unit, np.where(np.abs(pivots) < SMALLEST_PIVOT, SMALLEST_PIVOT, pivots))
    # Column j of the inverse is huge if column j is a combination of earlier ones, and names them.
    inverse = np.abs(lapack.dtrtri(unit)[0])
    for j, name in enumerate(names):
        if (largest := inverse[:, j].max()) > ALIASED:
            involved = np.flatnonzero(inverse[:j, j] > NAMED_SHARE * largest)
            others = [names[i] for i in involved.tolist()]
            cause = f"is a linear combination of {examples(others, 8)}"
            raise DataError(
                f"{name!r} {'is constant' if others == ['Intercept'] else cause}{context}, so "
                "their effects cannot be told apart. Remove a term or merge levels; for high "
                "powers of a column, use poly()."
            )
