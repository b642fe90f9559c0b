"""Tipping points as users call them."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from jaxsel.api.arguments import numbers
from jaxsel.api.contrasts.sensitivity import Sensitivity
from jaxsel.api.report import Report, Reported, digits, flag_text, percent
from jaxsel.errors import DataError, suggestion
from jaxsel.inference.sensitivity.analysis import Side
from jaxsel.progress import progress

# An arm whose slope stays put may have a shift below this share of the largest: rounding error.
_ROUNDING = 1e-6


@dataclass(frozen=True, repr=False, eq=False)
class TippingPoint(Reported):
    """The departure from missing at random, nearest to none, at which a limit meets the null.

    Attributes:
        delta: The slope there, or NaN if there is none. In a model with a correlation it is ρ
            or τ, and in your own model its `departure`.
        shift: By arm, how far the mean of the missing is from what missing at random implies.
        reason: Why there is no tipping point; empty if there is one.
        estimate: The contrast there.
        lower: Its lower limit.
        upper: Its upper limit.
        null: The value that a limit meets.
        level: The confidence level.
        flags: Those of the refit there.
    """

    delta: float
    shift: pd.Series
    reason: str
    estimate: float
    lower: float
    upper: float
    null: float
    level: float
    flags: set[str]
    _name: str
    _row: pd.DataFrame

    def to_frame(self) -> pd.DataFrame:
        """The tipping point as a tidy frame.

        Returns:
            One row, with the columns of `sensitivity` and the `reason`.

        Examples:
            >>> fit = js.selection("bdi ~ 1", "~ 1", trial, delta=0)
            >>> fit.mean().tipping_point(null=15).to_frame()[["delta", "upper"]].round(3)
               delta  upper
            0  -0.03   15.0
        """
        return self._row.assign(reason=self.reason)

    def summary(self) -> Report:
        """A sentence or two for people.

        Returns:
            Text, which a notebook shows as HTML.

        Examples:
            >>> fit = js.selection("bdi ~ 1", "~ 1", trial, delta=0)
            >>> print(fit.mean().tipping_point(null=15).summary())
            Tipping point: delta = -0.02984, where the estimate is 12.35 and a 95% limit (t on 50.14
              df) meets 15.
            There the mean of the missing outcomes differs from what missing at random implies by
              +2.53 (all).
        """
        detail = self._row["detail"].iloc[0]
        how = f" ({detail})" if detail else ""
        if self.reason:
            return Report(f"No tipping point in {self._name}{how}. {self.reason}")
        lines = [
            f"Tipping point: {self._name} = {digits(self.delta)}, where the estimate is "
            f"{digits(self.estimate)} and a {percent(self.level)} limit{how} meets {self.null:g}.",
            self._shift_words(),
            f"Flags: {flag_text(self.flags)}." if self.flags else "",
        ]
        return Report("\n".join(filter(None, lines)))

    def _shift_words(self) -> str:
        shown = self.shift.mask(self.shift.abs() < _ROUNDING * self.shift.abs().max(), 0.0).dropna()
        shifts = ", ".join(f"{value:+.3g} ({level})" for level, value in shown.items())
        return shifts and (
            "There the mean of the missing outcomes differs from what missing at random implies "
            f"by {shifts}."
        )


def _moving(levels: list[Any], group: Any) -> np.ndarray:
    if group is not None and group not in levels:
        advice = "Fit the model with by= for a slope in each arm."
        if levels:
            advice = suggestion(group, levels)
        raise DataError(f"group={group!r} has no slope of its own. {advice}")
    return np.array([group is None or level == group for level in levels or [None]])


@progress("Tipping point")
def tipping_point(
    request: Sensitivity, group: Any, held: Any = None, side: Side | None = None
) -> TippingPoint:
    """`held` are the coordinates of the slopes that stay put; by default, the fit's."""
    parameter, analysis = request.parameter, request.analysis
    moving = _moving(request.levels, group)
    held = request.fitted if held is None else held
    position, reason = analysis.tipping_point(held, moving, side)
    table = request.table(parameter.scale.inverse(np.where(moving, position, held))[None])
    row, (arms, _) = table.iloc[0], request.arms
    return TippingPoint(
        delta=float(parameter.scale.inverse(position)),
        shift=pd.Series(table.filter(regex=r"^shift(\[|$)").to_numpy(float)[0], arms, name="shift"),
        reason=reason,
        estimate=float(row["estimate"]),
        lower=float(row["lower"]),
        upper=float(row["upper"]),
        null=analysis.null,
        level=analysis.spec.level,
        flags=set(row["flags"].split(", ")) - {"", "unattainable"},
        _name=parameter.names[moving.argmax()] if moving.sum() == 1 else parameter.label,
        _row=table.assign(flags="") if reason else table,
    )


@progress("Tipping point")
def tipping_curve(request: Sensitivity, group: Any, others: Any) -> pd.DataFrame:
    pair = request.levels if len(request.levels) == 2 else request.compared
    if not pair:
        raise DataError(
            "A tipping curve needs a fit whose by= column has two levels, or a comparison of two "
            "of its levels."
        )
    parameter, group = request.parameter, pair[1] if group is None else group
    is_in_pair = np.array([level in pair for level in request.levels])
    if not is_in_pair[_moving(request.levels, group)].all():
        raise DataError(f"group={group!r} is not one of the arms that are compared, {pair}.")
    others = parameter.default_grid[::2] if others is None else numbers(others, "others").ravel()
    # Were either limit allowed, the curve would jump to the other one where that is nearer.
    side = request.analysis.nearer_side()
    rows = [
        tipping_point(request, group, np.where(is_in_pair, held, request.fitted), side).to_frame()
        for held in parameter.scale.forward(others)
    ]
    return pd.concat(rows, ignore_index=True)
