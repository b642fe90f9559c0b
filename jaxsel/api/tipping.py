"""Tipping points as users call them."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from jaxsel.api.arguments import numbers
from jaxsel.api.report import Report, Reported, digits, flag_text, percent
from jaxsel.api.sensitivity import Sensitivity
from jaxsel.api.wald import null_value
from jaxsel.errors import DataError, suggestion
from jaxsel.inference.sensitivity import tipping_position
from jaxsel.numerics.jets import Array


@dataclass(frozen=True, repr=False, eq=False)
class TippingPoint(Reported):
    """The departure from missing at random, nearest to none, at which a limit meets the null.

    Attributes:
        delta: The slope there (for `heckman`, ρ), or NaN if there is none.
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
        """One tidy row, with the columns of `sensitivity`."""
        return self._row.assign(reason=self.reason)

    def summary(self) -> Report:
        """A sentence or two for people."""
        if self.reason:
            return Report(f"No tipping point in {self._name}. {self.reason}")
        # An arm whose slope stays put may have a shift that is only rounding error.
        shown = self.shift.mask(self.shift.abs() < 1e-6 * self.shift.abs().max(), 0.0).dropna()
        shifts = ", ".join(f"{value:+.3g} ({level})" for level, value in shown.items())
        lines = [
            f"Tipping point: {self._name} = {digits(self.delta)}, where the estimate is "
            f"{digits(self.estimate)} and a {percent(self.level)} limit meets {self.null:g}."
        ]
        if shifts:
            lines.append(
                "There the mean of the missing outcomes differs from what missing at random "
                f"implies by {shifts}."
            )
        if self.flags:
            lines.append(f"Flags: {flag_text(self.flags)}.")
        return Report("\n".join(lines))


class Tipping(Sensitivity):
    def moving(self, group: Any) -> Array:
        if group is not None and group not in self.levels:
            advice = (
                suggestion(group, self.levels)
                if self.levels
                else "Fit the model with by= for a slope in each arm."
            )
            raise DataError(f"group={group!r} has no slope of its own. {advice}")
        return np.array([group is None or level == group for level in self.levels or [None]])

    def tipping_point(
        self, group: Any, null: Any, held: Array = None, only_end: int | None = None
    ) -> TippingPoint:
        moving, null = self.moving(group), null_value(self.target, null)
        held = self.fitted.estimate.point[self.departure.coordinates] if held is None else held
        position, reason = tipping_position(
            self.departures, held, moving, null, self.method, self.level, only_end
        )
        table = self.table(self.departure.from_point(np.where(moving, position, held))[None])
        row = table.iloc[0]
        shifts = table.filter(regex="^shift").to_numpy(float)[0]
        return TippingPoint(
            delta=float(self.departure.from_point(position)),
            shift=pd.Series(shifts, self.groups[0], name="shift"),
            reason=reason,
            estimate=float(row["estimate"]),
            lower=float(row["lower"]),
            upper=float(row["upper"]),
            null=null,
            level=self.level,
            flags=set(row["flags"].split(", ")) - {"", "unattainable"},
            _name=self.departure.names[moving.argmax()] if moving.sum() == 1 else "delta",
            _row=table.assign(flags="") if reason else table,
        )

    def tipping_curve(self, group: Any, others: Any, null: Any) -> pd.DataFrame:
        if len(self.levels) != 2:
            raise DataError("A tipping curve needs a fit whose by= column has two levels.")
        group = self.levels[1] if group is None else group
        others = self.default_slopes[::2] if others is None else numbers(others, "others").ravel()
        # Were either limit allowed, the curve would jump to the other one where that is nearer.
        at_random = self.table(np.zeros((1, 2)))["estimate"].iloc[0]
        end = int(at_random < null_value(self.target, null))
        rows = [
            self.tipping_point(group, null, np.full(2, held), end).to_frame()
            for held in self.departure.to_point(others)
        ]
        return pd.concat(rows, ignore_index=True)
