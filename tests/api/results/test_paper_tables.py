"""Tables for papers: fits side by side, ratios, nulls, and labels that look like markup."""

import html
import io

import numpy as np
import openpyxl
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from pytest import approx
from scipy import stats
from support import load_birthwt, load_btheb

import jaxsel as js

LABELS = ["=1+1", "{=A1}", "<b>$x$", "[0, 5) a_b & 5% δ", "-1", "@x", "https://x", "a--b|\\c"]


@pytest.fixture(scope="module")
def births():
    return load_birthwt()


@pytest.fixture(scope="module")
def fits(births):
    formulas = {"Crude": "low ~ smoke", "Adjusted": "low ~ smoke + lwt"}
    return {name: js.glm(formula, births, "binomial") for name, formula in formulas.items()}


@pytest.fixture(scope="module")
def linear(births):
    return js.glm("bwt ~ smoke", births.assign(bwt=3000 - 500 * births["low"] + births["lwt"]))


@pytest.fixture(scope="module")
def awkward(fits):
    interval = fits["Crude"].compare("smoke", 1, 0).wald()
    return js.table({heading: dict.fromkeys(LABELS, interval) for heading in LABELS[:3]})


def words(table):
    return " ".join(str(table).split())


def test_odds_ratios_equal_statsmodels(births, fits):
    expected = smf.logit("low ~ smoke + lwt", births).fit(disp=0)
    table = fits["Adjusted"].to_frame(exponentiate=True)
    assert_allclose(table[["lower", "upper"]], np.exp(expected.conf_int()), rtol=1e-5)
    assert_allclose(table["se"], np.exp(expected.params) * expected.bse, rtol=1e-5)
    assert_allclose(table["p_value"], expected.pvalues, rtol=1e-4)
    assert table["null"].tolist() == [1, 1, 1]
    smoke = table.loc[1, ["estimate", "se", "lower", "upper"]]
    printed = " ".join(f"{value:#.4g}" for value in smoke)
    assert f"exp(smoke) {printed} 1 " in words(fits["Adjusted"].summary(exponentiate=True))


def test_only_coefficients_are_exponentiated_unless_named():
    fit = js.selection("np.log1p(bdi8) ~ treatment", "~ 1", load_btheb(), delta=0.5)
    plain, ratios = (
        fit.to_frame(exponentiate=each).set_index("parameter") for each in (False, True)
    )
    assert ratios.index[~ratios["exponentiated"]].tolist() == ["sigma", "delta"]
    assert ratios.loc["sigma", "upper"] == plain.loc["sigma", "upper"]
    assert "delta 1.64872 (fixed)" in words(js.table(fit, exponentiate=["delta"]))
    assert "exponentiated, except sigma, delta" in words(js.table(fit, exponentiate=True))
    with pytest.raises(js.DataError, match="no parameter 'delt'"):
        fit.to_frame(exponentiate=["delt"])


def test_fits_side_by_side(fits):
    table = js.table(fits, terms={"smoke": "Smoker", "lwt": "Weight"}, exponentiate=True)
    assert [line.split() for line in str(table).splitlines()[2:5]] == [
        ["Smoker", "2.02", "(1.08,", "3.78)", "0.028", "1.97", "(1.04,", "3.72)", "0.037"],
        ["Weight", "0.987", "(0.975,", "0.999)", "0.029"],
        ["N", "189", "189"],
    ]
    assert table.to_frame()[["column", "term"]].values.tolist() == [
        ["Crude", "Smoker"],
        ["Adjusted", "Smoker"],
        ["Adjusted", "Weight"],
    ]


def test_each_fit_keeps_its_own_variance_and_scale(fits, linear):
    clustered = linear.with_variance(cluster="age")
    table = js.table({"A": fits["Adjusted"], "B": clustered}, 0.9, exponentiate={"A": True})
    numbers = table.to_frame().query("column == 'B'")
    assert_allclose(numbers["lower"], linear.to_frame(0.9, cluster="age")["lower"])
    assert "For A: Wald limits. Estimates are exponentiated. P-values test a null of 1." in words(
        table
    )
    for phrase in ["90% CI", "CR2", "24 clusters (age)", "null of 0"]:
        assert phrase in words(table)
    rows = [line.split()[0] for line in str(table).splitlines()[2:7]]
    assert rows == ["Intercept", "smoke", "lwt", "sigma", "N"]


def test_nulls_that_differ_are_printed_by_row(fits):
    fit = fits["Crude"]
    difference = fit.compare("smoke", 0, 1)
    rows = {
        "Difference": difference,
        "Ratio": fit.compare("smoke", 0, 1, scale="ratio"),
        "Margin": difference.wald(null=0.1),
    }
    lines = [line.split() for line in str(js.table(rows)).splitlines()[:4]]
    assert [line[-2] for line in lines] == ["Null", "0", "1", "0.1"]


def test_a_limit_does_not_round_to_the_null():
    row = {"estimate": 4.2, "lower": 0.04, "upper": 8.36, "null": 0}
    assert "4.20 (0.04, 8.36)" in words(js.table(pd.DataFrame([row])))


def test_a_grid_is_labelled_by_its_departures():
    fit = js.selection("bdi8 ~ treatment", "~ 1", load_btheb(), delta=0)
    grid = fit.compare("treatment", "TAU", "BtheB").sensitivity([-0.1, 0], level=0.9)
    table = js.table(grid)
    assert table.to_frame()["term"].tolist() == ["delta = -0.1", "delta = 0"]
    assert "90% CI" in str(table)


def test_a_column_of_many_contrasts(births):
    fit = js.glm("low ~ level + smoke", births.rename(columns={"race": "level"}), "binomial")
    pairs = fit.compare_all("level", "white")
    together = pairs.wald(0.9, simultaneous=True)
    table = js.table({"Each": pairs, "Together": together}, cov="robust")
    expected = [*pairs.wald(cov="robust")["lower"], *together["lower"]]
    assert_allclose(table.to_frame()["lower"], expected)
    assert table.to_frame()["term"].tolist() == pairs.labels * 2
    assert all(phrase in words(table) for phrase in ["95% CI", "90% CI", "simultaneous"])


def test_flags_and_infinite_limits_are_shown():
    with pytest.warns(js.FitWarning):
        table = js.table(js.two_binomial((0, 7), (20, 20), "ratio"), method="profile")
    assert "∞)†" in str(table) and "† Flagged: boundary" in words(table)
    assert table.to_latex().isascii() and table.to_html().isascii()


def test_labels_stay_text_in_html(awkward):
    markup = awkward.to_html()
    assert "<b>" not in markup and "<a " not in markup
    assert all(f">{label}</th>" in html.unescape(markup) for label in LABELS)


def test_labels_stay_text_in_latex(awkward, tmp_path):
    latex = awkward.to_latex(tmp_path / "table.tex", caption="100% & more", label="tab:a_b")
    assert (tmp_path / "table.tex").read_text() == latex
    for text in [
        r"{[}0, 5) a\_b \& 5\% $\delta$ & $-$0.15 ($-$0.29, $-$0.02)",
        r"{c}{\textless{}b\textgreater{}\$x\$}",
        r"a-{}-b\textbar{}\textbackslash{}c",
        r"\caption{100\% \& more}",
        r"\label{tab:a_b}",
    ]:
        assert text in latex


def test_labels_stay_text_in_a_workbook(awkward, tmp_path):
    awkward.to_excel(tmp_path / "table.xlsx")
    book = openpyxl.load_workbook(tmp_path / "table.xlsx")
    cells = [cell for sheet in book for row in sheet.iter_rows() for cell in row]
    assert not any(cell.data_type == "f" or cell.hyperlink for cell in cells)
    assert [cell.value for cell in book["Table"]["A"][2:10]] == LABELS
    assert book["Table"]["B1"].value == LABELS[0]
    assert book["Numbers"]["C2"].value == approx(awkward.to_frame()["estimate"][0], rel=1e-14)


def test_labels_stay_text_in_csv(awkward):
    read = pd.read_csv(io.StringIO(awkward.to_csv()))
    assert not read["term"].str.match("[=+@-]").any()
    assert read["term"].str.removeprefix("'").tolist() == LABELS * 3
    assert_allclose(read["estimate"], awkward.to_frame()["estimate"])


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda fit: js.table(fit, terms=["smok"]), "smoke"),
        (lambda fit: js.table(fit, show=["stars"]), "interval"),
        (lambda fit: js.table([]), "no results"),
        (lambda fit: js.table([fit, 3]), "not int"),
        (lambda fit: js.table(fit, exponentiate={"A": True}), "heading"),
        (lambda fit: js.table(fit.mean(), exponentiate=True), "coefficients of fits"),
        (lambda fit: js.table(fit.mean().wald(), cov="robust"), "already computed"),
        (lambda fit: js.table([fit.mean(), fit.mean()]), "both labelled"),
        (lambda fit: js.table({1: fit.mean().wald(), 2: fit.mean().wald(0.9)}), "95% and 90%"),
    ],
)
def test_what_cannot_be_shown_truly_is_refused(fits, call, message):
    with pytest.raises(js.DataError, match=message):
        call(fits["Crude"])


def test_a_number_as_cutoff_sets_the_level_in_the_headings(fits):
    fit, cutoff = fits["Crude"], stats.chi2(1).ppf(0.9)
    assert "(90% CI)" in str(js.table(fit, method="profile", cutoff=cutoff))
    assert "90% lower" in fit.summary(exponentiate=True, cutoff=cutoff)
