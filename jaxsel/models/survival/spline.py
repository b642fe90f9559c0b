"""Royston and Parmar's basis: cubic in log time between the knots, and linear beyond them."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from scipy.special import roots_sh_legendre

from jaxsel.numerics.types import Array

# A Newton step from a bracket that has been halved this often is exact to about ten digits.
_BISECTIONS = 18
# An integral over time has a Gauss–Legendre rule on each of some panels of log time. At least so
# many lie between the outer knots, and between any two.
_NODES, _WEIGHTS = roots_sh_legendre(8)
_LEAST_PANELS = 12
_LEAST_BETWEEN_KNOTS = 4
# Beyond the knots they grow by this factor, down to this far below the first knot and the horizon.
_GROWTH = 1.5
_DEPTH = 28.0
# Rules are padded to a multiple of this many nodes, so that horizons share compiled code.
_NODE_GRAIN = 64
# The slope is a quadratic between two knots, and is checked at this many points there.
_CHECKS_BETWEEN_KNOTS = 64


class SplineBasis(NamedTuple):
    """The rows of `mixing` combine the published basis, whose first function is log time itself."""

    knots: Array
    mixing: Array

    def at(self, log_time: Array) -> tuple[Array, Array]:
        """The functions and their slopes, each (functions, times), in NumPy or in JAX."""
        xp, knots = log_time.__array_namespace__(), self.knots
        inside = xp.minimum(xp.maximum(log_time, knots[0]), knots[-1])
        past = xp.maximum(inside - knots[:-1, None], 0.0)
        shares = (knots[-1] - knots[1:-1, None]) / (knots[-1] - knots[0])
        squares = past * past
        cubes = squares * past
        slopes = 3 * (squares[1:] - shares * squares[0])
        values = cubes[1:] - shares * cubes[0] + slopes * (log_time - inside)
        linear, bent = self.mixing[:, :1], self.mixing[:, 1:]
        return linear * log_time + bent @ values, linear + bent @ slopes

    def combined(self, coefficients: Array) -> "SplineBasis":
        """The one spline whose coefficients are the first of these."""
        return self._replace(mixing=(coefficients[: len(self.mixing)] @ self.mixing)[None])

    def spans(self, other: "SplineBasis") -> bool:
        """Whether it has every knot of `other`."""
        matches = np.isclose(np.asarray(other.knots)[:, None], np.asarray(self.knots))
        return bool(matches.any(1).all())

    def solve(self, target: Array) -> Array:
        """The log times at which a `combined` spline rises through `target`."""
        span = self.knots[-1] - self.knots[0]

        def halve(_: Array, bracket: tuple[Array, Array]) -> tuple[Array, Array]:
            low, width = bracket[0], bracket[1] / 2
            return jnp.where(self.at(low + width)[0][0] < target, low + width, low), width

        start = jnp.full_like(target, self.knots[0]), span
        low, _ = jax.lax.fori_loop(0, _BISECTIONS, halve, start)
        # Beyond the knots the spline is linear, so the step is exact there too.
        (value,), (slope,) = self.at(low)
        return low + (target - value) / slope

    def falling(self, coefficients: np.ndarray) -> np.ndarray:
        """On the host, some log times at which the spline with these coefficients falls."""
        knots, mixing = map(np.asarray, self)
        grid = _divided(knots, _CHECKS_BETWEEN_KNOTS)
        return grid[SplineBasis(knots, mixing).combined(coefficients).at(grid)[1][0] < 0]


def quantile_knots(log_times: np.ndarray, copies: np.ndarray | None, df: int) -> np.ndarray:
    """At equally spaced quantiles, as R's `quantile` gives them once each time is repeated."""
    order = np.argsort(log_times)
    ends = np.cumsum(np.ones(len(order)) if copies is None else copies[order])
    ranks = np.arange(df + 1) * (ends[-1] - 1) / df
    below, above = (
        log_times[order[np.searchsorted(ends, whole, "right")]]
        for whole in (np.floor(ranks), np.ceil(ranks))
    )
    return below + ranks % 1 * (above - below)


def _divided(knots: np.ndarray, parts: int) -> np.ndarray:
    """The knots, with each gap cut into equal parts."""
    return np.interp(np.arange((len(knots) - 1) * parts + 1) / parts, np.arange(len(knots)), knots)


def _growing(width: float, reach: float) -> np.ndarray:
    """The distances to the far edges of panels that start at `width`, and cover `reach`."""
    count = np.ceil(np.log1p(max(reach, 0.0) / width * (_GROWTH - 1)) / np.log(_GROWTH))
    return np.cumsum(width * _GROWTH ** np.arange(count))


def time_rule(knots: np.ndarray, horizon: float) -> tuple[np.ndarray, np.ndarray]:
    """Log times, and the weights that integrate a survival curve over time, up to `horizon`."""
    top, gaps = np.log(horizon), len(knots) - 1
    inner = _divided(knots, max(-(-_LEAST_PANELS // gaps), _LEAST_BETWEEN_KNOTS))
    first = min(top, knots[0])
    below = first - _growing(inner[1] - inner[0], _DEPTH)[::-1]
    above = knots[-1] + _growing(inner[-1] - inner[-2], top - knots[-1])
    edges = np.concatenate([below, inner, above])
    edges = np.append(edges[edges < top], top)
    widths = np.diff(edges)[:, None]
    nodes = (edges[:-1, None] + widths * _NODES).ravel()
    weights = (widths * _WEIGHTS).ravel() * np.exp(nodes)
    spare = -len(nodes) % _NODE_GRAIN
    return np.append(nodes, np.full(spare, top)), np.append(weights, np.zeros(spare))
