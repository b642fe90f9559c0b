"""Summaries and tidy frames, with labels that look like markup."""

import html
import pickle

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import stats
from support import OUTCOME, RESPONSE, make_trial

import jaxsel as js

CONTROL, DRUG = "<b>$x$", "a_b & 5%"


@pytest.fixture(scope="module")
def data():
    return make_trial().replace({"arm": {"control": CONTROL, "drug": DRUG}})


@pytest.fixture(scope="module")
def fit(data):
    return js.selection(OUTCOME, RESPONSE, data, delta={CONTROL: 0, DRUG: -0.2}, by="arm")


@pytest.fixture(scope="module")
def contrast(fit):
    return fit.compare("arm", CONTROL, DRUG)


@pytest.fixture(scope="module")
def results(fit, contrast):
    return [
        fit,
        contrast,
        contrast.wald(),
        contrast.profile(),
        contrast.bootstrap(200, seed=1),
        contrast.at(-1.0),
        contrast.tipping_point(DRUG),
    ]


def test_the_summary_states_the_estimand_and_the_missing(contrast, data):
    text = " ".join(contrast.summary().split())
    for words in ["Difference in mean change", "all 300 subjects", "fixed at", "wald", "profile"]:
        assert words in text
    for arm, outcomes in data.groupby("arm")["change"]:
        assert f"{arm} {len(outcomes)} {outcomes.count()} {outcomes.isna().sum()}" in text


def test_the_summary_carries_warnings():
    with pytest.warns(js.FitWarning):
        assert "Warning (boundary)" in js.two_binomial((0, 7), (20, 20)).summary()


def test_every_result_has_a_frame(results, contrast):
    for result in [*results, contrast.influence(), contrast.local_sensitivity()]:
        frame = result.to_frame()
        assert isinstance(frame, pd.DataFrame) and len(frame) and frame.columns.is_unique


def test_the_frame_holds_the_intervals(contrast):
    frame = contrast.to_frame(0.9).set_index("method")
    for method in ("wald", "profile"):
        interval = getattr(contrast, method)(0.9)
        assert frame.loc[method, ["lower", "upper"]].tolist() == [interval.lower, interval.upper]


def test_labels_stay_text_in_html(results):
    for result in results:
        for page in (result._repr_html_(), result.summary()._repr_html_()):
            assert "<b>" not in page and html.escape(CONTROL) in page
            assert "mathjax_ignore" in page
        assert "<b>" not in result.to_frame().to_html()


def test_labels_stay_text_in_latex(contrast):
    for frame in (contrast.to_frame(), contrast.sensitivity([0.0])):
        latex = frame.to_latex(escape=True, index=False)
        assert r"\$x\$" in latex and r"a\_b \& 5\%" in latex


def test_results_survive_pickling(contrast):
    for result in (contrast.wald(), contrast.summary(), contrast.tipping_point(DRUG)):
        assert pickle.loads(pickle.dumps(result))._repr_html_() == result._repr_html_()


def test_nested_fits_are_compared(data):
    small, large = (js.glm(f"responder ~ {x}", data, "binomial") for x in ("1", "arm"))
    table = pd.crosstab(data["arm"], data["responder"])
    expected = stats.chi2_contingency(table, correction=False, lambda_="log-likelihood")
    row = small.lr_test(large).to_frame().to_numpy()[0]
    assert row == approx(np.array([expected.statistic, 1, expected.pvalue]))
    with pytest.raises(js.DataError, match="nested"):
        large.lr_test(js.glm("responder ~ site", data, "binomial"))
