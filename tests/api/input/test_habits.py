"""What people who know R or Stata type and load: it works, or the message gives the way."""

import io
import warnings

import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.formula.api as smf
from pytest import approx
from support import make_trial, make_visits

import jaxsel as js

TRIAL = make_trial()
TRIAL["event"] = TRIAL["responder"].astype(float).mask(TRIAL["change"].isna())


def through_stata(data, **options):
    data.to_stata(file := io.BytesIO(), write_index=False)
    return pd.read_stata(io.BytesIO(file.getvalue()), **options)


@pytest.mark.parametrize("no, yes", [("No", "Yes"), ("N", "Y"), ("FALSE", "TRUE")])
def test_an_outcome_of_yes_and_no_is_one_and_zero_in_whatever_order_its_labels_are(no, yes):
    expected = js.glm("event ~ arm", TRIAL, "binomial")
    words = TRIAL["event"].map({0: no, 1: yes})
    labelled = TRIAL[["arm"]].assign(event=pd.Categorical(words, [yes, no]))
    for data in (TRIAL.assign(event=words), through_stata(labelled), pl.from_pandas(labelled)):
        fit = js.glm("event ~ arm", data, "binomial")
        assert (fit.nobs, list(fit.params)) == (expected.nobs, approx(list(expected.params)))


def test_an_event_column_may_hold_yes_and_no():
    data = TRIAL.assign(days=np.exp(TRIAL["baseline"] / 10))
    expected = js.survival("days ~ arm", data, event="responder")
    data["responder"] = np.where(data["responder"], "Y", "N")
    assert js.survival("days ~ arm", data, event="responder").loglik == approx(expected.loglik)


@pytest.mark.parametrize(
    "no, yes, words",
    [("ill", "cured", r"which is the event.*I\(column == 'ill'\)"), ("NA", "Yes", "na_values")],
)
def test_other_pairs_of_labels_are_not_guessed_at(no, yes, words):
    with pytest.raises(js.DataError, match=words):
        js.glm("event ~ arm", TRIAL.assign(event=TRIAL["event"].map({0: no, 1: yes})), "binomial")


def test_statas_own_missing_values_are_missing():
    data = through_stata(TRIAL[["change", "arm"]], convert_missing=True)
    assert js.glm("change ~ arm", data).loglik == approx(js.glm("change ~ arm", TRIAL).loglik)


@pytest.mark.parametrize(
    "formula, words",
    [
        ("change ~ as.factor(site)", r"write C\(x\)"),
        ("change ~ i.arm##c.baseline", "Stata's i.x"),
        ("change ~ .", "Name each term"),
        ("arm == 'drug' ~ baseline", r"comparison in I\("),
        ("change ~ arm + us(site | arm)", "covariance="),
        ("change ~ arm + cluster(site)", "with_variance"),
    ],
)
def test_formulas_of_other_packages_are_translated(formula, words):
    with pytest.raises(js.DataError, match=words):
        js.glm(formula, TRIAL)


@pytest.mark.parametrize(
    "call, words",
    [
        (lambda fit: fit.compare("arm", "control", "drug", scale="risk_ratio"), "Choose from"),
        (lambda fit: fit.mean(of="median"), "Choose from"),
        (lambda fit: js.glm("event ~ arm", TRIAL, "binomial", "log"), "Choose from"),
        (lambda fit: js.glm("event ~ ARM", TRIAL), "Did you mean 'arm'"),
        (lambda fit: js.glm("event ~ arm", "trial.csv"), "Read the file first"),
        (lambda fit: fit.mean(over=TRIAL["baseline"] > 20), "rows themselves"),
        (lambda fit: fit.with_variance(cluster=["site", "arm"]), "one column, not a list"),
        (lambda fit: js.selection("change ~ arm", "~ change", TRIAL), "its slope is `delta`"),
    ],
)
def test_advice_leads_to_what_was_meant(call, words):
    with pytest.raises(js.DataError, match=words):
        call(js.glm("event ~ arm", TRIAL, "binomial"))


def test_bic_is_schwarzs():
    expected = smf.logit("event ~ arm + baseline", TRIAL).fit(disp=False).bic
    assert js.glm("event ~ arm + baseline", TRIAL, "binomial").bic == approx(expected)


def test_by_reml_bic_counts_the_covariance_and_the_subjects():
    fit = js.mmrm("score ~ arm", make_visits(), subject="patient", visit="visit", covariance="ar1")
    assert fit.bic == approx(2 * np.log(fit.nobs) - 2 * fit.loglik)


def test_a_summary_has_each_parameters_limits_and_degrees_of_freedom():
    fit = js.mmrm("score ~ arm", make_visits(), subject="patient", visit="visit", covariance="ar1")
    wald = fit.contrast("Intercept").wald()
    [row] = [line for line in fit.summary().splitlines() if line.startswith("Intercept")]
    expected = [wald.estimate, wald.se, wald.df, wald.lower, wald.upper]
    assert list(map(float, row.split()[1:6])) == approx(expected, rel=1e-3)


TIMES = np.array([2.0, 5.0, 1.0, 8.0, 4.0])
RATE = {"init": {"rate": 1.0}, "constraints": {"rate": "positive"}}


def exponential(p, times=TIMES):
    return jnp.log(p["rate"]) - p["rate"] * times


@pytest.mark.parametrize(
    "loglik",
    [
        lambda p, t: exponential(p, t).mean(),
        lambda p, t: -jnp.mean(-exponential(p, t)),
        lambda p, t: exponential(p, t).sum() / len(t),
    ],
)
def test_a_mean_log_likelihood_is_refused(loglik):
    with pytest.raises(js.DataError, match="mean over the units"):
        js.fit(loglik, data=TIMES, **RATE)


def test_a_total_may_be_written_with_a_mean_and_without_data():
    fit = js.fit(lambda p: 5 * exponential(p).mean(), **RATE, starts=False)
    assert (fit.params["rate"], fit.se["rate"]) == approx((0.25, 0.25 / 5**0.5), rel=1e-5)


def test_a_function_to_minimise_is_named_as_a_cause_of_failure():
    with pytest.warns(js.FitWarning, match="negative log-likelihood"):
        js.fit(lambda p, t: (t - p["mean"]) ** 2 / 2, {"mean": 1.0}, TIMES, starts=False)


@pytest.mark.parametrize(
    "call, words",
    [
        (lambda: js.fit(lambda p: 0, {"a": 1.0}, TIMES), r"loglik\(params, data\), but yours"),
        (lambda: js.custom(lambda p, y: 0, "event", TRIAL), r"called as model\(p\)"),
        (lambda: js.custom(lambda p: 0, "event ~ arm", TRIAL), "predictors="),
        (lambda: js.custom(lambda p: p["baseline"], "responder", TRIAL, init={"a": 0}), "columns="),
    ],
)
def test_slips_in_a_model_of_ones_own(call, words):
    with pytest.raises(js.DataError, match=words):
        call()


@pytest.mark.parametrize(
    "load, words",
    [
        (lambda: pd.read_csv(io.StringIO(TRIAL.to_csv(sep=";", index=False))), "sep=';'"),
        (lambda: pd.read_csv(io.StringIO("Study 12,,,\nchange,arm,a,b\n1,2,3,4")), "skiprows"),
        (lambda: TRIAL.set_index("arm"), "reset_index"),
        (lambda: TRIAL.assign(arm=TRIAL["arm"].astype(str).str.encode("ascii")), "encoding="),
    ],
)
def test_a_file_that_was_badly_read_is_named_as_such(load, words):
    with pytest.raises(js.DataError, match=words):
        js.glm("change ~ arm", load())


@pytest.mark.parametrize("formula, code", [("change ~ arm", -999), ("I(change > 0) ~ arm", 99)])
def test_a_number_that_stands_for_a_missing_outcome_is_pointed_out(formula, code):
    with pytest.warns(js.FitWarning, match=f"'change' is {code} in {TRIAL['change'].isna().sum()}"):
        js.glm(formula, TRIAL.fillna({"change": code}))


def test_such_a_number_among_others_like_it_is_a_number():
    with warnings.catch_warnings(action="error"):
        assert js.glm("y ~ 1", pd.DataFrame({"y": [20, 35, 70, 99, 99]})).nobs == 5


def test_paths_may_start_from_home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    fit = js.glm("change ~ arm", TRIAL)
    js.table(fit).to_csv("~/table.csv")
    js.table(fit).to_excel("~/table.xlsx")
    fit.mean().bootstrap(20, seed=1, checkpoint="~/run.sqlite")
    assert {"table.csv", "table.xlsx", "run.sqlite"} <= {each.name for each in tmp_path.iterdir()}


def test_a_column_of_censoring_given_as_the_event_is_pointed_out():
    data = TRIAL.assign(days=np.exp(TRIAL["baseline"] / 10), CNSR=TRIAL["responder"])
    with pytest.warns(js.FitWarning, match="usually 1 for a censored time"):
        js.survival("days ~ arm", data, event="CNSR")


def test_a_summary_names_a_limit_that_its_parameter_cannot_reach():
    few = js.fit(exponential, data=TIMES[:2], **RATE, starts=False)
    assert "outside the range of rate" in few.summary()
    assert "outside" not in js.fit(exponential, data=TIMES, **RATE, starts=False).summary()
