"""Completed outcomes and their analysis, against the definitions."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from imputed_trials import (
    ARMS,
    STRATEGIES,
    completed_one_by_one,
    drug_effect,
    fitted,
    jump,
    mmrm,
    random_trial,
)
from pytest import approx
from support import case

pytestmark = pytest.mark.filterwarnings("ignore::jaxsel.FitWarning")


@pytest.mark.parametrize("seed, strategy", list(enumerate(STRATEGIES)))
def test_conditional_means_follow_the_definitions(seed, strategy):
    data, events = random_trial(seed, 60)
    data["score"] = data["score"].fillna(data["baseline"].where(data["week"] == 1))
    shift = {"placebo": -0.5, "drug": 2.0}
    fit = mmrm(data, "score ~ C(week) * arm", by="arm")
    completed = fit.impute(strategy, events=events, shift=shift, **ARMS).to_frame()
    expected = completed_one_by_one(data, strategy, events, shift)
    assert completed["score"].to_numpy() == approx(expected, abs=1e-4)
    assert completed["imputed"].tolist() == data["score"].isna().tolist()


def test_missing_at_random_repeats_the_mixed_model():
    # With every term crossed with the visit, conditional means solve the same equations.
    fit = fitted("rescue")
    effect = drug_effect(fit.impute("missing_at_random", **ARMS), at={"week": 6})
    primary = fit.compare("arm", "placebo", "drug", at={"week": 6})
    assert effect.estimate == approx(primary.estimate, abs=1e-6)
    assert effect.label == primary.label


def test_the_analysis_is_least_squares_on_the_completed_frame():
    imputation = jump(fitted("three_arms"), shift={"high": 2.0})
    visit = imputation.to_frame().query("week == 'Week 12'")
    regression = smf.ols("score ~ arm * baseline + site", visit).fit()
    options = {"at": {"week": "Week 12"}, "adjust": "~ arm * baseline + site"}
    low, high = (regression.predict(visit.assign(arm=arm)).mean() for arm in ("low", "high"))
    assert imputation.compare("low", "high", **options).estimate == approx(high - low)
    assert imputation.mean("low", **options).estimate == approx(low)
    coded = options | {"adjust": "~ C(arm) * baseline + C(site)"}
    assert imputation.compare("low", "high", **coded).estimate == approx(high - low)
    options["at"]["baseline"] = 30
    at_30 = regression.predict(visit.assign(arm="high", baseline=30)).mean()
    assert imputation.mean("high", **options).estimate == approx(at_30)


def test_with_nothing_missing_rubins_variance_is_that_of_least_squares():
    data = case("rescue").groupby("patient").filter(lambda rows: rows["score"].notna().all())
    regression = smf.ols("score ~ arm + baseline", data.query("week == 8")).fit()
    effect = drug_effect(jump(mmrm(data)))
    interval = effect.wald(cov="rubin", df="residual")
    assert [-interval.upper, -interval.lower] == approx(regression.conf_int().iloc[1].tolist())
    assert "No outcome" in effect.tipping_point("drug").reason


@pytest.mark.parametrize("cov", ["jackknife", "rubin"])
def test_weights_are_repeated_subjects(cov):
    data = case("small_trial").eval("copies = 1 + patient % 3")
    repeated = data.loc[data.index.repeat(data["copies"])]
    repeated["patient"] += 1000 * repeated.groupby(level=0).cumcount().to_numpy()
    weighted, plain = (
        drug_effect(jump(fit, shift={"drug": 3})).wald(cov=cov)
        for fit in (mmrm(data, weights="copies"), mmrm(repeated))
    )
    assert (weighted.lower, weighted.upper) == approx((plain.lower, plain.upper), abs=1e-5)


@pytest.mark.parametrize("cov", ["jackknife", "rubin"])
@pytest.mark.parametrize("scale", [1e-6, 1e6])
def test_the_outcomes_units_do_not_matter(scale, cov):
    data = case("small_trial")
    scaled = mmrm(data.assign(score=scale * (data["score"] + 1000)))
    expected, found = (
        drug_effect(jump(fit)).tipping_point("drug", cov=cov).delta
        for fit in (fitted("small_trial"), scaled)
    )
    assert found / scale == approx(expected, rel=1e-4, nan_ok=True)
    expected, found = (drug_effect(jump(f)).wald(cov=cov) for f in (fitted("small_trial"), scaled))
    assert found.se / scale == approx(expected.se, rel=1e-5)


def test_a_coded_arm_moves_with_the_arm():
    data = case("small_trial").eval("treated = 1 * (arm == 'drug')")
    expected = drug_effect(jump(fitted("small_trial"))).estimate
    fit = mmrm(data, "score ~ C(week) * treated + baseline")
    assert drug_effect(jump(fit)).estimate == approx(expected)
    numbered = jump(fit, arm="treated", reference=0)
    assert numbered.compare(0, 1, adjust="~ baseline").estimate == approx(expected)


def test_absent_rows_in_any_order_are_restored():
    data = case("rescue").assign(
        joined=lambda d: pd.Timestamp("2020-01-01") + pd.to_timedelta(d["patient"], "D"),
        imputed="mine",
    )
    held = data.dropna().sample(frac=1, random_state=0)
    whole = data[data["patient"].isin(held["patient"])].reset_index(drop=True)
    found, expected = (jump(mmrm(each)).to_frame() for each in (held, whole))
    pd.testing.assert_frame_equal(found, expected)
    kept = whole.columns.drop("score")
    pd.testing.assert_frame_equal(found[kept], whole[kept], check_dtype=False)
    assert found["_imputed"].tolist() == whole["score"].isna().tolist()


def test_a_transformed_outcome_gets_a_column_of_its_own():
    data = case("small_trial")
    completed = jump(mmrm(data, "np.log(score) ~ C(week) * arm")).to_frame()
    assert completed["score"].equals(data["score"])
    assert completed["np.log(score)"].notna().all()
    seen = data["score"].notna()
    assert completed["np.log(score)"][seen].to_numpy() == approx(np.log(data["score"][seen]))
