"""Poles of a contrast, such as where a ratio's denominator is zero."""

import numpy as np

from jaxsel.numerics.derivatives import Derivatives
from jaxsel.numerics.linalg import absolute, dot, quadratic_form
from jaxsel.numerics.types import Array, ArrayLike

# A departure from the contrast's quadratic model is noise below this share of its usual range.
_NOTICEABLE_CHANGE = 0.1
# Along the way to its pole, 1/x has a relative curvature of 2, and 1/x² of 1.5. An exponential
# has 1.
_POLE_CURVATURE = 2
_CURVATURE_TOLERANCE = 0.6
# Further away than this, other terms of the contrast hide the pole's shape.
_NEAR_POLE = 0.02


def crosses_pole(contrast: Derivatives, reached: Array, step: Array, width: ArrayLike) -> Array:
    """Whether `step` took the contrast to a value far on the wrong side of its quadratic model."""
    first = dot(contrast.gradient, step)
    second = 0.5 * quadratic_form(contrast.hessian, step)
    error = reached - contrast.value - first - second
    is_large = absolute(error) > absolute(first) + absolute(second) + _NOTICEABLE_CHANGE * width
    return (error * first < 0) & is_large


def step_to_pole(contrast: Derivatives) -> np.ndarray:
    """For each of a batch of points, the step to a pole that is very near; NaN if none is."""
    value, gradient, hessian = contrast
    with np.errstate(all="ignore"):
        step = (value / dot(gradient, gradient))[:, None] * gradient
        curvature = quadratic_form(hessian, step) / value
    is_pole = np.abs(curvature - _POLE_CURVATURE) < _CURVATURE_TOLERANCE
    is_near = np.abs(step).max(1) < _NEAR_POLE
    return np.where((is_pole & is_near)[:, None], step, np.nan)


def is_on_pole(contrast: Derivatives) -> np.ndarray:
    """For each of a batch of points, whether a pole is so near that it sets the contrast's size."""
    return np.asarray(~np.isfinite(contrast.value) | np.isfinite(step_to_pole(contrast)).all(1))
