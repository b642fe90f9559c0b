"""Parts of a data set. Each keeps the shapes of the whole, so nothing is compiled for it."""

from dataclasses import replace

import jax
import numpy as np

from jaxsel.models.model import Model
from jaxsel.numerics.blocks import Data
from jaxsel.numerics.types import TINY

# Modes are screened on this many units, or this many for each parameter if that is more.
SCREEN_UNITS = 1024
_UNITS_PER_PARAMETER = 20
# A random subset has this many units more than there are parameters. The smaller it is, the more
# likely it is to hold no outlier.
_SPARE_UNITS = 2
# All other units together keep this weight, so that a subset's maximum is finite.
_OTHERS_WEIGHT = 0.1


def subsample(model: Model, size: int | None = None) -> Model:
    """The model on `size` or more random units, or itself if that would save nothing."""
    data = model.data
    width = data.weight.shape[-1]
    blocks = -(-(size or max(SCREEN_UNITS, _UNITS_PER_PARAMETER * model.space.size)) // width)
    units = np.flatnonzero(np.asarray(data.weight))
    if len(units) <= blocks * width or not data.columns:
        return model
    # Sorted, because a model may have ordered its units by their cost.
    chosen = np.sort(np.random.default_rng(0).choice(units, blocks * width, replace=False))
    return replace(model, data=data.of_units(chosen))


def _central_half(data: Data, units: np.ndarray) -> np.ndarray:
    """The units nearest to the middle of all that is known of them: those of least leverage."""
    by_unit = [data.unblocked(column) for column in data.columns.values()] or [
        np.asarray(leaf).T
        for leaf in jax.tree.leaves(data.shared)
        if np.shape(leaf)[:1] == (data.weight.size,)
    ]
    distances = np.zeros(len(units))
    for column in by_unit:
        values = np.nan_to_num(column[..., units].reshape(-1, len(units)).astype(float))
        with np.errstate(all="ignore"):
            gaps = values - np.median(values, axis=1, keepdims=True)
            distances += (gaps**2 / (np.mean(gaps**2, axis=1, keepdims=True) + TINY)).sum(0)
    return units[np.argsort(distances, kind="stable")[: len(units) // 2]]


def _weighted_toward(data: Data, members: np.ndarray) -> Data:
    weight = np.asarray(data.weight)
    units, new = np.flatnonzero(weight), np.zeros(weight.shape)
    new.flat[units] = _OTHERS_WEIGHT / len(units)
    new.flat[members] += 1
    return data._replace(weight=jax.device_put(new * weight / weight.flat[units].mean()))


def subsets(model: Model, count: int) -> list[Data]:
    """The data weighted toward their central half, and toward each of `count` random subsets."""
    data, size = model.data, int(model.space.free.sum()) + _SPARE_UNITS
    units = np.flatnonzero(np.asarray(data.weight))
    if len(units) <= size:
        return []
    # The other units count for so little that a few of them serve as well as all.
    few, rng = subsample(model, count * size).data if count else data, np.random.default_rng(0)
    pool = np.flatnonzero(np.asarray(few.weight))
    drawn = [_weighted_toward(few, rng.choice(pool, size, replace=False)) for _ in range(count)]
    return [_weighted_toward(data, _central_half(data, units)), *drawn]
