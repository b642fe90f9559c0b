import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.interpolate import BSpline, CubicSpline

from jaxsel.errors import DataError
from jaxsel.frames import learn_design, pattern_table, read_formula, read_table
from jaxsel.frames.formulas.slope import DERIVATIVES

X = np.array([0, 1e-3, 0.5, 1, 2, 2 - 1e-9, 3, 4.5, 7, 10])
LOAD = np.geomspace(1e1, 1e8, 50)


def learn(text, x=X):
    rows = np.arange(len(x))
    table = read_table(pd.DataFrame({"x": x, "z": 1.0 + rows, "g": np.where(rows % 2, "b", "a")}))
    formula = read_formula(text, "formula", two_sided=False)
    return learn_design(formula, table, np.ones(len(x)))[0], table


def slopes(text, x=X):
    design, table = learn(text, x)
    return design.slope_matrix(table, "x")


@pytest.mark.parametrize(
    ("term", "x", "expected"),
    [
        ("np.log(x)", LOAD, 1 / LOAD),
        ("scale(log10(x))", LOAD, 1 / (LOAD * np.log(10) * np.log10(LOAD).std(ddof=1))),
        ("I(1 / x)", LOAD, -(LOAD**-2)),
        ("I(x.apply(np.log))", LOAD, 1 / LOAD),
        ("poly(x, 3, raw=True)", LOAD, [LOAD**0, 2 * LOAD, 3 * LOAD**2]),
        ("I(center(x)**2)", X, 2 * (X - X.mean())),
        ("I(-x**3 + 2**x)", X, -3 * X**2 + 2**X * np.log(2)),
        ("I(x * np.sqrt(x))", X, 1.5 * np.sqrt(X)),
        ("np.log1p(x)", X, 1 / (1 + X)),
        ("np.maximum(x - 2, 0)", X, X >= 2),
        ("np.clip(x, 0.7, None)", X, X > 0.7),
        ("I(x.clip(upper=5))", X, X < 5),
        ("np.sinh(x / 10)", X, np.cosh(X / 10) / 10),
    ],
)
def test_continuous_terms(term, x, expected):
    design, table = learn(f"0 + {term}", x)
    assert_allclose(design.slope_matrix(table, "x"), np.atleast_2d(expected), rtol=1e-7)
    assert not design.has_steps(table, "x")


@pytest.mark.parametrize(
    ("term", "expected"),
    [
        *((step, 0 * X) for step in ("I(x >= 2)", "I(x > 0)", "I(x == 3)", "np.floor(x)")),
        *((step, 0 * X) for step in ("I(x // 2)", "I(x.round())", "C(x > 2)", "I(x.astype(int))")),
        ("I(x.map(np.floor))", 0 * X),
        ("bs(x, knots=[2], degree=0)", 0 * X),
        ("I(x % 2)", X**0),
        ("x:I(x >= 2)", X >= 2),
        ("np.where(x > 0, np.log(x), -5)", np.r_[0, 1 / X[1:]]),
        ("np.select([x >= 3], [5 + x], x)", X**0),
    ],
)
def test_jumps_add_nothing(term, expected):
    design, table = learn(f"x + {term}")
    assert_allclose(design.slope_matrix(table, "x"), [0 * X, X**0, expected], rtol=1e-6)
    assert design.has_steps(table, "x") and not design.has_steps(table, "z")


@pytest.mark.parametrize("x", [X, LOAD])
def test_splines_up_to_their_end_knots(x):
    knots = np.quantile(x, [0, 1 / 3, 2 / 3, 1])
    for degree in (1, 2, 3):
        basis = BSpline(np.pad(knots, degree, "edge"), np.eye(3 + degree), degree)
        found = slopes(f"0 + bs(x, knots={knots[1:3].tolist()}, degree={degree})", x)
        expected = basis(x, 1).T[1:]
        assert (np.abs(found - expected) <= 1e-8 * np.abs(expected).max(axis=0)).all()
    expected = CubicSpline(knots, np.eye(4), bc_type="natural")(x, 1).T
    assert (np.abs(slopes("0 + cr(x, df=4)", x) - expected) <= 1e-7 * np.abs(expected).max(0)).all()


@pytest.mark.parametrize(
    "text",
    [
        "g * x * np.log(x) + z",
        "poly(x, 4) * g + 2:x:z",
        "g * cr(np.log(x), df=4) + cc(x, df=3):poly(z, 2)",
        "bs(x, df=5, include_intercept=True, extrapolation='extend') + standardize(x * z)",
        "I(z**x) + np.minimum(x, z / 7) + scale(poly(x, 2))",
        *(f"{'' if f in ('I', 'exp10') else 'np.'}{f}(x / 4)" for f in DERIVATIVES),
    ],
)
def test_agrees_with_differences_within_and_beyond_the_data(text):
    rng = np.random.default_rng(0)
    design, table = learn(text, rng.uniform(1, 3, 40))
    x = rng.uniform(0.5, 3.5, 40)
    low, high = (design.matrix(table.assign({"x": x + h})) for h in (-1e-6, 1e-6))
    found = design.slope_matrix(table.assign({"x": x}), "x")
    assert_allclose(found, (high - low) / 2e-6, rtol=1e-6, atol=1e-7)


def test_one_row_at_zero():
    design, _ = learn("x + I(x**2) + np.maximum(x - 2, 0) + poly(x, 1)")
    found = design.slope_matrix(pattern_table({"x": 0}, "at"), "x")
    assert_allclose(found.ravel(), [0, 1, 0, 0, 1 / (X.std() * len(X) ** 0.5)])


@pytest.mark.parametrize(
    ("text", "column", "message"),
    [
        *((text, "x", "no slope") for text in ("C(x)", "z * I(x > 2)", "center(np.floor(x))")),
        ("np.where(x > 2, 1.5, z)", "x", "no slope"),
        ("g * x", "g", "no slope"),
        *((text, "x", "infinite") for text in ("np.sqrt(x)", "I(x**0.3)", "I(x.pow(0.5))")),
    ],
)
def test_no_slope_is_refused(text, column, message):
    design, table = learn(text)
    with pytest.raises(DataError, match=f"'{column}'.*{message}.*compare"):
        design.slope_matrix(table, column)


def test_a_column_that_is_not_used_has_zero_slope():
    assert not slopes("z + g").any()
