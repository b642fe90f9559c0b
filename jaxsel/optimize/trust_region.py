"""A trust-region Newton method, as pure `init` and `step` functions.

They take any number of leading batch axes, and NumPy or JAX arrays alike. So the same code runs
under `jit` and `vmap`, and on the host around a compiled likelihood, with nothing to compile.

A `Problem` proposes each step. With r the ratio of its actual to its predicted gain, the step is
taken if r > ACCEPT_RATIO, the radius shrinks unless r > SHRINK_RATIO, and it grows if
r > GROW_RATIO (Nocedal and Wright, Numerical Optimization, algorithm 4.1).
"""

from enum import IntEnum
from typing import Any, NamedTuple, Protocol

from jaxsel.numerics.batching import tree_map
from jaxsel.numerics.derivatives import Derivatives
from jaxsel.numerics.linalg import absolute, dot, matvec
from jaxsel.numerics.types import TINY, Array, ArrayLike
from jaxsel.optimize.quadratic import Quadratic

ACCEPT_RATIO = 1e-3
SHRINK_RATIO = 0.2
GROW_RATIO = 0.6
# Of the last step's length. They are not reciprocals, so that the radius cannot cycle.
SHRINK_DIVISOR = 3
GROW_FACTOR = 2.5
# A radius this small means that the likelihood is rough here, as where a rule of quadrature
# changes between two points. Problems then settle for a looser tolerance.
ROUGH_RADIUS = 1e-6
# Relative to the point, a shorter step is lost in rounding.
_STALLED_RADIUS = 1e-14
# The relative rounding error of a sum over many units.
_VALUE_ROUNDING = 1e-13
# A step may pass the bound by a rounding error, so that it is sure to reach it.
_PAST_BOUND = 1 + 1e-12
# The restart point is the first with this little left to gain: half a standard error away.
_RESTART_DECREMENT = 0.1
# With less than this to gain, steps toward a finite maximum are short.
_DRIFT_DECREMENT = 1e-3


class Status(IntEnum):
    """How a solve ended."""

    RUNNING = 0
    CONVERGED = 1
    EDGE = 2  # the contrast can go no further, though the likelihood would allow it
    UNBOUNDED = 3
    UNATTAINABLE = 4
    STALLED = 5
    NOT_FINITE = 6
    NEEDLESS = 7  # abandoned, because it can add nothing to a maximum that is known


class Iterate(NamedTuple):
    """A point with the derivatives there. `contrast` is None if the problem has none."""

    point: Array
    loglik: Derivatives
    contrast: Any = None


class TrustRegion(NamedTuple):
    """Where a step may go. A coordinate that reaches its bound counts as infinite, and stays."""

    free: Array
    bound: Array
    radius: Array

    def movable(self, point: Array) -> Array:
        return self.free & (absolute(point) < self.bound)

    def is_stalled(self, point: Array) -> Array:
        return ~(self.radius > _STALLED_RADIUS * longest_step(point))


class Proposal(NamedTuple):
    step: Array
    length: Array
    predicted_gain: Array
    decrement: Array
    status: Array
    multipliers: Any


class Problem(Protocol):
    def initial_multipliers(self) -> Any: ...

    def propose(
        self, current: Iterate, region: TrustRegion, multipliers: Any, accepted: Array
    ) -> Proposal:
        """The next step, after one that was `accepted` or refused."""

    def gain(self, current: Iterate, trial: Iterate, proposal: Proposal) -> tuple[Array, Array]:
        """What the step gained, and how much of that could be rounding."""

    def optimum(self, current: Iterate, proposal: Proposal) -> Array:
        """The problem's optimal value, extrapolated over the step that is still proposed."""


class History(NamedTuple):
    """What diagnosis needs of the path, and the next step does not. See `Solution`."""

    restart: Array
    drift: Array
    least_decrement: Array
    best_point: Array
    best_loglik: Array


class Position(NamedTuple):
    """Where a solve stands, at its start or after a trial, before the next step is proposed."""

    current: Iterate
    region: TrustRegion
    multipliers: Any
    accepted: Array
    history: History


class State(NamedTuple):
    current: Iterate
    region: TrustRegion
    proposal: Proposal
    history: History

    @property
    def trial_point(self) -> Array:
        point = self.current.point
        xp = point.__array_namespace__()
        bound = xp.maximum(self.region.bound * _PAST_BOUND, absolute(point))
        return xp.minimum(xp.maximum(point + self.proposal.step, -bound), bound)

    @property
    def status(self) -> Array:
        return self.proposal.status


def longest_step(point: Array) -> Array:
    """The longest step worth considering when judging convergence."""
    return 1 + absolute(point).max(-1)


def rounding_error(value: Array) -> Array:
    return _VALUE_ROUNDING * (1 + absolute(value))


def first_status(xp: Any, *cases: tuple[ArrayLike, Status]) -> Array:
    """The status of the first case that holds."""
    status: Any = int(Status.RUNNING)
    for holds, outcome in reversed(cases):
        status = xp.where(holds, int(outcome), status)
    return status


def bounded_step(
    local: Quadratic, gradient: Array, leave_saddle: Array, current: Iterate, region: TrustRegion
) -> tuple[Array, Array, Array]:
    """A step within the trust region and the bounds, its length, and its predicted gain."""
    xp = gradient.__array_namespace__()
    rotated, moves = local.newton(gradient, region.radius)
    along_weakest = leave_saddle[..., None] & (xp.arange(moves.shape[-1]) == 0)
    moves = xp.where(along_weakest, xp.copysign(region.radius[..., None], rotated), moves)
    step = matvec(local.eigenvectors, moves)
    room = region.bound * _PAST_BOUND - current.point * xp.sign(step)
    share = 1 / xp.where(local.free, xp.abs(step) / room, 0.0).max(-1, initial=1.0)
    moves = moves * share[..., None]
    predicted_gain = dot(moves, rotated - 0.5 * local.eigenvalues * moves)
    return step * share[..., None], xp.abs(moves).max(-1), predicted_gain


def second_order_correction(local: Quadratic, omitted: Array, length: Array) -> Array:
    """The step for an `omitted` term of the gradient: at most half the main step's `length`."""
    return matvec(local.eigenvectors, local.newton(omitted, 0.5 * length + TINY)[1])


def _is_finite(iterate: Iterate) -> Array:
    xp = iterate.point.__array_namespace__()
    parts = (iterate.loglik, iterate.contrast) if iterate.contrast else (iterate.loglik,)
    return xp.isfinite(sum(p.value + p.gradient.sum(-1) + p.hessian.sum((-2, -1)) for p in parts))


def begin(problem: Problem, start: Iterate, free: Array, bound: Array) -> Position:
    xp = start.point.__array_namespace__()
    finite = _is_finite(start)
    region = TrustRegion(free, bound, 1 + 0.5 * absolute(start.point * free).max(-1))
    history = History(
        restart=start.point,
        drift=xp.zeros_like(start.point),
        least_decrement=xp.full_like(start.loglik.value, xp.inf),
        best_point=start.point,
        best_loglik=xp.where(finite, start.loglik.value, -xp.inf),
    )
    return Position(start, region, problem.initial_multipliers(), xp.zeros_like(finite), history)


def judge(problem: Problem, state: State, trial: Iterate) -> Position:
    """Accept or refuse `trial`."""
    xp = trial.point.__array_namespace__()
    last, radius, past = state.proposal, state.region.radius, state.history
    finite = _is_finite(trial)
    gain, rounding = problem.gain(state.current, trial, last)
    ratio = xp.where(finite, (gain + rounding) / (last.predicted_gain + TINY), -1.0)
    accepted = ratio > ACCEPT_RATIO
    radius = xp.where(ratio > GROW_RATIO, xp.maximum(radius, GROW_FACTOR * last.length), radius)
    radius = xp.where(ratio > SHRINK_RATIO, radius, last.length / SHRINK_DIVISOR)
    region = TrustRegion(state.region.free, state.region.bound, radius)

    def choose(new: Array, old: Array) -> Array:
        padding = (1,) * (new.ndim - accepted.ndim)
        return xp.where(accepted.reshape(accepted.shape + padding), new, old)

    current = tree_map(choose, trial, state.current)
    is_far = past.least_decrement > _RESTART_DECREMENT
    is_drifting = accepted & (last.decrement < _DRIFT_DECREMENT)
    is_best = finite & (trial.loglik.value > past.best_loglik)
    history = History(
        restart=xp.where(is_far[..., None], current.point, past.restart),
        drift=past.drift + xp.where(is_drifting[..., None], last.step, 0.0),
        least_decrement=past.least_decrement,
        best_point=xp.where(is_best[..., None], trial.point, past.best_point),
        best_loglik=xp.where(is_best, trial.loglik.value, past.best_loglik),
    )
    return Position(current, region, last.multipliers, accepted, history)


def propose(problem: Problem, position: Position) -> State:
    current, region, multipliers, accepted, history = position
    xp = current.point.__array_namespace__()
    proposal = problem.propose(current, region, multipliers, accepted)
    status = xp.where(history.best_loglik > -xp.inf, proposal.status, int(Status.NOT_FINITE))
    least = xp.minimum(history.least_decrement, proposal.decrement)
    return State(
        current, region, proposal._replace(status=status), history._replace(least_decrement=least)
    )


def init(problem: Problem, start: Iterate, free: Array, bound: Array) -> State:
    return propose(problem, begin(problem, start, free, bound))


def step(problem: Problem, state: State, trial: Iterate) -> State:
    return propose(problem, judge(problem, state, trial))
