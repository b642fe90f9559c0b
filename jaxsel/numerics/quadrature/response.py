"""log E[g(a + b Y)] for a smooth distribution function g, by rules that need no search.

The only sharp feature of g is its turn, whose place is known. Each rule checks every row, and gives
NaN for one that it cannot vouch for, which the caller hands to the adaptive rule.
"""

from collections.abc import Callable, Sequence
from itertools import combinations_with_replacement
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxsel.numerics.derivatives import (
    Derivatives,
    log_of,
    pairwise_derivatives,
    places_of_pairs,
    scalar_derivatives,
    stored,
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
_NODES, _MOST_PASSES = 48, 16
# Van der Corput's sequence: after 1, 2, 4, ... passes, the nodes are evenly spaced.
_OFFSETS = np.array([int(f"{turn:04b}"[::-1], 2) / _MOST_PASSES for turn in range(_MOST_PASSES)])
_FRACTIONS = (np.arange(_NODES) + _OFFSETS[:, None]) / _NODES

_COUNTS_AT_ONCE = 32
# Past this many terms the adaptive rule, which skips most counts, is the quicker.
_MOST_COUNTS = 1024
# What is left of a sum, as a share of it. Second derivatives weight that by the count squared.
_TAIL_SHARE = 1e-12
# Below this, terms that matter could have underflowed.
_SMALLEST_SUM = 1e-200


class Bulk(NamedTuple):
    """Where a density that peaks near zero lies, and the length over which it is smooth."""

    low: Array
    high: Array
    width: Array


def _node_sums(
    log_mass: Callable[..., Array],
    parameters: Sequence[Array],
    factor: ArrayLike,
    weight: Callable[[Array], Array],
    line: Sequence[Array],
    y: Array,
) -> Array:
    """Over the last axis: the terms, their distinct derivatives, and last the mass alone.

    The derivatives are in the line's intercept and slope, and then in the parameters.
    """
    logs, scores, curvatures = pairwise_derivatives(log_mass, parameters)
    mass, scores, y = stored((jnp.exp(logs) * factor, scores, y))
    level, first, second = stored(scalar_derivatives(weight, line[0] + line[1] * y))
    level, first, second = mass * level, mass * first, mass * second
    by_intercept = [second, second * y, *(first * score for score in scores)]
    by_slope = [each * y for each in by_intercept[1:]]
    pairs = combinations_with_replacement(scores, 2)
    by_parameters = [level * (each + a * b) for each, (a, b) in zip(curvatures, pairs, strict=True)]
    gradient = [first, first * y, *(level * score for score in scores)]
    terms = [level, *gradient, *by_intercept, *by_slope, *by_parameters, mass]
    return jnp.stack(jnp.broadcast_arrays(*terms)) @ np.ones(y.shape[-1])


def _columns(arrays: Sequence[Array]) -> list[Array]:
    """Scalars stay so, and a term that has only those is taken once for all rows."""
    return [each[:, None] if each.ndim else each for each in arrays]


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
        place = 0.5 * jnp.log((a * a + np.pi**2) / (b * b))
        distance = jnp.arctan2(np.pi, jnp.where(b > 0, -a, a))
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
    *line, parameter, centre, width, low, length = _columns(
        [*arguments, centre, width / 2, low, high - low]
    )
    slack = np.array([1, _DERIVATIVE_SLACK, _DERIVATIVE_SLACK])[:, None]

    def is_settled(sums: Array, before: Array, passes: Array) -> Array:
        # The slope's derivative is left out, as it has the units of y and may be infinite at zero.
        change = jnp.abs(sums - 2 * before)
        agree = jnp.stack([change[0], change[1], change[3]]) <= slack * tolerance * sums[0]
        return agree.all(0) & (jnp.abs(sums[-1] / passes - 1) < _MASS_ROUNDING + tolerance / 1e3)

    def add_pass(state: Any) -> Any:
        turn, sums, before, settled, _ = state
        growth = jnp.exp(low + length * jnp.asarray(_FRACTIONS)[turn])
        x, step = stored((centre + width * (growth - 1 / growth), width * (growth + 1 / growth)))
        sums += _node_sums(
            lambda varied: log_density(x, varied),
            [parameter],
            step * (length / _NODES),
            weight,
            line,
            jnp.exp(x) if in_logs else x,
        )
        is_even = turn & (turn + 1) == 0
        settled = is_settled(sums, before, turn + 1)
        is_done = is_even & (settled | jnp.isnan(sums[0])).all()
        return turn + 1, sums, jnp.where(is_even, sums, before), settled, is_done

    rows = len(centre)
    blank = jnp.zeros((places_of_pairs(len(arguments)).max() + 2, rows))
    passes, sums, _, settled, _ = jax.lax.while_loop(
        lambda state: (state[0] < _MOST_PASSES) & ~state[-1],
        add_pass,
        (0, blank, blank, np.zeros(rows, bool), False),
    )
    sums /= passes
    # All the mass that the grid misses could have had weight one.
    lost = jnp.abs(sums[-1] - 1) + np.finfo(float).eps
    return _checked_log(sums, len(arguments), settled & (lost < tolerance * sums[0]))


def has_few_counts(mean: Array, deviation: Array) -> Array:
    """Whether `log_mean_of_counts` is likely to reach the end of a count's tail."""
    return mean + 8 * deviation + TAIL_DEPTH * deviation**2 / mean < _MOST_COUNTS


def log_mean_of_counts(
    log_mass: Callable[..., Array],
    largest_ratio: Callable[..., Array],
    weight: Callable[[Array], Array],
    arguments: Sequence[Array],
) -> Derivatives:
    """Term by term from zero, until a geometric series bounds the rest.

    `arguments` are a, b and the parameters. `largest_ratio(y, *parameters)` bounds each
    probability after that of y, over the one before.
    """
    a, b, *parameters = _columns(arguments)

    def add_terms(state: Any) -> Any:
        start, sums, _ = state
        y = start + np.arange(float(_COUNTS_AT_ONCE))
        sums += _node_sums(lambda *varied: log_mass(y, *varied), parameters, 1.0, weight, (a, b), y)
        ratio = largest_ratio(y[-1], *arguments[2:])
        last = jnp.exp(log_mass(y, *parameters))[..., -1]
        is_ended = (ratio < 1) & (last * ratio <= (1 - ratio) * _TAIL_SHARE * sums[0])
        return start + _COUNTS_AT_ONCE, sums, is_ended | jnp.isnan(sums[0])

    [rows] = jnp.broadcast_shapes(*(each.shape for each in arguments))
    blank = jnp.zeros((places_of_pairs(len(arguments)).max() + 2, rows))
    _, sums, is_ended = jax.lax.while_loop(
        lambda state: (state[0] < _MOST_COUNTS) & ~state[2].all(),
        add_terms,
        (0, blank, np.zeros(rows, bool)),
    )
    return _checked_log(sums, len(arguments), is_ended & (sums[0] > _SMALLEST_SUM))
