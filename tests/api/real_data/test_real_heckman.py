"""Heckman's model on real data.

Estimates, standard errors and log-likelihoods are those of selection(method="ml") in R's
sampleSelection 1.2-12, and agree with a separately written likelihood. Each fit was started from
correlations across (-1, 1); only Greene's specification showed a second maximum. Profile limits
were found by making the contrast a parameter, and again by SLSQP for the contrast's extremes over
the likelihood region; the two agree in every digit written here.
"""

import numpy as np
import pytest
from pytest import approx
from support import check_parameters, check_profile, check_wald, load_mroz

import jaxsel as js

WAGE = "lwage ~ educ + exper + expersq"
WORKS = "~ educ + exper + expersq + nwifeinc + age + kids5 + kids618"

# Where a test does not look at the flags, it leaves the library free to call a fit weak.
pytestmark = pytest.mark.filterwarnings("ignore::jaxsel.FitWarning")


@pytest.fixture(scope="module")
def mroz():
    data = load_mroz()
    return data.assign(
        lwage=np.log(data["wage"]),
        expersq=data["exper"] ** 2,
        agesq=data["age"] ** 2,
        kids=(data["kids5"] + data["kids618"] > 0).astype(int),
        well_paid=(data["wage"] > 4).astype(float).where(data["lfp"] == 1),
    )


@pytest.fixture(scope="module")
def wooldridge(mroz):
    return js.heckman(WAGE, WORKS, mroz)


def test_wooldridge_specification(wooldridge):
    # sampleSelection, on the wage equation of Wooldridge's textbooks.
    assert wooldridge.loglik == approx(-832.885081, abs=1e-5)
    assert wooldridge.nobs == 753
    assert not wooldridge.diagnostics.flags
    check_parameters(
        wooldridge,
        {
            "outcome:Intercept": (-0.55269629, 0.260379),
            "outcome:educ": (0.10835019, 0.0148607),
            "outcome:exper": (0.042836821, 0.0148785),
            "outcome:expersq": (-0.00083742586, 0.000417468),
            "response:Intercept": (0.26644907, 0.508958),
            "response:educ": (0.13134145, 0.0253823),
            "response:exper": (0.12328184, 0.0187242),
            "response:expersq": (-0.0018862526, 0.000600388),
            "response:nwifeinc": (-0.012132145, 0.0048767),
            "response:age": (-0.052828686, 0.00847918),
            "response:kids5": (-0.86739874, 0.118651),
            "response:kids618": (0.035872351, 0.0434753),
            "sigma": (0.66339757, 0.0227075),
            "rho": (0.026606969, 0.147078),
        },
    )


def test_response_may_name_the_indicator(mroz):
    # The same fit: lfp is 1 exactly where there is a wage.
    fit = js.heckman(WAGE, "lfp " + WORKS, mroz)
    assert fit.loglik == approx(-832.885081, abs=1e-5)
    check_parameters(fit, {"outcome:educ": (0.10835019, 0.0148607), "rho": (0.026607, 0.147078)})


def test_profiles_of_parameters(wooldridge):
    # The two profile methods above.
    check_profile(wooldridge.contrast("outcome:educ").profile(cutoff="chi2"), 0.0790178, 0.1375025)
    check_profile(wooldridge.contrast("rho").profile(cutoff="chi2"), -0.2866498, 0.2882401)


def test_sandwich(wooldridge):
    # R's sandwich from sampleSelection's scores and Hessian.
    interval = wooldridge.contrast("outcome:educ").wald(cov="robust", df=np.inf)
    assert interval.se == approx(0.0135746, rel=1e-3)


def test_mean_is_over_all_women(wooldridge):
    # sampleSelection's coefficients at the mean covariates of all 753. The earners average 1.19.
    check_wald(wooldridge.mean(), 1.084883, 0.0712353)
    check_profile(wooldridge.mean().profile(cutoff="chi2"), 0.9508135, 1.235701)


def test_greene_specification_has_a_higher_maximum_than_the_published_one(mroz):
    # Two maxima. The published one, which sampleSelection reaches by default, is -1581.2577 with
    # rho -0.132. Started at rho 0.9 it reaches this one, though without standard errors: those are
    # from two separately computed Hessians.
    with pytest.warns(js.FitWarning):
        fit = js.heckman(
            "wage ~ exper + expersq + educ + city", "lfp ~ age + agesq + faminc + kids + educ", mroz
        )
    assert fit.loglik == approx(-1479.653923, abs=1e-5)
    assert "multiple_maxima" in fit.diagnostics.flags
    check_parameters(
        fit,
        {
            "outcome:educ": (0.66567899, 0.0766024),
            "outcome:city": (0.028167246, 0.191053),
            "response:faminc": (-5.8126652e-06, 2.48387e-06),
            "response:educ": (0.15692775, 0.0198592),
            "sigma": (4.2132924, 0.167608),
            "rho": (0.99308193, 0.00316041),
        },
    )
    check_profile(fit.contrast("outcome:educ").profile(cutoff="chi2"), 0.5166855, 0.8178146)


def test_frequency_weights(mroz):
    # sampleSelection on the data with each row repeated n times. The counts are arbitrary.
    counted = mroz.assign(n=1 + mroz["city"] + mroz["kids5"])
    fit = js.heckman(WAGE, WORKS, counted, weights="n")
    assert fit.loglik == approx(-1545.547946, abs=1e-5)
    check_parameters(
        fit,
        {
            "outcome:educ": (0.10690092, 0.0114097),
            "response:kids5": (-0.85238194, 0.0751183),
            "sigma": (0.68252905, 0.0175011),
            "rho": (-0.022473273, 0.106373),
        },
    )
    check_wald(fit.mean(), 1.113619, 0.0561196)
    assert fit.mean().wald(cov="robust", df=np.inf).se == approx(0.0439481, rel=1e-3)
    check_profile(fit.mean().profile(cutoff="chi2"), 1.006392, 1.227998)


@pytest.mark.parametrize("collapsed", [False, True])
def test_probit_outcome(mroz, collapsed):
    # sampleSelection with a binary outcome, by Newton-Raphson. Merging identical rows into counts
    # changes nothing. The contrast is of Phi(x'beta) over all women, at work or not.
    data, weights = mroz, None
    if collapsed:
        cells = mroz.groupby(["well_paid", "educ", "exper", "age", "kids5"], dropna=False).size()
        data, weights = cells.reset_index(name="n"), "n"
    fit = js.heckman(
        "well_paid ~ educ + exper",
        "~ educ + exper + age + kids5",
        data,
        family="binomial",
        weights=weights,
    )
    assert fit.loglik == approx(-659.444681, abs=1e-5)
    check_parameters(
        fit,
        {
            "outcome:Intercept": (-3.0659097, 0.605339),
            "outcome:educ": (0.21014103, 0.0354202),
            "outcome:exper": (0.022032898, 0.0104761),
            "response:age": (-0.060761926, 0.0077203),
            "response:kids5": (-0.87384514, 0.115384),
            "rho": (-0.31722591, 0.213609),
        },
    )
    college = fit.compare("educ", 12, 16)
    check_wald(college, 0.3193008, 0.0503109)
    check_profile(college.profile(cutoff="chi2"), 0.2185493, 0.4138873)
    check_profile(
        fit.compare("educ", 12, 16, scale="ratio").profile(cutoff="chi2"), 1.463437, 2.429635
    )
