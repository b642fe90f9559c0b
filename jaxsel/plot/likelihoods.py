"""The likelihood along the departure from missing at random."""

from itertools import cycle
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxsel.api.fits.fit import Fit
from jaxsel.inference.sensitivity.refits import require_sensitivity
from jaxsel.plot.departures import departure_label, in_greek
from jaxsel.plot.style import REFERENCE, SERIES, finish, literal, new_axes, require

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# The axis ends this far below the lowest maximum and the origin. The steep tails beyond would
# flatten the part that matters.
_BELOW_MAXIMA = 8
_BELOW_ORIGIN = 2


def likelihood(fit: Fit, ax: "Axes | None" = None, *, values: Any = None) -> "Axes":
    """The likelihood along δ or ρ, with the fit and its rival maxima. With `by`, a curve a slope.

    Args:
        fit: Of a model with a δ, ρ or τ, such as `selection` or `heckman`.
        ax: Where to draw.
        values: As in `Fit.departure_curve`.

    Returns:
        The axes.

    Raises:
        DataError: If the model has no δ or ρ.

    Examples:
        >>> fit = js.selection("bdi ~ treatment", "~ 1", trial, delta=0)
        >>> js.plot.likelihood(fit).get_ylabel()
        'Log-likelihood'
    """
    require(fit, Fit, "a Fit")
    curves, maxima = fit.departure_curve(values), fit.maxima()
    names, ends = list(curves["parameter"].unique()), curves["value"].agg(["min", "max"])

    ax = new_axes(ax)
    for name, (colour, style) in zip(names, cycle(SERIES)):
        curve = curves[curves["parameter"] == name].sort_values("value")
        label = literal(in_greek(name)) if len(names) > 1 else None
        ax.plot(curve["value"], curve["loglik"], style, color=colour, linewidth=2, label=label)
    parameter = require_sensitivity(fit._state.model)
    ax.axvline(0, label=parameter.origin.capitalize(), **REFERENCE)
    is_fit, is_far = maxima.index == 0, maxima["boundary"].to_numpy()
    for chosen, marker, face, label in [
        (is_fit & ~is_far, "o", None, "Fit"),
        (is_fit & is_far, "D", None, "Fit, on a boundary"),
        (~is_fit & ~is_far, "o", "white", "Rival maximum"),
        (~is_fit & is_far, "D", "white", "Rival, on a boundary"),
    ]:
        if chosen.any():
            ax.plot([], [], marker, color="black", markerfacecolor=face, label=label)
            for name, (colour, _) in zip(names, cycle(SERIES)):
                places = maxima[name].mask(is_far, maxima[name].clip(*ends))[chosen]
                ax.plot(
                    places,
                    maxima["loglik"][chosen],
                    marker,
                    color=colour,
                    markerfacecolor=face or colour,
                )
    at_random = curves["loglik"].iloc[curves["value"].abs().argmin()]
    floor = np.fmin(maxima["loglik"].min() - _BELOW_MAXIMA, at_random - _BELOW_ORIGIN)
    if curves["loglik"].min() < floor:
        top = np.nanmax([curves["loglik"].max(), fit.loglik])
        ax.set_ylim(floor, top + 0.05 * (top - floor))
    ax.ticklabel_format(axis="y", useOffset=False)
    return finish(ax, departure_label(parameter.label, parameter.meaning), "Log-likelihood")
