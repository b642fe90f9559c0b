"""Sensitivity analysis as users call it: their grids, and the tables that come back."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from jaxsel.api.arguments import by_level, numbers
from jaxsel.api.contrasts.formatting import detail
from jaxsel.api.fits.average_words import Average
from jaxsel.api.options import read_null, read_specs
from jaxsel.api.report import flag_text
from jaxsel.api.state import ContrastState, FitState
from jaxsel.errors import DataError, warn
from jaxsel.inference.mle.mode import Mode
from jaxsel.inference.sensitivity.analysis import GridRow, SensitivityAnalysis
from jaxsel.inference.sensitivity.likelihood import logliks_along, spanning_values
from jaxsel.inference.sensitivity.refits import FixedRefits, require_sensitivity
from jaxsel.inference.sensitivity.shifts import Shifts
from jaxsel.models.sensitivity import SensitivityParameter
from jaxsel.progress import progress

# A couple of minutes for a small trial. A larger grid is most likely a slip.
MOST_REFITS = 100_000
# Missing outcomes are described by the compared column if it has no more levels than this.
_MOST_ARMS = 6
# A shift or a solved slope below this share of the table's largest is zero but for rounding.
_ROUNDING = 1e-10


def arm_column(state: ContrastState) -> str | None:
    """The column by which to describe the missing."""
    sample = state.fit.sample
    for column in (state.labelled.column, sample.by):
        if column is None or (sample.visits and column == sample.visits.visit):
            continue
        if len(sample.frame.column(column).factorize()[1]) <= _MOST_ARMS:
            return column
    return None


def departure_levels(state: FitState) -> list[Any]:
    """What names each of several departures: a level of `by`, or a position in a user's vector."""
    if (by := state.sample.by) is not None:
        return state.sample.frame.factor(by, "by")[1]
    count = len(require_sensitivity(state.model).names)
    return list(range(count)) if count > 1 else []


def combinations(lists: Sequence[np.ndarray], argument: str, most: int) -> np.ndarray:
    """A row for each, with the last list varying fastest."""
    if any(each.ndim > 1 for each in lists):
        raise DataError(
            f"{argument} must be a flat list of numbers, or a dict of such lists by level."
        )
    if (size := np.prod([float(each.size) for each in lists])) > most:
        raise DataError(f"{argument} asks for {size:,.0f} rows, over the limit of {most:,}.")
    return np.stack(np.meshgrid(*lists, indexing="ij"), axis=-1).reshape(-1, len(lists))


def read_departures(state: FitState, values: Any, argument: str) -> np.ndarray:
    """Every combination of the values by level; or one list, for all slopes together."""
    lists = [values]
    if isinstance(values, Mapping):
        if not (levels := departure_levels(state)):
            raise DataError(
                f"{argument} has values by level, so the model needs by= naming their column."
            )
        column = state.sample.by or require_sensitivity(state.model).label
        lists = by_level(values, levels, argument, str(column))
    return combinations([numbers(each, argument) for each in lists], argument, MOST_REFITS)


def check_bounds(parameter: SensitivityParameter, values: np.ndarray) -> None:
    low, high = parameter.bounds
    if ((values <= low) | (values >= high)).any():
        raise DataError(
            f"The grid is of {parameter.label}, which must be between {low:g} and {high:g}."
        )


@progress("Sensitivity analysis")
def departure_curve(state: FitState, values: Any) -> pd.DataFrame:
    parameter = require_sensitivity(state.model)
    state.model.require_likelihood("A likelihood curve")
    values = numbers(spanning_values(state.mle) if values is None else values, "values").ravel()
    check_bounds(parameter, values)
    logliks = state.settled(lambda: logliks_along(state.fit, values))
    curves = [
        pd.DataFrame({"parameter": name, "value": values, "loglik": loglik})
        for name, loglik in zip(parameter.names, logliks, strict=True)
    ]
    return pd.concat(curves, ignore_index=True)


def _without_rounding(values: np.ndarray) -> np.ndarray:
    """One 1e-16 would have pandas print its whole column with exponents."""
    sizes = np.abs(values)
    return np.where(sizes < _ROUNDING * sizes[np.isfinite(sizes)].max(initial=0.0), 0.0, values)


def _p_value(row: GridRow) -> float:
    return np.nan if row.interval is None or np.isnan(row.se) else row.interval.test().p_value


class _NoShifts(Shifts):
    def of(self, modes: Mode) -> np.ndarray:
        return np.zeros((len(modes.loglik), 0))


class Sensitivity:
    """One contrast under departures from missing at random, with one kind of limits."""

    def __init__(
        self,
        state: ContrastState,
        method: str,
        level: float,
        null: Any,
        seed: int | None,
        options: Mapping[str, Any],
    ) -> None:
        self.state, self.sample = state, state.fit.sample
        refits = FixedRefits.of(state.fit.mle)
        null = read_null(null, state.labelled.estimand.is_ratio)
        [spec] = read_specs(state.fit, [method], level, null, options, seed=seed)
        self.analysis = SensitivityAnalysis(refits, state.estimates, spec)
        self.parameter = refits.parameter
        self.levels = departure_levels(state.fit)

    @cached_property
    def arms(self) -> tuple[list[Any], np.ndarray]:
        """The arms whose missing subjects are described, and who is in each."""
        if not self.parameter.has_shifts:
            return [], np.zeros((0, 0), bool)
        by = self.sample.by
        codes, levels = self.sample.groups(arm_column(self.state) if by is None else by)
        return levels, codes[self.sample.rows_at({})] == np.arange(len(levels))[:, None]

    def _shifts(self, pooled: bool) -> Shifts:
        _, members = self.arms
        if not self.parameter.has_shifts:
            return _NoShifts(self.analysis.refits, members, None)
        visits = self.sample.visits
        visit = visits.position(self.state.labelled.at) if visits else None
        return Shifts(self.analysis.refits, np.ones_like(members[:1]) if pooled else members, visit)

    def pooled_shifts(self, values: np.ndarray) -> np.ndarray:
        """Of all the missing together, at each natural departure that every slope shares."""
        grid = np.outer(self.parameter.scale.forward(values), np.ones(len(self.parameter.names)))
        return self._shifts(pooled=True).of(self.analysis.refits.at(grid).modes)[:, 0]

    @property
    def fitted(self) -> np.ndarray:
        """The coordinates of the fit's own departures."""
        return np.asarray(self.state.fit.mle.point[self.parameter.indices])

    @property
    def compared(self) -> list[Any]:
        """The two levels that the contrast compares, if each has a departure; or else none."""
        labelled, by = self.state.labelled, self.sample.by
        if by is None or not isinstance(labelled, Average) or labelled.column != by:
            return []
        compared = [level for level in labelled.compared if level in self.levels]
        return compared if len(set(compared)) == 2 else []

    def _completed(self, given: Any, argument: str) -> Any:
        """The arms that a dict does not name stay as in the fit."""
        if not isinstance(given, Mapping) or all(level in given for level in self.levels):
            return given
        values = self.parameter.scale.inverse(self.fitted)
        if argument == "shift" and values.any():
            row = self.table(values[None]).iloc[0]
            values = [row[f"shift[{level}]"] for level in self.levels]
        return dict(zip(self.levels, values, strict=True)) | dict(given)

    @progress("Sensitivity analysis")
    def table(self, values: np.ndarray) -> pd.DataFrame:
        """A row for each row of natural departures. One of NaN keeps its row."""
        names, (arms, _) = list(self.parameter.names), self.arms
        values = np.broadcast_to(values, (len(values), len(names)))
        rows = self.analysis.rows(self.parameter.scale.forward(values), self._shifts(pooled=False))
        shifts = ["shift"] if arms == ["all"] else [f"shift[{arm}]" for arm in arms]
        numbers = [
            [*departure, row.estimate, row.se, row.lower, row.upper, *row.shifts, row.loglik]
            for departure, row in zip(values.tolist(), rows, strict=True)
        ]
        columns = [*names, "estimate", "se", "lower", "upper", *shifts, "loglik"]
        flags = pd.Series([flag_text(row.flags) for row in rows], dtype=object)
        details = [detail(row.interval, self.analysis.spec) if row.interval else "" for row in rows]
        table = pd.DataFrame(np.array(numbers), columns=columns)
        table[shifts] = _without_rounding(table[shifts].to_numpy())
        if self.analysis.spec.method == "wald":  # A profile's test is a further solve for each row.
            table.insert(columns.index("upper") + 1, "p_value", list(map(_p_value, rows)))
        return table.assign(detail=details, flags=flags)

    @progress("Sensitivity analysis")
    def grid(self, delta: Any, shift: Any) -> pd.DataFrame:
        parameter, estimand, spec = self.parameter, self.state.labelled.estimand, self.analysis.spec
        if shift is not None and delta is not None:
            raise DataError("Give the grid as delta or as shift, not both.")
        if shift is not None and not parameter.has_shifts:
            raise DataError(
                "shift needs the mean of a missing outcome, which this model does not give. Give "
                f"values of {parameter.label}. In js.custom, a js.Selected or a missing_mean gives "
                "that mean."
            )
        if isinstance(shift, Mapping) and self.levels and self.sample.by is None:
            raise DataError(
                f"Which rows each element of {parameter.label} belongs to is not known. Give one "
                f"list of shifts, or values of {parameter.label} by position."
            )
        if shift is None and delta is None:
            delta = parameter.default_grid
            delta = dict.fromkeys(self.levels, delta) if len(self.levels) == 2 else delta
        is_by_level = isinstance(delta if shift is None else shift, Mapping)
        if shift is None:
            values = stated = read_departures(
                self.state.fit, self._completed(delta, "delta"), "delta"
            )
            check_bounds(parameter, values)
        else:
            stated = read_departures(self.state.fit, self._completed(shift, "shift"), "shift")
            values = parameter.scale.inverse(self._shifts(pooled=not is_by_level).solve(stated))
            values = _without_rounding(values)
        table = self.table(values)
        if self.levels and not is_by_level:
            table.insert(0, parameter.label, values[:, 0])
        stem = parameter.label if shift is None else "shift"
        axes = [f"{stem}[{level}]" for level in self.levels] if is_by_level else [stem]
        if "shift" in axes and "shift" not in table:
            table.insert(list(table).index("loglik") - len(self.arms[0]), "shift", np.nan)
        table[axes] = stated
        # What the plots need, so that they can draw a table that the user already has.
        table.attrs = {
            "axes": axes,
            "contrast": self.state.labelled.label,
            "null": estimand.null if spec.null is None else spec.null,
            "method": spec.method,
            "is_log": estimand.is_ratio and not (table["estimate"] <= 0).any(),
            "level": spec.level,
            "outcome": self.sample.outcome_name,
            "meaning": parameter.meaning,
            "origin": parameter.origin.capitalize(),
        }
        if troubled := int((table["flags"] != "").sum()):
            warn(f"{troubled} of {len(table)} rows carry flags. Read the flags column first.")
        return table
