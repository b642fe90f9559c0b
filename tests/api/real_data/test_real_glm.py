"""Logistic, probit and Poisson regression on real data.

Coefficients are those of R's glm and of statsmodels. Wald intervals of contrasts agree with
marginaleffects. Unless a test says otherwise, profile limits were found by making the contrast a
parameter, and again by SLSQP for the contrast's extremes over the likelihood region; the two
agree in every digit written here.
"""

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from support import check_parameters, check_profile, check_wald, load_birthwt, load_indo_rct

import jaxsel as js

LOW_WEIGHT = "low ~ smoke + age + lwt + race + ht"
MOTHER = {"age": 25, "lwt": 110, "race": "black", "ht": 0}


def check_contrast(contrast, estimate, wald, hc0, profile):
    """The last three are (lower, upper). Wald limits inherit the standard error's tolerance."""
    unit = (profile[1] - profile[0]) / 2
    assert contrast.estimate == approx(estimate, abs=1e-4 * unit)
    for interval, limits in [
        (contrast.wald(df=np.inf), wald),
        (contrast.wald(cov="robust", df=np.inf), hc0),
    ]:
        assert (interval.lower, interval.upper) == approx(limits, abs=1e-3 * unit)
    check_profile(contrast.profile(cutoff="chi2"), *profile)


@pytest.fixture(scope="module")
def births():
    data = load_birthwt()
    return data.assign(race=pd.Categorical(data["race"], ["white", "black", "other"]))


@pytest.fixture(scope="module")
def indo():
    data = load_indo_rct()
    return data.assign(arm=pd.Categorical(data["arm"], ["placebo", "indomethacin"]))


@pytest.fixture(scope="module")
def logistic(births):
    return js.glm(LOW_WEIGHT, births, family="binomial")


@pytest.fixture(scope="module")
def probit(births):
    return js.glm(LOW_WEIGHT, births, family="binomial", link="probit")


@pytest.fixture(scope="module")
def poisson(births):
    return js.glm("ftv ~ smoke * age", births, family="poisson")


def test_logistic_coefficients(logistic):
    # R's glm.
    assert logistic.loglik == approx(-103.938756, abs=1e-5)
    assert logistic.nobs == 189
    assert not logistic.diagnostics.flags
    check_parameters(
        logistic,
        {
            "Intercept": (0.77727438, 1.16034),
            "smoke": (1.0646645, 0.389162),
            "age": (-0.021165845, 0.0349599),
            "lwt": (-0.017297303, 0.00686621),
            "race[T.black]": (1.2387281, 0.526256),
            "race[T.other]": (0.91905171, 0.427198),
            "ht": (1.7329737, 0.687934),
        },
    )


def test_logistic_intervals_of_a_coefficient(logistic):
    # R's sandwich for HC0; MASS::confint, on a fine grid, for the profile.
    hypertension = logistic.contrast("ht")
    assert hypertension.wald(cov="robust", df=np.inf).se == approx(0.669967, rel=1e-3)
    check_profile(hypertension.profile(cutoff="chi2"), 0.420966, 3.172999)


@pytest.mark.parametrize(
    "scale, estimate, wald, hc0, profile",
    [
        ("difference", 0.259233, (0.082094, 0.436372), (0.086353, 0.432113), (0.078949, 0.431219)),
        ("ratio", 1.652140, (1.075676, 2.537538), (1.080271, 2.526745), (1.154779, 2.772605)),
        ("odds_ratio", 2.899866, (1.352455, 6.217745), (1.380013, 6.093581), (1.372957, 6.371319)),
    ],
)
def test_logistic_two_patterns(logistic, scale, estimate, wald, hc0, profile):
    # marginaleffects for one row. The odds ratio is the exponential of the smoking coefficient.
    smoking = logistic.compare_at({**MOTHER, "smoke": 0}, {**MOTHER, "smoke": 1}, scale=scale)
    check_contrast(smoking, estimate, wald, hc0, profile)


@pytest.mark.parametrize(
    "scale, estimate, wald, hc0, profile",
    [
        ("difference", 0.203423, (0.063441, 0.343405), (0.063796, 0.343050), (0.061474, 0.339281)),
        ("ratio", 1.869790, (1.221225, 2.862792), (1.227427, 2.848327), (1.213427, 2.868481)),
        ("odds_ratio", 2.545740, (1.337971, 4.843746), (1.344339, 4.820802), (1.328909, 4.816978)),
    ],
)
def test_logistic_standardised(logistic, scale, estimate, wald, hc0, profile):
    # marginaleffects over all rows. Risks are averaged first and compared afterwards, so this odds
    # ratio is not the conditional 2.90. The covariates are held fixed in both standard errors.
    check_contrast(logistic.compare("smoke", 0, 1, scale=scale), estimate, wald, hc0, profile)


def test_logistic_other_target_populations(logistic, births):
    # marginaleffects over the 74 smokers, then over everyone with hypertension set to 1.
    in_smokers = logistic.compare("smoke", 0, 1, over=births[births["smoke"] == 1])
    check_wald(in_smokers, 0.1999656, 0.0689329)
    check_profile(in_smokers.profile(cutoff="chi2"), 0.0616020, 0.3319003)
    hypertensive = logistic.compare("smoke", 0, 1, at={"ht": 1})
    check_wald(hypertensive, 0.2050198, 0.0799348)
    check_profile(hypertensive.profile(cutoff="chi2"), 0.0597720, 0.3581506)


def test_logistic_wald_passes_one_and_profile_does_not(logistic):
    # The delta method on R's covariance; the profile by the two methods above.
    gap = logistic.compare_at(
        {"smoke": 0, "age": 30, "lwt": 150, "race": "white", "ht": 0},
        {"smoke": 1, "age": 18, "lwt": 95, "race": "black", "ht": 1},
    )
    check_wald(gap, 0.8628302, 0.0726501)
    assert gap.wald(df=np.inf).upper == approx(1.005222, abs=2e-4)
    assert "outside_range" in gap.wald(df=np.inf).flags
    check_profile(gap.profile(cutoff="chi2"), 0.6191410, 0.9527336)


def test_probit_uses_observed_information(probit):
    # statsmodels' Probit. R's glm uses expected information: its SE for ht is 0.411324.
    assert probit.loglik == approx(-103.815935, abs=1e-5)
    check_parameters(
        probit,
        {
            "Intercept": (0.44726899, 0.683569),
            "smoke": (0.64772229, 0.228391),
            "age": (-0.013581575, 0.0209438),
            "ht": (1.0313485, 0.414575),
        },
    )
    assert probit.contrast("ht").wald(cov="robust", df=np.inf).se == approx(0.401455, rel=1e-3)


def test_probit_two_patterns(probit):
    # marginaleffects for one row, with the covariances of statsmodels' Probit.
    smoking = probit.compare_at({**MOTHER, "smoke": 0}, {**MOTHER, "smoke": 1})
    check_contrast(
        smoking, 0.253322, (0.084597, 0.422047), (0.088447, 0.418198), (0.081349, 0.416806)
    )


@pytest.mark.parametrize(
    "scale, estimate, wald, hc0, profile",
    [
        ("difference", 0.207115, (0.068461, 0.345769), (0.069186, 0.345044), (0.066254, 0.341857)),
        ("ratio", 1.893091, (1.239450, 2.891439), (1.246453, 2.875195), (1.231798, 2.899331)),
        ("odds_ratio", 2.592029, (1.368757, 4.908550), (1.377054, 4.878975), (1.358730, 4.885131)),
    ],
)
def test_probit_standardised(probit, scale, estimate, wald, hc0, profile):
    # marginaleffects over all rows, with the covariances of statsmodels' Probit.
    check_contrast(probit.compare("smoke", 0, 1, scale=scale), estimate, wald, hc0, profile)


def test_poisson_coefficients(poisson):
    # R's glm; the log-likelihood includes the factorials.
    assert poisson.loglik == approx(-230.236544, abs=1e-5)
    check_parameters(
        poisson,
        {
            "Intercept": (-1.0069293, 0.442698),
            "smoke": (-1.232155, 0.779158),
            "age": (0.033624492, 0.017572),
            "smoke:age": (0.047931909, 0.0304808),
        },
    )


def test_poisson_two_patterns(poisson):
    # marginaleffects for one row. The counts are overdispersed, so HC0 is the wider interval.
    visits = poisson.compare_at({"smoke": 0, "age": 30}, {"smoke": 1, "age": 30})
    check_contrast(
        visits, 0.228923, (-0.285696, 0.743543), (-0.370153, 0.827999), (-0.262433, 0.776113)
    )


def test_poisson_standardised(poisson):
    # marginaleffects over all rows. Setting smoke must also change the interaction column.
    difference = poisson.compare("smoke", 0, 1)
    check_contrast(
        difference, -0.025057, (-0.289949, 0.239836), (-0.345049, 0.294935), (-0.284544, 0.249060)
    )
    ratio = poisson.compare("smoke", 0, 1, scale="ratio")
    check_contrast(
        ratio, 0.969116, (0.694678, 1.351975), (0.647525, 1.450425), (0.691062, 1.347035)
    )


@pytest.mark.parametrize(
    "scale, estimate, wald, profile",
    [
        ("difference", -0.0778557, (-0.1311774, -0.0245340), (-0.1318043, -0.0245615)),
        ("ratio", 0.540352, (0.349193, 0.836157), (0.343834, 0.827482)),
        ("odds_ratio", 0.494044, (0.300996, 0.810907), (0.297413, 0.804226)),
    ],
)
def test_unadjusted_trial(indo, scale, estimate, wald, profile):
    # 27/295 against 52/307. MASS::confint with identity, log and logit links gives the profiles.
    # The model is saturated, so HC0 changes nothing.
    fit = js.glm("pancreatitis ~ arm", indo, family="binomial")
    effect = fit.compare("arm", "placebo", "indomethacin", scale=scale)
    check_contrast(effect, estimate, wald, wald, profile)


def test_adjusted_trial(indo):
    # marginaleffects over all rows; the statistics by substitution and by Lagrange multipliers.
    fit = js.glm("pancreatitis ~ arm * risk", indo, family="binomial")
    effect = fit.compare("arm", "placebo", "indomethacin")
    check_wald(effect, -0.08172488, 0.0269499)
    check_profile(effect.profile(cutoff="chi2"), -0.1352116, -0.0290349)
    check_profile(effect.profile(0.90, cutoff="chi2"), -0.1264994, -0.0375242)
    statistics = np.asarray(effect.lr(np.array([-0.15, -0.05, 0.0])))
    assert statistics == approx([6.202522, 1.393849, 9.172273], abs=1e-4)
    assert effect.at(0.0).loglik == approx(-224.272176 - 9.172273 / 2, abs=1e-4)


def test_frequency_weights_reproduce_the_rows(indo):
    # The numbers of test_adjusted_trial, from a table of counts.
    cells = indo.groupby(["arm", "risk", "pancreatitis"], observed=True).size()
    fit = js.glm(
        "pancreatitis ~ arm * risk", cells.reset_index(name="n"), family="binomial", weights="n"
    )
    assert fit.loglik == approx(-224.272176, abs=1e-5)
    effect = fit.compare("arm", "placebo", "indomethacin")
    check_contrast(
        effect,
        -0.0817249,
        (-0.1345457, -0.0289041),
        (-0.1345700, -0.0288797),
        (-0.1352116, -0.0290349),
    )


def test_a_site_without_events_is_separation(indo):
    # None of the three patients at the Case site had pancreatitis, so its log odds has no maximum.
    with pytest.warns(js.FitWarning):
        fit = js.glm("pancreatitis ~ arm + site", indo, family="binomial")
    assert "separation" in fit.diagnostics.flags
