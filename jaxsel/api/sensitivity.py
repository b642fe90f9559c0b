"""Sensitivity analysis as users call it: grids, tipping points and local slopes."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from jaxsel.api.arguments import by_level, confidence, numbers
from jaxsel.api.fitted import Fitted, Target
from jaxsel.api.report import Report, Reported, digits, flag_text, percent
from jaxsel.api.wald import null_value
from jaxsel.errors import DataError, check_choice, suggestion, warn
from jaxsel.inference import peaks
from jaxsel.inference.covariance import sandwich, unit_scores
from jaxsel.inference.estimation import Estimate
from jaxsel.inference.sensitivity import Departures, solve_shifts, tipping_position
from jaxsel.numerics.drivers import take
from jaxsel.numerics.jets import Array
from jaxsel.numerics.newton import State

MOST_REFITS = 100_000
_BATCH_CELLS = 2**21


@dataclass(frozen=True, repr=False, eq=False)
class TippingPoint(Reported):
    """The departure from missing at random, nearest to none, at which a limit meets the null.

    Attributes:
        delta: The slope there (for `heckman`, ρ), or NaN if there is none.
        shift: By arm, how far the mean of the missing is there from what missing at random implies.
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
        shifts = ", ".join(
            f"{value:+.3g} ({level})" for level, value in self.shift.dropna().items()
        )
        return Report(
            f"Tipping point: {self._name} = {digits(self.delta)}, where the estimate is {digits(self.estimate)} "
            f"and a {percent(self.level)} limit meets {self.null:g}.\nThere the mean of the missing outcomes "
            f"differs from what missing at random implies by {shifts}."
            + f"\nFlags: {flag_text(self.flags)}."
            * bool(self.flags)
        )


class Sensitivity:
    def __init__(
        self, fitted: Fitted, target: Target, method: str = "wald", level: float = 0.95
    ) -> None:
        if fitted.model.departure is None:
            raise DataError(
                "Sensitivity analysis needs a fit from js.selection, js.heckman or js.diggle_kenward."
            )
        check_choice("method", method, ["wald", "profile"])
        if method == "profile":
            fitted.study.refuse_if_sampled("A profile interval")
        self.fitted, self.target, self.method, self.level = (
            fitted,
            target,
            method,
            confidence(level),
        )
        self.study, self.departure = fitted.study, fitted.model.departure
        self.departures = Departures.of(fitted.model, target.estimand)
        if self.study.is_sampled:
            self.departures = replace(self.departures, robust_error=self._robust_error)
        self.levels = (
            self.study.frame.factor(self.study.by, "by")[1] if self.study.by is not None else []
        )

    def _robust_error(self, refit: Estimate) -> float:
        response = peaks.standard_error(
            refit.top, take(self.target.estimand.jets(refit.point[None]), 0)
        )[1]
        scores, weight = unit_scores(refit)
        return float(np.sqrt(sandwich((scores @ response)[:, None], weight, True, None)[0, 0]))

    @cached_property
    def _groups(self) -> tuple[list[Any], Array]:
        """The arms whose missing subjects are described, and who is in each."""
        column = self.study.by if self.levels else arm_column(self.fitted, self.target)
        codes, levels = (
            self.study.frame.factor(column, "by")
            if column
            else (np.zeros(len(self.study.y), int), ["all"])
        )
        return levels, codes[self.study.units] == np.arange(len(levels))[:, None]

    def _shifts(self, states: State, groups: Array) -> Array:
        visit = self.study.schedule.position(self.target.at) if self.study.schedule else None
        points = np.concatenate([self.departures.at_random.here.point, states.here.point])
        means = self.departures.missing_means(points, groups, visit)
        return np.where(peaks.succeeded(states)[:, None], means[1:] - means[0], np.nan)

    def _product(self, values: Any, argument: str) -> tuple[Array, bool]:
        """Every combination of the values by level; or one list, for all slopes together."""
        if not isinstance(values, Mapping):
            lists = [numbers(values, argument)]
        elif not self.levels:
            raise DataError(
                f"{argument} has values for each level, so fit the model with by= naming their column."
            )
        else:
            lists = [
                numbers(each, argument)
                for each in by_level(values, self.levels, argument, str(self.study.by))
            ]
        if any(each.ndim > 1 for each in lists):
            raise DataError(
                f"{argument} must be a flat list of numbers, or a dict of such lists by level."
            )
        if (size := np.prod([float(each.size) for each in lists])) > MOST_REFITS:
            raise DataError(
                f"{argument} asks for {size:,.0f} refits, over the limit of {MOST_REFITS:,}."
            )
        return np.array(list(product(*map(np.atleast_1d, lists)))), isinstance(values, Mapping)

    def _grid_for_shifts(self, shift: Any) -> tuple[Array, Array]:
        wanted, is_by_level = self._product(shift, "shift")
        groups, count = (
            self._groups[1] if is_by_level else self._groups[1].any(0)[None],
            len(self.departure.names),
        )

        def shifts_at(grid: Array) -> Array:
            return self._shifts(
                self.departures.refit(np.broadcast_to(grid, (len(grid), count))), groups
            )

        if np.isnan(shifts_at(np.zeros((1, 1)))).any():
            raise DataError(
                "shift has no meaning for an arm or a visit with no missing outcome. Give delta."
            )
        return solve_shifts(
            shifts_at, wanted, 10.0 if self.departure.is_correlation else 1e3
        ), wanted

    def _default_values(self) -> Any:
        """Round slopes, out to about 1.5 log-odds for each standard deviation of the outcome."""
        if self.departure.is_correlation:
            return np.arange(-8, 9) / 10
        rough = 0.15 * self.departure.unit
        power = 10 ** np.floor(np.log10(rough))
        step = min(power * np.array([1, 2, 2.5, 5, 10]), key=lambda nice: abs(np.log(nice / rough)))
        values = np.array([float(f"{k * step:.6g}") for k in range(-10, 11)])
        return dict.fromkeys(self.levels, values) if len(self.levels) == 2 else values

    def table(self, values: Array) -> pd.DataFrame:
        """A row for each line of departures on their natural scale. A line of NaN keeps its row."""
        names, levels = self.departure.names, self._groups[0]
        values = np.broadcast_to(values, (len(values), len(names)))
        shifts = ["shift"] if levels == ["all"] else [f"shift[{level}]" for level in levels]
        known, parts = np.flatnonzero(~np.isnan(values).any(1)), []
        for lanes in np.array_split(
            known, 1 + len(known) * len(self.fitted.model.free) ** 2 // _BATCH_CELLS
        ):
            if len(lanes):
                states = self.departures.refit(self.departure.to_point(values[lanes]))
                found = self.departures.analyse(states, self.method, self.level)
                columns = {
                    "estimate": found.estimate,
                    "se": found.se,
                    "lower": found.limits[:, 0],
                    "upper": found.limits[:, 1],
                }
                columns |= dict(zip(shifts, self._shifts(states, self._groups[1]).T, strict=True))
                parts.append(
                    pd.DataFrame(
                        columns
                        | {"loglik": found.loglik, "flags": list(map(flag_text, found.flags))},
                        lanes,
                    )
                )
        columns = ["estimate", "se", "lower", "upper", *shifts, "loglik", "flags"]
        results = (pd.concat(parts) if parts else pd.DataFrame()).reindex(
            index=range(len(values)), columns=columns
        )
        results["flags"] = results["flags"].astype(object).fillna("unattainable")
        table = pd.concat([pd.DataFrame(values, columns=list(names)), results], axis=1)
        table.attrs = {
            "contrast": self.target.label,
            "null": self.target.estimand.null,
            "level": self.level,
            "outcome": self.study.outcome,
        }
        return table

    def grid(self, delta: Any, shift: Any) -> pd.DataFrame:
        if shift is not None and delta is not None:
            raise DataError("Give the grid as delta or as shift, not both.")
        if shift is None:
            values, is_by_level = self._product(
                self._default_values() if delta is None else delta, "delta"
            )
            if self.departure.is_correlation and (np.abs(values) >= 1).any():
                raise DataError(
                    "For js.heckman the grid is of rho, which must be between -1 and 1."
                )
        else:
            grid, wanted = self._grid_for_shifts(shift)
            values, is_by_level = self.departure.from_point(grid), isinstance(shift, Mapping)
        table = self.table(values)
        if self.levels and not is_by_level:
            table.insert(0, "delta", values[:, 0])
        if shift is not None:
            for name, column in zip(
                [f"shift[{k}]" for k in self.levels] if is_by_level else ["shift"],
                wanted.T,
                strict=True,
            ):
                table[name] = column
        if troubled := int((table["flags"] != "").sum()):
            warn(
                f"{troubled} of {len(table)} rows carry flags. See the flags column before using them."
            )
        return table

    def moving(self, group: Any) -> Array:
        if group is not None and group not in self.levels:
            advice = (
                suggestion(group, self.levels)
                if self.levels
                else "Fit the model with by= for a slope in each arm."
            )
            raise DataError(f"group={group!r} has no slope of its own. {advice}")
        return np.array([group is None or level == group for level in self.levels or [None]])

    def tipping_point(self, group: Any, null: Any, held: Array = None) -> TippingPoint:
        moving, null = self.moving(group), null_value(self.target, null)
        held = self.fitted.estimate.point[self.departure.coordinates] if held is None else held
        position, reason = tipping_position(
            self.departures, held, moving, null, self.method, self.level
        )
        table = self.table(self.departure.from_point(np.where(moving, position, held))[None])
        row = table.iloc[0]
        return TippingPoint(
            float(self.departure.from_point(position)),
            pd.Series(
                table.filter(regex="^shift").to_numpy(float)[0], self._groups[0], name="shift"
            ),
            reason,
            *(float(row[name]) for name in ("estimate", "lower", "upper")),
            null,
            self.level,
            set(row["flags"].split(", ")) - {"", "unattainable"},
            self.departure.names[moving.argmax()] if moving.sum() == 1 else "delta",
            table.assign(flags="") if reason else table,
        )

    def tipping_curve(self, group: Any, others: Any, null: Any) -> pd.DataFrame:
        if len(self.levels) != 2:
            raise DataError("A tipping curve needs a fit whose by= column has two levels.")
        group = self.levels[1] if group is None else group
        others = (
            self._default_values()[self.levels[0]][::2]
            if others is None
            else numbers(others, "others").ravel()
        )
        rows = [
            self.tipping_point(group, null, np.full(2, self.departure.to_point(v))).to_frame()
            for v in others
        ]
        return pd.concat(rows, ignore_index=True)

    def local(self) -> pd.Series:
        base, estimand = self.departures.at_random, self.target.estimand
        value, gradient, _ = take(estimand.jets(base.here.point), 0)
        slopes = self.departures.directions(base) @ gradient / self.departure.unit
        return pd.Series(
            slopes * (np.exp(value) if estimand.is_log else 1.0), self.departure.names, name="slope"
        )


def arm_column(fitted: Fitted, target: Target) -> str | None:
    """The column by which to count and describe the missing: the one compared, if it has few levels."""
    study = fitted.study
    for column in (target.column, study.by):
        if column is not None and not (study.schedule and column == study.schedule.visit):
            if len(study.frame.column(column).factorize()[1]) <= 6:
                return column
    return None
