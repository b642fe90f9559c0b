"""Data are cut into blocks only where that is the same likelihood, and then it is the same."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import jaxsel as js
from jaxsel.models.user.constraints import unconstrain
from jaxsel.models.user.function import UserFunction, user_model
from jaxsel.models.user.programs.predictors import through_predictors
from jaxsel.numerics.derivatives import derivatives_of

TABLE = np.linspace(0, 1, 2000)
START = np.array([0.3, -0.2, 0.5])


def data_of(rows):
    rng = np.random.default_rng(rows)
    return {
        "x": rng.normal(size=(rows, 3)),
        "y": rng.normal(size=rows),
        "arm": rng.integers(0, 3, rows),
        "n": rows,
        "shared": np.array([1.0, 2.0]),
    }


def model_of(function, data, simulate=None):
    space = unconstrain({"b": START}, {}, {})
    return user_model(UserFunction(lambda p, d: function(p["b"], d), data, simulate, ""), space)


def selected(b, x, y):
    return js.Selected(dist.Normal(x @ b), lambda y: y * y).log_prob(jnp.where(y > 0, y, jnp.nan))


ROW_BY_ROW = {
    "regression": lambda b, d: -((d["y"] - d["x"] @ b) ** 2) * d["shared"][1],
    "a table by row": lambda b, d: b[d["arm"]] * d["y"],
    "a column by row": lambda b, d: jnp.take_along_axis(
        jax.nn.log_softmax(d["x"] * b), d["arm"][:, None], 1
    )[:, 0],
    "within a row": lambda b, d: jnp.sort(jnp.cumsum(d["x"] * b, 1), 1)[:, ::-1][:, 0],
    "rows last": lambda b, d: (b[:, None] * d["x"].T).sum(0) + jnp.ones(d["n"]),
    "a scan within a row": lambda b, d: jax.lax.scan(
        lambda total, x: (b[0] * total + x, None), d["y"], d["x"].T
    )[0],
    "numpyro": lambda b, d: dist.NegativeBinomial2(jnp.exp(d["x"] @ b), 2.0).log_prob(d["arm"]),
    "special": lambda b, d: js.special.bivariate_normal_cdf(d["y"], d["x"] @ b, b[0], log=True),
    "an integral": lambda b, d: jax.vmap(selected, (None, 0, 0))(b, d["x"], d["y"]),
}
NOT_ROW_BY_ROW = {
    "centred": lambda b, d: b[0] * (d["y"] - d["y"].mean()),
    "the largest": lambda b, d: b[0] * d["y"] / d["y"].max(),
    "a shared penalty": lambda b, d: b[0] * d["y"] - b[1] ** 2 / len(d["y"]),
    "a size in the data": lambda b, d: b[0] * d["y"] / d["n"],
    "a size in a helper": lambda b, d: jax.jit(lambda y: y / y.size)(b[0] * d["y"]),
    "a count": lambda b, d: b[0] * d["y"] / jax.jit(lambda: jnp.ones(d["n"]).sum())(),
    "a branch on the size": lambda b, d: (jnp.sin if len(d["y"]) > 280 else jnp.cos)(b[0] * d["y"]),
    "a lag": lambda b, d: b[0] * jnp.roll(d["y"], 1),
    "a padded lag": lambda b, d: b[0] * jax.lax.pad(d["y"], 0.0, [(1, -1, 0)]),
    "the first row": lambda b, d: b[0] * (d["y"] - d["y"][0]),
    "reversed": lambda b, d: b[0] * d["y"][::-1],
    "sorted": lambda b, d: b[0] * jnp.sort(d["y"]),
    "a risk set": lambda b, d: jnp.log(jnp.cumsum(jnp.exp(d["x"] @ b))),
    "a trend": lambda b, d: b[0] * jnp.arange(len(d["y"])) + d["y"],
    "a table's first entries": lambda b, d: jnp.asarray(TABLE)[: d["n"]] * b[0] + d["y"],
    "an array outside": lambda b, d: TABLE[:300] * b[0] + d["y"],
    "a constant of that size": lambda b, d: TABLE[: d["n"]] * b[0] + d["y"],
    "another row by index": lambda b, d: b[0] * d["y"][d["arm"]],
    "group totals": lambda b, d: jax.ops.segment_sum(b[0] * d["y"], d["arm"], 3)[d["arm"]],
    "reshaped across rows": lambda b, d: b @ d["x"].reshape(3, -1),
    "pairs of rows": lambda b, d: (d["y"][:, None] * d["y"]).sum(1) * b[0],
    "a projection": lambda b, d: d["x"] @ (d["x"].T @ d["y"] * b),
    "a scan over rows": lambda b, d: jax.lax.scan(lambda s, y: (b[0] * s + y,) * 2, 0.0, d["y"])[1],
    "a loop until all are done": lambda b, d: jax.lax.while_loop(
        lambda y: (y > 1).any(), lambda y: y / 2, b[0] * d["y"]
    ),
    "a total": lambda b, d: (b[0] * d["y"]).sum(),
}


def check_units(model, function, data):
    @jax.jit
    def both(blocks):
        def of_block(block):
            return model.likelihood.unit_loglik(START, blocks.shared | block)

        return jax.lax.map(of_block, blocks.blocked), function(jnp.array(START), arrays(data))

    found, expected = both(model.data)
    assert_allclose(found.ravel()[: data["n"]], expected, rtol=1e-9, atol=1e-12)
    assert model.nobs == data["n"]


def arrays(data):
    return {name: value if name == "n" else jnp.asarray(value) for name, value in data.items()}


@pytest.mark.parametrize("name", ROW_BY_ROW)
def test_a_function_of_each_row_is_cut_into_blocks(name):
    data = data_of(300)
    model, other = (model_of(ROW_BY_ROW[name], each) for each in (data, data_of(1000)))
    assert model.likelihood.by_row
    assert model.likelihood == other.likelihood
    if name != "an integral":  # which is slow to compile, and has its own tests
        check_units(model, ROW_BY_ROW[name], data)


@pytest.mark.parametrize("rows", [256, 300])
@pytest.mark.parametrize("name", NOT_ROW_BY_ROW)
def test_any_other_function_sees_its_data_whole(name, rows):
    # That branch is the same at 256 rows and one more, and the array outside has 300.
    rows = 300 if name in ("a branch on the size", "an array outside") else rows
    assert not model_of(NOT_ROW_BY_ROW[name], data_of(rows)).likelihood.by_row


@settings(max_examples=8, deadline=None, derandomize=True)
@given(st.sampled_from([1, 2, 3, 8, 9, 255, 256, 257, 700]))
def test_sizes_that_coincide_with_a_block_or_another_axis(rows):
    data, function = data_of(rows), ROW_BY_ROW["regression"]
    model = model_of(function, data)
    check_units(model, function, data)
    given_back = model.likelihood.user_arrays(model.data)
    for place, leaf in enumerate(jax.tree.leaves(data)):
        if np.ndim(leaf):
            assert_array_equal(given_back[place], leaf)


def test_a_simulator_sees_the_whole_data_and_may_change_any_of_it():
    def simulate(key, p, d):
        x = d["x"][::-1] + jax.random.normal(key, d["x"].shape)
        return d | {"x": x, "y": jnp.cumsum(d["y"]), "shared": d["shared"] + p["b"][0]}

    data, key = data_of(300), jax.random.key(1)
    model = model_of(ROW_BY_ROW["regression"], data, simulate)
    likelihood, expanded = model.likelihood.expand_weights(model.data)
    drawn = jax.jit(likelihood.simulate)(key, START, expanded.for_replicates())
    expected = jax.tree.leaves(jax.jit(lambda: simulate(key, {"b": START}, data))())
    for place, array in likelihood.user_arrays(drawn).items():
        assert_allclose(array, expected[place], atol=1e-12)


def test_a_loop_of_unknown_length_is_differentiated_forward():
    def square_root(x):
        return jax.lax.while_loop(lambda r: r * r > x + 1e-14, lambda r: (r + x / r) / 2, x + 1)

    y = np.array([1.0, 2.0, 3.0, 2.0])
    fit = js.fit(lambda p, y: -0.5 * (y - square_root(p["v"])) ** 2, {"v": 3.0}, y, starts=False)
    assert_allclose([fit.params["v"], fit.se["v"]], [4, 2], rtol=1e-6)


PREDICTORS = {
    "two and a scale": lambda b, d: jax.scipy.stats.t.logpdf(
        d["y"], 3 + jnp.exp(d["x"] @ b[:3]), d["x"] @ b[3:6] + b[d["arm"] + 6], jnp.exp(b[9])
    ),
    "a matrix of them": lambda b, d: jax.nn.logsumexp(d["x"] @ b[:6].reshape(3, 2), 1) * b[6],
    "a matrix with its rows last": lambda b, d: jnp.sin(b[:6].reshape(2, 3) @ d["x"].T).prod(0),
    "a mask and a held value": lambda b, d: jnp.where(
        d["x"] @ b[:3] > 0, jnp.exp(d["x"] @ b[3:6]), jax.lax.stop_gradient(b[6]) * jnp.sin(b[7])
    ),
}


@pytest.mark.parametrize("name", PREDICTORS)
def test_derivatives_through_predictors_are_those_of_the_function(name):
    function, data, point = PREDICTORS[name], data_of(300), np.linspace(-0.5, 0.4, 10)
    space = unconstrain({"b": point}, {}, {})
    model = user_model(UserFunction(lambda p, d: function(p["b"], d), data, None, ""), space)
    assert through_predictors(model.likelihood.loglik.program, [2, 4, 5])
    found = jax.jit(model.likelihood.derivatives)(point, model.data)
    expected = jax.jit(lambda b: derivatives_of(lambda b: function(b, arrays(data)).sum(), b))(
        point
    )
    for ours, theirs in zip(found, expected, strict=True):
        assert_allclose(ours, theirs, rtol=1e-9, atol=1e-9)
