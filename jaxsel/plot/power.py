"""Power, or another measure of a plan, against the sample size."""

from itertools import cycle
from typing import TYPE_CHECKING, Literal

import pandas as pd

from jaxsel.api.arguments import number
from jaxsel.api.report import percent
from jaxsel.errors import DataError, check_choice
from jaxsel.plot.departures import in_greek
from jaxsel.plot.style import MARKERS, REFERENCE, SERIES, finish, literal, new_axes

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MEASURES = {"power": "Power", "type_i_error": "Type I error", "coverage": "Coverage"}
_USUAL_POWER = 0.8
_BAR_ERRORS = 1.96


def power(
    table: pd.DataFrame,
    ax: "Axes | None" = None,
    *,
    measure: Literal["power", "type_i_error", "coverage"] = "power",
    target: float | None = None,
) -> "Axes":
    """A curve against the sample size for each departure and method, with Monte Carlo limits.

    Args:
        table: From a planned contrast's `power`.
        ax: Where to draw.
        measure: `"power"`, `"type_i_error"` or `"coverage"`.
        target: Where to draw a line: by default at a power of 80%, or at the nominal level.

    Returns:
        The axes.

    Raises:
        DataError: If the table is not from `power`.

    Examples:
        >>> params = {"Intercept": 0, "arm": 0.5, "sigma": 1}
        >>> plan = js.plan(js.glm, "y ~ arm", pd.DataFrame({"arm": [0, 1]}), params=params)
        >>> js.plot.power(plan.compare("arm", 0, 1).power([60, 128], seed=1)).get_xlabel()
        'Total sample size (bars are 95% Monte Carlo limits)'
    """
    if not isinstance(table, pd.DataFrame) or "departures" not in table.attrs:
        raise DataError("This plot needs the frame from a planned contrast's .power().")
    check_choice("measure", measure, _MEASURES)
    facts = table.attrs
    usual = {"power": _USUAL_POWER, "type_i_error": 1 - facts["level"], "coverage": facts["level"]}
    target = usual[measure] if target is None else number(target, "target", 0, 1)
    keys = [name for name in facts["departures"] if table[name].nunique() > 1 or table[name].any()]
    keys += ["method"] if table["method"].nunique() > 1 or not keys else []

    ax = new_axes(ax)
    curves = table.sort_values("n", kind="stable").groupby(keys, sort=False)
    for (values, curve), (colour, style), marker in zip(curves, cycle(SERIES), cycle(MARKERS)):
        words = [
            value.capitalize() if name == "method" else f"true {in_greek(name)} = {value:g}"
            for name, value in zip(keys, values, strict=True)
        ]
        bars = _BAR_ERRORS * curve[f"{measure}_mc_error"]
        label = literal(", ".join(words))
        ax.plot(curve["n"], curve[measure], marker + style, color=colour, ms=4, label=label)
        ax.errorbar(curve["n"], curve[measure], bars, fmt="none", color=colour, capsize=2)
    word = "Target" if measure == "power" else "Nominal"
    ax.axhline(target, label=f"{word}, {percent(round(target, 10))}", **REFERENCE)
    if measure != "coverage":
        ax.set_ylim(0, 1.02 if measure == "power" else None)
    ax.yaxis.set_major_formatter(lambda share, _: f"{100 * share:.4g}%")
    ax.xaxis.get_major_locator().set_params(integer=True)  # type: ignore[call-arg]
    size = "Total sample size" + (f", counting {facts['unit']}" if facts["unit"] else "")
    across = f"{size} (bars are 95% Monte Carlo limits)"
    return finish(ax, across, f"{_MEASURES[measure]} for {facts['contrast']}", 2)
