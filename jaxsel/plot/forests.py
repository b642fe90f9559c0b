"""Several intervals, a line each, beside their numbers."""

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from jaxsel.api.many.table import ContrastTable
from jaxsel.api.options import LimitMethod, read_null
from jaxsel.api.report import flag_text, percent
from jaxsel.plot.forest_rows import Estimate, Result, Row, forest_rows, interval_words
from jaxsel.plot.style import (
    BLUE,
    GREY,
    POINTS_PER_INCH,
    REFERENCE,
    literal,
    log_axis,
    new_axes,
    require,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# In points: the size of the columns' text, and the gap between columns.
_TEXT_SIZE = 9
_GAP = 12
# In inches: what the intervals and the margins take, and each row.
_PLOT_WIDTH = 3.6
_MARGIN_HEIGHT = 1.4
_ROW_HEIGHT = 0.3


def forest(
    results: ContrastTable | Iterable[Result] | Mapping[Any, Result],
    ax: "Axes | None" = None,
    *,
    null: float | None = None,
    log: bool | None = None,
    method: LimitMethod = "wald",
    **options: Any,
) -> "Axes":
    """Several contrasts or methods, a line each. An arrow marks a limit beyond the axis.

    A table from `compare_all` also shows its counts and events and, with `by`, its test of
    interaction. An interval that carries a flag is dashed, with a dagger after its name.

    Args:
        results: A table of contrasts, or a list or dict of tables, contrasts and intervals. A
            dict's keys name the lines, or head the tables.
        ax: Where to draw.
        null: Where to draw a reference line. By default it is at the results' own null, and if
            theirs differ, each has a short line of its own.
        log: Whether the axis is logarithmic. By default it is for tables of ratios.
        method: `"wald"` or `"profile"` limits, for the contrasts among `results`.
        **options: `df`, `cov`, `cluster` and `covariates` for Wald, or `cutoff` for profiles;
            `level` and `alternative`. Tables also take `simultaneous`.

    Returns:
        The axes.

    Raises:
        DataError: If there are options, and no contrast for them to apply to.

    Examples:
        >>> risks = js.two_binomial((4, 12), (20, 20))
        >>> js.plot.forest([risks.wald(), risks.profile()], null=0).get_xlabel()
        'group: 1 vs 0, with 95% interval'
    """
    require(results, Iterable, "a list or dict of intervals")
    names = list(results) if isinstance(results, Mapping) else None
    given: Any = results.values() if isinstance(results, Mapping) else results
    listed = [results] if isinstance(results, ContrastTable) else list(given)
    rows = forest_rows(listed, names, method, options)
    lines = {place: row.estimate for place, row in enumerate(rows) if row.estimate is not None}
    if log is None:
        log = all(isinstance(each, ContrastTable) and each.is_ratio for each in listed)
    levels = " or ".join(sorted({percent(each.level) for each in lines.values()}))
    interval = interval_words(levels, options)
    counts, numbers = _columns(rows, interval)
    labels = [row.name + (" †" if row.estimate and row.estimate.flags else "") for row in rows]

    text = sum(_width([*cells, name]) for name, cells in [*counts.items(), *numbers.items()])
    width = _PLOT_WIDTH + (text + _width(labels)) / POINTS_PER_INCH
    ax = new_axes(ax, (width, _MARGIN_HEIGHT + _ROW_HEIGHT * len(rows)))
    _write(ax, numbers, 1)
    ax.tick_params(axis="y", length=0, pad=_write(ax, dict(reversed(counts.items())), -1))
    ax.set_yticks(range(len(rows)), list(map(literal, labels)), size=_TEXT_SIZE)
    for label, row in zip(ax.get_yticklabels(), rows, strict=True):
        label.set_fontweight("bold" if row.estimate is None else "normal")
    ax.spines["left"].set_visible(False)

    marks = np.concatenate([np.append(each.pieces, each.estimate) for each in lines.values()])
    marks = marks[np.isfinite(marks) & ((marks > 0) | (not log))]
    ax.update_datalim(np.c_[marks, np.zeros_like(marks)])
    stated = read_null(null, log)
    nulls = [row.estimate.null if row.estimate else np.nan for row in rows]
    _mark_nulls(ax, np.array(nulls if stated is None else [stated]), log)
    if log:
        log_axis(ax, "x")
    ax.autoscale_view()
    ax.set_xlim(ax.get_xlim())
    for place, each in lines.items():
        _forest_line(ax, place, each)
    if flags := set().union(*(each.flags for each in lines.values())):
        note = f"† Flagged: {flag_text(flags).replace('_', ' ')}"
        ax.set_title(note, loc="left", fontsize="small", wrap=True)
    ax.set_ylim(len(rows) - 0.4, -0.6)
    quantity, *others = {each.quantity for each in lines.values()}
    ax.set_xlabel(literal(f"{'Estimate' if others else quantity}, with {interval}"))
    return ax


def _decimals(estimate: Estimate) -> int:
    """Those that give the interval's width two significant figures."""
    ends = np.append(estimate.pieces, estimate.estimate)
    ends = ends[np.isfinite(ends)]
    width = (np.ptp(ends) or np.abs(ends).max() or 1.0) if len(ends) else 1.0
    return max(1 - int(np.floor(np.log10(width))), 0)


def _in_figures(estimate: Estimate, least_decimals: int) -> str:
    decimals = max(least_decimals, _decimals(estimate))

    def written(value: float) -> str:
        return f"{value:z,.{decimals}f}".replace("-", "−").replace("inf", "∞").replace("nan", "–")

    pieces = ", ".join(f"{written(low)} to {written(high)}" for low, high in estimate.pieces)
    return f"{written(estimate.estimate)} ({pieces})"


def _columns(
    rows: Sequence[Row], interval: str
) -> tuple[dict[str, list[str]], dict[str, list[str]]]:
    """Those to the left of the plot and those to its right, by heading."""
    estimates = [row.estimate for row in rows]
    headings = dict.fromkeys(name for each in estimates if each for name in each.counts)
    counts = {n: [each.counts.get(n, "") if each else "" for each in estimates] for n in headings}
    decimals = int(np.ceil(np.median([_decimals(each) for each in estimates if each])))
    figures = [_in_figures(each, decimals) if each else "" for each in estimates]
    numbers = {f"Estimate\n({interval})": figures}
    if any(row.interaction for row in rows):
        numbers["Interaction\np-value"] = [row.interaction for row in rows]
    return counts, numbers


def _width(texts: Iterable[str]) -> float:
    """In points, with the gap."""
    from matplotlib.font_manager import FontProperties
    from matplotlib.textpath import text_to_path

    font = FontProperties(size=_TEXT_SIZE, weight="bold")
    lines = [line for text in texts for line in text.splitlines()]
    measure = text_to_path.get_text_width_height_descent
    return _GAP + max((measure(line, font, ismath=False)[0] for line in lines), default=0)


def _write(ax: "Axes", columns: Mapping[str, list[str]], way: int) -> float:
    """Outward from the plot's right side (1) or its left (-1). Returns the points taken."""
    edge, taken = max(way, 0), _GAP / 2
    for heading, cells in columns.items():
        width = _width([heading, *cells])
        look: dict[str, Any] = {
            "xytext": (way * (taken + width / 2), 0),
            "textcoords": "offset points",
            "horizontalalignment": "center",
            "fontsize": _TEXT_SIZE,
        }
        ax.annotate(
            literal(heading), (edge, 1), xycoords=ax.transAxes, va="bottom", weight="bold", **look
        )
        for place, cell in enumerate(cells):
            ax.annotate(cell, (edge, place), xycoords=ax.get_yaxis_transform(), va="center", **look)
        taken += width
    return taken


def _mark_nulls(ax: "Axes", nulls: np.ndarray, log: bool) -> None:
    """One line across the plot if the results that have a null agree on it; or else one each."""
    lines = np.flatnonzero(nulls > 0 if log else ~np.isnan(nulls))
    shown = nulls[lines]
    ax.update_datalim(np.c_[shown, np.zeros_like(shown)])
    if len(set(shown)) == 1:
        ax.axvline(shown[0], **REFERENCE)
        return
    for line, null in zip(lines, shown, strict=True):
        ax.plot([null, null], [line - 0.5, line + 0.5], **REFERENCE)


def _forest_line(ax: "Axes", line: int, interval: Estimate) -> None:
    left, right = ax.get_xlim()
    ends = np.array(interval.pieces, float).reshape(-1, 2)
    pieces = np.clip(ends, left, right)
    style: Literal["dashed", "solid"] = "dashed" if interval.flags else "solid"
    face = "white" if interval.flags else BLUE
    drawn = pieces[~np.isnan(pieces).any(axis=1)]
    ax.hlines(
        [line] * len(drawn), drawn[:, 0], drawn[:, 1], color=BLUE, linewidth=2, linestyles=style
    )
    is_shown = left <= interval.estimate <= right
    if is_shown:
        ax.plot(interval.estimate, line, "s", color=BLUE, markerfacecolor=face)
    for is_cut, edge, arrow in [
        ((ends < left).any(), left, "<"),
        ((ends > right).any(), right, ">"),
    ]:
        if is_cut:
            ax.plot(edge, line, arrow, color=BLUE, markerfacecolor=face, clip_on=False)
    absent = [] if len(drawn) else ["no interval"]
    if not is_shown:
        is_nan = np.isnan(interval.estimate)
        absent.insert(0, "no estimate" if is_nan else f"estimate {interval.estimate:g}")
    if absent:
        ax.annotate(
            ", ".join(absent),
            (0.5, line),
            (0, 4),
            xycoords=ax.get_yaxis_transform(),
            textcoords="offset points",
            horizontalalignment="center",
            color=GREY,
            fontsize="small",
        )
