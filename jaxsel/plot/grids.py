"""From what a plot of departures is given to the table that it draws."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from jaxsel.api.averages import Average
from jaxsel.api.contrast import Contrast
from jaxsel.api.imputation.contrast import ImputedContrast
from jaxsel.api.sensitivity import departure_levels
from jaxsel.errors import DataError
from jaxsel.inference.sensitivity.refits import require_sensitivity


def _two_arms(contrast: Contrast, delta: Any) -> Any:
    """Slopes for every arm: two vary, by default those compared, and the rest stay as fitted."""
    state, labelled = contrast._state.fit, contrast._state.labelled
    parameter, by = require_sensitivity(state.model), state.sample.by
    arms = departure_levels(state)
    if len(arms) <= 2 or not (delta is None or isinstance(delta, Mapping)):
        return delta
    if delta is None:
        if not isinstance(labelled, Average) or labelled.column != by or not labelled.compared:
            raise DataError(
                f"The map has two axes, but {by or parameter.label!r} has {len(arms)} levels: "
                f"{arms}. Compare two of them, or give delta a list of values for each of two."
            )
        delta = dict.fromkeys(labelled.compared, parameter.default_grid)
    fitted = parameter.scale.inverse(state.mle.point[parameter.indices])
    return {arm: [value] for arm, value in zip(arms, fitted, strict=True)} | dict(delta)


def _shift_grid(contrast: ImputedContrast, options: dict[str, Any], count: int) -> pd.DataFrame:
    """By default the compared arms vary: for a curve, only the second of them."""
    table, analysis = contrast.sensitivity(**options), contrast._analysis
    if count == 2 or options.get("shift") is not None:
        return table
    arm = analysis.imputation.arms.levels[analysis.compared[-1]]
    options["shift"] = {arm: table[f"shift[{arm}]"].unique()}
    return contrast.sensitivity(**options)


def read_grid(
    result: Contrast | ImputedContrast | pd.DataFrame, options: dict[str, Any], count: int
) -> tuple[pd.DataFrame, list[str]]:
    """A sensitivity table, and the `count` columns along which it varies."""
    if isinstance(result, ImputedContrast):
        result = _shift_grid(result, options, count)
    elif isinstance(result, Contrast):
        if count == 1 and options.get("delta") is None and options.get("shift") is None:
            options["delta"] = require_sensitivity(result._state.fit.model).default_grid
        if count == 2 and options.get("shift") is None:
            options["delta"] = _two_arms(result, options.get("delta"))
        result = result.sensitivity(**options)
    elif not isinstance(result, pd.DataFrame) or "axes" not in result.attrs:
        raise DataError("This plot needs a Contrast, or the frame from its .sensitivity().")
    elif options:
        raise DataError(f"The frame is already computed, so {', '.join(options)} cannot apply.")
    varying = [name for name in result.attrs["axes"] if result[name].nunique() > 1]
    if len(varying) != count:
        advice = {
            1: "Give one list of values, or use js.plot.tipping for two arms.",
            2: "Give a dict with a list of values for each of two levels of the fit's by= column, "
            "or of the imputation's arm.",
        }
        raise DataError(f"The grid varies in {len(varying)} ways, not {count}. {advice[count]}")
    return result.drop_duplicates(varying).sort_values(varying), varying
