"""E[w(X)] by the trapezoid rule on one grid, for all rows at once, with a check of each row.

On a smooth integrand the rule converges as fast as Gauss and Hermite's, and its nodes nest. So the
values alone are taken at 128 nodes, an eighth of a standard deviation apart, and their derivatives,
which cost far more, at every fourth or every second one. The error of such a coarser rule is the
size of the values' Fourier transform at its own frequency, which the full grid measures. A kink or
a jump has every frequency, and so has a narrow peak that touches any node. One that is narrower
than the step can lie between two, as it can between the nodes of the adaptive rule.
"""

from collections.abc import Callable, Sequence
from typing import TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from jaxsel.numerics.derivatives import distinct_derivatives, stored
from jaxsel.numerics.types import Array

# From points (nodes, rows) and arguments, the log of a density and the weight.
Integrand: TypeAlias = Callable[[Array, Sequence[Array]], tuple[Array, Array]]

_NODES, _STEP, _COSETS = 128, 0.125, 4
# The centre is a node. Between two, the even and the odd would agree on any symmetric integrand.
_GRID = (np.arange(_NODES) - _NODES // 2) * _STEP
# Where a tail is heavier than a normal one, this stretches the last nodes out to about 360.
_STRETCH, _STRETCH_RATE = 0.005, 1.4
_THIN_TAIL = np.log(1e-12)
# A second derivative's error is up to a few hundred times that of the value.
_TOLERANCE = 1e-9
# The mass that the grid misses, as a share of the integral: all of it could have had weight one.
_LOST_MASS = 1e-8
# Rounding can take one minus a probability this far below zero.
_ROUNDING = 1e-15

# In radians a node: that of every second node, one beside it, and that of every fourth. Each has
# both phases, since a kink can hide from one.
_ANGLES = np.pi * np.outer([1.0, 0.9, 0.5], np.arange(_NODES))
_PROBES = np.vstack([np.ones(_NODES), np.cos(_ANGLES), np.sin(_ANGLES)])
_TAILS = _STRETCH * np.exp(_STRETCH_RATE * np.outer([-1, 1], _GRID))
# By node: its place, and what each heavy tail adds to that.
_PLACES = np.vstack([_GRID, _TAILS])[..., None]
# The same for nodes 0, 4, 8, ... and for 2, 6, 10, ...
_COARSE = np.stack([_PLACES[:, 0::_COSETS], _PLACES[:, 2::_COSETS]])


def grid_sums(
    integrand: Integrand, arguments: Sequence[Array], centre: Array, scale: Array
) -> tuple[Array, Array]:
    """The integral above its first and distinct second derivatives, and where they can be trusted.

    `centre` and `scale` are each row's rough mean and standard deviation.
    """
    ends = centre + scale * _GRID[[0, -1], None]
    left, right = integrand(ends, arguments)[0] + jnp.log(scale) > _THIN_TAIL

    def terms(places: Array, varied: Sequence[Array]) -> tuple[Array, Array]:
        """Each node's share of the mass, and of the integral."""
        lower, upper = left * places[1], right * places[2]
        log_density, weight = integrand(centre + scale * (places[0] + upper - lower), varied)
        width = _STEP * scale * (1 + _STRETCH_RATE * (lower + upper))
        return jnp.exp(log_density) * width, weight

    def product(places: Array, varied: Sequence[Array]) -> Array:
        mass, weight = terms(places, varied)
        return jnp.where(mass > 0, mass * weight, 0.0)

    mass, weight = stored(terms(_PLACES, arguments))
    values = jnp.where(mass > 0, mass * weight, 0.0)
    total, *phases = _PROBES @ values
    errors = [jnp.abs(a) + jnp.abs(b) for a, b in zip(phases[:3], phases[3:], strict=True)]
    allowed = _TOLERANCE * total
    lost = jnp.abs(mass.sum(0) - 1) + np.finfo(float).eps
    is_trusted = (
        (errors[0] + errors[1] + values[0] + values[-1] < allowed)
        & (lost < _LOST_MASS * jnp.minimum(total, 1.0))
        & (values.min(0) > -_ROUNDING)
        # Nodes that all round to the centre would look like a smooth integrand.
        & (scale > 1e-6 * jnp.abs(centre))
    )
    # Rows are in step, so all take the finer rule if any needs it.
    turns = is_trusted.any().astype(int) + (is_trusted & (errors[2] > allowed)).any()

    def add_coset(turn: Array, sums: Array) -> Array:
        places = jnp.asarray(_COARSE)[turn]
        value, first, second = distinct_derivatives(lambda *v: product(places, v), arguments)
        return sums + jnp.stack([value, *first, *second]).sum(1)

    count = len(arguments)
    blank = jnp.zeros((1 + count + count * (count + 1) // 2, len(centre)))
    sums = jax.lax.fori_loop(0, turns, add_coset, blank) * (_COSETS / turns)
    return sums, is_trusted & jnp.isfinite(sums).all(0)
