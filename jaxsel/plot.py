"""Figures for a paper. Each function takes an optional matplotlib axes, and returns the axes."""

from collections.abc import Iterable, Mapping
from itertools import cycle
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from jaxsel.api.contrast import Contrast
from jaxsel.api.fit import Fit
from jaxsel.api.interval import BootstrapInterval, Interval, PosteriorInterval, ProfileInterval
from jaxsel.api.report import percent
from jaxsel.api.sensitivity import Sensitivity
from jaxsel.errors import DataError

if TYPE_CHECKING:
    from matplotlib.axes import Axes

__all__ = ["bootstrap", "forest", "likelihood", "profile", "sensitivity", "tipping"]

# Okabe and Ito's colours, which colour-blind readers can tell apart. Line styles differ too.
_BLUE, _VERMILION, _GREEN, _PURPLE, _GREY = "#0072B2", "#D55E00", "#009E73", "#CC79A7", "#555555"
_SERIES = [(_BLUE, "-"), (_VERMILION, "--"), (_GREEN, "-."), (_PURPLE, ":")]
_REFERENCE: dict[str, Any] = {"color": _GREY, "linewidth": 1.2, "linestyle": ":"}


def _axes(ax: "Axes | None", size: tuple[float, float] = (6.0, 4.2)) -> "Axes":
    if ax is not None:
        return ax
    try:
        from matplotlib import pyplot
    except ImportError as error:
        raise ImportError('Plots need matplotlib: pip install "jaxsel[plot]"') from error
    ax = pyplot.subplots(figsize=size, layout="constrained")[1]
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def _literal(label: Any) -> str:
    """Keep matplotlib from reading a user's label as a formula."""
    return str(label).replace("$", r"\$")


def _finish(ax: "Axes", x: str, y: str, columns: int = 3) -> "Axes":
    ax.set(xlabel=_literal(x), ylabel=_literal(y))
    # Above the axes, a legend can cover no data.
    ax.legend(
        loc="lower left",
        bbox_to_anchor=(0, 1.01),
        ncols=columns,
        frameon=False,
        fontsize="small",
        borderaxespad=0,
    )
    return ax


def _plain_ticks(axis: Any, low: float, high: float) -> None:
    """Write the ticks of a logarithmic axis as 0.5, 1, 2 and not as powers of ten."""
    from matplotlib import ticker

    steps = [1.0] if high > 3000 * low else [1.0, 2.0, 5.0]
    is_wide = high > 8 * low
    axis.set_major_locator(ticker.LogLocator(subs=steps) if is_wide else ticker.MaxNLocator(6))
    axis.set_major_formatter("{x:g}")
    axis.set_minor_locator(ticker.NullLocator())


def _log_axis(ax: "Axes", name: str) -> None:
    getattr(ax, f"set_{name}scale")("log")
    axis = getattr(ax, f"{name}axis")
    _plain_ticks(axis, *axis.get_view_interval())


def _require(value: Any, kind: Any, wanted: str) -> None:
    if not isinstance(value, kind):
        raise DataError(f"This plot needs {wanted}, not {type(value).__name__}.")


def _departure_label(column: str, outcome: str) -> str:
    stem, _, level = column.partition("[")
    arm = f", {level[:-1]}" if level else ""
    return {
        "rho": f"ρ: correlation of {outcome} with being observed",
        "delta": f"δ{arm}: slope of being observed on {outcome}",
        "shift": f"Shift in mean {outcome} of the missing{arm}",
    }[stem]


def profile(
    contrast: Contrast,
    ax: "Axes | None" = None,
    *,
    level: float = 0.95,
    interval: ProfileInterval | None = None,
) -> "Axes":
    """The profile curve with its cutoff, the pieces of its set, and the Wald parabola.

    Args:
        contrast: What to profile.
        ax: Where to draw.
        level: The confidence level.
        interval: A profile interval to show in place of the χ² one, such as a calibrated one.
    """
    _require(contrast, Contrast, "a Contrast")
    interval = contrast.profile(level) if interval is None else interval
    _require(interval, ProfileInterval, "an interval from .profile()")
    estimand = contrast._target.estimand
    is_log, span = estimand.is_log, contrast.curve()["value"].to_numpy()
    marks = np.r_[np.ravel(interval.pieces), interval.estimate]
    marks = marks[np.isfinite(marks) & ((marks > 0) | (not is_log))]
    ends = np.r_[span[0], span[-1], marks]
    spaced = np.geomspace if is_log else np.linspace
    curve = contrast.curve(np.union1d(spaced(ends.min(), ends.max(), 81), marks))
    values = curve["value"].to_numpy()

    ax = _axes(ax)
    ax.plot(values, curve["lr"], color=_BLUE, linewidth=2, label="Profile")
    if np.isfinite(estimate := interval.estimate) and (estimate > 0 or not estimand.is_ratio):
        distance = values - estimate
        if estimand.is_ratio:
            distance = estimate * np.log(np.where(values > 0, values, np.nan) / estimate)
        if 0 < (se := contrast.wald().se) < np.inf:
            ax.plot(values, (distance / se) ** 2, "--", color=_VERMILION, label="Wald")
    if interval.calibration is None:
        ax.axhline(interval.cutoffs[0], label="Cutoff", **_REFERENCE)
    else:
        calibrated = interval.calibration
        ax.plot(calibrated["value"], calibrated["cutoff"], ".", color=_GREY, label="Cutoff")
    for k, piece in enumerate(np.clip(interval.pieces, values[0], values[-1])):
        label = None if k else f"{percent(interval.level)} profile set"
        ax.axvspan(*piece, color=_BLUE, alpha=0.12, linewidth=0, label=label)
    ax.set(xlim=(values[0], values[-1]), ylim=(0, 2.2 * np.nanmax([*interval.cutoffs, 3.84])))
    if is_log:
        _log_axis(ax, "x")
    return _finish(ax, contrast.label, "Likelihood-ratio statistic", 4)


def bootstrap(interval: BootstrapInterval | PosteriorInterval, ax: "Axes | None" = None) -> "Axes":
    """The draws of a bootstrap, or of a posterior, with the estimate and the limits.

    Draws that failed, are infinite or lie far out in a tail are counted in the legend.
    """
    _require(interval, BootstrapInterval | PosteriorInterval, "a bootstrap or posterior interval")
    draws = interval.draws[np.isfinite(interval.draws)]
    if not len(draws):
        raise DataError("There is no finite draw to plot.")
    low, high = np.quantile(draws, [0.025, 0.975])
    shown = draws[(draws >= 2 * low - high) & (draws <= 2 * high - low)]
    hidden = len(interval.draws) - len(shown)
    label = f"{len(interval.draws):,} draws" + (f" ({hidden:,} not shown)" if hidden else "")

    ax = _axes(ax)
    bins = int(np.clip(np.sqrt(len(shown)), 10, 60))
    ax.hist(shown, bins, color=_BLUE, alpha=0.55, edgecolor="white", linewidth=0.4, label=label)
    ax.axvline(interval.estimate, color="black", label="Estimate")
    for limit, name in [
        (interval.lower, f"{percent(interval.level)} limits"),
        (interval.upper, ""),
    ]:
        ax.axvline(limit, color=_VERMILION, linestyle="--", label=name)
    return _finish(ax, interval.label, f"{interval.method.capitalize()} draws")


def likelihood(fit: Fit, ax: "Axes | None" = None, *, values: Any = None) -> "Axes":
    """The likelihood along δ or ρ, with the fit and its rival maxima. With `by`, a curve a slope.

    Args:
        fit: From `selection`, `heckman` or `diggle_kenward`.
        ax: Where to draw.
        values: As in `Fit.departure_curve`.
    """
    _require(fit, Fit, "a Fit")
    curves, maxima = fit.departure_curve(values), fit.maxima()
    names, ends = list(curves["parameter"].unique()), curves["value"].agg(["min", "max"])

    ax = _axes(ax)
    for name, (colour, style) in zip(names, cycle(_SERIES)):
        curve = curves[curves["parameter"] == name].sort_values("value")
        label = _literal(name.replace("delta", "δ", 1)) if len(names) > 1 else None
        ax.plot(curve["value"], curve["loglik"], style, color=colour, linewidth=2, label=label)
    ax.axvline(0, label="Missing at random", **_REFERENCE)
    is_fit, is_far = maxima.index == 0, maxima["boundary"].to_numpy()
    for chosen, marker, face, label in [
        (is_fit & ~is_far, "o", None, "Fit"),
        (is_fit & is_far, "D", None, "Fit, on a boundary"),
        (~is_fit & ~is_far, "o", "white", "Rival maximum"),
        (~is_fit & is_far, "D", "white", "Rival, on a boundary"),
    ]:
        if chosen.any():
            ax.plot([], [], marker, color="black", markerfacecolor=face, label=label)
            for name, (colour, _) in zip(names, cycle(_SERIES)):
                places = maxima[name].mask(is_far, maxima[name].clip(*ends))[chosen]
                ax.plot(
                    places,
                    maxima["loglik"][chosen],
                    marker,
                    color=colour,
                    markerfacecolor=face or colour,
                )
    # The steep tails would flatten the part that matters.
    at_random = curves["loglik"].iloc[curves["value"].abs().argmin()]
    floor = np.fmin(maxima["loglik"].min() - 8, at_random - 2)
    if curves["loglik"].min() < floor:
        top = np.nanmax([curves["loglik"].max(), fit.loglik])
        ax.set_ylim(floor, top + 0.05 * (top - floor))
    ax.ticklabel_format(axis="y", useOffset=False)
    label = _departure_label(names[0].partition("[")[0], fit._fitted.study.outcome)
    return _finish(ax, label, "Log-likelihood")


def _grid(
    result: Contrast | pd.DataFrame, options: dict[str, Any], count: int
) -> tuple[pd.DataFrame, list[str]]:
    """A sensitivity table, and the `count` columns along which it varies."""
    if isinstance(result, Contrast):
        if count == 1 and options.get("delta") is None and options.get("shift") is None:
            options["delta"] = Sensitivity(result._fitted, result._target).default_slopes
        result = result.sensitivity(**options)
    elif not isinstance(result, pd.DataFrame) or "axes" not in result.attrs:
        raise DataError("This plot needs a Contrast, or the frame from its .sensitivity().")
    elif options:
        raise DataError(f"The frame is already computed, so {', '.join(options)} cannot apply.")
    varying = [name for name in result.attrs["axes"] if result[name].nunique() > 1]
    if len(varying) != count:
        advice = {
            1: "Give one list of values, or use js.plot.tipping for two arms.",
            2: "Fit with by= naming the arm, and give a list of values for each of two levels.",
        }
        raise DataError(f"The grid varies in {len(varying)} ways, not {count}. {advice[count]}")
    return result.drop_duplicates(varying).sort_values(varying), varying


def _mark_flags(ax: "Axes", table: pd.DataFrame, x: str, y: str) -> None:
    if len(flagged := table[table["flags"] != ""]):
        ax.plot(flagged[x], flagged[y], "x", color="black", markersize=4, label="Flagged refit")


def sensitivity(
    result: Contrast | pd.DataFrame,
    ax: "Axes | None" = None,
    *,
    null: float | None = None,
    **options: Any,
) -> "Axes":
    """The estimate and its band against δ, ρ or the shift.

    Args:
        result: A contrast, or the frame from its `sensitivity`.
        ax: Where to draw.
        null: Where to draw the reference line; no effect, by default.
        **options: For `Contrast.sensitivity`.
    """
    table, (x,) = _grid(result, options, 1)
    facts = table.attrs
    null = facts["null"] if null is None else null

    ax = _axes(ax)
    ax.plot(table[x], table["estimate"], color=_BLUE, linewidth=2, label="Estimate")
    label = f"{percent(facts['level'])} interval"
    ax.fill_between(
        table[x], table["lower"], table["upper"], color=_BLUE, alpha=0.18, linewidth=0, label=label
    )
    ax.axhline(null, color=_VERMILION, linestyle="--", label=f"Null, {null:g}")
    ax.axvline(0, label="Missing at random", **_REFERENCE)
    _mark_flags(ax, table, x, "estimate")
    ax.margins(x=0)
    if facts["is_log"]:
        _log_axis(ax, "y")
    return _finish(ax, _departure_label(x, facts["outcome"]), facts["contrast"], 2)


def tipping(
    result: Contrast | pd.DataFrame,
    ax: "Axes | None" = None,
    *,
    null: float | None = None,
    **options: Any,
) -> "Axes":
    """A heat map of the estimate over two arms' departures, with the tipping curve.

    The curve is interpolated on the grid. `Contrast.tipping_curve` solves for it.

    Args:
        result: A contrast of a fit with `by`, or the frame from its `sensitivity`.
        ax: Where to draw.
        null: The value that a limit meets on the curve; no effect, by default.
        **options: For `Contrast.sensitivity`. With `shift`, the axes are in outcome units.
    """
    table, (x, y) = _grid(result, options, 2)
    facts = table.attrs
    null = facts["null"] if null is None else null
    cells = table.pivot(index=y, columns=x)
    places = cells["estimate"].columns, cells.index
    estimate, lower, upper = (
        np.ma.masked_invalid(cells[name].to_numpy(float)) for name in ("estimate", "lower", "upper")
    )

    ax = _axes(ax, (6.4, 5.4))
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
    if margins:
        label = f"{percent(facts['level'])} interval excludes {null:g}"
        ax.fill(
            [], [], facecolor="none", edgecolor=_GREY, hatch="\\" * 3, linewidth=0.5, label=label
        )
    ax.plot(0, 0, "o", color="black", markerfacecolor="white", label="Missing at random")
    _mark_flags(ax, table, x, y)
    ax.set(xlim=places[0][[0, -1]], ylim=places[1][[0, -1]])
    across, up = (_departure_label(name, facts["outcome"]) for name in (x, y))
    return _finish(ax, across, up, 2)


def _heat(ax: "Axes", places: Any, estimate: Any, null: float, facts: dict[Any, Any]) -> None:
    """Colour the estimate, with white at the null and equal steps on either side."""
    from matplotlib import colors

    if facts["is_log"]:
        factor = np.exp(np.abs(np.ma.log(estimate / null)).max())
        norm: colors.Normalize = colors.LogNorm(null / factor, null * factor)
    else:
        norm = colors.CenteredNorm(null)
    shades = colors.LinearSegmentedColormap.from_list("effect", [_BLUE, "white", _VERMILION])
    mesh = ax.pcolormesh(
        *places, estimate, cmap=shades.with_extremes(bad="0.75"), norm=norm, rasterized=True
    )
    bar = ax.figure.colorbar(mesh, ax=ax, label=_literal(facts["contrast"]))
    if facts["is_log"]:
        _plain_ticks(bar.ax.yaxis, null / factor, null * factor)


def forest(
    results: Iterable[Interval | Contrast] | Mapping[Any, Interval | Contrast],
    ax: "Axes | None" = None,
    *,
    null: float | None = None,
    log: bool = False,
) -> "Axes":
    """Several contrasts or methods, a line each. An arrow marks a limit beyond the axis.

    Args:
        results: Intervals, or contrasts for their Wald intervals. A dict's keys name the lines.
        ax: Where to draw.
        null: Where to draw a reference line.
        log: Whether the axis is logarithmic, as suits ratios.
    """
    _require(results, Iterable, "a list or dict of intervals")
    listed = results.values() if isinstance(results, Mapping) else results
    intervals = [each.wald() if isinstance(each, Contrast) else each for each in listed]
    if not intervals or not all(isinstance(each, Interval) for each in intervals):
        raise DataError("This plot needs a list or dict of intervals or contrasts.")
    is_one_contrast = len({each.label for each in intervals}) == 1
    names = list(results) if isinstance(results, Mapping) else _line_names(intervals)
    pieces = [getattr(each, "pieces", [(each.lower, each.upper)]) for each in intervals]

    ax = _axes(ax, (6.0, 1.1 + 0.4 * len(intervals)))
    marks = np.concatenate(
        [np.ravel(each) for each in pieces] + [[each.estimate for each in intervals]]
    )
    marks = marks[np.isfinite(marks) & ((marks > 0) | (not log))]
    ax.update_datalim(np.c_[marks, np.zeros_like(marks)])
    if null is not None:
        ax.axvline(null, **_REFERENCE)
        ax.update_datalim([(null, 0)])
    if log:
        _log_axis(ax, "x")
    ax.autoscale_view()
    left, right = ax.set_xlim(ax.get_xlim())
    for line, (interval, parts) in enumerate(zip(intervals, pieces, strict=True)):
        ax.hlines([line] * len(parts), *np.clip(parts, left, right).T, color=_BLUE, linewidth=2)
        ax.plot(interval.estimate, line, "s", color=_BLUE)
        for is_cut, edge, arrow in [
            (interval.lower < left, left, "<"),
            (interval.upper > right, right, ">"),
        ]:
            if is_cut:
                ax.plot(edge, line, arrow, color=_BLUE, clip_on=False)
    ax.set_yticks(range(len(names)), [_literal(name) for name in names])
    ax.set_ylim(len(names) - 0.4, -0.6)
    ax.tick_params(axis="y", length=0)
    levels = " or ".join(sorted({percent(each.level) for each in intervals}))
    quantity = intervals[0].label if is_one_contrast else "Estimate"
    ax.set_xlabel(_literal(f"{quantity}, with {levels} interval"))
    return ax


def _line_names(intervals: list[Interval]) -> list[str]:
    """Name each line by what sets it apart: its contrast, its method, or both."""
    labels, methods = [each.label for each in intervals], [each._variant for each in intervals]
    if len(set(labels)) == 1:
        return methods
    return (
        labels
        if len(set(methods)) == 1
        else list(map(", ".join, zip(labels, methods, strict=True)))
    )
