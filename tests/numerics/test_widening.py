"""Padded predictors give what exact ones do."""

import gc

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from jaxsel.numerics import widening
from jaxsel.numerics.blocks import pack
from jaxsel.numerics.predictors import linear_predictors


@settings(deadline=None, derandomize=True)
@given(st.lists(st.integers(0, 70), min_size=1, max_size=4).map(tuple), st.integers(1, 600))
def test_the_predictors_are_unchanged(widths, rows):
    rng, size = np.random.default_rng(rows), np.maximum(widths, 1).sum()
    design, coefficients = rng.normal(size=(size, rows)), rng.normal(size=size)
    data = pack({"design": design}, np.ones(rows))
    wide = widening.widening(widths, data)
    padded = data.unblocked(wide.data(data).columns["design"])[:, :rows]
    found = linear_predictors(wide.widths, wide.coefficients(coefficients), padded)
    for one, other in zip(found, linear_predictors(widths, coefficients, design), strict=True):
        assert_allclose(one, other, atol=1e-12)


def test_a_padded_design_lasts_as_long_as_its_data():
    data = pack({"design": np.ones((3, 50))}, np.ones(50))
    wide, key = widening.widening((3,), data), (id(data.columns["design"]), (8,))
    assert wide.data(data).columns["design"] is widening._designs[key]
    del data
    gc.collect()
    assert key not in widening._designs
