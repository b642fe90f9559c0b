"""Selection on the outcome itself, on real data. delta is the slope of being OBSERVED.

Unless a test names another source, the numbers come from two separately written
likelihoods, one with Gauss-Hermite quadrature and one with the trapezoid rule. Profile limits were
found by making the contrast a parameter, and again by SLSQP for the contrast's extremes over the
likelihood region. The routes agree in every digit written here. Wherever delta is estimated, the
likelihood was scanned along it, and the test says so if there is more than one maximum.
"""

import numpy as np
import pytest
from pytest import approx
from support import check_parameters, check_profile, check_wald, load_mroz

import jaxsel as js

WAGES = (
    "lwage ~ educ + exper + expersq",
    "~ educ + exper + expersq + nwifeinc + age + kids5 + kids618",
)

# Where a test does not look at the flags, it leaves the library free to call a fit weak.
pytestmark = pytest.mark.filterwarnings("ignore::jaxsel.FitWarning")


@pytest.fixture(scope="module")
def mroz():
    data = load_mroz()
    return data.assign(lwage=np.log(data["wage"]), expersq=data["exper"] ** 2)


@pytest.fixture(scope="module")
def mroz_fit(mroz):
    return js.selection(*WAGES, mroz)


def test_estimated_slope_with_a_lopsided_profile(mroz_fit):
    # The two likelihoods. The Wald interval of delta is (-0.92, 1.09).
    assert mroz_fit.loglik == approx(-833.351786, abs=1e-4)
    check_parameters(
        mroz_fit,
        {
            "outcome:educ": (0.1085612, 0.015561),
            "response:educ": (0.21329287, 0.0652176),
            "sigma": (0.66345119, 0.0227651),
            "delta": (0.0827005, 0.512387),
        },
    )
    check_profile(mroz_fit.contrast("delta").profile(cutoff="chi2"), -1.471443, 0.9165656)
    check_profile(mroz_fit.compare("educ", 12, 16).profile(cutoff="chi2"), 0.3045923, 0.5546843)


def test_standard_error_is_from_the_full_inverse(mroz_fit, mroz):
    # The two likelihoods. The mean has no delta in it, yet treating the estimate of delta as known
    # shrinks its standard error to little more than a third.
    mean = mroz_fit.mean()
    assert mean.gradient["delta"] == 0
    check_wald(mean, 1.082339, 0.0922155)
    check_profile(mean.profile(cutoff="chi2"), 0.9267822, 1.337405)
    check_wald(js.selection(*WAGES, mroz, delta=0.0827005).mean(), 1.082339, 0.0347341)


def test_probit_response_is_heckmans_model(mroz):
    # R's sampleSelection. When the response formula holds every outcome covariate the two models
    # coincide, with delta = rho / (sigma * sqrt(1 - rho^2)).
    fit = js.selection(*WAGES, mroz, response_link="probit")
    assert fit.loglik == approx(-832.885081, abs=1e-4)
    check_parameters(
        fit, {"outcome:educ": (0.10835019, 0.0148607), "sigma": (0.6633976, 0.0227075)}
    )
    rho, sigma = 0.026606969, 0.66339757
    assert fit.params["delta"] == approx(rho / (sigma * np.sqrt(1 - rho**2)), abs=2e-5)
