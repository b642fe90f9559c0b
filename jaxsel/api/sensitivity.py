"""Sensitivity analysis as users call it: grids of refits, and local slopes."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from jaxsel.api.arguments import by_level, confidence, numbers
from jaxsel.api.fitted import Fitted, Target
from jaxsel.api.report import flag_text
from jaxsel.errors import DataError, check_choice, warn
from jaxsel.inference import peaks
from jaxsel.inference.covariance import sandwich, unit_scores
from jaxsel.inference.estimation import Estimate
from jaxsel.inference.sensitivity import Departures, solve_shifts
from jaxsel.models.model import Departure
from jaxsel.numerics.drivers import take
from jaxsel.numerics.jets import Array
from jaxsel.numerics.newton import State

MOST_REFITS = 100_000
_BATCH_CELLS = 2**21


def departure_of(fitted: Fitted) -> Departure:
    if fitted.model.departure is None:
        raise DataError(
            "Sensitivity analysis needs a fit from js.selection, js.heckman or js.diggle_kenward."
        )
    return fitted.model.departure


def _round_values(departure: Departure) -> Array:
    """Round slopes, out to about 1.5 log-odds for each standard deviation of the outcome."""
    if departure.is_correlation:
        return np.arange(-8, 9) / 10
    rough = 0.15 * departure.unit
    power = 10 ** np.floor(np.log10(rough))
    step = min(power * np.array([1, 2, 2.5, 5, 10]), key=lambda nice: abs(np.log(nice / rough)))
    return np.array([float(f"{k * step:.6g}") for k in range(-10, 11)])


def check_correlations(departure: Departure, values: Array) -> None:
    if departure.is_correlation and (np.abs(values) >= 1).any():
        raise DataError("For js.heckman the grid is of rho, which must be between -1 and 1.")


class Sensitivity:
    """One contrast under departures from missing at random, with one kind of limits."""

    def __init__(
        self, fitted: Fitted, target: Target, method: str = "wald", level: float = 0.95
    ) -> None:
        self.study, self.departure = fitted.study, departure_of(fitted)
        check_choice("method", method, ["wald", "profile"])
        if method == "profile":
            fitted.study.refuse_if_sampled("A profile interval")
        self.fitted, self.target = fitted, target
        self.method, self.level = method, confidence(level)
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
    def groups(self) -> tuple[list[Any], Array]:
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
                f"{argument} has values by level, so fit the model with by= naming their column."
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
            self.groups[1] if is_by_level else self.groups[1].any(0)[None],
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

    @property
    def default_slopes(self) -> Array:
        return _round_values(self.departure)

    def table(self, values: Array) -> pd.DataFrame:
        """A row for each line of departures on their natural scale. A line of NaN keeps its row."""
        names, levels = self.departure.names, self.groups[0]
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
                columns |= dict(zip(shifts, self._shifts(states, self.groups[1]).T, strict=True))
                parts.append(
                    pd.DataFrame(
                        columns
                        | {"loglik": found.loglik, "flags": list(map(flag_text, found.flags))},
                        lanes,
                    )
                )
        order = ["estimate", "se", "lower", "upper", *shifts, "loglik", "flags"]
        results = (pd.concat(parts) if parts else pd.DataFrame()).reindex(
            index=range(len(values)), columns=order
        )
        results["flags"] = results["flags"].astype(object).fillna("unattainable")
        return pd.concat([pd.DataFrame(values, columns=list(names)), results], axis=1)

    def grid(self, delta: Any, shift: Any) -> pd.DataFrame:
        if shift is not None and delta is not None:
            raise DataError("Give the grid as delta or as shift, not both.")
        if shift is None:
            if delta is None:
                slopes = self.default_slopes
                delta = dict.fromkeys(self.levels, slopes) if len(self.levels) == 2 else slopes
            values, is_by_level = self._product(delta, "delta")
            check_correlations(self.departure, values)
            stated = values
        else:
            grid, stated = self._grid_for_shifts(shift)
            values, is_by_level = self.departure.from_point(grid), isinstance(shift, Mapping)
        table = self.table(values)
        if self.levels and not is_by_level:
            table.insert(0, "delta", values[:, 0])
        stem = "shift" if shift is not None else "rho" if self.departure.is_correlation else "delta"
        axes = [f"{stem}[{level}]" for level in self.levels] if is_by_level else [stem]
        if "shift" in axes and "shift" not in table:
            table.insert(list(table).index("upper") + 1, "shift", np.nan)
        table[axes] = stated
        # What the plots need, so that they can draw a table that the user already has.
        table.attrs = {
            "axes": axes,
            "contrast": self.target.label,
            "null": self.target.estimand.null,
            "is_log": self.target.estimand.is_ratio and not (table["estimate"] <= 0).any(),
            "level": self.level,
            "outcome": self.study.outcome,
        }
        if troubled := int((table["flags"] != "").sum()):
            warn(f"{troubled} of {len(table)} rows carry flags. Read the flags column first.")
        return table

    def local(self) -> pd.Series:
        base, contrast = self.departures.at_random, self.target.estimand
        value, gradient, _ = take(contrast.jets(base.here.point), 0)
        slopes = self.departures.directions(base) @ gradient / self.departure.unit
        return pd.Series(
            slopes * (np.exp(value) if contrast.is_log else 1.0), self.departure.names, name="slope"
        )


def arm_column(fitted: Fitted, target: Target) -> str | None:
    """The column by which to describe the missing: the one compared, if it has few levels."""
    study = fitted.study
    for column in (target.column, study.by):
        if column is None or (study.schedule and column == study.schedule.visit):
            continue
        if len(study.frame.column(column).factorize()[1]) <= 6:
            return column
    return None
