"""Learn the unit of a user's departure from missing at random, if it has no bounds.

Its own information cannot give one, since that is often zero at missing at random. Instead the
other parameters follow it along their tangent, and a unit is the step over which their information
changes by a set share. That depends neither on the sample's size nor on the outcome's origin or
units.
"""

from dataclasses import replace

import numpy as np

from jaxsel.inference.mle.scan import tangents
from jaxsel.inference.objective import Objective
from jaxsel.models.model import Model
from jaxsel.models.parameters import REAL
from jaxsel.numerics.types import TINY, Array

# In a normal selection model, this takes about one log-odds for each standard deviation.
_UNIT_CHANGE = 0.5
# The search ends when its step is within this factor of the last, and never moves by more than the
# next. Where nothing has changed over these many times its first step, nothing ever will.
_SETTLED = 1.1
_MOST_GROWTH = 10.0
_LEVEL_REACH = 1e10
_MOST_STEPS = 30
# A copula's formula is 0/0 at independence, where its derivatives are then only rounding error. So
# the tangent is taken again for as long as the information has changed by less than this.
_NEAR_CHANGE = 0.01


def _unit_and_tangents(model: Model, indices: np.ndarray) -> tuple[float | None, Array]:
    """There is no unit if the information never changes, as when the departure is an offset."""
    objective, axes = Objective(model), np.eye(model.space.size)[indices]
    others = ~axes.any(0)
    within = np.ix_(others, others)
    [at_random] = objective.loglik(np.zeros((1, model.space.size))).hessian
    size, own = np.linalg.norm(at_random[within], 2), np.abs(np.diag(at_random)[indices]).max()
    along = tangents(at_random, others, axes)
    if not size > 0:
        return None, along
    first = step = _NEAR_CHANGE * (np.sqrt(size / own) if own > 0 else 1.0)
    below, above = 0.0, np.inf
    for _ in range(_MOST_STEPS):
        [hessian] = objective.loglik(step * along.sum(0)[None]).hessian
        change = np.inf
        if np.isfinite(hessian).all():
            change = float(np.linalg.norm((hessian - at_random)[within], 2) / size)
        if change < _NEAR_CHANGE:
            along = tangents(hessian, others, axes)
        below, above = (step, above) if change < _UNIT_CHANGE else (below, step)
        if above < _SETTLED * below:
            # The change is nearly proportional to the step, over so short a range.
            return float(np.clip(step * _UNIT_CHANGE / (change + TINY), below, above)), along
        if below > _LEVEL_REACH * first:
            break
        step = np.clip(
            np.sqrt(below * above) if below else 0.0, step / _MOST_GROWTH, step * _MOST_GROWTH
        )
    return None, along


def with_scaled_departure(model: Model) -> Model:
    """Of a model whose origin is at missing at random, and whose other coordinates are scaled."""
    parameter, space = model.sensitivity, model.space
    assert parameter is not None
    if parameter.bounds != REAL:
        return model
    indices, stated = parameter.indices, float(parameter.scale.inverse(1.0))
    unit, along = _unit_and_tangents(model, indices)
    unit = unit or 1.0
    basis, starts = space.basis.copy(), space.starts.copy()
    basis[:, indices] = unit * space.basis @ along.T
    starts[:, indices] /= unit
    space = space._replace(basis=basis, starts=starts)
    return replace(model, space=space, sensitivity=parameter.with_unit(stated * unit))
