"""A trust-region Newton method, as pure `init` and `step` functions.

They take any number of leading batch axes, and NumPy or JAX arrays alike. So the same code runs
under `jit` and `vmap`, and on the host around a compiled likelihood, with nothing to compile.
What is being maximised is the business of a goal (see `goals`).
"""

from enum import IntEnum
from typing import Any, NamedTuple, Protocol

from jaxsel.numerics.jets import Array, Jet, apply, dot
from jaxsel.numerics.quadratic import Quadratic


class Status(IntEnum):
    """How a solve ended."""

    RUNNING = 0
    CONVERGED = 1
    EDGE = 2  # the contrast can go no further, though the likelihood would allow it
    UNBOUNDED = 3
    UNATTAINABLE = 4
    STALLED = 5
    NOT_FINITE = 6


class Place(NamedTuple):
    """A point with the jets there. A goal with no contrast leaves that empty."""

    point: Array
    loglik: Jet
    contrast: Any


class Limits(NamedTuple):
    """Where a step may go. A coordinate that reaches its horizon counts as infinite, and stays."""

    free: Array
    horizon: Array
    radius: Array


class Plan(NamedTuple):
    step: Array
    length: Array
    predicted: Array
    decrement: Array
    status: Array
    multipliers: Any


class Goal(Protocol):
    def begin(self) -> Any:
        """The first multipliers."""

    def plan(self, here: Place, limits: Limits, multipliers: Any, moved: Array) -> Plan:
        """The next step, after one that `moved` or was refused."""

    def gain(self, here: Place, there: Place, plan: Plan) -> tuple[Array, Array]:
        """What the step gained, and how much of that could be rounding."""


class State(NamedTuple):
    here: Place
    limits: Limits
    plan: Plan
    anchor: Array  # the first point near the top: still finite when the top is at infinity
    drift: Array  # the way travelled for next to no gain, which is long only toward infinity
    best_decrement: Array

    @property
    def trial(self) -> Array:
        point, xp = self.here.point, self.here.point.__array_namespace__()
        bound = xp.maximum(self.limits.horizon * (1 + 1e-12), abs(point))
        return xp.minimum(xp.maximum(point + self.plan.step, -bound), bound)

    @property
    def status(self) -> Array:
        return self.plan.status


def tree_map(function: Any, first: Any, *others: Any) -> Any:
    """`jax.tree.map` for nested named tuples, at a fraction of its cost on the host."""
    if not isinstance(first, tuple):
        return function(first, *others)
    parts = [tree_map(function, *each) for each in zip(first, *others, strict=True)]
    return tuple.__new__(type(first), parts)


def reach(point: Array) -> Array:
    """The longest step worth considering when judging convergence."""
    return 1 + abs(point).max(-1)


def movable(here: Place, limits: Limits) -> Array:
    return limits.free & (abs(here.point) < limits.horizon)


def propose(
    local: Quadratic, gradient: Array, leave_saddle: Array, here: Place, limits: Limits
) -> tuple[Array, Array, Array]:
    """A step within the trust region and the horizon, its length, and its predicted gain."""
    xp = gradient.__array_namespace__()
    slopes, moves = local.newton(gradient, limits.radius)
    kick = leave_saddle[..., None] & (xp.arange(moves.shape[-1]) == 0)
    moves = xp.where(kick, xp.copysign(limits.radius[..., None], slopes), moves)
    step = apply(local.axes, moves)
    room = limits.horizon * (1 + 1e-12) - here.point * xp.sign(step)
    share = 1 / xp.where(local.free, xp.abs(step) / room, 0.0).max(-1, initial=1.0)
    moves = moves * share[..., None]
    predicted = dot(moves, slopes - 0.5 * local.curvatures * moves)
    return step * share[..., None], xp.abs(moves).max(-1), predicted


def _is_finite(place: Place) -> Array:
    xp = place.point.__array_namespace__()
    jets = (place.loglik, place.contrast) if place.contrast else (place.loglik,)
    return xp.isfinite(sum(j.value + j.gradient.sum(-1) + j.hessian.sum((-2, -1)) for j in jets))


def init(goal: Goal, here: Place, free: Array, horizon: Array) -> State:
    xp = here.point.__array_namespace__()
    finite = _is_finite(here)
    limits = Limits(free, horizon, 1 + 0.5 * abs(here.point * free).max(-1))
    plan = goal.plan(here, limits, goal.begin(), xp.zeros_like(finite))
    plan = plan._replace(status=xp.where(finite, plan.status, int(Status.NOT_FINITE)))
    return State(here, limits, plan, here.point, xp.zeros_like(here.point), plan.decrement)


def step(goal: Goal, state: State, there: Place) -> State:
    """Accept or refuse the trial point `there`, and plan the next one."""
    xp = there.point.__array_namespace__()
    plan, radius = state.plan, state.limits.radius
    gain, rounding = goal.gain(state.here, there, plan)
    ratio = xp.where(_is_finite(there), (gain + rounding) / (plan.predicted + 1e-300), -1.0)
    moved = ratio > 1e-3
    grown = xp.where(ratio > 0.6, xp.maximum(radius, 2.5 * plan.length), radius)
    limits = state.limits._replace(radius=xp.where(ratio > 0.2, grown, plan.length / 3))

    def choose(new: Array, old: Array) -> Array:
        return xp.where(moved.reshape(moved.shape + (1,) * (new.ndim - moved.ndim)), new, old)

    here = tree_map(choose, there, state.here)
    following = goal.plan(here, limits, plan.multipliers, moved)
    idle = (moved & (plan.decrement < 1e-3))[..., None]
    return State(
        here,
        limits,
        following,
        xp.where((state.best_decrement > 0.1)[..., None], here.point, state.anchor),
        state.drift + xp.where(idle, plan.step, 0.0),
        xp.minimum(state.best_decrement, following.decrement),
    )
