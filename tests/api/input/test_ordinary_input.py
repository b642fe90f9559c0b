"""Input that is ordinary is fitted, and input that would mislead is named."""

import re

import numpy as np
import pandas as pd
import pytest
from messages import attempt, words
from pytest import approx
from support import load_mroz, make_trial, make_visits

import jaxsel as js

pytestmark = pytest.mark.filterwarnings("ignore::jaxsel.FitWarning")
REPEATED = "score ~ arm * label + baseline"


@pytest.fixture
def weeks():
    data = make_visits()
    return data.assign(label="Week " + data["visit"].astype(str))


def repeated(data, formula=REPEATED, visit="visit", delta=0):
    return js.diggle_kenward(formula, "~ 1", data, subject="patient", visit=visit, delta=delta)


@pytest.mark.parametrize("code, dtype", [("NA", object), (".", "category")])
def test_text_for_a_missing_outcome_is_not_counted_as_a_failure(code, dtype):
    cured = ["Yes"] * 20 + ["No"] * 20 + ["Yes"] * 15 + ["No"] * 5 + [code] * 20
    frame = pd.DataFrame({"arm": np.repeat([0, 1], 40), "cured": pd.Series(cured, dtype=dtype)})
    with pytest.raises(js.DataError, match="cured"):
        js.glm('I(cured == "Yes") ~ arm', frame, "binomial")


def test_the_name_of_a_column_does_not_change_a_standard_error():
    rng = np.random.default_rng(0)
    x, arm = rng.normal(size=30), np.arange(30) % 2
    y = rng.poisson(np.exp(0.5 + 0.3 * x))
    frame = pd.DataFrame({"y": y, "arm": arm, "x": x, "sigma_x": x})
    plain, named = (
        js.glm(f"y ~ arm + {name}", frame, "poisson").contrast("arm") for name in ("x", "sigma_x")
    )
    for options in [{}, {"df": "residual"}]:
        assert named.wald(**options).upper == approx(plain.wald(**options).upper, rel=1e-8)


def test_a_ratio_of_a_logged_outcome_is_not_a_ratio_of_mean_logs():
    women = load_mroz()
    for left in ("np.log(wage)", "log10(wage)", "I(100 * np.log1p(wage) - educ)"):
        fit = js.glm(f"{left} ~ city", women)
        with pytest.raises(js.DataError, match="logarithm.*geometric"):
            fit.compare("city", 0, 1, scale="ratio")
        with pytest.raises(js.DataError, match="logarithm"):
            fit.compare_at({"city": 0}, {"city": 1}, scale="ratio")
    risks = (np.log(women.dropna()["wage"]) > 1).groupby(women["city"]).mean()
    fit = js.glm("I(np.log(wage) > 1) ~ city", women, "binomial")
    assert fit.compare("city", 0, 1, scale="ratio").estimate == approx(risks[1] / risks[0])


# Repeated measures


def test_absent_visits_are_not_called_missing_covariates(weeks):
    rows = weeks.dropna()
    rows = rows.assign(on_drug=1 - (rows["visit"] >= 4) * (rows["baseline"] > 22))
    _, said = attempt(lambda: repeated(rows, f"{REPEATED} + on_drug"))
    assert "on_drug" in said and "absent" in said and "remove the rows" not in said.lower()


def test_a_baseline_visit_without_variance_is_named(weeks):
    first = weeks.drop_duplicates("patient").assign(label="Baseline", visit=0, score=0)
    rows = pd.concat([first, weeks], ignore_index=True)
    rows["label"] = pd.Categorical(rows["label"], rows["label"].unique())
    with pytest.raises(js.DataError, match="never varies.*Baseline"):
        repeated(rows, visit="label")


def test_a_binary_outcome_is_not_taken_for_normal_in_silence(weeks):
    with pytest.warns(js.FitWarning, match="two values"):
        repeated(weeks, "I(score > 13) ~ arm * label")
    with pytest.warns(js.FitWarning, match="two values"):
        js.selection(
            "I(change > -3) ~ arm * baseline + site", "~ arm + distance", make_trial(), delta=-0.2
        )


def test_without_dropout_the_slope_of_staying_changes_nothing(weeks):
    complete = weeks[weeks.groupby("patient")["score"].transform("count") == 3]
    last = complete[complete["visit"] == 12].groupby("arm")["score"].mean()
    fit, said = attempt(lambda: repeated(complete, "score ~ arm * label", delta=-0.3))
    effect = fit.compare("arm", "control", "drug")
    assert not said and "Nobody drops out" in words(fit)
    assert effect.estimate == approx(last["drug"] - last["control"])
    assert effect.sensitivity([-1, 0, 1])["estimate"].tolist() == approx([effect.estimate] * 3)
    assert effect.tipping_point().reason
    assert effect.bootstrap(300, seed=1).se == approx(effect.wald(df=np.inf).se, rel=0.15)
    with pytest.raises(js.DataError, match="delta cannot be estimated"):
        repeated(complete, delta=None)


def test_a_contrast_at_one_visit_is_not_labelled_with_another(weeks):
    fit = repeated(weeks)
    by_label = fit.compare("arm", "control", "drug", at={"label": "Week 4"})
    assert by_label.estimate == approx(
        fit.compare("arm", "control", "drug", at={"visit": 4}).estimate
    )
    text, drug = words(by_label.summary()), weeks.query("visit == 4 and arm == 'drug'")["score"]
    assert "visit = 4" in text and not re.search("visit (= )?12", text)
    assert f"drug {len(drug)} {drug.count()} {drug.isna().sum()}" in text
    change = fit.compare("label", "Week 2", "Week 4")
    assert "12" not in change.label
    assert change.estimate == approx(
        fit.mean({"visit": 4}).estimate - fit.mean({"visit": 2}).estimate
    )


def test_a_subject_without_a_row_at_the_visit_is_still_averaged_there(weeks):
    fit = repeated(weeks)
    assert fit.mean(over=weeks.dropna()).estimate == approx(fit.mean().estimate)
    young = weeks[weeks["baseline"] < 20]
    last = young[young["visit"] == 12]["score"]
    assert f"all {len(last)} {last.count()} " in words(fit.mean(over=young.dropna()).summary())


# Covariates that are unknown where Heckman's outcome is unseen


@pytest.fixture(scope="module")
def workers():
    z, tenure, u, e = np.random.default_rng(15).normal(size=(4, 1000))
    works = 0.3 + z + u > 0
    wage = np.where(works, 1 + tenure + 0.5 * u + e, np.nan)
    full = pd.DataFrame({"wage": wage, "tenure": tenure + 0.5 * z, "z": z})
    partial = full.assign(tenure=full["tenure"].where(works))
    return partial, *(js.heckman("wage ~ tenure", "~ z", data) for data in (partial, full))


def test_a_mean_says_which_rows_it_averages_over(workers):
    data, fit, full = workers
    known = data.dropna()
    assert fit.mean().estimate == approx(full.mean(over=known).estimate)
    assert f"only the {len(known)} subjects with a known tenure" in words(fit.mean().summary())
    assert fit.mean(over=data).estimate == approx(fit.mean().estimate)
    assert "all 1,000 subjects" in words(fit.compare("tenure", 0, 1).summary())
    pd.testing.assert_series_equal(fit.predict(), full.predict().where(data["wage"].notna()))
    assert fit.diagnostics.flags == full.diagnostics.flags
    assert fit.marginal_effect("tenure").estimate == approx(fit.params["outcome:tenure"])
    with pytest.raises(js.DataError, match="tenure.*missing"):
        js.heckman("wage ~ tenure", "~ z", data.assign(tenure=data["tenure"].mask(data["z"] > 2)))


def test_only_the_rows_of_a_mean_move_it_by_their_covariates(workers):
    data, fit, full = workers
    rows = fit.predict()
    by_covariates = ((rows - rows.mean()) / rows.count()).fillna(0)
    expected = full.mean(over=data.dropna()).influence() + by_covariates
    assert fit.mean().influence().to_numpy() == approx(expected.to_numpy(), abs=1e-7)


@pytest.mark.slow
def test_simulated_studies_are_as_informative_as_the_real_one(workers):
    slope = workers[1].contrast("outcome:tenure")
    assert slope.bootstrap(300, seed=1).se == approx(slope.wald(df=np.inf).se, rel=0.12)
