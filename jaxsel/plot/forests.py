"""Several intervals, a line each."""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, Unpack

import numpy as np

from jaxsel.api.contrast import Contrast
from jaxsel.api.contrast_table import interval_of
from jaxsel.api.imputation.contrast import ImputedContrast
from jaxsel.api.interval import Interval
from jaxsel.api.options import IntervalOptions, LimitMethod, read_null, split_options
from jaxsel.api.report import flag_text, percent
from jaxsel.errors import DataError
from jaxsel.plot.style import (
    BLUE,
    GREY,
    REFERENCE,
    literal,
    log_axis,
    new_axes,
    require,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Result: TypeAlias = Interval | Contrast | ImputedContrast


def forest(
    results: Iterable[Result] | Mapping[Any, Result],
    ax: "Axes | None" = None,
    *,
    null: float | None = None,
    log: bool = False,
    method: LimitMethod = "wald",
    **options: Unpack[IntervalOptions],
) -> "Axes":
    """Several contrasts or methods, a line each. An arrow marks a limit beyond the axis.

    An interval that carries a flag is dashed, with an open marker and a dagger after its name.

    Args:
        results: Intervals, or contrasts. A dict's keys name the lines.
        ax: Where to draw.
        null: Where to draw a reference line. By default it is at the results' own null, and if
            theirs differ, each has a short line of its own.
        log: Whether the axis is logarithmic, as suits ratios.
        method: `"wald"` or `"profile"` limits, for the contrasts among `results`.
        **options: `df`, `cov`, `cluster` and `covariates` for Wald, or `cutoff` for profiles.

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
    listed = list(results.values() if isinstance(results, Mapping) else results)
    has_contrast = any(isinstance(each, Contrast | ImputedContrast) for each in listed)
    if (options or method != "wald") and not has_contrast:
        raise DataError("The intervals are already computed, so no option can apply to them.")
    intervals = [_interval(each, method, options) for each in listed]
    if not intervals or not all(isinstance(each, Interval) for each in intervals):
        raise DataError("This plot needs a list or dict of intervals or contrasts.")
    is_one_contrast = len({each.label for each in intervals}) == 1
    names = list(results) if isinstance(results, Mapping) else _line_names(intervals)
    pieces = [getattr(each, "pieces", [(each.lower, each.upper)]) for each in intervals]

    ax = new_axes(ax, (6.0, 1.1 + 0.4 * len(intervals)))
    marks = np.concatenate(
        [np.ravel(each) for each in pieces] + [[each.estimate for each in intervals]]
    )
    marks = marks[np.isfinite(marks) & ((marks > 0) | (not log))]
    ax.update_datalim(np.c_[marks, np.zeros_like(marks)])
    given = read_null(null, log)
    _mark_nulls(ax, np.array([each.null if given is None else given for each in intervals]), log)
    if log:
        log_axis(ax, "x")
    ax.autoscale_view()
    left, right = ax.set_xlim(ax.get_xlim())
    for line, (interval, parts) in enumerate(zip(intervals, pieces, strict=True)):
        _forest_line(ax, line, interval, np.clip(parts, left, right))
    marked = zip(names, intervals, strict=True)
    ax.set_yticks(
        range(len(names)), [literal(name) + (" †" if each.flags else "") for name, each in marked]
    )
    if flags := set().union(*(each.flags for each in intervals)):
        note = f"† Flagged: {flag_text(flags).replace('_', ' ')}"
        ax.set_title(note, loc="left", fontsize="small", wrap=True)
    ax.set_ylim(len(names) - 0.4, -0.6)
    ax.tick_params(axis="y", length=0)
    levels = " or ".join(sorted({percent(each.level) for each in intervals}))
    quantity = intervals[0].label if is_one_contrast else "Estimate"
    ax.set_xlabel(literal(f"{quantity}, with {levels} interval"))
    return ax


def _interval(result: Result, method: str, options: Mapping[str, Any]) -> Interval:
    if isinstance(result, Contrast):
        return interval_of(result._state, method, options)
    if not isinstance(result, ImputedContrast):
        return result
    for_wald, cutoff = split_options(options)
    if method != "wald" or cutoff is not None or for_wald.keys() - {"cov", "df"}:
        raise DataError(
            "An imputation has only Wald limits, with cov and df. To mix methods, pass intervals."
        )
    return result.wald(**for_wald)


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


def _forest_line(ax: "Axes", line: int, interval: Interval, pieces: np.ndarray) -> None:
    left, right = ax.get_xlim()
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
        (interval.lower < left, left, "<"),
        (interval.upper > right, right, ">"),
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
