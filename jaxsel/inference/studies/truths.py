"""The points that studies simulate from: stated parameters, and those with no effect."""

from collections.abc import Mapping

import numpy as np
import scipy

from jaxsel.errors import DataError
from jaxsel.inference.estimands.estimand import Estimand
from jaxsel.models.model import Model
from jaxsel.numerics.types import TINY, Array

# A stated parameter or contrast is met if it is missed by less than this many unit steps.
_MET = 1e-6
_MACHINE_PRECISION = 1e-15
# The search for a null goes by at most one unit step at a time.
_NULL_STEPS = 200


def values_at(model: Model, point: Array) -> np.ndarray:
    return model.parameters.at(model.space.coefficients(point)).values


def contrast_at(model: Model, estimand: Estimand, point: Array) -> float:
    return float(estimand.scale.inverse(estimand.derivatives(model.space, point[None]).value[0]))


def point_with(model: Model, start: Array, values: Mapping[int, float]) -> np.ndarray:
    """The point whose parameters are those at `start`, but for `values`, given by position."""
    parameters, space = model.parameters, model.space
    wanted, jacobian = parameters.at(space.coefficients(start))
    wanted[list(values)] = list(values.values())
    own = ~parameters.with_role("derived")
    scales = np.linalg.norm(jacobian @ space.basis, axis=1) + TINY

    def residuals(point: Array) -> np.ndarray:
        return (values_at(model, point) - wanted) / scales

    def slopes(point: Array) -> np.ndarray:
        return parameters.at(space.coefficients(point)).jacobian @ space.basis / scales[:, None]

    with np.errstate(all="ignore"):
        point = scipy.optimize.least_squares(
            lambda point: residuals(point)[own],
            start,
            lambda point: slopes(point)[own],
            xtol=_MACHINE_PRECISION,
            gtol=_MACHINE_PRECISION,
        ).x
        missed = [parameters.names[k] for k in values if not abs(residuals(point)[k]) < _MET]
    if missed:
        raise DataError(
            f"params cannot set {', '.join(missed)}: the value is out of range, fixed or derived."
        )
    return point


def analysis_start(model: Model, truth: Array) -> np.ndarray:
    """Where a fit starts: at the truth, but with what the analysis holds fixed at its own value."""
    return np.where(model.space.free, truth, model.space.starts[0])


def _steps_from(
    model: Model, estimand: Estimand, point: Array, null: float, held: np.ndarray
) -> tuple[float, np.ndarray]:
    """How many unit steps away the null is, and in which direction. `held` parameters stay."""
    jacobian = model.parameters.at(model.space.coefficients(point)).jacobian @ model.space.basis
    rows = jacobian[held] / (np.linalg.norm(jacobian[held], axis=1, keepdims=True) + TINY)
    (value,), (gradient,), _ = estimand.derivatives(model.space, point[None])
    moving = gradient - rows.T @ np.linalg.lstsq(rows.T, gradient)[0] if len(rows) else gradient
    if not (length := np.linalg.norm(moving)) > _MET * np.linalg.norm(gradient):
        return np.nan, moving
    return float(estimand.scale.forward(null) - value) / length, moving / length


def meets_null(model: Model, estimand: Estimand, point: Array, null: float) -> bool:
    nothing = np.zeros(len(model.parameters.names), bool)
    return abs(_steps_from(model, estimand, point, null, nothing)[0]) < _MET


def nearest_null(model: Model, estimand: Estimand, start: Array, null: float) -> np.ndarray:
    """A point close to `start` at which the contrast is `null`.

    Only regression coefficients move, if they can do it. A departure from missing at random stays.
    """
    known = model.parameters
    stays, own = known.fixed | known.with_role("sensitivity"), ~known.with_role("derived")
    for held in (stays | ~known.with_role("coefficient"), stays):
        point = start
        for _ in range(_NULL_STEPS):
            distance, direction = _steps_from(model, estimand, point, null, held & own)
            if not np.isfinite(distance):
                break
            point = point + np.clip(distance, -1, 1) * direction
            if abs(distance) < _MET:
                return point
    raise DataError(
        f"No parameters were found at which the contrast is {null:g}, for the type I error. "
        "State them as null_params."
    )
