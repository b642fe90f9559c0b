"""Learn the scale of a user's parameters, and choose starts around the first maximum."""

from dataclasses import replace
from functools import partial
from typing import Any

import jax
import numpy as np

from jaxsel.errors import DataError
from jaxsel.inference.estimation import distinct
from jaxsel.inference.objective import Objective
from jaxsel.models.model import Chart, Model
from jaxsel.numerics.drivers import take
from jaxsel.numerics.jets import Array, Jet
from jaxsel.numerics.newton import Status

MANY_PARAMETERS = 100
# From about this many multiplications a step, the Hessians that L-BFGS saves repay compiling it.
COSTLY_HESSIAN = 1e9


def _units(model: Model) -> int:
    """A total alone is taken to be that of a small sample."""
    return model.nobs or 30


def _recentred(model: Model, point: Array, jet: Jet) -> Model:
    """A chart at `point` in which a unit step costs each unit about the same log-likelihood."""
    units = _units(model)
    curvature = -jet.hessian / units
    diagonal = np.abs(np.diag(curvature))
    scales = np.where(diagonal > 1e-200, diagonal, 1.0) ** -0.5
    bends, axes = np.linalg.eigh(curvature * np.outer(scales, scales))
    # A direction with no curvature keeps its length, so that it is still seen to be flat.
    stretch = np.where(np.abs(bends) > 1e-12, np.abs(bends), 1.0) ** -0.5
    basis = scales[:, None] * (axes * stretch) @ axes.T
    # Far down a steep side there is more to gain, and the top would lie beyond the horizon.
    to_gain = min(np.sum((jet.gradient @ basis) ** 2) / units, -jet.value)
    basis = model.chart.basis @ basis * np.sqrt(max(to_gain / units, 1.0))
    return replace(model, chart=Chart(model.chart.coefficients(point), basis))


@partial(jax.jit, static_argnums=0)
def _lbfgs(likelihood: Any, chart: Chart, rows: Any, start: Array) -> Array:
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

    solver = optax.lbfgs()
    return jax.lax.while_loop(is_gaining, advance, (start, solver.init(start), np.inf))[0]


def _spread_starts(size: int) -> Array:
    """The origin and pairs of opposite points, at a few distances."""
    pairs = 6 if size < 30 else 2 if size < MANY_PARAMETERS else 1
    directions = np.random.default_rng(0).normal(size=(pairs, size))
    distances = np.array([1.5, 3.0, 0.7, 6.0, 2.0, 12.0])[:pairs, None]
    points = distances * directions / np.linalg.norm(directions, axis=1, keepdims=True)
    return np.concatenate([np.zeros((1, size)), points, -points])


def _suits_lbfgs(model: Model) -> bool:
    """Row-wise likelihoods have no `total`, since their Hessians are cheap."""
    size, cells = len(model.free), sum(leaf.size for leaf in jax.tree.leaves(model.rows))
    is_costly = size >= MANY_PARAMETERS and size * (cells + 10 * size**2) >= COSTLY_HESSIAN
    return is_costly and hasattr(model.likelihood, "total")


def _approach(model: Model, start: Array) -> Array:
    """A point near the top above `start`, reached without a Hessian."""
    point = np.asarray(_lbfgs(model.likelihood, model.chart, model.rows, start))
    return point if np.isfinite(point).all() else start


def _starts(model: Model) -> Array:
    """The origin, and a point near each other maximum that the spread starts lead to."""
    starts = _spread_starts(len(model.free))
    if _suits_lbfgs(model):
        ends = np.array([_approach(model, start) for start in starts[1:]])
    else:
        ends = Objective(model).climb(starts[1:], tolerance=0.3, max_steps=25).trial
    # One that comes back to within a unit of log-likelihood has found nothing new.
    starts = np.array([starts[0], *(end for end in ends if end @ end * _units(model) > 2)])
    if len(starts) == 1:
        return starts
    # Climbs that never settle are left out: far away, a likelihood is often just rounding error.
    others = distinct(Objective(model).climb(starts, max_steps=50))[1:]
    return np.array([starts[0], *(state.anchor for state in others)])


def charted(model: Model) -> Model:
    origin = model.starts[0]
    jet = take(Objective(model).loglik(origin[None]), 0)
    if not np.isfinite(jet.value):
        raise DataError(
            f"The log-likelihood is {jet.value} at init. Check for missing values in data, for "
            "parameters that need constraints, and that init is not too far from the data."
        )
    if not (np.isfinite(jet.gradient).all() and np.isfinite(jet.hessian).all()):
        raise DataError(
            "The log-likelihood has NaN or infinite derivatives at init. jnp.where does not stop "
            "a NaN from reaching the gradient: replace missing values in data before using them."
        )
    model = _recentred(model, origin, jet)
    start = _approach(model, origin) if _suits_lbfgs(model) else origin
    # The scale changes on the way up. Stop short of the top: at infinity there is no scale.
    for _ in range(20):
        state = take(Objective(model).climb(start[None], tolerance=0.1, max_steps=12), 0)
        if state.status == Status.NOT_FINITE:
            break
        model = _recentred(model, state.here.point, state.here.loglik)
        if (state.here.point == start).all():
            break
        start = origin
    return replace(model, starts=_starts(model))
