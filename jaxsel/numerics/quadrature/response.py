"""log E[g(a + b Y)] for a smooth distribution function g, by rules that need no search.

The only sharp feature of g is its turn, whose place is known. Each rule checks every row, and gives
NaN for one that it cannot vouch for, which the caller hands to the adaptive rule.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxsel.numerics.derivatives import (
    Derivatives,
    log_of,
    places_of_pairs,
    scalar_derivatives,
)
from jaxsel.numerics.types import Array, ArrayLike

# A grid must reach to where each tail holds less than exp(-TAIL_DEPTH), which rounding hides.
TAIL_DEPTH = 36.0
# As a share of the integral. They bound the error of the rule with half the nodes of that used.
_TOLERANCE, _FINE_TOLERANCE = 1e-8, 1e-11
# A first derivative converges later than the value, and guards against its agreeing by chance.
_DERIVATIVE_SLACK = 100.0
# What rounding leaves of the error in a density's total.
_MASS_ROUNDING = 1e-13
# Two passes serve most rows. XLA would share a longer one among threads, which costs more.
_NODES, _MOST_PASSES = 48, 16
# Van der Corput's sequence: after 1, 2, 4, ... passes, the nodes are evenly spaced.
_OFFSETS = np.array([int(f"{turn:04b}"[::-1], 2) / _MOST_PASSES for turn in range(_MOST_PASSES)])
_FRACTIONS = (np.arange(_NODES) + _OFFSETS[:, None]) / _NODES

_COUNTS_AT_ONCE = 32
# Past this many terms the adaptive rule, which skips most counts, is the quicker.
MOST_COUNTS = 1024
# What is left of a sum, as a share of it. Second derivatives weight that by the count squared.
_TAIL_SHARE = 1e-12
# Below this, terms that matter could have underflowed.
_SMALLEST_SUM = 1e-200


class Bulk(NamedTuple):
    """Where a density that peaks near zero lies, and the length over which it is smooth."""

    low: Array
    high: Array
    width: Array


def _line_sums(mass: Array, of_log: Derivatives, weights: Derivatives, y: Array) -> Array:
    """Over the nodes: the terms, their distinct derivatives, and last the mass alone."""
    _, score, curvature = of_log
    level, first, second = (mass * each for each in weights)
    gradient = [first, first * y, level * score]
    by_a, by_b = [second, second * y, first * score], [second * y * y, first * score * y]
    terms = [level, *gradient, *by_a, *by_b, level * (curvature + score * score), mass]
    return jnp.stack(terms) @ np.ones(y.shape[-1])


def _count_sums(mass: Array, of_log: Derivatives, weights: Derivatives, y: Array) -> Array:
    """The same, with a derivative in the tilt. Rows that share a parameter share a matrix."""
    _, score, curvature = of_log
    factors = jnp.broadcast_arrays(1.0, y, y * y, score, score * y, curvature + score * score)
    shared = jnp.stack(factors, axis=-1)
    level, first, second = (jnp.einsum("...n,...nf->f...", mass * each, shared) for each in weights)
    gradient = [first[0], first[1], level[3], level[1]]
    by_a, by_b = [second[0], second[1], first[3], first[1]], [second[2], first[4], first[2]]
    return jnp.stack([level[0], *gradient, *by_a, *by_b, level[5], level[4], level[2]])


def _columns(arrays: Sequence[Array]) -> list[Array]:
    """Scalars stay so, and a term that has only those is taken once for all rows."""
    return [each[:, None] if each.ndim else each for each in arrays]


def _blank_sums(count: int, rows: int, extra: int = 0) -> Array:
    return jnp.zeros((places_of_pairs(count).max() + 1 + extra, rows))


def _checked_log(sums: Array, count: int, is_trusted: Array) -> Derivatives:
    is_trusted &= jnp.isfinite(sums).all(0)
    logs = log_of(Derivatives(sums[0], sums[1 : count + 1], sums[places_of_pairs(count)]))
    blanks = jnp.nan, 0.0, 0.0
    return Derivatives(*(jnp.where(is_trusted, *pair) for pair in zip(logs, blanks, strict=True)))


def _arcsinh(x: Array) -> Array:
    return jnp.sign(x) * jnp.log(jnp.abs(x) + jnp.sqrt(1 + x * x))


def _sinh_map(a: Array, b: Array, bulk: Bulk, in_logs: bool) -> tuple[Array, Array]:
    """The centre and width of a sinh map that resolves both the density and the turn.

    The turn is as sharp as the logistic function's pole, at a + b y = iπ, is near the real line.
    """
    if in_logs:
        place: Array = 0.5 * jnp.log((a * a + np.pi**2) / (b * b))
        distance: Array = jnp.arctan2(np.pi, jnp.where(b > 0, -a, a))
    else:
        place, distance = -a / b, np.pi / jnp.abs(b)
    matters = (place > bulk.low) & (place < bulk.high)
    # From this centre, the pole and the bulk are seen at the same angle.
    centre = jnp.where(matters, place * bulk.width / (bulk.width + distance), 0.0)
    return centre, jnp.where(matters, jnp.minimum(bulk.width, distance), bulk.width)


def log_mean_on_line(
    log_density: Callable[[Array, Array], Array],
    bulk: Bulk,
    in_logs: bool,
    weight: Callable[[Array], Array],
    arguments: Sequence[Array],
    refine: ArrayLike,
) -> Derivatives:
    """By the trapezoid rule, with the step halved until two rules agree and the density sums to 1.

    `arguments` are a, b and the one parameter of `log_density`, that of log Y if `in_logs`.
    """
    tolerance = jnp.where(refine > 0, _FINE_TOLERANCE, _TOLERANCE)
    centre, width = _sinh_map(arguments[0], arguments[1], bulk, in_logs)
    low, high = _arcsinh(jnp.stack([bulk.low - centre, bulk.high - centre]) / width)
    a, b, parameter, centre, width, low, length = _columns(
        [*arguments, centre, width / 2, low, high - low]
    )

    def is_settled(sums: Array, before: Array, passes: Array) -> Array:
        change, allowed = jnp.abs(sums - 2 * before), tolerance * sums[0]
        # The derivative in b is left out, as it has the units of y and may be infinite at zero.
        return (
            (change[0] <= allowed)
            & (change[1] + change[3] <= _DERIVATIVE_SLACK * allowed)
            & (jnp.abs(sums[-1] / passes - 1) < _MASS_ROUNDING + tolerance / 1e3)
        )

    def add_pass(state: Any) -> Any:
        turn, sums, before, settled, _ = state
        growth = jnp.exp(low + length * jnp.asarray(_FRACTIONS)[turn])
        # XLA computes a quotient once, and would repeat a sum for each use of it.
        x = (centre * growth + width * (growth * growth - 1)) / growth
        step = width * (growth + 1 / growth)
        logs = scalar_derivatives(partial(log_density, x), parameter)
        y = jnp.exp(x) if in_logs else x
        mass = jnp.exp(logs.value) * step * (length / _NODES)
        sums += _line_sums(mass, logs, scalar_derivatives(weight, a + b * y), y)
        is_even = turn & (turn + 1) == 0
        settled = is_settled(sums, before, turn + 1)
        is_done = is_even & (settled | jnp.isnan(sums[0])).all()
        return turn + 1, sums, jnp.where(is_even, sums, before), settled, is_done

    blank = _blank_sums(len(arguments), len(centre), extra=1)
    passes, sums, _, settled, _ = jax.lax.while_loop(
        lambda state: (state[0] < _MOST_PASSES) & ~state[-1],
        add_pass,
        (0, blank, blank, np.zeros(len(centre), bool), False),
    )
    sums /= passes
    # All the mass that the grid misses could have had weight one.
    lost = jnp.abs(sums[-1] - 1) + np.finfo(float).eps
    return _checked_log(sums, len(arguments), settled & (lost < tolerance * sums[0]))


def has_few_counts(mean: Array, deviation: Array) -> Array:
    """Whether `log_sum_of_counts` is likely to reach the end of a count's tail."""
    return mean + 8 * deviation + TAIL_DEPTH * deviation**2 / mean < MOST_COUNTS


def log_sum_of_counts(
    log_base: Callable[[Array, Array], Array],
    largest_ratio: Callable[[Array], Array],
    log_total: Array,
    weight: Callable[[Array], Array],
    arguments: Sequence[Array],
) -> Derivatives:
    """log Σ g(a + b y) exp(log_base(y, parameter) + tilt y), from zero up.

    It ends when a geometric series bounds the rest.
    `arguments` are a, b, the parameter and the tilt. `log_total` is roughly the sum without g.
    `largest_ratio(y)` bounds each of that sum's terms after the one for y, over the one before.
    """
    a, b, parameter, tilt, shift = _columns([*arguments, log_total])

    def add_terms(state: Any) -> Any:
        start, sums, _ = state
        y = start + np.arange(float(_COUNTS_AT_ONCE))
        logs = scalar_derivatives(partial(log_base, y), parameter)
        mass = jnp.exp(logs.value + (tilt * y - shift))
        sums += _count_sums(mass, logs, scalar_derivatives(weight, a + b * y), y)
        total, last, ratio = sums[0], mass[:, -1], largest_ratio(y[-1])
        is_ended = (ratio < 1) & (last * ratio <= (1 - ratio) * _TAIL_SHARE * total)
        return start + _COUNTS_AT_ONCE, sums, is_ended | jnp.isnan(total)

    _, sums, is_ended = jax.lax.while_loop(
        lambda state: (state[0] < MOST_COUNTS) & ~state[2].all(),
        add_terms,
        (0, _blank_sums(len(arguments), len(tilt)), np.zeros(len(tilt), bool)),
    )
    found = _checked_log(sums, len(arguments), is_ended & (sums[0] > _SMALLEST_SUM))
    return found._replace(value=found.value + log_total)
