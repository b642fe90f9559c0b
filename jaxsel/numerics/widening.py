"""Predictors padded with columns of zeros, so that formulas of similar length share their code."""

import weakref
from functools import cache
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxsel.numerics import devices
from jaxsel.numerics.blocks import Data
from jaxsel.numerics.derivatives import Derivatives
from jaxsel.numerics.matrices import aligned_zeros
from jaxsel.numerics.predictors import Widths
from jaxsel.numerics.types import Array

# Past the last, the work on the padding would soon cost more than compiling.
_SHARED_WIDTHS = (8, 16, 24, 32, 48, 64)
# With more, the padded copy would double the time of a fit.
_MOST_UNITS = 32_768

# The padded copy of each design in use, by the identity of the design, for as long as it lives.
_designs: dict[tuple[int, Widths], Array] = {}


class Widening(NamedTuple):
    """`places` holds the place of each of the predictors' own coefficients among `size`."""

    widths: Widths
    places: np.ndarray
    size: int

    def coefficients(self, own: Array) -> np.ndarray:
        """Any that follow the predictors' are left out."""
        padded = np.zeros((*own.shape[:-1], self.size))
        padded[..., self.places] = own[..., : len(self.places)]
        return padded

    def data(self, data: Data) -> Data:
        design: Any = data.columns["design"]
        if self.size == len(self.places):
            return data
        if (padded := _designs.get(key := (id(design), self.widths))) is None:
            used = int(data.n_blocks)
            blocks = aligned_zeros((len(design), self.size, design.shape[-1]))
            blocks[:used, self.places] = np.asarray(design)[:used]
            # A CPU's calls read it in place, far sooner than `device_put` returns.
            padded = _designs[key] = jax.device_put(blocks) if devices.on_accelerator() else blocks
            weakref.finalize(design, _designs.pop, key, None)
        return data.with_columns({"design": padded})

    def narrowed(self, found: Derivatives) -> Derivatives:
        """A batch of derivatives in the predictors' own coefficients."""
        hessian = found.hessian.take(self.places, 1).take(self.places, 2)
        return Derivatives(found.value, found.gradient.take(self.places, 1), hessian)


def _shared_width(width: int) -> int:
    return next((each for each in _SHARED_WIDTHS if each >= width), width) if width else 0


@cache
def _widening(widths: Widths, is_padded: bool) -> Widening:
    padded = tuple(map(_shared_width, widths)) if is_padded else widths
    starts = np.cumsum([0, *np.maximum(padded, 1)])
    places = [
        start + np.arange(max(width, 1)) for start, width in zip(starts, widths, strict=False)
    ]
    return Widening(padded, np.concatenate(places), int(starts[-1]))


def widening(widths: Widths, data: Data | None) -> Widening:
    """Large data is left as it is."""
    return _widening(widths, data is None or data.weight.size <= _MOST_UNITS)
