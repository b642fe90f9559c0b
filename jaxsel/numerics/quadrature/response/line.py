"""For a continuous Y: the trapezoid rule after a sinh map, with its step halved until it settles.

A gentle turn lets all rows share one grid, which costs a quarter as much as one for each.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxsel.numerics.derivatives import Derivatives, scalar_derivatives, stored_apart
from jaxsel.numerics.quadrature.response.sums import (
    INTERCEPT,
    MASS_TOLERANCE,
    PARAMETER,
    SLOPE,
    as_columns,
    blank_sums,
    checked_log,
    node_sums,
)
from jaxsel.numerics.special import log
from jaxsel.numerics.types import Array, ArrayLike

_KINDS = INTERCEPT, SLOPE, PARAMETER
# A grid reaches to where each tail holds exp(-depth). That is at least the first of these, which
# rounding hides, and the second below the integral. Past the third, terms would underflow.
_LEAST_DEPTH, _DEPTH_MARGIN, _MOST_DEPTH = 36.0, 30.0, 500.0
# As a share of the integral. They bound the error of the rule with half the nodes of that used.
_TOLERANCE, _FINE_TOLERANCE = 1e-8, 1e-11
# A first derivative converges later than the value, and guards against its agreeing by chance.
_DERIVATIVE_SLACK = 100.0
# A sharp turn holds little of the value and all of the curvature, in which its terms cancel. So
# that has a check of its own. Half the step squares its error, as it does the others.
_CURVATURE_SLACK = 1e5
# Two passes serve most rows. XLA would share a longer one among threads, which costs more.
_NODES, _MOST_PASSES = 48, 16
# Van der Corput's sequence: after 1, 2, 4, ... passes, the nodes are evenly spaced.
_OFFSETS = np.array([int(f"{turn:04b}"[::-1], 2) / _MOST_PASSES for turn in range(_MOST_PASSES)])
_FRACTIONS = (np.arange(_NODES) + _OFFSETS[:, None]) / _NODES
# A shared grid settles if it sees the pole at this angle or more. Heavy tails lengthen the grid,
# and a density of logs has none.
_LEAST_ANGLE, _LEAST_ANGLE_IN_LOGS = 0.1, 0.04
# Past this many times the reach of the turn and the peak, only a smooth tail is left. The steps
# then grow, as this power, so that a heavy tail takes few nodes.
_CORE_REACH, _TAIL_POWER = 20.0, 12


class Bulk(NamedTuple):
    """Where a density that peaks near zero lies, and the length over which it is smooth."""

    low: Array
    high: Array
    width: Array


class Integrand(NamedTuple):
    """A density of x with one parameter, and g. Y is exp(x) if `in_logs`, and otherwise x.

    `bulk(parameter, depth)` leaves out less than exp(-depth) of each tail.
    """

    log_density: Callable[[Array, Array], Array]
    bulk: Callable[[Array, ArrayLike], Bulk]
    in_logs: bool
    weight: Callable[[Array], Array]

    def y(self, x: Array) -> Array:
        return jnp.exp(x) if self.in_logs else x

    def pole(self, a: Array, b: Array) -> tuple[Array, Array]:
        """Its place along x, and its distance from the real line."""
        if not self.in_logs:
            return -a / b, np.pi / jnp.abs(b)
        # Within a tenth of arctan(π / |a|), which XLA would not vectorise.
        angle = np.pi * jax.lax.rsqrt(a * a + jnp.abs(a) + 4)
        return log((a * a + np.pi**2) / (b * b)) / 2, jnp.where(a * b < 0, angle, np.pi - angle)


class _Map(NamedTuple):
    """t = asinh(x / width) + asinh((x - place) / distance), which resolves the density and a pole.

    However sharp the turn, neither then has a singularity near real t.
    """

    width: Array
    place: Array
    distance: Array

    def t(self, x: Array) -> Array:
        return _arcsinh(x / self.width) + _arcsinh((x - self.place) / self.distance)

    def x(self, t: Array) -> tuple[Array, Array]:
        """With its derivative. It solves a quadratic, from the formula for the sinh of a sum."""
        width, place, distance = as_columns(*self)
        growth, area = jnp.exp(t), width * distance
        sinh, cosh = (growth - 1 / growth) / 2, (growth + 1 / growth) / 2
        leading = width**2 + distance**2 + 2 * area * cosh
        root = jnp.sqrt(place**2 + leading)
        x = (place * width**2 + area * (place * cosh + sinh * root)) / leading
        return x, area * (cosh * root + sinh * (place - 2 * x + area * sinh / root)) / leading


def _arcsinh(x: Array) -> Array:
    return jnp.sign(x) * log(jnp.abs(x) + jnp.sqrt(1 + x * x))


def _is_within(bulk: Bulk, place: Array) -> Array:
    return (place > bulk.low) & (place < bulk.high)


def _depth(integrand: Integrand, a: Array, b: Array, parameter: Array, place: Array) -> Array:
    # The integral is about as large as the integrand at the density's peak or at the turn.
    x = jnp.stack([jnp.zeros_like(place), place])
    weights = integrand.weight(a + b * integrand.y(x))
    heights = jnp.exp(integrand.log_density(x, parameter)) * weights
    return jnp.clip(_DEPTH_MARGIN - log(jnp.fmax(*heights)), _LEAST_DEPTH, _MOST_DEPTH)


def has_gentle_turn(integrand: Integrand, a: Array, b: Array, parameter: Array) -> Array:
    """Whether `on_shared_grid` is likely to serve a row."""
    bulk, (place, distance) = integrand.bulk(parameter, _LEAST_DEPTH), integrand.pole(a, b)
    least = _LEAST_ANGLE_IN_LOGS if integrand.in_logs else _LEAST_ANGLE
    is_sharp = distance**2 < least**2 * (place**2 + bulk.width**2)
    return ~(is_sharp & _is_within(bulk, place))


def on_shared_grid(integrand: Integrand, *inputs: Array) -> Derivatives:
    """From a, b, the parameter and `refine`, on a grid that suits the density alone."""
    a, b, parameter, _ = inputs
    place, distance = integrand.pole(a, b)
    depth = jnp.nanmax(_depth(integrand, a, b, parameter, place))
    bulk = integrand.bulk(parameter, depth)
    reach = jnp.where(_is_within(bulk, place), jnp.abs(place) + distance, 0.0).max()
    return _trapezoid(integrand, _Map(bulk.width, jnp.zeros(()), bulk.width), depth, reach, inputs)


def on_own_grids(integrand: Integrand, *inputs: Array) -> Derivatives:
    """The same, on a grid for each row that resolves both the density and the turn."""
    a, b, parameter, _ = inputs
    place, distance = integrand.pole(a, b)
    depth = _depth(integrand, a, b, parameter, place)
    bulk = integrand.bulk(parameter, depth)
    matters = _is_within(bulk, place)
    place, distance = jnp.where(matters, place, 0.0), jnp.where(matters, distance, bulk.width)
    mapping = _Map(bulk.width, place, distance)
    return _trapezoid(integrand, mapping, depth, jnp.abs(place) + distance, inputs)


def _trapezoid(
    integrand: Integrand,
    mapping: _Map,
    depth: ArrayLike,
    reach: Array,
    inputs: Sequence[Array],
) -> Derivatives:
    """Out to `depth`. The turn is over within `reach` of zero."""
    *arguments, refine = inputs
    tolerance = jnp.where(refine > 0, _FINE_TOLERANCE, _TOLERANCE)
    bulk = integrand.bulk(arguments[2], depth)
    core = _CORE_REACH * (bulk.width + reach)
    ends = [bulk.low, jnp.maximum(bulk.low, -core), jnp.minimum(bulk.high, core), bulk.high]
    lowest, low, high, highest = mapping.t(jnp.stack(jnp.broadcast_arrays(*ends)))
    a, b, parameter, low, length, lower_tail, upper_tail = as_columns(
        *arguments, low, high - low, low - lowest, highest - high
    )

    steepness = np.pi * mapping.width / mapping.distance

    def is_settled(sums: Array, before: Array, passes: Array) -> Array:
        change, allowed = jnp.abs(sums - 2 * before), tolerance * sums[0]
        # The derivative in b is left out, as it has the units of y and may be infinite at zero.
        return (
            (change[0] <= allowed)
            & (change[1] + change[3] <= _DERIVATIVE_SLACK * allowed)
            & (change[4] * steepness**2 <= _CURVATURE_SLACK * allowed)
            & (jnp.abs(sums[-1] / passes - 1) < MASS_TOLERANCE)
        )

    def add_pass(state: Any) -> Any:
        turn, sums, before, settled, _ = state
        share = jnp.asarray(_FRACTIONS)[turn]
        up = upper_tail * share ** (_TAIL_POWER - 1)
        down = lower_tail * (1 - share) ** (_TAIL_POWER - 1)
        x, slope = mapping.x(low + (length + up) * share - down * (1 - share))
        step = slope * (length + _TAIL_POWER * (up + down)) / _NODES
        logs, y = scalar_derivatives(partial(integrand.log_density, x), parameter), integrand.y(x)
        weights = scalar_derivatives(integrand.weight, a + b * y)
        mass = stored_apart(jnp.exp(logs.value) * step)
        sums += node_sums(_KINDS, mass, logs, weights, y)
        is_even = turn & (turn + 1) == 0
        settled = is_settled(sums, before, turn + 1)
        is_done = is_even & (settled | jnp.isnan(sums[0])).all()
        return turn + 1, sums, jnp.where(is_even, sums, before), settled, is_done

    blank = blank_sums(_KINDS, len(a))
    passes, sums, _, settled, _ = jax.lax.while_loop(
        lambda state: (state[0] < _MOST_PASSES) & ~state[-1],
        add_pass,
        (0, blank, blank, np.zeros(len(a), bool), False),
    )
    sums /= passes
    # All the mass that the grid misses could have had weight one.
    return checked_log(
        sums, len(_KINDS), settled & (jnp.exp(-jnp.asarray(depth)) < tolerance * sums[0])
    )
