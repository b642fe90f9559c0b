"""Increasing maps from a quantity's natural scale to one that is easier to work on."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

# A ratio beyond the exponential of this, or below its reciprocal, counts as infinite or zero.
LOG_CEILING = 60.0


class Scale(NamedTuple):
    """`derivative` is that of `inverse`, at a value on the working scale."""

    forward: Callable[[Any], Any]
    inverse: Callable[[Any], Any]
    derivative: Callable[[Any], Any]


def _log(natural: Any) -> Any:
    return np.log(np.clip(natural, np.exp(-LOG_CEILING), np.exp(LOG_CEILING)))


def _exp(working: Any) -> Any:
    with np.errstate(over="ignore"):
        return np.exp(working)


def _tanh_derivative(working: Any) -> Any:
    return np.cosh(working) ** -2


def _root(working: Any) -> Any:
    return np.sqrt(np.maximum(working, 0.0))


def _root_derivative(working: Any) -> Any:
    with np.errstate(divide="ignore"):
        return 0.5 / _root(working)


def _divided(unit: float, natural: Any) -> Any:
    return natural / unit


def _constant(value: float, working: Any) -> Any:
    return np.full(np.shape(working), value)


def in_units(unit: float) -> Scale:
    return Scale(partial(_divided, unit), partial(np.multiply, unit), partial(_constant, unit))


IDENTITY = Scale(np.positive, np.positive, np.ones_like)
LOG = Scale(_log, _exp, _exp)
SQUARE = Scale(np.square, _root, _root_derivative)
FISHER_Z = Scale(np.arctanh, np.tanh, _tanh_derivative)
