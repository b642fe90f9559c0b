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

_TABLE = (4, 6)
# How far down and across a table of `_node_sums` a derivative moves, for a, b, the density's
# parameter and a count's tilt.
_ARGUMENTS = np.array([[1, 0], [1, 1], [0, 3], [0, 1]])


class Bulk(NamedTuple):
    """Where a density that peaks near zero lies, and the length over which it is smooth."""

    low: Array
    high: Array
    width: Array


def _node_sums(
    log_mass: Derivatives, factor: ArrayLike, weight: Callable[[Array], Array], line: Any, y: Array
) -> Array:
    """For each row, a table of sums over the nodes, which lie along the last axis.

    Down it run the mass times g, g', g'' and 1. Across it these are times 1, y, y², s, s y and c,
    where s and c are the mass's two derivatives in its parameter, over the mass.
    """
    logs, score, curvature = log_mass
    mass = jnp.exp(logs) * factor
    weights = scalar_derivatives(weight, line[0] + line[1] * y)
    down = jnp.stack([*(mass * each for each in weights), mass], axis=1)
    across = jnp.broadcast_arrays(1.0, y, y * y, score, score * y, curvature + score * score)
    return down @ jnp.stack(across, axis=-2).mT


def _columns(arrays: Sequence[Array]) -> list[Array]:
    """Scalars stay so, and a term that has only those is taken once for all rows."""
    return [each[:, None] if each.ndim else each for each in arrays]


def _checked_log(table: Array, count: int, is_trusted: Array) -> Derivatives:
    """From a table of `_node_sums`, the log and its derivatives in the first `count` arguments."""
    down, across = _ARGUMENTS[:count].T
    # Two derivatives in the parameter have a column of their own.
    pairs = down[:, None] + down, np.minimum(across[:, None] + across, _TABLE[1] - 1)
    is_trusted &= jnp.isfinite(table).all((1, 2))
    sums = jnp.moveaxis(table, 0, -1)
    logs = log_of(Derivatives(sums[0, 0], sums[down, across], sums[pairs]))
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

    def is_settled(sums: Array, before: Array, passes: Array) -> Array:
        change, allowed = jnp.abs(sums - 2 * before), tolerance * sums[:, 0, 0]
        # The derivative in b is left out, as it has the units of y and may be infinite at zero.
        return (
            (change[:, 0, 0] <= allowed)
            & (change[:, 1, 0] + change[:, 0, 3] <= _DERIVATIVE_SLACK * allowed)
            & (jnp.abs(sums[:, -1, 0] / passes - 1) < _MASS_ROUNDING + tolerance / 1e3)
        )

    def add_pass(state: Any) -> Any:
        turn, sums, before, settled, _ = state
        growth = jnp.exp(low + length * jnp.asarray(_FRACTIONS)[turn])
        x, step = centre + width * (growth - 1 / growth), width * (growth + 1 / growth)
        logs = scalar_derivatives(partial(log_density, x), parameter)
        y = jnp.exp(x) if in_logs else x
        sums += _node_sums(logs, step * (length / _NODES), weight, line, y)
        is_even = turn & (turn + 1) == 0
        settled = is_settled(sums, before, turn + 1)
        is_done = is_even & (settled | jnp.isnan(sums[:, 0, 0])).all()
        return turn + 1, sums, jnp.where(is_even, sums, before), settled, is_done

    blank = jnp.zeros((len(centre), *_TABLE))
    passes, sums, _, settled, _ = jax.lax.while_loop(
        lambda state: (state[0] < _MOST_PASSES) & ~state[-1],
        add_pass,
        (0, blank, blank, np.zeros(len(centre), bool), False),
    )
    sums /= passes
    # All the mass that the grid misses could have had weight one.
    lost = jnp.abs(sums[:, -1, 0] - 1) + np.finfo(float).eps
    return _checked_log(sums, len(arguments), settled & (lost < tolerance * sums[:, 0, 0]))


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
        logs = logs._replace(value=logs.value + (tilt * y - shift))
        sums += _node_sums(logs, 1.0, weight, (a, b), y)
        total, last, ratio = sums[:, 0, 0], jnp.exp(logs.value[:, -1]), largest_ratio(y[-1])
        is_ended = (ratio < 1) & (last * ratio <= (1 - ratio) * _TAIL_SHARE * total)
        return start + _COUNTS_AT_ONCE, sums, is_ended | jnp.isnan(total)

    _, sums, is_ended = jax.lax.while_loop(
        lambda state: (state[0] < MOST_COUNTS) & ~state[2].all(),
        add_terms,
        (0, jnp.zeros((len(tilt), *_TABLE)), np.zeros(len(tilt), bool)),
    )
    found = _checked_log(sums, len(arguments), is_ended & (sums[:, 0, 0] > _SMALLEST_SUM))
    return found._replace(value=found.value + log_total)
