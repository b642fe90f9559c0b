"""Row-wise derivatives against plain autodiff of the whole sum."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from jaxsel.numerics.blocks import pack, put_last
from jaxsel.numerics.predictors import linear_predictors, row_gradients, total_derivatives


def row(values, block):
    mixed = sum((k + 1) * value for k, value in enumerate(values))
    return jnp.sin(mixed * block["y"]) + values[0] * jnp.exp(0.3 * values[-1])


@pytest.mark.parametrize(
    "widths, count",
    [((3,), 5), ((2, 0, 4, 0), 300), ((0, 1, 3, 3), 512), ((16,), 40), ((25, 0), 300)],
)
def test_assembly_equals_autodiff(widths, count):
    rng = np.random.default_rng(count)
    lines = [rng.normal(size=(w, count)) if w else np.ones((1, count)) for w in widths]
    block = {"design": np.concatenate(lines), "y": rng.normal(size=count)}
    weight, at = rng.integers(1, 4, count).astype(float), rng.normal(size=len(block["design"]))
    rows = pack(block, weight)

    def each(coefficients):
        return row(linear_predictors(widths, coefficients, block["design"]), block)

    def total(coefficients):
        return weight @ each(coefficients)

    found = jax.jit(
        lambda c: (total_derivatives(row, widths, c, rows), row_gradients(row, widths, c, rows))
    )
    expected = jax.jit(lambda c: [f(c) for f in (total, jax.grad(total), jax.hessian(total))])
    derivatives, gradients = found(at)
    for part, reference in zip(derivatives, expected(at), strict=True):
        assert_allclose(part, reference, rtol=1e-10, atol=1e-10)
    assert_allclose(gradients[:count], jax.jit(jax.jacfwd(each))(at), atol=1e-12)


def test_flagged_rows_go_last_and_keep_their_order():
    numbers = np.arange(512.0)
    rows = pack({"design": np.stack([numbers, -numbers])}, numbers, spare=False)
    moved = jax.jit(put_last)(rows, rows.weight % 3 == 0)
    expected = np.r_[numbers[numbers % 3 > 0], numbers[::3]]
    assert_array_equal(moved.unblocked(moved.columns["design"]), [expected, -expected])
