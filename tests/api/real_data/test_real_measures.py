"""`of=` on published data.

Answers are from a separately written likelihood. Profile limits are the contrast's extremes over
the likelihood region. Where a comment names an R function, its fit gives the same estimate.
"""

import numpy as np
import pytest
from pytest import approx
from support import check_contrast, load_birthwt, load_btheb, load_mroz

import jaxsel as js

pytestmark = pytest.mark.filterwarnings("ignore::jaxsel.FitWarning")


@pytest.fixture(scope="module")
def blues():
    return load_btheb()


@pytest.fixture(scope="module")
def wages():
    return js.heckman("np.log(wage) ~ educ + exper", "~ educ + exper + age + kids5", load_mroz())


def test_responder_rate_from_a_normal_model(blues):
    # R's lm and pnorm, with the maximum-likelihood sigma, over all 100 patients.
    fit = js.glm("bdi8 ~ treatment + bdi0", blues)
    well = js.at_most(9)
    check_contrast(
        fit.compare("treatment", "TAU", "BtheB", of=well),
        (0.169419, -0.023423, 0.36226),
        (-0.02478, 0.359342),
    )
    check_contrast(
        fit.compare("treatment", "TAU", "BtheB", of=well, scale="odds_ratio"),
        (2.03855, 0.88827, 4.67842),
        (0.90252, 4.82154),
    )
    check_contrast(
        fit.mean(at={"treatment": "TAU"}, of=js.at_least(20)), (0.231137, 0.116007, 0.346267)
    )
    check_contrast(fit.marginal_effect("bdi0", of=well), (-0.014349, -0.0229439, -0.005754))
    check_contrast(fit.mean(of=js.restricted_mean(15)), (9.08009, 7.46957, 10.69062))
    rows = blues.iloc[[7, 2, 40]]
    assert list(fit.predict(rows, of=well)) == approx([0.3509817, 0.2766154, 0.1607656], abs=1e-5)


def test_thresholds_of_a_count_include_the_value():
    # R's glm and ppois. P(Y <= 1) and P(Y >= 1) both count Y = 1.
    fit = js.glm("ftv ~ smoke + age", load_birthwt(), "poisson")
    check_contrast(fit.mean(of=js.at_most(1)), (0.80982, 0.765487, 0.854153))
    check_contrast(
        fit.mean(of=js.at_least(1)), (0.536838, 0.479904, 0.593771), (0.479816, 0.593307)
    )
    check_contrast(fit.mean(of=js.at_least(1.5)), (0.19018, 0.145847, 0.234513))
    check_contrast(
        fit.compare("smoke", 0, 1, of=js.restricted_mean(2)), (-0.02903, -0.23454, 0.17649)
    )


def test_selection_model(blues):
    # Each row's E[Y | observed, x] is averaged over all 100. `drug` is only in the response.
    fit = js.selection("bdi8 ~ treatment + bdi0", "~ treatment + drug", blues, delta=-0.1)
    responders = fit.compare("treatment", "TAU", "BtheB", of=js.at_most(9))
    check_contrast(responders, (0.14516, -0.023195, 0.313515), (-0.023793, 0.313618))
    check_contrast(fit.mean(of="observed_mean"), (11.1804, 8.9232, 13.4376), (8.8738, 13.4728))
    check_contrast(
        fit.compare("drug", "No", "Yes", of="response_rate"), (0.056223, -0.14054, 0.252986)
    )
    check_contrast(
        fit.compare("drug", "No", "Yes", of="observed_mean"), (0.38406, -0.96515, 1.73327)
    )
    check_contrast(
        fit.marginal_effect("bdi0", of="response_rate"), (-0.0064564, -0.011234, -0.0016787)
    )
    assert list(responders.sensitivity([-0.2, 0, 0.1])["estimate"]) == approx(
        [0.123854, 0.169419, 0.1722], abs=1e-4
    )


def test_heckman_observed_mean(wages):
    # sampleSelection's predict(type="conditional"). Schooling acts through both equations.
    check_contrast(
        wages.marginal_effect("educ", of="observed_mean"),
        (0.10995, 0.082203, 0.137698),
        (0.08214, 0.13776),
    )
    check_contrast(
        wages.compare("kids5", 0, 1, of="observed_mean"), (-0.022453, -0.131133, 0.086227)
    )
    assert list(wages.predict(of="observed_mean").iloc[[0, 1, 752]]) == approx(
        [1.1324898, 1.0082361, 0.7806716], abs=1e-5
    )


def test_heckman_response_rate_and_tail(wages):
    # pnorm of sampleSelection's two linear predictors. The tail is of all women, at work or not.
    check_contrast(
        wages.compare("kids5", 0, 1, of="response_rate", scale="ratio"),
        (0.561816, 0.473905, 0.666035),
        (0.469085, 0.660023),
    )
    check_contrast(
        wages.compare("educ", 12, 16, of=js.at_least(np.log(5))), (0.227705, 0.163261, 0.292149)
    )


def test_responder_rate_at_the_last_visit(blues):
    # nlme::gls by maximum likelihood. The rate uses the standard deviation of month 8.
    long = blues.rename(columns={"bdi0": 0, "bdi4": 4, "bdi8": 8}).melt(
        ["patient", "treatment"], [0, 4, 8], "month", "bdi"
    )
    long["month"] = long["month"].astype(int)
    fit = js.diggle_kenward(
        "bdi ~ C(month) * treatment", "~ treatment", long, subject="patient", visit="month", delta=0
    )
    check_contrast(
        fit.compare("treatment", "TAU", "BtheB", of=js.at_most(9)),
        (0.146159, -0.038048, 0.330367),
        (-0.039987, 0.326328),
    )
