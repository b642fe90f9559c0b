"""What the mixed model gets from the engine, and which likelihood each part uses."""

import pickle

import numpy as np
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from pytest import approx
from repeated_trials import dropout_model, make_long, mmrm
from scipy import stats

import jaxsel as js

pytestmark = pytest.mark.filterwarnings("ignore::jaxsel.FitWarning")
DATA = make_long()
COMPLETE = DATA[DATA.groupby("id")["y"].transform("count") == 4]
SATURATED = "y ~ C(week) * (arm + base)"


def effect(fit):
    return fit.compare("arm", 0, 1)


def test_every_result_names_its_likelihood():
    reml, ml = mmrm(DATA), mmrm(DATA, method="ml")
    assert effect(reml).wald().detail.startswith("REML, Kenward–Roger, t on")
    assert effect(reml).wald(df="kenward_roger").se == effect(reml).wald().se
    assert effect(reml).wald(df="satterthwaite").detail.startswith("REML, Satterthwaite")
    assert effect(reml).wald(cov="robust").detail.startswith("REML, robust")
    assert effect(reml).profile().detail.startswith("REML, t on")
    assert effect(ml).wald().detail.startswith("ML, Satterthwaite")
    assert effect(ml).profile(cutoff="chi2").detail == "ML"
    assert "REML log-likelihood" in str(reml.summary())
    assert "by ML" in str(ml.summary())


def test_tables_follow_the_wald_interval():
    fit = mmrm(DATA)
    for options in ({}, {"df": "satterthwaite"}, {"df": np.inf}):
        table = fit.to_frame(**options).set_index("parameter")
        for name in ("arm", "base"):
            interval = fit.contrast(name).wald(**options)
            assert tuple(table.loc[name, ["se", "lower"]]) == approx((interval.se, interval.lower))
    assert_allclose(table["se"], fit.se)


def test_degrees_of_freedom_that_do_not_apply_are_refused():
    with pytest.raises(js.DataError, match="is for REML"):
        effect(mmrm(DATA, method="ml")).wald(df="kenward_roger")
    with pytest.raises(js.DataError, match="Bell and McCaffrey"):
        effect(mmrm(DATA)).wald(df="satterthwaite", cov="robust")
    with pytest.raises(js.DataError, match="is for js.mmrm"):
        effect(dropout_model(DATA, delta=0)).wald(df="satterthwaite")
    with pytest.raises(js.DataError, match="js.diggle_kenward"):
        effect(mmrm(DATA)).sensitivity()


def test_maximum_likelihood_is_the_dropout_model_at_missing_at_random():
    options = {"covariance": "ar1", "heterogeneous": True}
    mixed, dropout = mmrm(DATA, method="ml", **options), dropout_model(DATA, delta=0, **options)
    assert_allclose(dropout.params[: len(mixed.params)], mixed.params, atol=1e-7)
    assert_allclose(dropout.se[: len(mixed.se)], mixed.se, 1e-6)
    first, second = (effect(fit).profile(cutoff="chi2") for fit in (mixed, dropout))
    assert (first.lower, first.upper) == approx((second.lower, second.upper), abs=1e-5)


@pytest.mark.parametrize("method", ["reml", "ml"])
def test_complete_data_give_least_squares_and_its_sandwich(method):
    contrast = effect(mmrm(COMPLETE, SATURATED, method=method))
    exact = smf.ols("y ~ arm + base", COMPLETE[COMPLETE["week"] == 3]).fit()
    profile = contrast.profile()
    assert (profile.lower, profile.upper) == approx(tuple(exact.conf_int().loc["arm"]), abs=1e-3)
    assert contrast.wald(cov="robust", df=np.inf).se == approx(exact.HC0_se["arm"], 1e-6)
    assert contrast.wald(cov="robust").se == approx(exact.HC2_se["arm"], 1e-4)


def test_a_subjects_influence_is_the_slope_in_its_weight():
    data = DATA.assign(w=1000)
    contrast = effect(mmrm(DATA, covariance="ar1", method="ml"))
    more = mmrm(
        data.assign(w=data["w"] + (data["id"] == 3)), covariance="ar1", method="ml", weights="w"
    )
    slope = 1000 * (effect(more).estimate - contrast.estimate)
    assert contrast.influence()[3] == approx(slope, 2e-3)


def test_a_standard_deviation_has_the_profile_of_least_squares():
    fit = mmrm(COMPLETE, SATURATED)
    exact = smf.ols("y ~ arm + base", COMPLETE[COMPLETE["week"] == 0]).fit()
    assert fit.params["sigma[0]"] == approx(exact.scale**0.5)
    interval = fit.contrast("sigma[0]").profile(cutoff="chi2")
    ratios = exact.scale / np.array([interval.lower, interval.upper]) ** 2
    assert_allclose(exact.df_resid * (ratios - 1 - np.log(ratios)), stats.chi2.ppf(0.95, 1), 1e-4)


def test_a_contrast_of_the_mean_and_the_covariance():
    # A standardised difference has variance 1 / n0 + 1 / n1 + d² / (2 df).
    fit, first = mmrm(COMPLETE, "y ~ C(week) * arm"), COMPLETE[COMPLETE["week"] == 0]
    interval = fit.contrast(lambda p: (p["arm"] + 1) / p["sigma[0]"]).wald()
    variance = (1 / first["arm"].value_counts()).sum()
    assert interval.se**2 == approx(variance + interval.estimate**2 / (2 * (len(first) - 2)), 1e-6)


def test_reml_compares_covariances():
    simple, fuller = mmrm(DATA, covariance="ar1"), mmrm(DATA, by="arm")
    test = fuller.lr_test(simple)
    assert (test.statistic, test.df) == approx((2 * (fuller.loglik - simple.loglik), 18))
    assert test.p_value == approx(stats.chi2.sf(test.statistic, 18))
    # Another coding of the same mean moves REML's log-likelihood, and must not move the test.
    recoded = mmrm(DATA, "y ~ 0 + C(week):C(arm) + I(100 * base)", covariance="ar1")
    assert recoded.loglik != approx(simple.loglik)
    assert fuller.lr_test(recoded) == approx(test)


@pytest.mark.parametrize(
    "formula, options, words",
    [
        ("y ~ C(week) + arm + base", {}, "different mean formulas"),
        ("y ~ C(week) * arm + copies", {"covariance": "ar1"}, "different mean formulas"),
        ("y ~ C(week) * arm + base", {"method": "ml", "covariance": "ar1"}, "One fit is by REML"),
        ("y ~ C(week) * arm + base", {"covariance": "ar1", "by": "arm"}, "Neither fit is nested"),
    ],
)
def test_comparisons_that_are_invalid(formula, options, words):
    with pytest.raises(js.DataError, match=words):
        mmrm(DATA).lr_test(mmrm(DATA, formula, **options))


@pytest.mark.parametrize("model", [mmrm, lambda *a, **k: dropout_model(*a, delta=0, **k)])
def test_structures_must_be_nested(model):
    def fit(name, heterogeneous=False):
        return model(DATA, covariance=name, heterogeneous=heterogeneous)

    assert fit("toeplitz").lr_test(fit("compound_symmetry")).df == 2
    assert fit("ar1").lr_test(fit("antedependence", True)).df == 5
    for one, other in [
        (fit("antedependence"), fit("compound_symmetry")),
        (fit("ar1", True), fit("toeplitz")),
    ]:
        with pytest.raises(js.DataError, match="different structures"):
            one.lr_test(other)


def test_maximum_likelihood_compares_means():
    larger, smaller = mmrm(DATA, method="ml"), mmrm(DATA, "y ~ C(week) + base", method="ml")
    assert larger.lr_test(smaller)[:2] == approx((2 * (larger.loglik - smaller.loglik), 4))


def test_a_fit_compiles_nothing_and_can_be_pickled(monkeypatch):
    monkeypatch.setattr("jaxsel.numerics.compiled._first_call", pytest.fail)
    for fit in (mmrm(make_long(visits=5)), dropout_model(make_long(visits=5), delta=0)):
        interval = effect(fit).wald()
        assert effect(fit).profile().lower == approx(interval.lower, abs=0.2 * interval.se)
        assert effect(fit).wald(cov="robust").se == approx(interval.se, 0.3)
        assert effect(pickle.loads(pickle.dumps(fit))).wald().se == approx(interval.se)


@pytest.mark.parametrize(
    "resample", [None, pytest.param("subjects", marks=pytest.mark.slow)], ids=str
)
def test_the_bootstrap_refits_by_reml(resample):
    fit = mmrm(COMPLETE[COMPLETE["id"] < 60], SATURATED, covariance="ar1")
    result = effect(fit).bootstrap(600, seed=1, parameters=True, resample=resample)
    assert result.failed == 0 and result.detail.startswith("REML")
    assert result.se == approx(effect(fit).wald(cov="robust" if resample else None).se, 0.12)
    if resample is None:
        # Maximum likelihood would give a variance that is a tenth too small.
        assert (result.parameters["sigma"] ** 2).mean() == approx(fit.params["sigma"] ** 2, 0.025)


@pytest.mark.slow
def test_coverage_in_a_small_trial():
    study = (
        effect(mmrm(make_long(30, gaps=0)))
        .coverage(600, methods=["wald", "profile"], seed=1)
        .set_index("method")
    )
    for method in ("wald", "profile"):
        assert study.at[method, "coverage"] == approx(0.95, abs=0.027)


@pytest.mark.parametrize("shift", [{0: [-0.4, 0.1], 1: [0, 0.5, 40]}, [-0.3, 0.2]], ids=str)
def test_a_grid_of_shifts_matches_fits_at_its_slopes(shift):
    options = {"by": "arm", "covariance": "ar1", "covariance_by": "arm", "weights": "copies"}
    grid = effect(dropout_model(DATA, delta=0, **options)).sensitivity(shift=shift)
    is_far = grid["shift[1]"] == 40
    assert (grid["flags"] == "unattainable").tolist() == is_far.tolist()
    for _, row in grid[~is_far].iterrows():
        slopes = {0: row["delta[0]"], 1: row["delta[1]"]}
        alone = effect(dropout_model(DATA, delta=slopes, **options))
        assert (row["estimate"], row["lower"]) == approx((alone.estimate, alone.wald().lower), 1e-5)
        again = alone.sensitivity({arm: [slope] for arm, slope in slopes.items()})
        shifts = ["shift[0]", "shift[1]"]
        assert_allclose(again[shifts].iloc[0], row[shifts].astype(float), atol=1e-6)
