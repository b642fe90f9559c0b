"""From what a plot of departures is given to the table that it draws."""

from collections.abc import Sequence
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxsel.api.contrasts.contrast import Contrast
from jaxsel.api.contrasts.sensitivity import Sensitivity
from jaxsel.api.imputation.contrast import ImputedContrast
from jaxsel.errors import DataError
from jaxsel.inference.hypotheses.null import default_null

# A default grid goes this many times as far as a tipping point, in this many further steps.
_PAST_TIPPING = 1.6
_FURTHER_STEPS = 8
# A map leaves out one arm's tipping point if it is this many times as far as the other's.
_FAR = 4
# A risk's shift levels off, where rounding may turn it back by this share of its range.
_ROUNDING = 1e-6


class Grid(NamedTuple):
    """`varying` are the columns that were stepped through, and `shown` those on the axes.

    `is_exhaustive` if a tipping point was sought at any distance, so that the table has any.
    """

    table: pd.DataFrame
    varying: list[str]
    shown: list[str]
    is_exhaustive: bool


def _reaching(grid: np.ndarray, targets: Sequence[float], bound: float = np.inf) -> np.ndarray:
    """`grid` with each target, and continued to beyond it."""
    parts = [grid, np.array(targets, float)]
    for target in targets:
        end = np.abs(grid[grid * target > 0]).max(initial=0.0)
        if 0 < end < (reach := min(_PAST_TIPPING * abs(target), bound)):
            parts.append(np.sign(target) * np.geomspace(end, reach, _FURTHER_STEPS + 1)[1:])
    return np.unique(np.concatenate(parts))


def _worth_showing(tipping: Sequence[float]) -> list[list[float]]:
    nearest = min((abs(each) for each in tipping if not np.isnan(each)), default=np.nan)
    return [[each] if abs(each) <= _FAR * nearest else [] for each in tipping]


def _corner(request: Sensitivity, held: np.ndarray, moving: list[np.ndarray]) -> list[list[float]]:
    """The nearest coordinates at which two arms tip together, where neither does alone."""
    radii = np.unique(np.concatenate(request.parameter.grids.tipping))
    corners = np.concatenate(radii[:, None, None] * list(product((-1, 1), repeat=2)))
    table = request.table(request.parameter.scale.inverse(held + corners @ moving))
    null = request.analysis.null
    verdicts = (np.sign(table["lower"] - null) + np.sign(table["upper"] - null)).to_numpy()
    changed = np.flatnonzero(np.abs(verdicts - verdicts[0]) > 0)
    return corners[changed[0], :, None].tolist() if len(changed) else [[], []]


def _moving_levels(request: Sensitivity, count: int) -> list[Any]:
    """The compared arms, or for a curve the second. Empty if all slopes move together."""
    levels, by = request.levels, request.sample.by
    if compared := request.compared:
        return compared[1:] if count == 1 else sorted(compared, key=levels.index)
    if count == 1 or len(levels) == 2:
        return [] if count == 1 else levels
    if not levels:
        raise DataError("The map needs a departure for each arm. Fit the model with by=.")
    raise DataError(
        f"The map has two axes, but {by or request.parameter.label!r} has {len(levels)} levels: "
        f"{levels}. Compare two of them, or give delta a list of values for each of two."
    )


def _default_table(request: Sensitivity, count: int, has_null: bool) -> pd.DataFrame:
    parameter, arms = request.parameter, _moving_levels(request, count)
    moving = [np.array([level == arm for level in request.levels]) for arm in arms]
    moving = moving or [np.ones(len(parameter.names), bool)]
    held = np.where(np.any(moving, 0), 0.0, request.fitted)
    targets: list[list[float]] = [[]] * count
    if has_null:
        targets = _worth_showing([request.analysis.tipping_point(held, m)[0] for m in moving])
        if count == 2 and not any(targets):
            targets = _corner(request, held, moving)
    scale, bound = parameter.scale, parameter.grids.shift_bound
    usual = scale.forward(parameter.default_grid)
    lists = [scale.inverse(_reaching(usual, each, bound)) for each in targets]
    delta = dict(zip(arms, lists, strict=True)) if arms else lists[0]
    table = request.grid(delta, None)
    if not arms and parameter.has_shifts:
        table["shift"] = request.pooled_shifts(lists[0])
    return table


def _in_outcome_units(table: pd.DataFrame, varying: list[str]) -> list[str]:
    """The shifts that go with some slopes, if each has one that moves steadily with it."""
    shown = []
    for name in varying:
        _, bracket, level = name.partition("[")
        if (shift := f"shift{bracket}{level}") not in table:
            return varying
        along = table.groupby(name)[shift].median().to_numpy()
        steps, span = np.diff(along), along[-1] - along[0]
        if not np.isfinite(table[shift]).all() or not span or (steps / span < -_ROUNDING).any():
            return varying
        shown.append(shift)
    return shown


def _of_fit(
    contrast: Contrast, null: float | None, options: dict[str, Any], count: int
) -> tuple[pd.DataFrame, bool]:
    delta, shift = options.pop("delta", None), options.pop("shift", None)
    method, level = options.pop("method", "wald"), options.pop("level", 0.95)
    request = Sensitivity(contrast._state, method, level, null, options.pop("seed", None), options)
    if delta is None and shift is None:
        has_null = null is not None or not np.isnan(default_null(contrast._state.estimates))
        return _default_table(request, count, has_null), has_null
    return request.grid(delta, shift), False


def _of_imputation(
    contrast: ImputedContrast, null: float | None, options: dict[str, Any], count: int
) -> tuple[pd.DataFrame, bool]:
    """By default the compared arms vary: for a curve, only the second of them."""
    table, analysis = contrast.sensitivity(**options, null=null), contrast._analysis
    if options.pop("shift", None) is not None:
        return table, False
    arms = [analysis.imputation.arms.levels[each] for each in analysis.compared[-count:]]
    tipping = [contrast.tipping_point(arm, **options, null=null).delta for arm in arms]
    shift = {
        arm: _reaching(table[f"shift[{arm}]"].unique(), targets)
        for arm, targets in zip(arms, _worth_showing(tipping), strict=True)
    }
    return contrast.sensitivity(shift, **options, null=null), True


def read_grid(
    result: Contrast | ImputedContrast | pd.DataFrame,
    null: float | None,
    options: dict[str, Any],
    count: int,
) -> Grid:
    """A sensitivity table that varies in `count` ways."""
    is_default = options.get("delta") is None and options.get("shift") is None
    if isinstance(result, ImputedContrast):
        table, is_exhaustive = _of_imputation(result, null, options, count)
    elif isinstance(result, Contrast):
        table, is_exhaustive = _of_fit(result, null, options, count)
    elif not isinstance(result, pd.DataFrame) or "axes" not in result.attrs:
        raise DataError("This plot needs a Contrast, or the frame from its .sensitivity().")
    elif options:
        raise DataError(f"The frame is already computed, so {', '.join(options)} cannot apply.")
    else:
        table, is_default, is_exhaustive = result, False, False
    varying = [name for name in table.attrs["axes"] if table[name].nunique() > 1]
    if len(varying) != count:
        advice = {
            1: "Give one list of values, or use js.plot.tipping for two arms.",
            2: "Give a dict with a list of values for each of two levels of the fit's by= column, "
            "or of the imputation's arm.",
        }
        raise DataError(f"The grid varies in {len(varying)} ways, not {count}. {advice[count]}")
    table = table.drop_duplicates(varying).sort_values(varying)
    # A user's vector of departures is by position, which names no arm.
    has_arms = not isinstance(result, Contrast) or result._state.fit.sample.by is not None
    shown = (
        _in_outcome_units(table, varying) if is_default and (has_arms or count == 1) else varying
    )
    return Grid(table, varying, shown, is_exhaustive)
