"""The Wald interval from published estimates."""

from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np
import pandas as pd

from jaxsel.api.arguments import confidence, numbers
from jaxsel.api.contrasts.formatting import as_interval
from jaxsel.api.interval import WaldInterval
from jaxsel.errors import DataError
from jaxsel.inference.published import published_interval
from jaxsel.inference.spec import IntervalSpec
from jaxsel.models.parameters import Named
from jaxsel.numerics.batching import require_float64
from jaxsel.numerics.types import Array

# As correlations: the asymmetry that printing to six digits leaves, and the least eigenvalue. A
# covariance may be singular, but an information matrix has to be inverted.
_ASYMMETRY = 1e-6
_LEAST_EIGENVALUE = {"cov": -1e-10, "information": 1e-13}


def _read_matrix(matrix: Any, argument: str, names: list[Any] | None, size: int) -> Array:
    if isinstance(matrix, pd.DataFrame) and names is not None:
        if set(matrix.index) != set(names) or set(matrix.columns) != set(names):
            raise DataError(f"{argument} must be labelled with the names of theta: {names}.")
        matrix = matrix.loc[names, names]
    values = np.atleast_2d(numbers(matrix, argument))
    if values.shape != (size, size):
        raise DataError(f"{argument} must be {size} by {size}, like theta, not {values.shape}.")
    scales = np.sqrt(np.abs(np.diag(values)))
    scaled = values / np.where(np.outer(scales, scales) > 0, np.outer(scales, scales), 1.0)
    if not np.allclose(scaled, scaled.T, rtol=0, atol=_ASYMMETRY):
        raise DataError(f"{argument} must be symmetric.")
    if np.linalg.eigvalsh(scaled)[0] < _LEAST_EIGENVALUE[argument]:
        raise DataError(
            f"{argument} must be positive definite. Check its entries, and their rounding."
        )
    return values


def wald(
    g: Callable[[Any], Any],
    theta: Any,
    *,
    cov: Any = None,
    information: Any = None,
    level: float = 0.95,
) -> WaldInterval:
    """The delta-method interval for `g(theta)`, from published estimates.

    Args:
        g: A JAX function that returns one number.
        theta: The estimates. A dict or a Series reaches `g` as a mapping by name.
        cov: Their covariance matrix.
        information: Or their information matrix, which is inverted whole.
        level: The confidence level.

    Returns:
        The large-sample interval.

    Raises:
        DataError: Unless exactly one matrix is given, of the right size and positive definite.

    Examples:
        >>> interval = js.wald(lambda b: b[0] / b[1], [2.0, 4.0], cov=[[0.04, 0], [0, 0.09]])
        >>> round(interval.estimate, 3), round(interval.se, 4)
        (0.5, 0.0625)
    """
    require_float64()
    if (cov is None) == (information is None):
        raise DataError("Give exactly one of cov and information.")
    spec = IntervalSpec("wald", confidence(level))
    names = list(theta.keys()) if isinstance(theta, Mapping | pd.Series) else None
    point = np.atleast_1d(
        numbers(theta if names is None else [theta[name] for name in names], "theta")
    )
    if point.ndim > 1:
        raise DataError(f"theta must be a vector, not of shape {point.shape}.")

    def value(vector: Array) -> Array:
        result = g(vector if names is None else Named(zip(names, vector, strict=True)))
        if np.size(result) != 1:
            raise DataError(f"g must return one number, not shape {np.shape(result)}.")
        return jax.numpy.asarray(result, float).reshape(())

    argument, given = ("information", information) if cov is None else ("cov", cov)
    matrix = _read_matrix(given, argument, names, len(point))
    result = published_interval(value, point, matrix, cov is None, spec.level)
    return as_interval(WaldInterval, result, spec, "g(theta)", None)
