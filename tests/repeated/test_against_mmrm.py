"""The mixed model for repeated measures against R's mmrm 0.3.18.

Its answers are `logLik`, and `df_1d` on the design row averaged over all subjects, with
`vcov="Kenward-Roger-Linear"` and with Satterthwaite's method. A REML answer is (log-likelihood,
estimate, Kenward-Roger SE, unadjusted SE, degrees of freedom).
"""

from pathlib import Path

import pandas as pd
import pytest
import statsmodels.formula.api as smf
from pytest import approx
from support import case, load_btheb

import jaxsel as js

pytestmark = pytest.mark.filterwarnings("ignore::jaxsel.FitWarning")
ANSWERS = pd.read_csv(Path(__file__).with_name("mmrm_answers.csv"))
STRUCTURES = {
    "us": "unstructured",
    "toep": "toeplitz",
    "ar1": "ar1",
    "cs": "compound_symmetry",
    "ad": "antedependence",
}


def check_interval(interval, estimate, se, df):
    assert interval.estimate == approx(estimate, abs=1e-4 * se)
    assert interval.se == approx(se, rel=1e-4)
    assert interval.df == approx(df, rel=1e-3)


def check_reml(fit, contrast, loglik, estimate, adjusted, se, df):
    assert fit.loglik == approx(loglik, abs=1e-4)
    check_interval(contrast.wald(), estimate, adjusted, df)
    check_interval(contrast.wald(df="satterthwaite"), estimate, se, df)


def fit_three_arms(data=None, **options):
    """Simulated. Four of 93 have no outcome, five more miss the first visit, and many have gaps."""
    data = case("three_arms") if data is None else data
    formula = "score ~ C(week) * arm + arm * baseline + site"
    return js.mmrm(formula, data, subject="patient", visit="week", **options)


def fit_small_trial(**options):
    """Simulated. Of 20 patients, 11 have all four visits."""
    data = case("small_trial").eval("copies = 1 + patient % 3")
    formula = "score ~ C(week) * arm + baseline"
    return js.mmrm(formula, data, subject="patient", visit="week", **options)


@pytest.mark.parametrize(
    "answer", list(ANSWERS.itertuples()), ids=lambda row: f"{row.structure}-{row.by}-{row.reml}"
)
def test_each_structure(answer):
    fit = fit_three_arms(
        covariance=STRUCTURES[answer.structure.removesuffix("h")],
        heterogeneous=answer.structure.endswith("h"),
        by="arm" if answer.by else None,
        method="reml" if answer.reml else "ml",
    )
    assert fit.loglik == approx(answer.loglik, abs=1e-4)
    # mmrm's criterion counts only the covariance's parameters, even by maximum likelihood.
    coefficients = (
        0
        if answer.reml
        else sum(not name.startswith(("sigma", "corr")) for name in fit.params.index)
    )
    assert fit.aic == approx(answer.aic + 2 * coefficients, abs=1e-4)
    effect = fit.compare("arm", "placebo", "high")
    check_interval(effect.wald(df="satterthwaite"), answer.estimate, answer.se, answer.df)
    se = answer.adjusted_se if answer.reml else answer.se
    check_interval(effect.wald(), answer.estimate, se, answer.df)


def test_maximum_likelihood_in_a_small_trial():
    fit = fit_small_trial(covariance="ar1", method="ml")
    assert fit.loglik == approx(-158.96313, abs=1e-4)
    check_interval(fit.compare("arm", "placebo", "drug").wald(), 0.7536530, 1.93480, 45.294)


def test_means_count_subjects_without_an_outcome():
    # Three of the 100 patients in Beat the Blues have only their baseline score.
    wide = load_btheb().rename(columns={"bdi0": "baseline"})
    data = pd.wide_to_long(wide, "bdi", i="patient", j="month").reset_index()
    formula = "bdi ~ C(month) * (treatment + baseline) + drug"
    fit = js.mmrm(formula, data, subject="patient", visit="month")
    effect = fit.compare("treatment", "TAU", "BtheB", at={"month": 8})
    check_reml(fit, effect, -926.31936, -0.7050232, 2.20690, 2.17886, 67.829)
    late = fit.mean(at={"treatment": "BtheB", "month": 8})
    check_interval(late.wald(), 12.32884, 1.50289, 65.973)
    early = fit.mean(at={"treatment": "TAU", "month": 2})
    check_interval(early.wald(), 18.69477, 1.27541, 94.298)


@pytest.mark.parametrize(
    "options, arms, week, answer",
    [
        ({}, ("placebo", "high"), "Week 24", (-917.46218, -4.430770, 2.46685, 2.40687, 54.991)),
        (
            {"covariance": "ar1"},
            ("placebo", "low"),
            "Week 2",
            (-939.67246, 1.014056, 1.43583, 1.43555, 218.35),
        ),
        (
            {"covariance": "toeplitz", "heterogeneous": True},
            ("low", "high"),
            "Week 12",
            (-921.45068, -4.941443, 2.18454, 2.16631, 65.252),
        ),
        (
            {"covariance": "antedependence", "heterogeneous": True, "by": "arm"},
            ("placebo", "high"),
            "Week 24",
            (-881.88831, -4.206670, 2.52923, 2.48901, 21.518),
        ),
    ],
    ids=["unstructured", "first visit", "two doses", "by arm"],
)
def test_three_arms_with_gaps(options, arms, week, answer):
    # The effect varies with baseline, so it matters who is averaged over.
    fit = fit_three_arms(**options)
    check_reml(fit, fit.compare("arm", *arms, at={"week": week}), *answer)


def test_absent_rows_in_any_order():
    # The answer of "two doses". Each subject still counts once, and a gap still lengthens a lag.
    data = case("three_arms")
    is_empty = data.groupby("patient")["score"].transform("count") == 0
    data = data[data["score"].notna() | (is_empty & (data["week"] == "Week 8"))]
    shuffled = data.sample(frac=1, random_state=0)
    fit = fit_three_arms(shuffled, covariance="toeplitz", heterogeneous=True)
    effect = fit.compare("arm", "low", "high", at={"week": "Week 12"})
    check_reml(fit, effect, -921.45068, -4.941443, 2.18454, 2.16631, 65.252)


@pytest.mark.parametrize(
    "options, answer",
    [
        ({}, (-149.34097, 1.464048, 2.39995, 2.26375, 11.869)),
        ({"covariance": "compound_symmetry"}, (-153.74209, 1.449908, 2.08145, 2.07697, 35.496)),
        (
            {"covariance": "ar1", "heterogeneous": True, "by": "arm"},
            (-145.87952, 1.430408, 2.23655, 2.17393, 13.751),
        ),
    ],
    ids=["unstructured", "compound symmetry", "by arm"],
)
def test_small_trial(options, answer):
    # Kenward and Roger add up to 6% to the standard error.
    fit = fit_small_trial(**options)
    check_reml(fit, fit.compare("arm", "placebo", "drug", at={"week": 4}), *answer)


def test_limits_and_p_value_are_from_the_t_distribution():
    interval = fit_small_trial().compare("arm", "placebo", "drug", at={"week": 4}).wald()
    assert (interval.lower, interval.upper) == approx((-3.77138, 6.69948), abs=1e-3)
    assert interval.p_value == approx(0.553340, abs=1e-4)


def test_weights_are_frequencies_of_subjects():
    # mmrm, on a frame with each patient repeated. (Its own `weights` mean something else.)
    fit = fit_small_trial(weights="copies")
    mean = fit.mean(at={"arm": "drug", "week": 4})
    check_reml(fit, mean, -305.82213, 24.06925, 0.915475, 0.889392, 25.659)


def test_complete_data_give_the_exact_analysis_of_covariance():
    data = case("small_trial")
    data = data[data.groupby("patient")["score"].transform("count") == 4]
    fit = js.mmrm("score ~ C(week) * (arm + baseline)", data, subject="patient", visit="week")
    exact = smf.ols("score ~ arm + baseline", data[data["week"] == 4]).fit()
    effect, name = fit.compare("arm", "drug", "placebo"), "arm[T.placebo]"
    for interval in (effect.wald(), effect.wald(df="satterthwaite")):
        check_interval(interval, exact.params[name], exact.bse[name], exact.df_resid)
    for interval in (effect.wald(), effect.profile()):
        assert (interval.lower, interval.upper) == approx(tuple(exact.conf_int().loc[name]), 1e-5)
        assert interval.p_value == approx(exact.pvalues[name], 1e-5)
