"""The look that all figures share."""

from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from jaxsel.errors import DataError

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Okabe and Ito's colours, which colour-blind readers can tell apart. Line styles differ too.
BLUE, VERMILION, GREEN, PURPLE, GREY = "#0072B2", "#D55E00", "#009E73", "#CC79A7", "#555555"
YELLOW = "#F0E442"
MARKERS = "os^Dv"
SERIES = [(BLUE, "-"), (VERMILION, "--"), (GREEN, "-."), (PURPLE, ":")]
REFERENCE: dict[str, Any] = {"color": GREY, "linewidth": 1.2, "linestyle": ":"}
POINTS_PER_INCH = 72
# A logarithmic axis whose ends differ by these factors has ticks at 1, 2 and 5; or only at 1.
_WIDE = 8
_VERY_WIDE = 3000


def new_axes(ax: "Axes | None", size: tuple[float, float] = (6.0, 4.2)) -> "Axes":
    if ax is not None:
        return ax
    try:
        from matplotlib import pyplot
    except ImportError as error:
        raise ImportError('Plots need matplotlib: pip install "jaxsel[plot]"') from error
    ax = pyplot.subplots(figsize=size, layout="constrained")[1]
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def literal(label: Any) -> str:
    """Keep matplotlib from reading a user's label as a formula."""
    return str(label).replace("$", r"\$")


def finish(ax: "Axes", x: str, y: str, columns: int = 3) -> "Axes":
    ax.set(xlabel=literal(x), ylabel=literal(y))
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


def plain_ticks(axis: Any, low: float, high: float) -> None:
    """Write the ticks of a logarithmic axis as 0.5, 1, 2 and not as powers of ten."""
    from matplotlib import ticker

    steps = [1.0] if high > _VERY_WIDE * low else [1.0, 2.0, 5.0]
    is_wide = high > _WIDE * low
    # These steps put a tick at 1, which is no effect.
    even = ticker.MaxNLocator(6, steps=[1, 2, 5, 10])
    axis.set_major_locator(ticker.LogLocator(subs=steps) if is_wide else even)
    axis.set_major_formatter("{x:g}")
    axis.set_minor_locator(ticker.NullLocator())


def log_axis(ax: "Axes", name: Literal["x", "y"]) -> None:
    ax.set(**{f"{name}scale": "log"})
    axis = ax.xaxis if name == "x" else ax.yaxis
    plain_ticks(axis, *axis.get_view_interval())


def within_range(ax: "Axes", limits: np.ndarray, log: bool) -> np.ndarray:
    """Set the vertical range to hold each row of `limits`, and cut them to it.

    A row that never changes is the open end of one-sided intervals, and runs to the edge.
    """
    is_varying = (limits != limits[:, :1]).any(1)
    varying = limits[is_varying] if is_varying.any() else limits
    shown = varying[np.isfinite(varying) & ((varying > 0) | (not log))]
    ax.update_datalim(np.c_[np.zeros_like(shown), shown], updatex=False)
    if log:
        log_axis(ax, "y")
    ax.autoscale_view()
    return np.clip(limits, *ax.set_ylim(ax.get_ylim()))


def require(value: Any, kind: Any, wanted: str) -> None:
    if not isinstance(value, kind):
        raise DataError(f"This plot needs {wanted}, not {type(value).__name__}.")
