"""Figures of one or several intervals."""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, Literal, Unpack

import numpy as np

from jaxsel.api.contrast import Contrast
from jaxsel.api.contrast_table import interval_of
from jaxsel.api.interval import BootstrapInterval, Interval, PosteriorInterval, ProfileInterval
from jaxsel.api.options import IntervalOptions, LimitMethod, split_options
from jaxsel.api.report import flag_text, percent
from jaxsel.errors import DataError
from jaxsel.inference.reference import NORMAL, Reference
from jaxsel.inference.wald import wald_statistic
from jaxsel.plot.style import (
    BLUE,
    GREY,
    REFERENCE,
    VERMILION,
    finish,
    literal,
    log_axis,
    new_axes,
    require,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def profile(
    contrast: Contrast,
    ax: "Axes | None" = None,
    *,
    level: float = 0.95,
    interval: ProfileInterval | None = None,
    **options: Unpack[IntervalOptions],
) -> "Axes":
    """The profile curve with its cutoff, the pieces of its set, and the Wald parabola.

    Args:
        contrast: What to profile.
        ax: Where to draw.
        level: The confidence level.
        interval: A profile interval to show in place of the default, such as a calibrated one.
        **options: `cutoff` for the set; `df`, `cov`, `cluster` and `covariates` for the parabola.

    Returns:
        The axes.

    Raises:
        DataError: If both `interval` and `cutoff` are given.

    Examples:
        >>> js.plot.profile(js.two_binomial((4, 12), (20, 20))).get_ylabel()
        'Likelihood-ratio statistic'
    """
    require(contrast, Contrast, "a Contrast")
    for_wald, cutoff = split_options(options)
    if interval is not None and cutoff is not None:
        raise DataError("The interval is already computed, so cutoff cannot apply.")
    interval = contrast.profile(level, cutoff=cutoff) if interval is None else interval
    require(interval, ProfileInterval, "an interval from .profile()")
    estimand = contrast._state.labelled.estimand
    is_log, span = estimand.is_log, contrast.curve()["value"].to_numpy()
    marks = np.r_[np.ravel(interval.pieces), interval.estimate]
    marks = marks[np.isfinite(marks) & ((marks > 0) | (not is_log))]
    ends = np.r_[span[0], span[-1], marks]
    spaced = np.geomspace if is_log else np.linspace
    curve = contrast.curve(np.union1d(spaced(ends.min(), ends.max(), 81), marks))
    values = curve["value"].to_numpy()

    nominal = interval.cutoffs[0] if interval.calibration is None else NORMAL.cutoff(interval.level)

    ax = new_axes(ax)
    ax.plot(values, curve["lr"], color=BLUE, linewidth=2, label="Profile")
    if np.isfinite(estimate := interval.estimate) and (estimate > 0 or not estimand.is_ratio):
        wald = contrast.wald(interval.level, **for_wald)
        if 0 < wald.se < np.inf:
            statistics = wald_statistic(estimand, estimate, wald.se, values)
            parabola = Reference(wald.df).as_statistic(statistics, interval.level, nominal)
            ax.plot(values, parabola, "--", color=VERMILION, label="Wald")
    if interval.calibration is None:
        ax.axhline(interval.cutoffs[0], label="Cutoff", **REFERENCE)
    else:
        calibrated = interval.calibration
        ax.plot(calibrated["value"], calibrated["cutoff"], ".", color=GREY, label="Cutoff")
    for k, piece in enumerate(np.clip(interval.pieces, values[0], values[-1])):
        label = None if k else f"{percent(interval.level)} profile set"
        ax.axvspan(*piece, color=BLUE, alpha=0.12, linewidth=0, label=label)
    ax.set(
        xlim=(values[0], values[-1]),
        ylim=(0, 2.2 * np.nanmax([*interval.cutoffs, NORMAL.cutoff(0.95)])),
    )
    if is_log:
        log_axis(ax, "x")
    return finish(ax, contrast.label, "Likelihood-ratio statistic", 4)


def bootstrap(interval: BootstrapInterval | PosteriorInterval, ax: "Axes | None" = None) -> "Axes":
    """The draws of a bootstrap, or of a posterior, with the estimate and the limits.

    Draws that failed, are infinite or lie far out in a tail are counted in the legend.

    Args:
        interval: From `bootstrap` or `posterior`.
        ax: Where to draw.

    Returns:
        The axes.

    Raises:
        DataError: If no draw is finite.

    Examples:
        >>> draws = js.two_binomial((4, 12), (20, 20)).bootstrap(500, seed=1)
        >>> js.plot.bootstrap(draws).get_ylabel()
        'Bootstrap draws'
    """
    require(interval, BootstrapInterval | PosteriorInterval, "a bootstrap or posterior interval")
    draws = interval.draws[np.isfinite(interval.draws)]
    if not len(draws):
        raise DataError("There is no finite draw to plot.")
    low, high = np.quantile(draws, [0.025, 0.975])
    shown = draws[(draws >= 2 * low - high) & (draws <= 2 * high - low)]
    hidden = len(interval.draws) - len(shown)
    label = f"{len(interval.draws):,} draws" + (f" ({hidden:,} not shown)" if hidden else "")

    ax = new_axes(ax)
    bins = int(np.clip(np.sqrt(len(shown)), 10, 60))
    ax.hist(shown, bins, color=BLUE, alpha=0.55, edgecolor="white", linewidth=0.4, label=label)
    ax.axvline(interval.estimate, color="black", label="Estimate")
    for limit, name in [
        (interval.lower, f"{percent(interval.level)} limits"),
        (interval.upper, ""),
    ]:
        ax.axvline(limit, color=VERMILION, linestyle="--", label=name)
    return finish(ax, interval.label, f"{interval.method.capitalize()} draws")


def forest(
    results: Iterable[Interval | Contrast] | Mapping[Any, Interval | Contrast],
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
        null: Where to draw a reference line.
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
    if (options or method != "wald") and not any(isinstance(each, Contrast) for each in listed):
        raise DataError("The intervals are already computed, so no option can apply to them.")
    intervals = [
        interval_of(each._state, method, options) if isinstance(each, Contrast) else each
        for each in listed
    ]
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
    if null is not None:
        ax.axvline(null, **REFERENCE)
        ax.update_datalim([(null, 0)])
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
