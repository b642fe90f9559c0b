"""What jaxsel assumes of formulaic's internals. A failure here means that they have changed."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import jaxsel
from jaxsel.frames.formulas import formulaic_compat as compat

X = pd.Series([0.0, 1.0, 2.0, 5.0, 7.0])


def run(code, state=None, x=X):
    return compat.run_code(code, {**compat.FUNCTIONS, "x": x}, {} if state is None else state)


def test_no_other_module_touches_formulaic():
    pattern = re.compile(r"^\s*(from|import) formulaic\b|__formulaic_", re.MULTILINE)
    files = Path(jaxsel.__file__).parent.rglob("*.py")
    assert [f.name for f in files if pattern.search(f.read_text())] == ["formulaic_compat.py"]


def test_factors_say_how_they_are_evaluated():
    left, right = compat.parse("`a b` ~ 2:log( `c d` )").sides
    assert left == [[("a b", "lookup")]]
    assert right == [[("1", "literal")], [("2", "literal"), ("log(`c d`)", "python")]]
    assert compat.parse("y ~ a | b") is None


def test_operators_and_calls_are_seen_as_typed():
    parsed = compat.parse("y ~ a:b + {(`c d`) > 1}")
    a, b = ("a", "lookup"), ("b", "lookup")
    assert parsed.operations == [(":", [[a]], [[b]], [[a, b]])]
    assert parsed.code == ["( _quoted_0_ ) > 1"]
    assert not parsed.left_has_operator
    assert compat.parse("y - z ~ a").left_has_operator


def test_the_structure_says_which_factors_lose_a_column():
    products = compat.full_rank_products([["1"], [0], ["2", 1], [0, 1]], [True, False])
    assert products == (
        (1, ()),
        (1, ((0, True),)),
        (2, ((1, False),)),
        (1, ((0, True), (1, False))),
    )


def test_the_transforms_are_those_known():
    assert set(compat.FUNCTIONS) == {
        *("np", "log", "log2", "log10", "exp", "exp2", "exp10", "I", "Q", "C", "lag", "hashed"),
        *("bs", "cc", "cr", "cs", "poly", "center", "scale", "standardize"),
        *("contr", "Treatment", "Poly", "Sum", "Helmert", "Diff"),
    }


def test_state_is_learnt_once_and_kept_under_the_code_of_the_call():
    state = {}
    run("I(center(x))", state)
    assert list(state) == ["center(x)"]
    assert_allclose(run("center(x)", state, x=np.array([4.0])), [1])


@pytest.mark.parametrize(
    ("code", "fields", "spans_intercept"),
    [
        ("log(x + 1)", None, False),
        ("poly(x, 2)", ["1", "2"], False),
        ("bs(x, df=3)", [1, 2, 3], False),
        ("bs(x, df=4, include_intercept=True)", [0, 1, 2, 3], True),
    ],
)
def test_results_are_unwrapped(code, fields, spans_intercept):
    result = compat.unwrap(run(code))
    assert (result.fields, result.spans_intercept) == (fields, spans_intercept)
    assert np.shape(result.parts) == (len(fields or [code]), len(X))
    assert not result.has_encoder
    assert not spans_intercept or result.dropped_field == 0


def test_what_transforms_learn_can_be_read_and_reused():
    state = {}
    for code in ("bs(x, df=4)", "cr(x, df=3)", "poly(x, 2)", "scale(x)", "center(x)"):
        run(code, state)
    assert_allclose(compat.knots_of("bs(x, df=4)", state), [0, 2, 7])
    assert_allclose(compat.knots_of("cr(x, df=3)", state), [0, 2, 7])
    assert_allclose(compat.spread_of("poly(x, 2)", state), X.std(ddof=0))
    assert_allclose(
        [compat.divisor_of(f"{f}(x)", state) for f in ("scale", "center")], [X.std(), 1]
    )
    again = compat.rerun("center(x)", "center", np.array([4.0]), compat.Arguments([], {}), state)
    assert_allclose(again, [1])


def test_a_coding_of_its_own_is_seen():
    assert compat.unwrap(run("hashed(x, levels=3)")).has_encoder


def test_contrasts_have_names_and_an_entry_for_each_level():
    coded = compat.contrast_matrix("g", ["a", "b", "c"], run("contr.sum()"), reduced=True)
    assert coded.names == ["g[S.a]", "g[S.b]"]
    assert_allclose(coded.by_level, [[1, 0, -1], [0, 1, -1]])
