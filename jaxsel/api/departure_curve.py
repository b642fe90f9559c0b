"""The log-likelihood along the departure from missing at random."""

from typing import Any

import numpy as np
import pandas as pd

from jaxsel.api.arguments import numbers
from jaxsel.api.fitted import Fitted, Target
from jaxsel.api.profile import statistic
from jaxsel.api.sensitivity import check_correlations, departure_of
from jaxsel.inference import estimand, peaks
from jaxsel.inference.sensitivity import Departures
from jaxsel.models.model import Departure
from jaxsel.numerics.jets import Array


def _spanning_values(fitted: Fitted, departure: Departure) -> Array:
    """Values out to strong selection, through and beyond every finite maximum."""
    table, points = fitted.maxima()
    tops = points[~table["boundary"].to_numpy()][:, departure.coordinates].ravel()
    reach = max(6.0 if table["boundary"].any() else 2.5, 1.4 * np.abs(tops).max(initial=0.0))
    # Profiling one slope over the others is a global search at each value, so take fewer.
    count = 25 if fitted.model.scanned and len(departure.names) > 1 else 81
    return departure.from_point(np.union1d(np.linspace(-reach, reach, count), tops))


def departure_curve(fitted: Fitted, values: Any) -> pd.DataFrame:
    model, departure = fitted.model, departure_of(fitted)
    fitted.study.refuse_if_sampled("A likelihood curve")
    if values is None:
        values = _spanning_values(fitted, departure)
    values = numbers(values, "values").ravel()
    check_correlations(departure, values)
    curves = []
    for name, moving in zip(departure.names, np.eye(len(departure.names), dtype=bool), strict=True):
        slope = estimand.parameter(model, list(model.parameters.names).index(name))
        if model.scanned and len(moving) > 1:
            drop = statistic(fitted, Target(slope, name, ""), values) / 2
            loglik = fitted.estimate.loglik - drop
        else:
            held = fitted.estimate.point[departure.coordinates]
            grid = np.where(moving, departure.to_point(values)[:, None], held)
            states = Departures.of(model, slope).refit(grid)
            loglik = np.where(peaks.succeeded(states), states.here.loglik.value, np.nan)
        curves.append(
            pd.DataFrame({"parameter": name, "value": values, "loglik": loglik + model.constant})
        )
    return pd.concat(curves, ignore_index=True)
