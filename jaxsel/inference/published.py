"""The delta method without a fit, from published estimates."""

from collections.abc import Callable
from functools import partial

import jax
import numpy as np

from jaxsel.errors import DataError
from jaxsel.inference.references.reference import NORMAL
from jaxsel.inference.spec import IntervalResult, NullTest
from jaxsel.numerics.types import Array


def published_interval(
    g: Callable[[Array], Array], point: Array, matrix: Array, is_information: bool, level: float
) -> IntervalResult:
    """`matrix` is the estimates' covariance, or their information."""
    value, gradient = map(np.asarray, jax.value_and_grad(g)(point))
    if not np.isfinite([value, *gradient]).all():
        raise DataError("g or its gradient is not finite at theta.")
    cov_gradient = np.linalg.solve(matrix, gradient) if is_information else matrix @ gradient
    estimate, se = float(value), float(np.sqrt(max(gradient @ cov_gradient, 0.0)))
    half_width = NORMAL.critical_value(level) * se
    test = partial(NullTest, NORMAL.wald_p_value(estimate / se) if se else np.nan)
    pieces = [(estimate - half_width, estimate + half_width)]
    return IntervalResult(estimate, pieces, se, null=0.0, test=test)
