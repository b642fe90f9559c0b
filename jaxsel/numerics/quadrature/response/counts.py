"""For a count Y: panels from the lowest count up, each as long as the terms are smooth.

A panel is summed by Gauss's rule for evenly spaced points, whose nodes are the counts themselves
if it is short. So a long tail takes few nodes, and all rows share them.
"""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxsel.numerics.derivatives import Derivatives, scalar_derivatives, stored
from jaxsel.numerics.quadrature.response.sums import (
    INTERCEPT,
    PARAMETER,
    SLOPE,
    TILT,
    as_columns,
    blank_sums,
    checked_log,
    node_sums,
)
from jaxsel.numerics.types import Array

_KINDS = INTERCEPT, SLOPE, PARAMETER, TILT
_NODES = 32
# Past this many panels the adaptive rule, which gives each row its own, is the quicker.
_MOST_PANELS = 48
_LENGTHS = np.round(_NODES * 2 ** (np.arange(56) / 2))
# No pole may lie in the ellipse whose foci are a panel's ends, and whose length is this many
# panels. Each degree of a polynomial then divides its error by 1.7 (Bernstein).
_ELLIPSE = 1.144
# In standard deviations: over a panel this long, a bell curve converges as quickly.
_MOST_DEVIATIONS = 10
# On the terms' coefficients of degree 30 and 31, as a share of the sum. The rule is exact to
# degree 63, so its error is near the square of this.
_TOLERANCE = 1e-6
# What a sum leaves out at either end, as a share of it. Second derivatives weight that by the
# count squared.
_TAIL_SHARE = 1e-12
# The sum starts this many deviations below the mean. That tail is lighter than a normal one.
_LOWER_TAIL = 12
# Below this, terms that matter could have underflowed.
_SMALLEST_SUM = 1e-200


class Counts(NamedTuple):
    """By row, a Poisson or negative binomial with variance mean + alpha * mean².

    Its log probability is `log_base(y, parameter) + tilt * y - log_total`.
    """

    log_base: Callable[[Array, Array], Array]
    log_total: Array
    mean: Array
    alpha: Array

    def deviation_at(self, mean: Array) -> Array:
        return jnp.sqrt(mean + self.alpha * mean**2)

    def largest_ratio(self, y: Array) -> Array:
        """A bound on each probability after that of y, over the one before."""
        rate = self.mean / (1 + self.alpha * self.mean)
        return rate * jnp.maximum((1 + self.alpha * y) / (1 + y), self.alpha)


@cache
def _rules() -> np.ndarray:
    """For each length: the nodes, their weights, and two factors that measure the rule's error."""
    rules = np.zeros((len(_LENGTHS), 4, _NODES))
    rules[0, :2] = np.arange(_NODES), np.ones(_NODES)
    k = np.arange(1, _NODES)
    for rule, length in zip(rules[1:], _LENGTHS[1:], strict=True):
        # Golub and Welsch's method, on the recurrence of Gram's polynomials.
        beside = k / 2 * np.sqrt((length**2 - k**2) / (4 * k**2 - 1))
        nodes, values = np.linalg.eigh(np.diag(beside, -1))
        rule[:] = nodes + (length - 1) / 2, length * values[0] ** 2, *values[-2:] / values[0]
    return rules


def _clear_length(ahead: Array, aside: float) -> Array:
    """The longest panel that keeps clear of a pole so placed from its start."""
    return 2 * (_ELLIPSE * jnp.sqrt(ahead**2 + aside**2) - ahead) / (_ELLIPSE**2 - 1)


def over_counts(counts: Counts, weight: Callable[[Array], Array], *inputs: Array) -> Derivatives:
    """From a, b, the parameter, the tilt and `refine`. The derivatives leave out `log_total`'s."""
    a, b, parameter, tilt, refine = inputs

    def level_at(start: Array) -> Array:
        to_turn = _clear_length(-jnp.sign(b) * (a + b * start), np.pi) / jnp.abs(b)
        # The gamma functions in a probability have their poles at zero and below.
        smooth = jnp.minimum(
            _MOST_DEVIATIONS * counts.deviation_at(start), _clear_length(-start, 0)
        )
        return (_LENGTHS[1:] * (1 + refine) <= jnp.minimum(to_turn, smooth).min()).sum()

    def add_panel(state: Any) -> Any:
        turn, start, sums, error, _ = state
        level = level_at(start)
        rule = jnp.asarray(_rules())[level]
        y = start + rule[0]
        own_a, own_b, own_parameter, own_tilt, log_total = as_columns(
            a, b, parameter, tilt, counts.log_total
        )
        logs = stored(scalar_derivatives(lambda at: counts.log_base(y, at), own_parameter))
        probability = jnp.exp(logs.value + (own_tilt * y - log_total))
        mass, weights = probability * rule[1], scalar_derivatives(weight, own_a + own_b * y)
        sums += node_sums(_KINDS, mass, logs, weights, y)
        error += jnp.abs((mass * weights.value) @ rule[2:].T).sum(1)
        # A geometric series bounds the rest.
        total, last, ratio = sums[0], probability[:, -1], counts.largest_ratio(y[-1])
        is_ended = (ratio < 1) & (last * ratio <= (1 - ratio) * _TAIL_SHARE * total)
        start += jnp.asarray(_LENGTHS)[level]
        return turn + 1, start, sums, error, is_ended | jnp.isnan(total)

    lowest = (counts.mean - _LOWER_TAIL * counts.deviation_at(counts.mean)).min()
    first = jnp.floor(jnp.maximum(lowest, 0.0))
    *_, sums, error, is_ended = jax.lax.while_loop(
        lambda state: (state[0] < _MOST_PANELS) & ~state[-1].all(),
        add_panel,
        (0, first, blank_sums(_KINDS, len(a)), np.zeros(len(a)), np.zeros(len(a), bool)),
    )
    smallest = jnp.where(first > 0, np.exp(-(_LOWER_TAIL**2) / 2) / _TAIL_SHARE, _SMALLEST_SUM)
    is_trusted = is_ended & (sums[0] > smallest) & (error < _TOLERANCE * sums[0])
    return checked_log(sums, len(_KINDS), is_trusted)
