"""Adaptive Gauss-Hermite quadrature for a batch of integrands of one to three variables.

The first rule is placed by each integrand's mode and curvature, and each later one by the mean and
covariance that the last one gave (Naylor and Smith 1982). The error does not fall steadily, so two
rules can agree on an integral by chance. They are therefore compared on those moments too.

Points have the shape (dimension, integrands), and a chunk of nodes has one more axis in front.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxsel.numerics.derivatives import Derivatives
from jaxsel.numerics.quadrature.hermite_rules import Rules
from jaxsel.numerics.special import LOG_ROOT_TWO_PI
from jaxsel.numerics.types import Array, ArrayLike

# The last order of each is kept for the check by a finer rule.
_ORDERS = {
    1: (8, 16, 32, 64, 128, 256, 512, 1024),
    2: (4, 8, 12, 16, 24, 32, 48, 64, 96, 128),
    3: (3, 5, 7, 10, 14, 20, 28, 40, 48),
}
_CHUNKS = {1: 16, 2: 16, 3: 32}
# Three nodes are exact to the fifth degree, and the variance of a normal score needs the fourth.
_EXACT_ORDER = 3
# A high order reaches farther than it need. Drawing its nodes in by this power of the order, from
# this order on, halves the nodes that a binary outcome with a large variance takes.
_NARROWING = 0.15
_NARROWED_FROM = 8
# A rule's error is its distance from the last one, times the ratio of the last two distances. That
# ratio is not believed below this, which is larger where the orders rise more slowly.
_LEAST_RATIO = {1: 0.01, 2: 0.03, 3: 0.05}
# A moment is several times less accurate than the integral, so its change counts for this much.
_MOMENT_SHARE = 0.25
# A coarse rule may see one node only. The next is at least this share as wide.
_LEAST_SHRINKAGE = 0.1

# The search for a mode stops when a step would gain less than this, and takes that step on trust.
_MODE_GAIN = 1e-5
_MODE_STEPS = 200
_BACKTRACK = 4.0
_LEAST_CURVATURE = 1e-30
# Stands for the log of zero, where sums and differences must stay finite.
LOG_OF_NOTHING = -1e200
# A node with a smaller share of an integral adds nothing, and its derivatives may overflow.
_NEGLIGIBLE = 1e-30


def adaptive_rules(dimension: int) -> Rules:
    return Rules(dimension, _ORDERS[dimension], _CHUNKS[dimension])


def exact_rules(dimension: int) -> Rules:
    """For an integrand that is itself a normal density, and so has nothing to refine."""
    return Rules(dimension, (_EXACT_ORDER,), _EXACT_ORDER**dimension)


class Placement(NamedTuple):
    """Takes a standard node x to centre + factor @ x."""

    centre: Array
    factor: Array
    log_determinant: Array


def _times(matrix: Array, vectors: Array) -> Array:
    """Written out, so that it is fused with its neighbours."""
    parts = [matrix[:, k] * vectors[..., k, None, :] for k in range(len(matrix))]
    return sum(parts[1:], parts[0])


def _cholesky(matrix: Any, least: float) -> list[list[Array]]:
    """The lower triangle, by rows. Each pivot is taken by its size, and is at least `least`."""
    lower: list[list[Array]] = [[] for _ in matrix]
    for i, row in enumerate(lower):
        for j in range(i + 1):
            rest = matrix[i][j] - sum(row[k] * lower[j][k] for k in range(j))
            row.append(rest / lower[j][j] if j < i else jnp.sqrt(jnp.maximum(abs(rest), least)))
    return lower


def _by_curvature(point: Array, hessian: Array) -> Placement:
    lower, size = _cholesky(-hessian, _LEAST_CURVATURE), len(point)
    inverse: Any = [[jnp.zeros_like(point[0])] * size for _ in lower]
    for i, row in enumerate(lower):
        for j in range(i + 1):
            inverse[i][j] = ((i == j) - sum(row[k] * inverse[k][j] for k in range(j, i))) / row[i]
    log_determinant: Any = -sum(jnp.log(row[-1]) for row in lower)
    return Placement(point, jnp.array(inverse).swapaxes(0, 1), log_determinant)


class _Climb(NamedTuple):
    placement: Placement
    value: Array
    step: Array
    gain: Array
    share: Array  # of the step, to try next


def find_modes(derivatives: Callable[[Array], Derivatives], start: Array) -> Placement:
    """By Newton's method, with a step that is shortened until the log integrand rises."""

    def advance(state: tuple[Array, _Climb]) -> tuple[Array, _Climb]:
        count, last = state
        point = last.placement.centre + last.share * last.step
        value, gradient, hessian = derivatives(point)
        placement = _by_curvature(point, hessian)
        whitened = _times(placement.factor.swapaxes(0, 1), gradient)
        gain: Any = sum(each * each for each in whitened) / 2
        longer = jnp.minimum(last.share * _BACKTRACK, 1.0)
        moved = _Climb(placement, value, _times(placement.factor, whitened), gain, longer)
        rises = (value >= last.value) & jnp.isfinite(gain)
        stayed = last._replace(share=last.share / _BACKTRACK)
        return count + 1, jax.tree.map(lambda a, b: jnp.where(rises, a, b), moved, stayed)

    def is_climbing(state: tuple[Array, _Climb]) -> Array:
        count, last = state
        return (count == 0) | (count < _MODE_STEPS) & (last.share * last.gain > _MODE_GAIN).any()

    zeros = jnp.zeros_like(start[0])
    unit = Placement(start, np.eye(len(start))[..., None] + zeros, zeros)
    first = _Climb(unit, zeros - jnp.inf, jnp.zeros_like(start), zeros, zeros + 1)
    count: Array = jnp.array(0)
    _, last = jax.lax.while_loop(is_climbing, advance, (count, first))
    return last.placement._replace(centre=last.placement.centre + last.share * last.step)


class Integrals(NamedTuple):
    """The log of each integral with its estimated error, and the rule that gave it."""

    value: Array
    error: Array
    placement: Placement
    level: Array


class _Nodes(NamedTuple):
    standard: Array
    points: Array
    log_terms: Array


def _at_nodes(
    log_integrand: Callable[[Array], Array],
    rules: Rules,
    rule: Integrals,
    nodes: Array,
    log_weights: Array,
) -> _Nodes:
    width = jnp.asarray(np.minimum(_NARROWED_FROM / np.array(rules.orders), 1) ** _NARROWING)
    width, (centre, factor, log_determinant) = width[rule.level], rule.placement
    log_weights += (nodes**2 / 2 + LOG_ROOT_TWO_PI + jnp.log(width)).sum(1)
    standard = width * nodes[..., None]
    points = centre + _times(factor, standard)
    terms = log_integrand(points) + log_weights[:, None] + log_determinant
    # Far nodes can overflow to NaN. If NaN hid any mass that matters, the rules would not agree.
    return _Nodes(standard, points, jnp.where(terms > LOG_OF_NOTHING, terms, LOG_OF_NOTHING))


def _apply(
    log_integrand: Callable[[Array], Array], rules: Rules, rule: Integrals
) -> tuple[Array, Array, Placement]:
    """The log integrals, how far their moments are from the placement's, and the next placement."""
    size, (centre, factor, log_determinant) = rules.dimension, rule.placement

    def add(total: tuple[Array, Array], *chunk: Array) -> tuple[Array, Array]:
        standard, _, terms = _at_nodes(log_integrand, rules, rule, *chunk)
        x, peak = standard[..., 0].T, jnp.maximum(total[0], terms.max(0))
        powers = jnp.concatenate([jnp.ones_like(x[:1]), x, (x[:, None] * x).reshape(size**2, -1)])
        return peak, total[1] * jnp.exp(total[0] - peak) + powers @ jnp.exp(terms - peak)

    zero = (
        jnp.full_like(rule.value, LOG_OF_NOTHING),
        jnp.zeros((1 + size + size**2, len(rule.value))),
    )
    peak, sums = rules.fold(rule.level, add, zero)
    mean = sums[1 : 1 + size] / sums[0]
    covariance = sums[1 + size :].reshape(size, size, -1) / sums[0] - mean[:, None] * mean
    change = jnp.maximum(
        abs(mean).max(0), abs(covariance - np.eye(size)[..., None]).max((0, 1)) / 2
    )
    lower = _cholesky(covariance, _LEAST_SHRINKAGE**2)
    columns = [sum(factor[:, i] * lower[i][j] for i in range(j, size)) for j in range(size)]
    moved = Placement(
        centre + _times(factor, mean),
        jnp.stack(columns, axis=1),  # type: ignore[arg-type]
        log_determinant + sum(jnp.log(row[-1]) for row in lower),
    )
    value = jnp.where(peak > LOG_OF_NOTHING / 2, peak + jnp.log(sums[0]), jnp.nan)
    return value, change, moved


class _Refinement(NamedTuple):
    last: Integrals
    distance: Array
    next_placement: Placement
    passed: Array  # how many rules have met the tolerance


def log_integrals(
    log_integrand: Callable[[Array], Array],
    rules: Rules,
    placement: Placement,
    tolerance: ArrayLike,
    refine: ArrayLike = 0,
) -> Integrals:
    """By the first rule at which every error is within its `tolerance`, or one `refine` finer.

    The errors are left for the caller to judge if the rules run out.
    """
    zeros = jnp.zeros_like(placement.log_determinant)
    if not rules.top:
        only = Integrals(zeros, zeros, placement, jnp.array(0))
        return only._replace(value=_apply(log_integrand, rules, only)[0])

    def advance(state: _Refinement) -> _Refinement:
        rule = state.last._replace(placement=state.next_placement, level=state.last.level + 1)
        value, change, moved = _apply(log_integrand, rules, rule)
        distance = jnp.maximum(jnp.abs(value - state.last.value), _MOMENT_SHARE * change)
        # The second rule has no earlier distance to go by.
        ratio = jnp.where(
            (rule.level > 1) & (distance < state.distance), distance / state.distance, 1
        )
        error = distance * jnp.maximum(ratio, _LEAST_RATIO[rules.dimension])
        passed = state.passed + ((state.passed > 0) | ~(error > tolerance).any())
        return _Refinement(rule._replace(value=value, error=error), distance, moved, passed)

    def goes_on(state: _Refinement) -> Array:
        return (state.passed <= refine) & (state.last.level < rules.top - 1 + refine)

    unknown = Integrals(zeros + jnp.inf, zeros, placement, jnp.array(-1))
    first = _Refinement(unknown, zeros, placement, jnp.array(0))
    return jax.lax.while_loop(goes_on, advance, first).last


def fold_nodes(
    log_integrand: Callable[[Array], Array],
    rules: Rules,
    found: Integrals,
    add: Callable[[Any, Array, Array], Any],
    zero: Any,
) -> Any:
    """Apply `add(total, points, shares)` to each chunk of nodes and their shares of each integral.

    Derivatives of the integrals are such averages of those of their integrands.
    """

    def add_chunk(total: Any, *chunk: Array) -> Any:
        _, points, terms = _at_nodes(log_integrand, rules, found, *chunk)
        shares = jnp.exp(terms - found.value)
        is_idle = shares < _NEGLIGIBLE
        points = jnp.where(is_idle[:, None], found.placement.centre, points)
        return add(total, points, jnp.where(is_idle, 0.0, shares))

    return rules.fold(found.level, add_chunk, zero)
