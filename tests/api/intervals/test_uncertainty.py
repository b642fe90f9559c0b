"""Sandwiches, small-sample limits, marginal effects and tests, against statsmodels."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from pytest import approx
from scipy import special, stats
from support import assert_same_fit, dropout, effect, limits, logistic, make_trial

import jaxsel as js

TRIAL = make_trial().assign(clinic=lambda d: d.index % 17)
SEEN = TRIAL.dropna()
LINEAR, BINARY, DRUG = "change ~ arm + baseline", "responder ~ arm + baseline", "arm[T.drug]"
CLUSTERED = {"cov_type": "cluster", "cov_kwds": {"groups": SEEN["clinic"]}}


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ({"cov": "robust", "df": np.inf}, {"cov_type": "HC0"}),
        ({}, {}),
        ({"df": "residual"}, {}),
        ({"cov": "robust", "df": "residual"}, {"cov_type": "HC1", "use_t": True}),
        ({"cluster": "clinic", "df": "residual"}, CLUSTERED | {"use_t": True}),
    ],
)
def test_least_squares(ours, theirs):
    interval, peer = effect(js.glm(LINEAR, TRIAL)).wald(**ours), smf.ols(LINEAR, SEEN).fit(**theirs)
    assert interval.se == approx(peer.bse[DRUG])
    assert limits(interval) == approx(tuple(peer.conf_int().loc[DRUG]))
    assert interval.p_value == approx(peer.pvalues[DRUG], rel=1e-5, abs=0)


def test_sampling_weights():
    data = TRIAL.assign(weight=TRIAL["distance"] + 0.5)
    fit = js.glm(LINEAR, data, weights="weight", weight_type="sampling")
    peer = smf.wls(LINEAR, SEEN, weights=SEEN["distance"] + 0.5)
    assert fit.nobs == len(SEEN)
    assert_allclose(fit.se[:3], peer.fit(cov_type="HC0").bse, rtol=1e-6)
    assert effect(fit).wald(df="residual").se == approx(peer.fit(cov_type="HC1").bse[DRUG])
    clustered = effect(fit).wald(cluster="clinic", df="residual")
    assert clustered.se == approx(peer.fit(**CLUSTERED).bse[DRUG])
    for invalid in (
        effect(fit).profile,
        lambda: effect(fit).lr(0),
        lambda: effect(fit).bootstrap(10),
        lambda: effect(fit).wald(cov="information"),
        lambda: fit.aic,
        lambda: fit.lr_test(fit),
    ):
        with pytest.raises(js.DataError, match="sampling.*wald"):
            invalid()


def test_frequency_and_zero_weights_equal_repeated_rows():
    data = TRIAL.assign(copies=TRIAL["copies"] - 1)
    fits = logistic(data, weights="copies"), logistic(data.loc[data.index.repeat(data["copies"])])
    assert_same_fit(*fits)
    for options in ({"cluster": "clinic"}, {"covariates": "sampled"}, {"df": "residual"}):
        weighted, repeated = (limits(effect(fit).wald(**options)) for fit in fits)
        assert weighted == approx(repeated)


@pytest.mark.parametrize("scale", ["difference", "ratio", "odds_ratio"])
def test_sampled_covariates_against_the_stacked_influence_function(scale):
    data = TRIAL.assign(responder=TRIAL["responder"].where(TRIAL["change"].notna()))
    peer = smf.logit("responder ~ arm * baseline", data).fit(disp=False)
    x, means, pulls = data["baseline"].to_numpy(), [], []
    on_coefficients = np.zeros((len(data), 4))
    on_coefficients[SEEN.index] = peer.model.score_obs(peer.params) @ peer.cov_params()
    for drug in (0, 1):
        design = np.c_[x**0, drug * x**0, x, drug * x]
        risk = special.expit(design @ peer.params)
        means.append(risk.mean())
        pulls.append(risk - risk.mean() + on_coefficients @ (risk * (1 - risk) @ design))
    m = np.array(means)
    slopes = {"difference": m**0, "ratio": 1 / m, "odds_ratio": 1 / (m * (1 - m))}[scale]
    error = np.linalg.norm(slopes * [-1, 1] @ np.array(pulls)) / len(data)
    contrast = effect(js.glm("responder ~ arm * baseline", data, "binomial"), scale=scale)
    interval = contrast.wald(covariates="sampled", df=np.inf)
    assert interval.se == approx(error * (1 if scale == "difference" else interval.estimate))


def test_sampled_covariates_against_ye_and_others():
    fit, y = logistic(TRIAL), TRIAL["responder"]
    risks = [fit.predict(TRIAL.assign(arm=arm)) for arm in ("control", "drug")]
    arms = [TRIAL["arm"] == arm for arm in ("control", "drug")]
    # The augmented estimator's influence function, whose variance their formula estimates.
    control, drug = (a * (y - risk) / a.mean() + risk for a, risk in zip(arms, risks, strict=True))
    expected = (drug - control).std(ddof=0) / len(y) ** 0.5
    assert effect(fit).wald(covariates="sampled").se == approx(expected, rel=0.02)


def test_counts_of_events_equal_a_row_for_each_subject():
    groups = TRIAL.groupby(["arm", "baseline", "site"])["responder"]
    counts = groups.agg(responder="sum", size="size").reset_index()
    fits = logistic(counts, trials="size"), logistic(TRIAL)
    for options in ({}, {"covariates": "sampled", "cluster": "baseline"}):
        grouped, single = (effect(fit).wald(df="residual", **options) for fit in fits)
        assert limits(grouped) == approx(limits(single))


@pytest.mark.slow
def test_sampled_covariates_in_long_data(visits):
    fit = dropout(visits)
    sampled = fit.mean().wald(covariates="sampled")
    resampled = fit.mean().bootstrap(600, seed=1, resample="subjects")
    assert sampled.se == approx(resampled.se, rel=0.1)
    fixed = fit.mean().bootstrap(600, seed=1, resample="subjects", covariates="fixed")
    means = fit.predict(visits[visits["visit"] == 12])
    assert sampled.se == approx(np.hypot(fixed.se, means.sem()), rel=0.1)


def test_marginal_effects_predictions_and_tests():
    fit, peer = js.glm(BINARY, TRIAL, "binomial"), smf.logit(BINARY, TRIAL).fit(disp=False)
    margins = peer.get_margeff(dummy=True)
    for k, column in enumerate(["arm", "baseline"]):
        slope = fit.marginal_effect(column).wald()
        assert (slope.estimate, slope.se) == approx((margins.margeff[k], margins.margeff_se[k]))
    new = pd.DataFrame({"arm": ["drug", "control"], "baseline": [12, 31]}, index=["a", "b"])
    pd.testing.assert_series_equal(fit.predict(new), peer.predict(new), check_names=False)
    assert_allclose(fit.to_frame()["p_value"], peer.pvalues, rtol=1e-5)
    assert fit.aic == approx(peer.aic)
    smaller = js.glm("responder ~ baseline", TRIAL, "binomial")
    statistic = 2 * (peer.llf - smf.logit("responder ~ baseline", TRIAL).fit(disp=False).llf)
    assert fit.lr_test(smaller) == approx((statistic, 1, stats.chi2.sf(statistic, 1)), rel=1e-5)
    assert effect(fit).profile().p_value == approx(stats.chi2.sf(statistic, 1), rel=1e-5)
    with pytest.raises(js.DataError, match="nested"):
        fit.lr_test(js.glm("responder ~ distance", TRIAL, "binomial"))
    with pytest.raises(js.DataError, match="same outcomes"):
        fit.lr_test(js.glm("responder ~ baseline", TRIAL[1:], "binomial"))


def test_the_slope_of_a_spline():
    # A cubic spline with no inner knots is a cubic.
    fit = js.glm("change ~ bs(distance, df=3)", TRIAL)
    peer, x = sm.OLS(SEEN["change"], np.vander(SEEN["distance"], 4)).fit(), TRIAL["distance"]
    expected = peer.t_test([3 * (x**2).mean(), 2 * x.mean(), 1, 0])
    slope = fit.marginal_effect("distance").wald(df="residual")
    assert (slope.estimate, slope.se) == approx((expected.effect[0], expected.sd.item()), rel=1e-5)


@pytest.mark.parametrize(
    ("outcome", "family", "link", "theirs"),
    [
        ("copies", "poisson", None, sm.families.Poisson()),
        ("responder", "binomial", "cloglog", sm.families.Binomial(sm.families.links.CLogLog())),
    ],
)
def test_offsets(outcome, family, link, theirs):
    data, formula = TRIAL.assign(time=TRIAL["distance"] / 10), f"{outcome} ~ arm + baseline"
    fit = js.glm(formula, data, family, link, offset="time")
    peer = smf.glm(formula, data, family=theirs, offset=data["time"]).fit(method="newton")
    assert fit.loglik == approx(peer.llf)
    assert_allclose(fit.params, peer.params, rtol=1e-6)
    assert_allclose(fit.se, peer.bse, rtol=1e-6)
    assert_allclose(fit.predict(), peer.fittedvalues, rtol=1e-6)
