"""References in high precision, for tests of derivatives and integrals."""

import jax
import mpmath as mp
import numpy as np
from scipy.special import logsumexp, roots_sh_legendre

from jaxsel.numerics.derivatives import Derivatives, elementwise_derivatives


def exact_jet(function, point, digits=60):
    """The value, gradient and Hessian of an mpmath function."""
    orders = np.eye(len(point), dtype=int)
    with mp.workdps(digits):
        at = [mp.mpf(float(x)) for x in point]

        def derivative(order):
            return float(mp.diff(function, at, tuple(map(int, order))))

        hessian = [[derivative(i + j) for j in orders] for i in orders]
        return Derivatives(
            float(function(*at)), np.array([*map(derivative, orders)]), np.array(hessian)
        )


def jets_at(function, points, *constants):
    """The jet of an elementwise `function(*point, *constants)` at each point."""
    compiled = jax.jit(
        lambda columns: elementwise_derivatives(lambda *x: function(*x, *constants), columns)
    )
    jets = jax.device_get(compiled(list(np.array(points, float).T)))
    return [Derivatives(*(part[..., row] for part in jets)) for row in range(len(points))]


def assert_same_jet(found, expected, rtol, atol=0.0, label=""):
    for name, left, right in zip(Derivatives._fields, found, expected, strict=True):
        np.testing.assert_allclose(left, right, rtol, atol, False, f"{name} at {label}")


def dense_rule(*features):
    """Nodes and log weights for the real line, dense near each (place, width)."""
    steps = np.sinh(np.concatenate([np.arange(0, 8, 0.02), np.arange(8, 80, 0.25)]))
    edges = [place + side * width * steps for place, width in features for side in (-1, 1)]
    edges = np.unique(edges)[:, None]
    nodes, weights = roots_sh_legendre(12)
    widths = np.diff(edges, axis=0)
    return (edges[:-1] + widths * nodes).ravel(), np.log(widths * weights).ravel()


def log_total_and_shares(log_terms):
    total = logsumexp(log_terms)
    return total, np.exp(log_terms - total)
