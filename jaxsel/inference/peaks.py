"""What the solver's final state says about a maximum. Every function takes a batch or one."""

import numpy as np

from jaxsel.numerics.jets import Array, Jet, apply, dot
from jaxsel.numerics.newton import State, Status, movable, reach
from jaxsel.numerics.quadratic import Quadratic


def information(state: State) -> Quadratic:
    return Quadratic.of(-state.here.loglik.hessian, state.limits.free)


def flat_axes(state: State, local: Quadratic) -> Array:
    """Which axes of the information have no curvature to speak of."""
    bends, far = abs(local.curvatures), reach(state.here.point * state.limits.free)[..., None]
    level = (bends < 1e-7 * bends.max(-1, keepdims=True)) | (bends < 1e-7)
    flat = (level & (bends * far**2 < 1e-2)) | (bends < 30 * local.floor)
    return flat | (level & at_horizon(state).any(-1, keepdims=True))


def at_horizon(state: State) -> Array:
    """The coordinates that have run so far that they count as infinite."""
    return state.limits.free & ~movable(state.here, state.limits)


def escape(state: State) -> Array:
    """The direction in which a maximum lies at infinity, or zero for a finite one."""
    gone = at_horizon(state).any(-1, keepdims=True)
    way = np.where(gone, state.here.point * state.limits.free, state.drift)
    if (np.abs(way) > 1e-3).any():
        local = information(state)
        along_flat = apply(local.axes, local.components(way) * flat_axes(state, local))
        way = np.where(
            gone & ~along_flat.any(-1, keepdims=True), way * at_horizon(state), along_flat
        )
    # In a large sample, a few rows go a long way for a short step.
    strongest = np.abs(state.here.loglik.hessian).max((-2, -1))[..., None]
    least = 0.05 / np.sqrt(np.clip(strongest / 1e3, 1.0, 1e3))
    return way * (np.linalg.norm(way, axis=-1, keepdims=True) > least)


def succeeded(state: State) -> Array:
    # So close to infinity, rounding can stop a climb that has nothing left to gain.
    spent = (state.status != Status.NOT_FINITE) & (state.plan.decrement < 1e-3)
    done = state.status == Status.CONVERGED
    return done if done.all() else done | (spent & escape(state).any(-1))


def _levels_off(way: Array, contrast: Jet) -> Array:
    """Whether the contrast's slope dies away along `way`, as a risk's does near zero or one."""
    slope, bend = dot(contrast.gradient, way), dot(way, apply(contrast.hessian, way))
    return (np.sign(slope) * bend < -1.5 * abs(slope)) | (slope == 0)


def limit_of(state: State, contrast: Jet) -> Array:
    """The contrast at the maximum: infinite if it runs off with the parameters."""
    way = escape(state)
    slope = dot(contrast.gradient, way)
    size = np.linalg.norm(contrast.gradient * state.limits.free, axis=-1) * np.linalg.norm(
        way, axis=-1
    )
    # Far out, a small slope on the runaway coordinates can still dwarf the rest.
    runs = (abs(slope) > 0.02 * size) & ~_levels_off(way, contrast)
    return np.where(runs, np.copysign(np.inf, slope), contrast.value)


def standard_error(state: State, contrast: Jet) -> tuple[Array, Array]:
    """The delta-method error, and the inverse information times the contrast's gradient."""
    local = information(state)
    flat, loadings = flat_axes(state, local), local.components(contrast.gradient)
    solved = np.where(flat, 0.0, loadings / np.where(flat, 1.0, local.curvatures))
    with np.errstate(invalid="ignore"):
        error = np.sqrt(dot(solved, loadings))
    if flat.any():
        way = escape(state)
        loose = dot(flat, loadings**2) > 1e-7 * dot(loadings, loadings)
        error = np.where(loose & ~(way.any(-1) & _levels_off(way, contrast)), np.inf, error)
    return error, apply(local.axes, solved)
