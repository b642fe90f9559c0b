"""Elementwise parameters on the host agree with their traced transform."""

import jax
import numpy as np
from numpy.testing import assert_allclose

from jaxsel.models.parameters import CORRELATION, POSITIVE, REAL, UNIT, Parameter, Parameters


def test_values_and_jacobian_match_autodiff():
    rng = np.random.default_rng(0)
    ranges = [REAL, POSITIVE, UNIT, CORRELATION, POSITIVE]
    listed = [Parameter(f"p{k}", bounds) for k, bounds in enumerate(ranges)]
    matrix, points = rng.normal(size=(5, 6)), rng.normal(size=(4, 6))
    known = Parameters.elementwise(listed, matrix, np.zeros(5, bool))
    traced = jax.jit(lambda c: (known.transform(c, matrix), jax.jacfwd(known.transform)(c, matrix)))
    for point, in_batch in zip(points, known.at_each(points), strict=True):
        values, jacobian = traced(point)
        assert_allclose([known.at(point).values, in_batch], [values, values], rtol=1e-12)
        assert_allclose(known.at(point).jacobian, jacobian, rtol=1e-9)
