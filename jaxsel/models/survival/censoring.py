"""The Kaplan–Meier curve, and how long each subject of a simulated study is followed.

A subject who was censored is followed for as long again. Any other would have been censored later
than was seen, at a time that is drawn from the reverse Kaplan–Meier curve beyond their own. So any
way in which follow-up goes with the covariates is largely kept.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxsel.numerics.blocks import Block, Data
from jaxsel.numerics.types import Array

# The curve is kept as this many quantiles, so a draw needs no search and every study has one shape.
_QUANTILES = 1024


class KaplanMeier(NamedTuple):
    """The curve just after each distinct time. `places` holds each unit's position among those."""

    times: np.ndarray
    survival: np.ndarray
    places: np.ndarray

    def at(self, times: np.ndarray) -> np.ndarray:
        """NaN past the last time, unless the curve has reached zero."""
        steps = np.append(1.0, self.survival)[np.searchsorted(self.times, times, "right")]
        return np.where((times > self.times[-1]) & (steps > 0), np.nan, steps)


def kaplan_meier(
    time: np.ndarray, ended: np.ndarray, weight: np.ndarray, others_first: bool = False
) -> KaplanMeier:
    """With `others_first`, a unit that has not `ended` is no longer at risk at its own time."""
    times, places = np.unique(time, return_inverse=True)
    ends, others = (np.bincount(places, weight * chosen) for chosen in (ended, ~ended))
    later = np.append(np.cumsum((ends + others)[:0:-1])[::-1], 0.0)
    staying = later if others_first else later + others
    shares = np.divide(staying, staying + ends, np.ones(len(times)), where=ends > 0)
    return KaplanMeier(times, np.cumprod(shares), places)


def with_follow_up(data: Data, censored: np.ndarray) -> Data:
    """`data`, which has no spare block, with what `draw_follow_up` reads."""
    log_time, weight = (np.ravel(each) for each in (data.columns["log_time"], data.weight))
    is_censored = censored.ravel()
    curve = kaplan_meier(log_time, is_censored, weight, others_first=True)
    places = np.searchsorted(1 - curve.survival, (np.arange(_QUANTILES) + 0.5) / _QUANTILES)
    # What the curve leaves is put at the last time seen, unless the study waited for everyone.
    last = curve.times[-1] if weight[is_censored].any() else np.inf
    columns = {
        "own_follow_up": np.where(is_censored, log_time, -np.inf),
        "censored_before": 1 - np.append(1.0, curve.survival)[curve.places],
    }
    blocked = {name: values.reshape(censored.shape) for name, values in columns.items()}
    quantiles = np.append(curve.times, last)[places]
    return jax.device_put(data.with_columns(blocked).with_shared(follow_up=quantiles))


def draw_follow_up(key: Array, block: Block) -> Array:
    """The log of the time at which each unit is censored, if nothing happens before."""
    own, before = block["own_follow_up"], block["censored_before"]
    level = jax.random.uniform(key, before.shape, minval=before)
    drawn = jnp.take(block["follow_up"], (level * _QUANTILES).astype(int), mode="clip")
    return jnp.where(own > -jnp.inf, own, drawn)


def with_stated_follow_up(data: Data, time: np.ndarray) -> Data:
    """`data` from `with_follow_up`, in which each unit is followed for its `time`."""
    own = np.resize(np.log(time), data.weight.shape)
    return jax.device_put(data.with_columns({"own_follow_up": own}))
