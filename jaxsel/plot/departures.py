"""Figures along the departure from missing at random."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from jaxsel.api.contrasts.contrast import Contrast
from jaxsel.api.imputation.contrast import ImputedContrast
from jaxsel.api.options import read_null
from jaxsel.api.report import percent
from jaxsel.errors import DataError
from jaxsel.plot.grids import Grid, read_grid
from jaxsel.plot.style import (
    BLUE,
    GREY,
    REFERENCE,
    VERMILION,
    YELLOW,
    finish,
    literal,
    new_axes,
    plain_ticks,
    within_range,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_GREEK = {"rho": "ρ", "delta": "δ", "tau": "τ"}
_TIPPING: dict[str, Any] = {
    "color": "black",
    "markerfacecolor": YELLOW,
    "markersize": 8,
    "zorder": 5,
}


def in_greek(column: str) -> str:
    stem, bracket, level = column.partition("[")
    return _GREEK.get(stem, stem) + bracket + level


def departure_label(name: str, meaning: str, arm: str = "") -> str:
    return f"{in_greek(name)}{arm}: {meaning}"


def _axis_label(column: str, facts: Mapping[Any, Any]) -> str:
    stem, _, level = column.partition("[")
    arm = f", {level[:-1]}" if level else ""
    if stem == "shift":
        return f"Shift in mean {facts['outcome']} of the missing{arm}"
    return departure_label(stem, facts["meaning"], arm)


def _null(table: pd.DataFrame, given: float | None) -> float:
    null = read_null(given, table.attrs["is_log"])
    return table.attrs["null"] if null is None else null


def _interval_words(table: pd.DataFrame) -> str:
    variance = table.attrs.get("variance")
    return f"{percent(table.attrs['level'])} interval" + (f" ({variance})" if variance else "")


def _note_held(ax: "Axes", table: pd.DataFrame, varying: list[str]) -> bool:
    """Put in the legend any departures that stay put, away from zero."""
    row = table.iloc[0]
    held = {name: row[name] for name in table.attrs["axes"] if name not in varying and row[name]}
    if held:
        listed = ", ".join(f"{in_greek(name)} = {v:.3g}" for name, v in held.items())
        ax.plot([], [], " ", label=literal(f"With {listed}"))
    return bool(held)


def _mark_flags(ax: "Axes", table: pd.DataFrame, x: str, y: str) -> None:
    if len(flagged := table[table["flags"] != ""]):
        ax.plot(flagged[x], flagged[y], "x", color="black", markersize=4, label="Flagged refit")


def _crossing(line: pd.DataFrame, along: str, null: float) -> pd.Series | None:
    """Where a limit meets the null, nearest to no departure. `line` is sorted `along` one."""
    line, found = line.select_dtypes("number"), []
    for limit in ("lower", "upper"):
        gaps = line[limit].to_numpy() - null
        changes = (gaps[:-1] * gaps[1:] <= 0) & (gaps[:-1] != gaps[1:])
        for k in np.flatnonzero(changes & np.isfinite(gaps[:-1] + gaps[1:])):
            share = gaps[k] / (gaps[k] - gaps[k + 1])
            found.append((1 - share) * line.iloc[k] + share * line.iloc[k + 1])
    return min(found, key=lambda row: abs(row[along]), default=None)


def _tipping_words(row: pd.Series, varying: str, shown: str) -> str:
    def named(column: str) -> str:
        stem = column.partition("[")[0]
        if stem == "shift":
            return f"shift {row[column]:+.3g}"
        return f"{in_greek(stem)} = {row[column]:.3g}"

    amounts = ", ".join(map(named, dict.fromkeys([shown, varying])))
    arm = f" in {varying.partition('[')[2][:-1]}" if "[" in varying else ""
    return literal(f"Tipping point{arm}:\n{amounts}")


def _note_no_tipping(ax: "Axes", grid: Grid) -> None:
    is_sure = grid.is_exhaustive and not grid.table[["lower", "upper"]].isna().any(axis=None)
    ax.plot([], [], " ", label="No tipping point " + ("was found" if is_sure else "in this range"))


def sensitivity(
    result: Contrast | ImputedContrast | pd.DataFrame,
    ax: "Axes | None" = None,
    *,
    null: float | None = None,
    **options: Any,
) -> "Axes":
    """The estimate and its band against the departure, with the tipping point.

    By default the axis is in the outcome's units, where the model has them, and goes beyond any
    tipping point. Of two compared arms that have their own slopes, the second one's varies.

    Args:
        result: A contrast of a fit or of an imputation, or the frame from its `sensitivity`.
        ax: Where to draw.
        null: Where to draw the reference line; by default, at the result's own null.
        **options: For the contrast's `sensitivity`, such as a grid of `delta` or `shift`.

    Returns:
        The axes.

    Raises:
        DataError: Unless the grid varies in exactly one way.

    Examples:
        >>> fit = js.selection("bdi ~ treatment", "~ 1", trial, delta=0)
        >>> js.plot.sensitivity(fit.mean(), null=15).get_ylabel()
        'mean bdi'
    """
    grid = read_grid(result, null, options, 1)
    table, (varying,), (x,), _ = grid
    facts, null = table.attrs, _null(table, null)

    ax = new_axes(ax, (6.4, 4.4))
    ax.plot(table[x], table["estimate"], color=BLUE, linewidth=2, label="Estimate")
    ax.axhline(null, color=VERMILION, linestyle="--", label=f"Null, {null:g}")
    lower, upper = within_range(ax, table[["lower", "upper"]].to_numpy().T, facts["is_log"])
    label = _interval_words(table)
    ax.fill_between(table[x], lower, upper, color=BLUE, alpha=0.18, linewidth=0, label=label)
    origin = facts["origin"] + (" in this arm" if _note_held(ax, table, [varying]) else "")
    ax.axvline(0, label=origin, **REFERENCE)
    if (point := _crossing(table, varying, null)) is None:
        _note_no_tipping(ax, grid)
    else:
        ax.plot(point[x], null, "D", label=_tipping_words(point, varying, x), **_TIPPING)
    _mark_flags(ax, table, x, "estimate")
    ax.margins(x=0)
    return finish(ax, _axis_label(x, facts), facts["contrast"], 2)


def tipping(
    result: Contrast | ImputedContrast | pd.DataFrame,
    ax: "Axes | None" = None,
    *,
    null: float | None = None,
    **options: Any,
) -> "Axes":
    """A heat map of the estimate over two arms' departures, with the tipping curve.

    By default the axes are in the outcome's units, where the model has them, and go beyond the
    nearest tipping point. The curve is interpolated on the grid, and `Contrast.tipping_curve`
    solves for it. With more than two arms, those compared vary, and the others stay as in the fit.

    Args:
        result: A contrast of a fit with `by` or of an imputation, or its `sensitivity` frame.
        ax: Where to draw.
        null: The value that a limit meets on the curve; by default, the result's own null.
        **options: For the contrast's `sensitivity`. A `delta` or `shift` names two arms.

    Returns:
        The axes.

    Raises:
        DataError: Unless the grid varies in exactly two ways.

    Examples:
        >>> formulas = "bdi ~ treatment", "~ treatment"
        >>> fit = js.selection(*formulas, trial, delta=0, by="treatment")
        >>> js.plot.tipping(fit.compare("treatment", "TAU", "BtheB")).get_xlabel()
        'Shift in mean bdi of the missing, BtheB'
    """
    grid = read_grid(result, null, options, 2)
    table, varying, (x, y), _ = grid
    facts, null = table.attrs, _null(table, null)
    shape = [table[name].nunique() for name in varying]
    if len(table) != np.prod(shape):
        raise DataError("The map needs every combination of the two arms' values.")
    # Equal steps in a slope are not quite equal steps in a shift, so each cell has its own place.
    places = [table[name].to_numpy(float).reshape(shape).T for name in (x, y)]
    estimate, lower, upper = (
        np.ma.masked_invalid(table[name].to_numpy(float).reshape(shape).T)
        for name in ("estimate", "lower", "upper")
    )

    ax = new_axes(ax, (6.4, 5.4))
    _heat(ax, places, estimate, null, facts)
    # Positive just where the interval excludes the null, on whichever side.
    margins = [each for each in (lower - null, null - upper) if each.count() and each.max() > 0]
    for margin in margins:
        ax.contourf(*places, margin, [0, np.inf], colors="none", hatches=["\\" * 2]).set(
            edgecolor=(0, 0, 0, 0.3), linewidth=0
        )
        if margin.min() < 0:
            ax.contour(*places, margin, [0], colors="black", linewidths=2)
    if any(margin.min() < 0 for margin in margins):
        ax.plot([], [], color="black", linewidth=2, label="Tipping curve")
    else:
        _note_no_tipping(ax, grid)
    if margins:
        label = f"{_interval_words(table)} excludes {null:g}"
        ax.fill(
            [], [], facecolor="none", edgecolor=GREY, hatch="\\" * 3, linewidth=0.5, label=label
        )
    origin = facts["origin"]
    if _note_held(ax, table, varying):
        origin += " in these arms"
    ax.plot(0, 0, "o", color="black", markerfacecolor="white", label=origin)
    _mark_flags(ax, table, x, y)
    for k, (shown, marker, limits) in enumerate([(x, "D", "xlim"), (y, "s", "ylim")]):
        own, other = varying[k], table[varying[1 - k]]
        line = table[other == min(other, key=abs)]
        ax.set(**{limits: (line[shown].min(), line[shown].max())})
        if (other == 0).any() and (point := _crossing(line, own, null)) is not None:
            ax.plot(point[x], point[y], marker, label=_tipping_words(point, own, shown), **_TIPPING)
    across, up = (_axis_label(name, facts) for name in (x, y))
    return finish(ax, across, up, 2)


def _heat(ax: "Axes", places: Any, estimate: Any, null: float, facts: dict[Any, Any]) -> None:
    """Colour the estimate, with white at the null and equal steps on either side."""
    from matplotlib import colors

    if facts["is_log"]:
        factor = np.exp(np.abs(np.ma.log(estimate / null)).max())
        norm: colors.Normalize = colors.LogNorm(null / factor, null * factor)
    else:
        norm = colors.CenteredNorm(null)
    shades = colors.LinearSegmentedColormap.from_list("effect", [BLUE, "white", VERMILION])
    mesh = ax.pcolormesh(
        *places, estimate, cmap=shades, norm=norm, shading="gouraud", rasterized=True
    )
    # It shows where a refit failed.
    ax.set_facecolor("0.75")
    bar = ax.figure.colorbar(mesh, ax=ax, label=literal(facts["contrast"]))
    if facts["is_log"]:
        plain_ticks(bar.ax.yaxis, null / factor, null * factor)
