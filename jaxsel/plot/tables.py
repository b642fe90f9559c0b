"""A table of means or comparisons, drawn along the visits or another of its columns."""

from itertools import cycle
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from jaxsel.api.contrasts.contrast import Contrast
from jaxsel.api.imputation.contrast import ImputedContrast
from jaxsel.api.many.table import ContrastTable
from jaxsel.api.options import LimitMethod
from jaxsel.api.report import percent
from jaxsel.errors import DataError, check_choice
from jaxsel.plot.forest_rows import counts_of, interval_words, quantity_of
from jaxsel.plot.style import (
    MARKERS,
    POINTS_PER_INCH,
    REFERENCE,
    SERIES,
    finish,
    literal,
    new_axes,
    require,
    within_range,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Series are set apart by this share of the axis, so that their bars do not cover each other.
_DODGE = 0.015
# Beyond this many values the axis is a curve, with a band and no counts.
_MOST_VISITS = 15
# In points: from the axis down to the counts' heading, and from line to line.
_COUNTS_TOP = 44
_LINE = 13


def _visit_column(member: Any) -> str | None:
    if isinstance(member, ImputedContrast):
        return member._formula.state.schedule.visit
    visits = member._state.fit.sample.visits if isinstance(member, Contrast) else None
    return None if visits is None else visits.visit


def _along(table: ContrastTable, x: str | None) -> str:
    """By default the visit, or else the column with the most values."""
    if not table.by:
        raise DataError(
            "This plot needs a table that varies along a column, such as "
            'fit.means("arm", by="week").'
        )
    if x is not None:
        check_choice("x", x, table.by)
        return x
    if (visit := _visit_column(table[0])) in table.by:
        return str(visit)
    return str(max(table.by, key=table.settings.nunique().get))


def _series_names(table: ContrastTable, x: str) -> pd.Series:
    settings, others = table.settings.map(str), [name for name in table.by if name != x]
    parts = [name + " " + settings[name] for name in others]
    if len(others) == 1 and not pd.api.types.is_numeric_dtype(table.settings[others[0]]):
        parts = [settings[others[0]]]
    if table.column is not None:
        parts.insert(0, settings[table.column] + " vs " + settings["reference"])
    return (
        pd.concat(parts, axis=1).agg(", ".join, axis=1)
        if parts
        else pd.Series(["All"] * len(table))
    )


def _write_counts(ax: "Axes", line: int, name: str, cells: dict[float, str], colour: str) -> None:
    down, look = -_COUNTS_TOP - _LINE * line, {"color": colour, "fontsize": "small", "va": "top"}
    shared: dict[str, Any] = {"textcoords": "offset points", **look}
    ax.annotate(literal(name), (0, 0), (-6, down), xycoords=ax.transAxes, ha="right", **shared)
    for place, cell in cells.items():
        where = ax.get_xaxis_transform()
        ax.annotate(cell, (place, 0), (0, down), xycoords=where, ha="center", **shared)


def _count_cells(counts: pd.DataFrame) -> tuple[str, pd.Series]:
    """Of a comparison, the compared group's and then the reference's."""
    has_events, cells = counts["events"].notna().all(), []
    for prefix in ("", "reference_") if "reference_observed" in counts else ("",):
        own = counts[f"{prefix}observed"].map("{:,.0f}".format)
        cells.append(counts[f"{prefix}events"].map("{:,.0f}/".format) + own if has_events else own)
    joined = cells[0] if len(cells) == 1 else cells[0] + " vs " + cells[1]
    return "Events/n" if has_events else "Observed", joined


def means(
    table: ContrastTable,
    ax: "Axes | None" = None,
    *,
    x: str | None = None,
    method: LimitMethod = "wald",
    **options: Any,
) -> "Axes":
    """Means by visit, with their limits, and the numbers observed below the axis.

    A table of comparisons is drawn in the same way, with its null. An open marker carries a flag.

    Args:
        table: From `means` or `compare_all`, of a fit or an imputation.
        ax: Where to draw.
        x: The column along the axis: by default the visit, or else that with the most values.
            Each combination of the others is a line.
        method: `"wald"` or `"profile"` limits.
        **options: For the table's `wald` or `profile`, such as `level` or `simultaneous`.

    Returns:
        The axes.

    Raises:
        DataError: If the table varies along no column.

    Examples:
        >>> fit = js.mmrm("bdi ~ C(month) * treatment", visits, subject="id", visit="month")
        >>> js.plot.means(fit.means("treatment", by="month")).get_xlabel()
        'month'
    """
    require(table, ContrastTable, "a table from means or compare_all")
    x, limits = _along(table, x), table._by_method(method, **options)
    values, names = table.settings[x], _series_names(table, x)
    codes, levels = pd.factorize(values)
    is_number = pd.api.types.is_numeric_dtype(values) and not pd.api.types.is_bool_dtype(values)
    places = pd.Series(values if is_number else codes, dtype=float)
    is_curve = is_number and len(levels) > _MOST_VISITS
    counts = None if is_curve else counts_of(table)
    # Nobody need have exactly the value that a curve sets.
    counts = counts if counts is not None and counts["subjects"].all() else None
    count = names.nunique()

    ax = new_axes(ax, (6.4, 4.2 + (0 if counts is None else (count + 1) * _LINE / POINTS_PER_INCH)))
    if table.column is not None and limits["null"].nunique() == 1:
        ax.axhline(limits["null"].max(), **REFERENCE)
    ends = within_range(ax, limits[["lower", "estimate", "upper"]].to_numpy().T, table.is_ratio)[
        ::2
    ]
    if counts is not None:
        heading, cells = _count_cells(counts)
        _write_counts(ax, 0, heading, {}, "black")
    looks = zip(names.unique(), cycle(SERIES), cycle(MARKERS))
    for line, (name, (colour, style), marker) in enumerate(looks):
        rows = places[names == name].sort_values().index
        own, (lower, upper) = limits.loc[rows], ends[:, rows]
        at = places[rows] + (0 if is_curve else _DODGE * np.ptp(places) * (line - (count - 1) / 2))
        shape = "" if is_curve else marker
        ax.plot(at, own["estimate"], style, color=colour, marker=shape, label=literal(name))
        if is_curve:
            ax.fill_between(at, lower, upper, color=colour, alpha=0.18, linewidth=0)
        else:
            ax.vlines(at, lower, upper, color=colour)
        if (flagged := own["flags"] != "").any():
            ax.plot(at[flagged], own["estimate"][flagged], marker, color=colour, mfc="white")
        if counts is not None:
            _write_counts(
                ax, line + 1, name, dict(zip(places[rows], cells[rows], strict=True)), colour
            )
    if (limits["flags"] != "").any():
        ax.plot([], [], "o", color="black", markerfacecolor="white", label="Flagged")
    if not is_curve:
        written = [f"{each:g}" if is_number else literal(each) for each in levels]
        ax.set_xticks(places.unique(), written)
        ax.margins(x=0.08)
    interval = interval_words(percent(limits.attrs["level"]), options)
    return finish(ax, x, f"{quantity_of(table)},\nwith {interval}", 4)
