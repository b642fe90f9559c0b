import pickle

import formulaic
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from jaxsel.errors import DataError
from jaxsel.frames import learn_design, pattern_table, read_formula, read_table, triangular_factor

FORMULAS = [
    "1",
    "0",
    "arm * x + site",
    "0 + arm:site + 2:x",
    "site:arm + x:site + flag",
    "C(week) * arm + C(flag) + C(dose)",
    "C(site, contr.sum) + C(arm, contr.treatment('b')):x",
    "C(week, contr.poly) + C(site, levels=['west', 'east', 'north'])",
    "0 + C(site, Treatment('west')) + C(arm, Sum)",
    "center(x) + scale(`a b`) + np.log(x):arm + Q('a b'):x",
    "poly(x, 3) * arm + bs(`a b`, df=4) + poly(dose, 2, raw=True)",
    "bs(x, df=4, include_intercept=True) + cr(`a b`, df=3, constraints='center')",
    "I(x**2) + I(site == 'west') + I(~flag) + {x * week} + C(x > 2)",
]


@pytest.fixture
def data():
    rng, n = np.random.default_rng(1), 60
    return pd.DataFrame(
        {
            "arm": rng.choice(["a", "b"], n),
            "site": pd.Categorical(
                rng.choice(["east", "north", "west"], n), ["west", "north", "east"]
            ),
            "x": rng.uniform(1, 3, n),
            "a b": rng.normal(size=n),
            "week": rng.choice([2, 4, 12], n),
            "dose": rng.choice([0.0, 1.0, 2.5], n),
            "flag": rng.random(n) < 0.5,
        }
    )


def learn(text, data, weights=None):
    formula = read_formula(text, "formula", two_sided=None)
    return learn_design(
        formula, read_table(data), np.ones(len(data)) if weights is None else weights
    )


@pytest.mark.parametrize("text", FORMULAS)
def test_agrees_with_formulaic_on_fitted_and_new_rows(data, text):
    expected = formulaic.model_matrix(text, data, context={})
    design, matrix = learn(text, data)
    assert design.names == list(expected.columns)
    assert matrix.flags.c_contiguous
    assert_allclose(matrix.T, expected.to_numpy(float), atol=1e-12)
    design, table = pickle.loads(pickle.dumps((design, read_table(data).take([7, 3]))))
    assert_allclose(design.matrix(table), matrix[:, [7, 3]], atol=1e-12)


@pytest.mark.parametrize("seed", range(20))
def test_random_formulas_agree_with_formulaic(data, seed):
    rng = np.random.default_rng(seed)
    factors = ["arm", "site", "x", "C(week)", "poly(dose, 2)", "flag"]
    terms = [":".join(rng.choice(factors, rng.integers(1, 4), replace=False)) for _ in range(3)]
    text = " + ".join([rng.choice(["0", "1"]), *terms])
    expected = formulaic.model_matrix(text, data)
    design, matrix = learn(text, data)
    assert design.names == list(expected.columns)
    assert_allclose(matrix.T, expected.to_numpy(float), atol=1e-12)


@pytest.mark.parametrize("text", [*FORMULAS[-4:], "I(x - x.mean())"])
def test_weights_teach_what_repeated_rows_would(data, text):
    copies = np.random.default_rng(2).integers(1, 5, len(data))
    weighted = learn(text, data, copies.astype(float))[1]
    repeated = learn(text, data.loc[data.index.repeat(copies)])[1]
    assert_allclose(np.repeat(weighted, copies, axis=1), repeated, atol=1e-12)


def test_variables_and_columns_named_like_transforms(data):
    design, _ = learn("center(center) + C(`a b` > 0) + np.exp(x)", data.assign(center=data["x"]))
    assert design.variables == {"center", "a b", "x"}


@pytest.mark.parametrize(
    "text",
    [
        "cr(x, df=4)",
        "0 + cr(x, df=4)",
        "arm + cc(x, df=4)",
        "0 + arm * cr(x, knots=[2])",
        "arm:cs(x, df=3)",
        "bs(x, df=4, include_intercept=True) + cr(`a b`, df=3)",
    ],
)
def test_a_basis_that_spans_the_intercept_keeps_its_span_at_full_rank(data, text):
    design, matrix = learn(text, data)
    redundant = formulaic.model_matrix(text, data).to_numpy(float).T
    rank = np.linalg.matrix_rank
    assert len(matrix) == rank(matrix) == rank(redundant) == rank(np.vstack([matrix, redundant]))
    assert_allclose(design.matrix(read_table(data.head(2))), matrix[:, :2], atol=1e-12)


def test_small_integers_do_not_overflow():
    assert learn("0 + I(x**2)", pd.DataFrame({"x": np.int8([100])}))[1] == 10_000


@pytest.mark.parametrize(
    ("text", "values", "message"),
    [
        ("center(vv)", [1, 2, 3], "'vv'.*Did you mean 'v'"),
        ("v", [1, None, None], "'v'.*missing in 2 of 3"),
        ("v", ["a", " ", "b"], "'v'.*missing in 1 of 3"),
        ("v", [1, np.inf, 2], "'v'.*infinite"),
        ("np.log(v)", [1, 0, 2], "not finite.*'v' is 0"),
        ("np.log(v)", ["1", "2", "3"], "'v' holds text"),
        ("v", ["1,5", "2,5", "3"], "'v'.*decimal"),
        ("v", [1.5, ".", 2], "'v'.*na_values"),
        ("v", ["Drug", "drug ", "placebo"], "'v'.*case or spaces"),
        ("v", pd.date_range("2020", periods=3), "'v'.*date"),
        ("v", ["a", "a", "a"], "'v'.*one level"),
        ("C(v, levels=[1, 2])", [1, 2, 3], "no level 3"),
        ("C(v, Treatment('z'))", ["a", "b", "a"], "cannot be coded"),
        ("I(v.sum())", [1, 2, 3], "each row"),
        ("mystery(v)", [1, 2, 3], "mystery"),
        ("v", [f"P{i}" for i in range(3000)], "2,000 columns.*'v' has 3,000 levels"),
    ],
)
def test_bad_covariates_are_refused(text, values, message):
    with pytest.raises(DataError, match=message):
        learn(text, pd.DataFrame({"v": values, "other": 1}))


@pytest.mark.parametrize(
    ("text", "row", "message"),
    [
        ("arm", {"arm": "c"}, "'arm' has no level 'c'"),
        ("I(arm == 'a')", {"arm": "A"}, "'arm' has no level"),
        ("C(week)", {"week": 3}, "week.*no level 3"),
        ("x", {"x": "2"}, "'x' must hold numbers"),
        ("x + arm", {"x": 2}, "no column 'arm'"),
        ("bs(x, df=3)", {"x": 9}, "bs"),
        ("I(x - x.mean())", {"x": 2}, "other rows.*center"),
        ("C(x > np.median(x))", {"x": 2}, "other rows"),
        ("np.minimum(x, x.quantile(0.9))", {"x": 2}, "other rows"),
    ],
)
def test_bad_new_rows_are_refused(data, text, row, message):
    design, _ = learn(text, data)
    with pytest.raises(DataError, match=message):
        design.matrix(pattern_table(row, "a"))


@pytest.mark.parametrize(
    "text", ["y ~ x +", "y ~ x | g", "y ~ (1 | g)", "y + z ~ x", "~ x", "y ~ .", "y ~ f(", 3]
)
def test_bad_formulas_are_refused(text):
    with pytest.raises(DataError, match="outcome"):
        read_formula(text, "outcome", two_sided=True)


@pytest.mark.parametrize("rows", [30, 50_000])
def test_triangular_factor_on_hard_and_aliased_designs(rows):
    rng = np.random.default_rng(3)
    year, (x, z) = rng.integers(2000, 2020, rows), rng.normal(size=(2, rows))
    weights, one = rng.integers(0, 4, rows).astype(float), np.ones(rows)
    for columns in ([x * 1e-6, z * 1e6], [year, year**2, year**3], [x, x + 1e-6 * z], [x * 1e200]):
        matrix = np.array([one, *columns])
        factor = triangular_factor(matrix, weights, list("abcd")[: len(matrix)], "")
        assert (np.tril(factor, -1) == 0).all() and (factor.diagonal() > 0).all()
        white = np.linalg.solve(factor.T, matrix)
        assert_allclose((white * weights) @ white.T / weights.sum(), np.eye(len(white)), atol=1e-4)
    names = ["Intercept", "x", "year", "last"]
    for last, message in [
        (x / 1.6, "combination of 'x' here"),
        (year - 2010.1, "combination of 'Intercept', 'year' here"),
        (3 * one, "constant"),
        (weights == 0, "always zero"),
    ]:
        with pytest.raises(DataError, match=message):
            triangular_factor(np.array([one, x, year, last]), weights, names, "here")
    with pytest.raises(DataError, match="only 2 rows"):
        triangular_factor(np.ones((4, 2)), np.ones(2), names, "here")
