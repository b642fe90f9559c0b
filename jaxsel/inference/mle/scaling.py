"""Learn the scale of a model's parameters, on the way up to its first mode."""

from dataclasses import replace
from functools import partial
from typing import Any

import jax
import numpy as np

from jaxsel.errors import DataError
from jaxsel.inference.mle.departure_scale import with_scaled_departure
from jaxsel.inference.objective import Objective
from jaxsel.models.likelihood import Likelihood
from jaxsel.models.model import Model
from jaxsel.models.parameters import Parameters
from jaxsel.models.space import SearchSpace
from jaxsel.numerics.batching import take
from jaxsel.numerics.blocks import Data
from jaxsel.numerics.derivatives import Derivatives
from jaxsel.numerics.types import Array
from jaxsel.optimize import Status

# A likelihood that is known only as a total is taken to be that of a small sample.
_ASSUMED_UNITS = 30
# Smaller diagonal entries would overflow when inverted; smaller eigenvalues are rounding.
_LEAST_DIAGONAL = 1e-200
_LEAST_EIGENVALUE = 1e-12
# The scale changes on the way up, so it is learnt in rounds of a few steps. They stop short of the
# mode, because at infinity there is no scale.
_ROUNDS = 20
_ROUND_STEPS = 12
_ROUND_TOLERANCE = 0.1

MANY_PARAMETERS = 100
# From about this many multiplications a step, the Hessians that L-BFGS saves repay compiling it.
COSTLY_HESSIAN = 1e9
# An eigendecomposition takes about this many multiplications for each cube of its size.
_EIGH_COST = 10
# Newton takes over at this gain a step, while the restart point of a mode at infinity is in reach.
_LBFGS_GAIN = 1e-3
_LBFGS_STEPS = 500


def _units(model: Model) -> int:
    return model.nobs or _ASSUMED_UNITS


def _recentred(model: Model, point: Array, loglik: Derivatives) -> Model:
    """With a space at `point` in which a unit step costs each unit about the same likelihood."""
    units = _units(model)
    information = -loglik.hessian / units
    diagonal = np.abs(np.diag(information))
    scales = np.where(diagonal > _LEAST_DIAGONAL, diagonal, 1.0) ** -0.5
    eigenvalues, eigenvectors = np.linalg.eigh(information * np.outer(scales, scales))
    # A direction with no curvature keeps its length, so that it is still seen to be flat.
    lengths = np.where(np.abs(eigenvalues) > _LEAST_EIGENVALUE, np.abs(eigenvalues), 1.0) ** -0.5
    basis = scales[:, None] * (eigenvectors * lengths) @ eigenvectors.T
    # Far down a steep side there is more to gain, and the mode would lie beyond the bound.
    to_gain = min(np.sum((loglik.gradient @ basis) ** 2) / units, -float(loglik.value))
    basis = model.space.basis @ basis * np.sqrt(max(to_gain / units, 1.0))
    origin = np.asarray(model.space.coefficients(point))
    return replace(model, space=model.space._replace(origin=origin, basis=basis))


@partial(jax.jit, static_argnums=0)
def _lbfgs(likelihood: Likelihood, space: SearchSpace, data: Data, start: Array) -> Array:
    import optax

    def loss(point: Array) -> Array:
        return -likelihood.total(space.coefficients(point), data)

    def advance(carry: tuple[Any, Any, Any]) -> tuple[Any, Any, Any]:
        point, state, _ = carry
        value, gradient = optax.value_and_grad_from_state(loss)(point, state=state)
        step, state = solver.update(
            gradient, state, point, value=value, grad=gradient, value_fn=loss
        )
        return point + step, state, value - optax.tree.get(state, "value")

    def is_gaining(carry: tuple[Any, Any, Any]) -> Array:
        _, state, gain = carry
        return (gain > _LBFGS_GAIN) & (optax.tree.get(state, "count") < _LBFGS_STEPS)

    solver = optax.lbfgs()
    return jax.lax.while_loop(is_gaining, advance, (start, solver.init(start), np.inf))[0]


def suits_lbfgs(model: Model) -> bool:
    size = model.space.size
    cells = sum(leaf.size for leaf in jax.tree.leaves(model.data))
    is_costly = size >= MANY_PARAMETERS and size * (cells + _EIGH_COST * size**2) >= COSTLY_HESSIAN
    return is_costly and not model.traits.cheap_hessian


def approach(model: Model, start: Array) -> Array:
    """A point near the mode above `start`, reached without a Hessian."""
    point = np.asarray(_lbfgs(model.likelihood, model.space, model.data, start))
    return point if np.isfinite(point).all() else start


class NotFinite(DataError):
    """The log-likelihood or a derivative is NaN or infinite at these starting `coefficients`."""

    coefficients: Array
    parameters: Parameters


def _checked_start(model: Model, start: Array) -> Derivatives:
    loglik = take(Objective(model).loglik(start[None]), 0)
    if not all(np.isfinite(part).all() for part in loglik):
        what = "has NaN or infinite derivatives" if np.isfinite(loglik.value) else "is not finite"
        error = NotFinite(f"The log-likelihood {what} at its starting values.")
        error.coefficients = model.space.coefficients(start)
        error.parameters = model.parameters
        raise error
    return loglik


def _scaled(model: Model) -> Model:
    """Of a model with every coordinate free, and one start at the origin."""
    origin = model.space.starts[0]
    model = _recentred(model, origin, _checked_start(model, origin))
    start = approach(model, origin) if suits_lbfgs(model) else origin
    for _ in range(_ROUNDS):
        found = Objective(model).maximize(
            start[None], tolerance=_ROUND_TOLERANCE, max_steps=_ROUND_STEPS
        )
        found = take(found, 0)
        if found.status == Status.NOT_FINITE:
            break
        model = _recentred(model, found.point, found.loglik)
        if (found.point == start).all():
            break
        start = origin
    return model


def _scaled_at_random(model: Model, departure: np.ndarray) -> Model:
    """The other coordinates are scaled at missing at random, and `departure`'s stay its own."""
    space = model.space
    others = np.setdiff1d(np.arange(space.size), departure)
    if not len(others):
        _checked_start(model, np.zeros(space.size))
        return model
    at_random = SearchSpace.around(space.origin, space.basis[:, others])
    scaled, basis = _scaled(replace(model, space=at_random)).space, space.basis.copy()
    basis[:, others] = scaled.basis
    return with_scaled_departure(
        replace(model, space=space._replace(origin=scaled.origin, basis=basis))
    )


def precondition(model: Model) -> Model:
    """The model with a search space that has the data's scale. Further starts keep their place."""
    if model.traits.preconditioned:
        return model
    space, further = model.space, model.space.starts[1:]
    alone = replace(model, space=space._replace(starts=space.starts[:1]))
    parameter = model.sensitivity
    scaled = _scaled(alone) if parameter is None else _scaled_at_random(alone, parameter.indices)
    for start in further:
        _checked_start(model, start)
    new, moves = scaled.space, space.basis.any(1)
    points = np.linalg.solve(new.basis[moves], (space.coefficients(further) - new.origin).T[moves])
    starts = np.concatenate([new.starts, np.where(new.free, points.T, new.starts)])
    traits = replace(model.traits, preconditioned=True)
    return replace(scaled, space=new._replace(starts=starts), traits=traits)
