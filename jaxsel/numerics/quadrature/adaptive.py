"""The log of an integral over the real line, or of a sum over the counts, for each row of a block.

Each row keeps a queue of panels, ranked by the most they could hold. A step takes the best one,
and either adds it to the total or halves it. Panels share their end points, so neither a jump nor
a lone peak can hide between them, however far into a tail it lies. A second, much narrower peak
can, unless a `landmark` points to it.
"""

from collections.abc import Callable, Sequence
from functools import cache, partial
from itertools import combinations_with_replacement
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from numpy.polynomial import chebyshev
from scipy.special import bernoulli

from jaxsel.numerics.derivatives import (
    Derivatives,
    Distinct,
    log_of,
    pairwise_derivatives,
    places_of_pairs,
    with_known_derivatives,
)
from jaxsel.numerics.types import Array, ArrayLike

# Maps points (nodes, rows), arguments and constants to the logs of one or more integrands,
# shaped (integrands, nodes, rows). They share their panels.
LogIntegrands: TypeAlias = Callable[[Array, Sequence[Array], Any], Array]

_DEGREE = 24
_TOLERANCE, _FINE_TOLERANCE = 1e-8, 1e-11
_QUEUE, _MOST_STEPS = 40, 250
# The longest panel of counts is _DEGREE * 2**_LEVELS, near the last integer that float64 holds.
_LEVELS = 47
_LINE_EDGES = np.array([1.5, 3, 6, 12, 24, 48, 96, 192])
_COUNT_EDGES = np.cumsum(2.0 ** np.array([0, 0, 0, 1, 2, 5, 10, 18]))


def _mirrored(edges: Array) -> Array:
    return np.concatenate([-edges[::-1], [0], edges])[:, None]


def _weights(nodes: Array, moments: Array) -> Array:
    """The rule on [0, 1] with these Chebyshev moments, then two that measure its error."""
    coefficients = np.linalg.inv(chebyshev.chebvander(2 * nodes - 1, _DEGREE))
    return np.vstack([moments @ coefficients, coefficients[-2:]])


def _chebyshev_means(length: float) -> Array:
    """The mean of each polynomial over `length` even steps in [0, 1), by Euler and Maclaurin."""
    basis = np.eye(_DEGREE + 1)
    if length <= 4096:
        return chebyshev.chebval(2 * np.arange(length) / length - 1, basis).mean(1)
    terms = [chebyshev.chebint(basis, scl=0.5)]
    terms += [chebyshev.chebder(basis, order, scl=2) for order in range(10)]
    factors = bernoulli(10) / np.cumprod([1, *(np.arange(1, 11) * length)])
    return factors @ [np.diff(chebyshev.chebval([-1, 1], term))[:, 0] for term in terms]


_NODES = np.sin(np.linspace(0, np.pi / 2, _DEGREE + 1)) ** 2
_HALVES = (np.outer([-1, 1], np.arange(_DEGREE + 1) - _DEGREE / 2) >= 0)[:, None, :, None]
_WEIGHTS = _weights(_NODES, _chebyshev_means(np.inf))


@cache
def _count_rules() -> Array:
    """For each level, whole-number nodes above the weights that sum a half-open panel."""
    rules, half = [], np.arange(_DEGREE // 2)
    for level in range(_LEVELS + 1):
        length = _DEGREE * 2.0**level
        left = np.maximum(np.round(length * _NODES[half]), half)
        nodes = np.concatenate([left, [length / 2], length - left[::-1]])
        rules.append(np.vstack([nodes, _weights(nodes / length, _chebyshev_means(length))]))
    rules[0][1:] = 0
    rules[0][1, :-1] = 1 / _DEGREE
    return np.stack(rules, axis=-1)


class RealLine(NamedTuple):
    """The real line, as centre + scale * sinh(t). The two need only be rough."""

    centre: Array
    scale: Array
    landmark: Array | None = None

    def edges(self) -> Array:
        # Nodes that all round to the centre would look like a smooth integrand.
        limits = _mirrored(_LINE_EDGES)
        edges = jnp.where(self.scale > 1e-12 * jnp.abs(self.centre), limits, jnp.nan)
        if self.landmark is None:
            return edges
        # The nearest edge moves onto the landmark.
        place = jnp.arcsinh((self.landmark - self.centre) / self.scale)
        between = (limits[1:] + limits[:-1]) / 2
        moves = (place >= between[:-1]) & (place < between[1:])
        return jnp.where(jnp.pad(moves, ((1, 1), (0, 0))), place, edges)

    def rule(self, low: Array, width: Array) -> tuple[Array, Array]:
        return low + width * _NODES[:, None], _WEIGHTS[..., None]

    def locate(self, t: Array) -> tuple[Array, Array]:
        """The point for `t`, and the Jacobian there."""
        growth = jnp.exp(t)
        half = self.scale / 2
        return self.centre + half * (growth - 1 / growth), half * (growth + 1 / growth)

    def is_empty(self, high: Array) -> Array:
        return np.array(False)


class Counts(NamedTuple):
    """The whole numbers from zero up. The centre and scale need only be rough."""

    centre: Array
    scale: Array

    def edges(self) -> Array:
        level = jnp.clip(jnp.ceil(jnp.log2(3 * self.scale / _DEGREE)), 0, _LEVELS)
        length = _DEGREE * jnp.round(jnp.exp2(level))
        return length * (jnp.floor(self.centre / length) + _mirrored(_COUNT_EDGES))

    def rule(self, low: Array, width: Array) -> tuple[Array, Array]:
        level = jnp.round(jnp.log2(width / _DEGREE)).astype(int)
        # A panel too long for the table has NaN for its rule.
        rule = jnp.take(_count_rules(), level, axis=-1, mode="fill")
        return low + rule[0], rule[1:]

    def locate(self, t: Array) -> tuple[Array, Array]:
        return jnp.maximum(t, 0.0), jnp.where(t < 0, 0.0, 1.0)

    def is_empty(self, high: Array) -> Array:
        return high <= 0


Domain: TypeAlias = RealLine | Counts


class _Progress(NamedTuple):
    # The queue: (slots, rows), with a leading axis of integrands for the logs of the bounds.
    low: Array
    high: Array
    bound: Array
    # The accepted panels' sums of the integrands and their derivatives, over exp(shift).
    sums: Array
    shift: Array
    # The log of the largest bound among what lies outside the queue and the total.
    lost: Array
    steps: ArrayLike


def _log_bound(logs: Array, jacobian: Array) -> Array:
    return jnp.where(jacobian > 0, logs + jnp.log(jacobian), -jnp.inf)


def _over_exponential(first: list[Array], second: list[Array]) -> list[Array]:
    """From those of a log, the derivatives of its exponential, over that exponential."""
    pairs = combinations_with_replacement(first, 2)
    return first + [each + a * b for each, (a, b) in zip(second, pairs, strict=True)]


def adaptive_derivatives(
    differentiate: Callable[..., Distinct], log_integrands: LogIntegrands, *inputs: Any
) -> Derivatives:
    """Those of `log_integrals`, from its arguments, domain, constants and `refine`, in a row."""
    *arguments, domain, constants, refine = inputs
    tolerance = jnp.where(refine > 0, _FINE_TOLERANCE, _TOLERANCE)
    slots, count = np.arange(_QUEUE)[:, None], len(arguments)
    pairs = places_of_pairs(count)

    def survey() -> _Progress:
        edges = domain.edges()
        points, jacobian = domain.locate(edges)
        heights = _log_bound(log_integrands(points, arguments, constants), jacobian)
        # The outermost points may overflow.
        heights = jnp.where(jnp.isnan(heights), -jnp.inf, heights)
        low, high = edges[:-1], edges[1:]
        bound = jnp.maximum(heights[:, :-1], heights[:, 1:]) + jnp.log(high - low)
        bound = jnp.where(domain.is_empty(high), -jnp.inf, bound)
        spare = ((0, _QUEUE - len(low)), (0, 0))
        beyond = jnp.maximum(heights[:, 0], heights[:, -1]) + jnp.log(high[-1] - low[-1])
        return _Progress(
            jnp.pad(low, spare, constant_values=0.0),
            jnp.pad(high, spare, constant_values=_DEGREE),
            jnp.pad(bound, ((0, 0), *spare), constant_values=-jnp.inf),
            jnp.zeros((pairs.max() + 1, *beyond.shape)),
            jnp.full_like(beyond, np.finfo(float).min),
            beyond,
            0,
        )

    def negligible(state: _Progress) -> Array:
        return state.shift + jnp.log(state.sums[0] * tolerance / 10)

    def is_pending(state: _Progress) -> Array:
        failed = jnp.isnan(state.lost).any(0)
        return (state.bound.max(1) > negligible(state)).any(0) & ~failed

    def step(state: _Progress) -> _Progress:
        pending = is_pending(state)
        # Integrands take turns: the first that needs more work ranks the panels.
        rank = state.bound[-1]
        for bound, floor in zip(state.bound[-2::-1], negligible(state)[-2::-1], strict=False):
            rank = jnp.where(bound.max(0) > floor, bound, rank)
        best = slots == jnp.where(rank == rank.max(0), slots, -1).max(0)
        low, high = (jnp.where(best, edge, 0.0).sum(0) for edge in (state.low, state.high))
        width, middle = high - low, (low + high) / 2

        nodes, weights = domain.rule(low, width)
        points, jacobian = domain.locate(nodes)
        logs, *of_logs = differentiate(
            lambda *varied: log_integrands(points, varied, constants), arguments
        )
        derivatives = _over_exponential(*of_logs)
        logs = jnp.where(jacobian > 0, logs, -jnp.inf)
        halves = jnp.where(_HALVES, logs, -jnp.inf).max(-2)
        shift = jnp.maximum(state.shift, halves.max(0))
        heights = jnp.exp(logs - shift[:, None]) * jacobian * width
        mass, *errors = (weights[:, None] * heights).sum(-2)
        carried = jnp.exp(state.shift - shift)
        # Logs far from zero carry rounding errors that no rule can remove.
        allowed = (tolerance + 1e-14 * jnp.abs(shift)) * (state.sums[0] * carried + mass)
        accept = pending & (jnp.abs(errors[0]) + jnp.abs(errors[1]) <= allowed).all(0)
        split = pending & ~accept

        terms = [jnp.where(heights > 0, d * (heights * weights[0]), 0.0) for d in derivatives]
        panel = jnp.stack([heights * weights[0], *terms]).sum(-2)
        sums = jnp.where(accept, state.sums * carried + panel, state.sums)

        # The left half takes its parent's slot, and the right half the least promising other one.
        worth = jnp.where(best, jnp.inf, (state.bound - state.shift[:, None]).max(0))
        worst = split & (slots == jnp.where(worth == worth.min(0), slots, -1).max(0))
        evicted = jnp.where(worst, state.bound, -jnp.inf).max(1)
        left, right = halves + jnp.log(jacobian.max(0) * width / 2)
        left = jnp.where(split & ~domain.is_empty(middle), left, -jnp.inf)
        bound = jnp.where(best & pending, left[:, None], state.bound)
        return _Progress(
            jnp.where(worst, middle, state.low),
            jnp.where(worst, high, jnp.where(best, middle, state.high)),
            jnp.where(worst, right[:, None], bound),
            sums,
            jnp.where(accept, shift, state.shift),
            jnp.where(pending & jnp.isnan(mass), jnp.nan, jnp.maximum(state.lost, evicted)),
            state.steps + 1,
        )

    end = jax.lax.while_loop(
        lambda state: is_pending(state).any() & (state.steps < _MOST_STEPS), step, survey()
    )
    reached = ~is_pending(end) & (end.lost < negligible(end))
    value, gradient, hessian = log_of(
        Derivatives(end.sums[0], end.sums[1 : count + 1], end.sums[pairs])
    )
    # Zeros keep a failed row that the caller masks out of everyone else's derivatives.
    return Derivatives(
        jnp.where(reached, value + end.shift, jnp.nan),
        jnp.where(reached, gradient, 0.0),
        jnp.where(reached, hessian, 0.0),
    )


def log_integrals(
    log_integrands: LogIntegrands,
    arguments: Sequence[Array],
    domain: Domain,
    constants: Any = (),
    refine: ArrayLike = 0,
) -> Array:
    """The log of each integral for each row, to 1e-8, or NaN where that cannot be reached.

    The result has two derivatives in `arguments`, which are scalars or have one element per row.
    `log_integrands` must take every traced value through them or through `constants`. For an
    integral over (0, ∞), integrate over the log. `refine=1` asks for a tighter tolerance.
    """
    held = jax.lax.stop_gradient((domain, constants))
    derivatives = partial(adaptive_derivatives, pairwise_derivatives, log_integrands)
    return with_known_derivatives(derivatives, arguments, *held, refine)
