"""A formula means what it seems to, or is refused with the way to write it."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from jaxsel.errors import DataError
from jaxsel.frames import learn_design, read_formula, read_outcome, read_table

X, Z = np.random.default_rng(0).uniform(1, 3, (2, 12))
FLAG = np.arange(12) % 2 == 0
COLUMNS = {"y": X * Z, "x": X, "z": Z, "flag": FLAG, "g": np.where(FLAG, "a", "b"), "a": Z}
COLUMNS |= {"s.1": X, "s.12": Z, "s 1": X * Z, "x.size": Z, "leaf.width": X, "lambda": X}


def learn(text):
    table = read_table(pd.DataFrame(COLUMNS))
    formula = read_formula(text, "formula", two_sided=True)
    read_outcome(formula, table)
    return learn_design(formula, table, np.ones(len(table)))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        *((f"y ~ x + {term}", r"I\(x\*\*2\)") for term in ("x**2", "x^2", "x*x", "x:x", "x*z*x")),
        ("y ~ g * (x + x**3)", r"I\(x\*\*3\)"),
        ("y ~ log(x)**2", r"I\(log\(x\)\*\*2\)"),
        ("y ~ z / x**2", r"I\("),
        ("y ~ (x:z)**2", r"I\("),
        ("y ~ (x - 5)**2", r"I\("),
        ("y ~ z + 1/x", r"I\("),
        ("y ~ x - z", "no 'z' to remove"),
        ("y ~ x - 5", "no '5' to remove"),
        ("y ~ -x", "no 'x' to remove"),
        *((f"{left} ~ x", r"I\(") for left in ("y - z", "y - 1", "y**2", "y * y")),
        *((f"y ~ I({code})", r"\*\*") for code in ("x^2", "flag^2", "x^-1", "x^z", "2^x")),
        ("I(y^0.5) ~ x", r"\*\*"),
        ("y ~ I(flag & x > 2)", "parentheses"),
        ("y ~ I(x > 2 | flag)", "parentheses"),
        ("y ~ np.maximum(x, z, y)", "2 of the 3"),
        ("y ~ log(x, 2)", "base"),
        ("y ~ I(z * x.size)", "`x.size`"),
        ("y ~ center(leaf.width)", "`leaf.width`"),
        ("log(leaf.width) ~ z", "`leaf.width`"),
        ("y ~ log(s.1)", "back quotes"),
        ("y ~ factor(g)", r"C\(x\)"),
        ("y ~ x + offset(z)", "offset="),
    ],
)
def test_what_would_be_misread_is_refused(text, message):
    with pytest.raises(DataError, match=message):
        learn(text)


@pytest.mark.parametrize(
    ("right", "names"),
    [
        ("(x + z)**2 - 1", ["x", "z", "x:z"]),
        ("0 + (x + z)^2 - x:z", ["x", "z"]),
        ("0 + (x + z)**1", ["x", "z"]),
        ("-1 + (x + z) * (x + z)", ["x", "z", "x:z"]),
        ("g / x", ["Intercept", "g[T.b]", "g[a]:x", "g[b]:x"]),
        ("0 + x + `x` + leaf.width", ["x", "leaf.width"]),
        ("0 + scale(`a`) + I(`s.12`-`s.1`)", ["scale(`a`)", "I(`s.12` - `s.1`)"]),
    ],
)
def test_operators_on_terms_still_work(right, names):
    assert learn(f"y ~ {right}")[0].names == names


@pytest.mark.parametrize(
    ("term", "expected"),
    [
        ("exp10(x)", 10**X),
        ("I(`s.12` - `s.1` + `s 1` * `s.1`)", Z - X + X * Z * X),
        ("{`s.1` * `lambda`}", X * X),
        ("I((g == '`a`') + `s.1`)", X),
        ("I((x > 2) + (z > 2) + (x > 1))", 1.0 * (X > 2) + (Z > 2) + 1),
        ("I(-(x > 2))", -1.0 * (X > 2)),
        ("I(flag + ~flag + flag)", 1.0 + FLAG),
        ("I(flag ^ (x > 2))", FLAG ^ (X > 2)),
        ("I((flag & (x > 2)) == 0)", ~(FLAG & (X > 2))),
    ],
)
def test_values(term, expected):
    assert_allclose(learn(f"y ~ 0 + {term}")[1], [expected])


def test_a_multiplier_is_applied_once():
    assert_allclose(learn("y ~ g + 2:g:x")[1][-2:], [2 * X * FLAG, 2 * X * ~FLAG])


def test_quoted_names_leave_the_global_random_stream_alone():
    np.random.seed(0)
    learn("log(`s 1` + `s 1`) ~ I(`s.1` * `s.1` * `s 1`)")
    assert np.random.random() == np.random.RandomState(0).random()
