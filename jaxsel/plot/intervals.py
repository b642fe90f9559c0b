"""Figures of one interval."""

from typing import TYPE_CHECKING, Unpack

import numpy as np

from jaxsel.api.contrasts.contrast import Contrast
from jaxsel.api.interval import BootstrapInterval, PosteriorInterval, ProfileInterval
from jaxsel.api.options import IntervalOptions, read_null, split_options
from jaxsel.api.report import percent
from jaxsel.errors import DataError
from jaxsel.inference.hypotheses.one_sided import two_sided_level
from jaxsel.inference.references.reference import NORMAL, Reference
from jaxsel.inference.wald import wald_statistic
from jaxsel.plot.style import (
    BLUE,
    GREY,
    REFERENCE,
    VERMILION,
    finish,
    log_axis,
    new_axes,
    require,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_CURVE_POINTS = 81
_HEIGHT_IN_CUTOFFS = 2.2
# The fewest and the most in a histogram.
_BINS = (10, 60)


def _null_line(ax: "Axes", null: float) -> None:
    ax.axvline(null, color=GREY, linewidth=0.8, label=f"Null, {null:g}")


def profile(
    contrast: Contrast,
    ax: "Axes | None" = None,
    *,
    level: float = 0.95,
    interval: ProfileInterval | None = None,
    null: float | None = None,
    **options: Unpack[IntervalOptions],
) -> "Axes":
    """The profile curve with its cutoff, the pieces of its set, and the Wald parabola.

    Args:
        contrast: What to profile.
        ax: Where to draw.
        level: The confidence level.
        interval: A profile interval to show in place of the default, such as a calibrated one.
        null: Where to draw a reference line, if it is in view; by default, the interval's null.
        **options: `cutoff` and `alternative` for the set; `df`, `cov`, `cluster` and
            `covariates` for the parabola.

    Returns:
        The axes.

    Raises:
        DataError: If `interval` comes with an option for the set.

    Examples:
        >>> js.plot.profile(js.two_binomial((4, 12), (20, 20))).get_ylabel()
        'Likelihood-ratio statistic'
    """
    require(contrast, Contrast, "a Contrast")
    for_wald, cutoff = split_options(options)
    alternative = options.get("alternative")
    if interval is None:
        interval = contrast.profile(level, cutoff=cutoff, alternative=alternative or "two-sided")
    elif cutoff is not None or alternative is not None:
        raise DataError("The interval is already computed, so cutoff and alternative cannot apply.")
    require(interval, ProfileInterval, "an interval from .profile()")
    estimand = contrast._state.labelled.estimand
    is_log, span = estimand.is_log, contrast.curve()["value"].to_numpy()
    marks = np.r_[np.ravel(interval.pieces), interval.estimate]
    marks = marks[np.isfinite(marks) & ((marks > 0) | (not is_log))]
    ends = np.r_[span[0], span[-1], marks]
    spaced = np.geomspace if is_log else np.linspace
    curve = contrast.curve(np.union1d(spaced(ends.min(), ends.max(), _CURVE_POINTS), marks))
    values = curve["value"].to_numpy()

    level = two_sided_level(interval.level, interval.alternative)
    drawn_cutoff = interval.cutoffs[interval.alternative == "less"]
    nominal = drawn_cutoff if interval.calibration is None else NORMAL.cutoff(level)

    ax = new_axes(ax)
    ax.plot(values, curve["lr"], color=BLUE, linewidth=2, label="Profile")
    if np.isfinite(estimate := interval.estimate) and (estimate > 0 or not estimand.is_ratio):
        wald = contrast.wald(level, **for_wald)
        if 0 < wald.se < np.inf:
            statistics = wald_statistic(estimand, estimate, wald.se, values)
            parabola = Reference(wald.df).as_statistic(statistics, level, nominal)
            ax.plot(values, parabola, "--", color=VERMILION, label="Wald")
    if interval.calibration is None:
        ax.axhline(drawn_cutoff, label="Cutoff", **REFERENCE)
    else:
        calibrated = interval.calibration
        ax.plot(calibrated["value"], calibrated["cutoff"], ".", color=GREY, label="Cutoff")
    for k, piece in enumerate(np.clip(interval.pieces, values[0], values[-1])):
        label = None if k else f"{percent(interval.level)} profile set"
        ax.axvspan(*piece, color=BLUE, alpha=0.12, linewidth=0, label=label)
    null = read_null(null, estimand.is_ratio)
    null = interval.null if null is None else null
    if values[0] <= null <= values[-1]:
        _null_line(ax, null)
    ax.set(
        xlim=(values[0], values[-1]),
        ylim=(0, _HEIGHT_IN_CUTOFFS * np.nanmax([*interval.cutoffs, NORMAL.cutoff(0.95)])),
    )
    if is_log:
        log_axis(ax, "x")
    return finish(ax, contrast.label, "Likelihood-ratio statistic", 3)


def bootstrap(interval: BootstrapInterval | PosteriorInterval, ax: "Axes | None" = None) -> "Axes":
    """The draws of a bootstrap, or of a posterior, with the estimate, the limits and any null.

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
    bins = int(np.clip(np.sqrt(len(shown)), *_BINS))
    ax.hist(shown, bins, color=BLUE, alpha=0.55, edgecolor="white", linewidth=0.4, label=label)
    ax.axvline(interval.estimate, color="black", label="Estimate")
    for limit, name in [
        (interval.lower, f"{percent(interval.level)} limits"),
        (interval.upper, ""),
    ]:
        ax.axvline(limit, color=VERMILION, linestyle="--", label=name)
    if not np.isnan(interval.null):
        _null_line(ax, interval.null)
    return finish(ax, interval.label, f"{interval.method.capitalize()} draws")
