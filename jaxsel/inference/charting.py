"""Learn the scale of a user's parameters, and choose starts around the first maximum."""

from dataclasses import replace
from functools import partial
from typing import Any

import jax
import numpy as np

from jaxsel.errors import DataError
from jaxsel.inference.objective import Objective
from jaxsel.models.model import Chart, Model
from jaxsel.numerics.jets import Array
from jaxsel.numerics.newton import Status

# From this many parameters, a Hessian at every step costs more than L-BFGS.
MANY_PARAMETERS = 100


def _recentred(model: Model, point: Array, hessian: Array) -> Model:
    """A chart at `point` in which a unit step costs each unit about the same log-likelihood."""
    curvature = -hessian / (model.nobs or 30)
    diagonal = np.abs(np.diag(curvature))
    scales = np.where(diagonal > 1e-200, diagonal, 1.0) ** -0.5
    bends, axes = np.linalg.eigh(curvature * np.outer(scales, scales))
    # A direction with no curvature keeps its length, so that it is still seen to be flat.
    stretch = np.where(np.abs(bends) > 1e-12, np.abs(bends), 1.0) ** -0.5
    basis = model.chart.basis @ (scales[:, None] * (axes * stretch) @ axes.T)
    return replace(model, chart=Chart(model.chart.coefficients(point), basis))


@partial(jax.jit, static_argnums=0)
def _lbfgs(likelihood: Any, chart: Chart, rows: Any) -> Array:
    import optax

    def loss(point: Array) -> Array:
        return -likelihood.total(chart.coefficients(point), rows)

    def advance(carry: tuple[Array, Any, Array]) -> tuple[Array, Any, Array]:
        point, state, _ = carry
        value, slope = optax.value_and_grad_from_state(loss)(point, state=state)
        move, state = solver.update(slope, state, point, value=value, grad=slope, value_fn=loss)
        return point + move, state, value - optax.tree.get(state, "value")

    def is_gaining(carry: tuple[Array, Any, Array]) -> Array:
        # Newton takes over near the top, while the anchor of a maximum at infinity is in reach.
        return (carry[2] > 1e-3) & (optax.tree.get(carry[1], "count") < 500)

    solver, start = optax.lbfgs(), jax.numpy.zeros(chart.basis.shape[1])
    return jax.lax.while_loop(is_gaining, advance, (start, solver.init(start), np.inf))[0]


def _spread_starts(size: int) -> Array:
    """The origin and pairs of opposite points, at a few distances."""
    pairs = 6 if size < 30 else 2 if size < MANY_PARAMETERS else 1
    directions = np.random.default_rng(0).normal(size=(pairs, size))
    distances = np.array([1.5, 3.0, 0.7, 6.0, 2.0, 12.0])[:pairs, None]
    points = distances * directions / np.linalg.norm(directions, axis=1, keepdims=True)
    return np.concatenate([np.zeros((1, size)), points, -points])


def charted(model: Model) -> Model:
    origin = model.starts[0]
    value, gradient, hessian = (part[0] for part in Objective(model).loglik(origin[None]))
    if not np.isfinite(value):
        raise DataError(
            f"The log-likelihood is {value} at init. Check for missing values in data, for "
            "parameters that need constraints, and that init is not too far from the data."
        )
    if not (np.isfinite(gradient).all() and np.isfinite(hessian).all()):
        raise DataError(
            "The log-likelihood has NaN or infinite derivatives at init. jnp.where does not stop "
            "a NaN from reaching the gradient: replace missing values in data before using them."
        )
    model = _recentred(model, origin, hessian)
    if len(origin) >= MANY_PARAMETERS and hasattr(model.likelihood, "total"):
        point = np.asarray(_lbfgs(model.likelihood, model.chart, model.rows))
        if np.isfinite(point).all():
            model = replace(
                model, chart=model.chart._replace(origin=model.chart.coefficients(point))
            )
    # The scale changes on the way up. Stop short of the top: at infinity there is no scale.
    for _ in range(20):
        state = Objective(model).climb(origin[None], tolerance=0.1, max_steps=12)
        if state.status[0] == Status.NOT_FINITE:
            break
        model = _recentred(model, state.here.point[0], state.here.loglik.hessian[0])
        if not state.here.point.any():
            break
    return replace(model, starts=_spread_starts(len(origin)))
