"""Trials with a time to an event, for the study of coverage in `validity`."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.special import log_ndtr

import jaxsel as js


def timed_trial(count: int, with_dropout: bool) -> pd.DataFrame:
    """About half have the event. Any leaving time has a correlation of 0.5 with the event's."""
    rng, arm = np.random.default_rng(count), np.arange(count) % 2
    x, z = rng.normal(size=(2, count))
    scores = rng.multivariate_normal([0, 0], [[1, 0.5], [0.5, 1]], count).T
    for_event, for_leaving = np.log(-log_ndtr(-scores))
    event = np.exp(3.5 + 0.4 * arm + 0.4 * x + 0.7 * for_event)
    leaving = np.exp(4 + 0.7 * z + 0.8 * for_leaving) if with_dropout else np.full(count, np.inf)
    months = np.min([event, leaving, rng.uniform(24, 48, count)], axis=0)
    endings = {"event": months == event, "lost": months == leaving}
    return pd.DataFrame({"arm": arm, "x": x, "z": z, "months": months, **endings})


def survival_effect(count: int, family: Any, of: Any, **options: Any) -> js.Contrast:
    data = timed_trial(count, "dropout" in options)
    fit = js.survival("months ~ arm + x", data, family, event="event", **options)
    return fit.compare("arm", 0, 1, of=of)
