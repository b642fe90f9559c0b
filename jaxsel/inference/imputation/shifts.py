"""An estimate and its limits as functions of the arms' shifts, and the shift at which they tip."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from jaxsel.inference.references.reference import Reference
from jaxsel.inference.sensitivity.analysis import Side
from jaxsel.numerics.linalg import quadratic_form

# Rubin's degrees of freedom change with the shift, and slowly, so a few rounds settle them.
_MOST_ROUNDS = 100
_SETTLED = 1e-10
# A shift that moves the estimate and its error by less than this share of itself is rounding.
_NO_EFFECT = 1e-10


class Limits(NamedTuple):
    """An entry for each row of shifts."""

    estimate: np.ndarray
    se: np.ndarray
    df: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    p_value: np.ndarray


@dataclass(frozen=True, eq=False)
class ShiftedEstimate:
    """With u = (1, shifts), the estimate is `terms @ u` and its variance `u @ form @ u + between`.

    Attributes:
        between: The variance between imputations, for Rubin's rules.
        df: The degrees of freedom if `between` were zero. They fall in proportion to its share.
    """

    terms: np.ndarray
    form: np.ndarray
    between: float = 0.0
    df: float = np.inf

    def with_df(self, df: float) -> "ShiftedEstimate":
        """The same variance, on degrees of freedom that are the same at every shift."""
        form = self.form.copy()
        form[0, 0] += self.between
        return replace(self, form=form, between=0.0, df=df)

    def limits(self, shifts: np.ndarray, level: float, null: float) -> Limits:
        u = np.column_stack([np.ones(len(shifts)), shifts])
        estimate, within = u @ self.terms, np.maximum(quadratic_form(self.form, u), 0.0)
        se = np.sqrt(within + self.between)
        df = self.df * within / se**2 if self.between > 0 else np.full(len(u), self.df)
        references = [Reference(each) for each in df.tolist()]
        critical = {each: each.critical_value(level) for each in set(references)}
        half = se * [critical[each] for each in references]
        with np.errstate(divide="ignore", invalid="ignore"):
            statistics = ((estimate - null) / se).tolist()
        p_value = np.array(list(map(Reference.wald_p_value, references, statistics)))
        return Limits(estimate, se, df, estimate - half, estimate + half, p_value)

    def at(self, shifts: np.ndarray) -> float:
        return float(self.terms[0] + self.terms[1:] @ shifts)

    def nearer_side(self, shifts: np.ndarray, null: float) -> Side:
        """The limit that is nearer to the null."""
        return "upper" if self.at(shifts) < null else "lower"

    def responds_to(self, moving: np.ndarray) -> bool:
        """Whether a shift in the `moving` arms changes the estimate or its variance."""
        direction = np.r_[0.0, moving]
        square = (self.terms @ direction) ** 2 + direction @ self.form @ direction
        return bool(square > _NO_EFFECT**2)

    def tipping_point(
        self, held: np.ndarray, moving: np.ndarray, level: float, null: float, side: Side | None
    ) -> float:
        """The `moving` arms' shift, nearest to zero, at which a limit meets `null`; or NaN."""
        if not self.responds_to(moving):
            return np.nan
        origin = np.where(moving, 0.0, held)
        found = [self._root(origin, moving, level, null, sign) for sign in (-1, 1)]
        roots = [root for root in found if np.isfinite(root)]
        if side is not None:
            roots = [r for r in roots if self.nearer_side(origin + r * moving, null) == side]
        return min(roots, key=abs, default=np.nan)

    def _root(
        self, origin: np.ndarray, moving: np.ndarray, level: float, null: float, sign: int
    ) -> float:
        """One root of (estimate - null)² = critical² · variance, a quadratic in the shift."""
        line = np.column_stack([np.r_[1.0, origin], np.r_[0.0, moving]])
        gap, variance = self.terms @ line - [null, 0.0], line.T @ self.form @ line
        variance[0, 0] += self.between
        critical = Reference(self.df).critical_value(level)
        for _ in range(_MOST_ROUNDS):
            (c, b), (_, a) = np.outer(gap, gap) - critical**2 * variance
            with np.errstate(divide="ignore", invalid="ignore"):
                radical = sign * np.sqrt(b * b - a * c)
                # Of the root's two forms, take that in which nothing cancels.
                root = (radical - b) / a if radical * b <= 0 else -c / (radical + b)
            if not np.isfinite(root):
                break
            [df] = self.limits((origin + root * moving)[None], level, null).df
            critical, before = Reference(df).critical_value(level), critical
            if abs(critical - before) < _SETTLED:
                return float(root)
        return np.nan
