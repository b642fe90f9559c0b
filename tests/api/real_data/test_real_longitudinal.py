"""Diggle and Kenward's dropout model on the Beat the Blues trial.

With delta = 0 the likelihood is the product of a repeated-measures model with unstructured
covariance (nlme::gls, by maximum likelihood) and a logistic regression for staying (R's glm).
Other numbers come from two separately written likelihoods, one with Gauss-Hermite quadrature and
one with the trapezoid rule. Profile limits were found by making the contrast a parameter, and
again by SLSQP for the contrast's extremes over the likelihood region. The routes agree in every
digit written here. Each estimated slope was scanned over its range and gave one finite maximum.

The data have a row for every subject at every visit; a missed visit has an empty outcome.
"""

import pandas as pd
import pytest
from pytest import approx
from support import check_parameters, check_profile, check_wald, load_btheb

import jaxsel as js

# Where a test does not look at the flags, it leaves the library free to call a fit weak.
pytestmark = pytest.mark.filterwarnings("ignore::jaxsel.FitWarning")


def fit_btheb(**slopes):
    """Five visits, the first of them before treatment. Rows are ordered by month, not patient."""
    wide = load_btheb()
    data = pd.wide_to_long(wide, "bdi", i="patient", j="month").reset_index()
    data["treatment"] = pd.Categorical(data["treatment"], ["TAU", "BtheB"])
    return js.diggle_kenward(
        "bdi ~ C(month) * treatment + drug",
        "~ treatment",
        data,
        subject="patient",
        visit="month",
        **slopes,
    )


def test_heavy_dropout_at_random():
    # gls and glm. With 48 of 100 gone, the observed information no longer separates the means from
    # the covariance: inverting only the block for the means, as gls does, gives an SE of 2.3518.
    fit = fit_btheb(delta=0)
    assert fit.loglik == approx(-1308.764487 - 135.939534, abs=1e-4)
    assert fit.nobs == 100
    check_parameters(fit, {"psi": (-0.014634174, 0.0131422)})
    effect = fit.compare("treatment", "TAU", "BtheB", at={"month": 8})
    check_wald(effect, -3.207510, 2.38539)
    check_profile(effect.profile(cutoff="chi2"), -7.896741, 1.577829)


def test_heavy_dropout_with_fixed_slopes():
    # The two likelihoods.
    fit = fit_btheb(delta={"TAU": 0, "BtheB": -0.1}, by="treatment")
    assert fit.loglik == approx(-1441.101299, abs=1e-4)
    effect = fit.compare("treatment", "TAU", "BtheB", at={"month": 8})
    check_wald(effect, -2.004201, 2.43490)
    check_profile(effect.profile(cutoff="chi2"), -6.751605, 2.925423)


def test_heavy_dropout_with_an_estimated_slope():
    # The two likelihoods. Patients whose depression had worsened were the likelier to leave.
    fit = fit_btheb()
    assert fit.loglik == approx(-1440.062146, abs=1e-4)
    check_parameters(
        fit,
        {
            "response:Intercept": (2.8572329, 0.550951),
            "response:treatment[T.BtheB]": (-0.20291348, 0.37753),
            "psi": (0.12290445, 0.049127),
            "delta": (-0.16637796, 0.0520778),
        },
    )
    effect = fit.compare("treatment", "TAU", "BtheB", at={"month": 8})
    check_wald(effect, -3.563972, 2.55914)
    check_profile(effect.profile(cutoff="chi2"), -8.632215, 1.575291)
    check_wald(fit.mean(at={"treatment": "BtheB", "month": 8}), 13.36489, 1.96861)
