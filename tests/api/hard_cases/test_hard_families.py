"""Outcomes that are not normal, with the slope of response fixed.

The data in `tests/cases/` are simulated. Each reference was computed on a dense grid and
checked by adaptive quadrature or a full sum. Shape, scale and degrees of freedom are
all estimated by maximum likelihood.
"""

import numpy as np
import pytest
from pytest import approx
from support import case, limits

import jaxsel as js

pytestmark = pytest.mark.filterwarnings("ignore::jaxsel.FitWarning")


def check_family(family, delta, loglik, control, effect, se, profile):
    """Each contrast agrees to a thousandth of a standard error."""
    fit = js.selection("y ~ arm + x", "~ arm + x", case(family), family=family, delta=delta)
    assert fit.loglik == approx(loglik, abs=1e-4)
    assert fit.mean(at={"arm": "control"}).estimate == approx(control, abs=1e-3 * se)
    contrast = fit.compare("arm", "control", "treated")
    assert contrast.estimate == approx(effect, abs=1e-3 * se)
    assert contrast.wald(df=np.inf).se == approx(se, rel=1e-3)
    assert limits(contrast.profile(cutoff="chi2")) == approx(profile, abs=1e-3 * se)


def test_poisson_with_a_large_mean():
    # Counts are near 500, so a sum cut off at a few hundred terms misses the mass.
    check_family(
        "poisson",
        delta=0.06,
        loglik=-607.980671,
        control=503.904547,
        effect=15.033841,
        se=4.061753,
        profile=(7.069098, 22.991202),
    )


@pytest.mark.slow
def test_negative_binomial_with_a_long_tail():
    # The missing counts are the large ones, far beyond the mean plus a few deviations.
    check_family(
        "negative_binomial",
        delta=-0.04,
        loglik=-621.76568,
        control=45.590134,
        effect=15.701455,
        se=12.133841,
        profile=(-7.534186, 43.557399),
    )


def test_lognormal():
    # Delta multiplies y, not log y; the density has a 1/y and the mean a sigma^2/2.
    check_family(
        "lognormal",
        delta=-0.15,
        loglik=-406.840033,
        control=9.530937,
        effect=8.345599,
        se=3.107019,
        profile=(3.288243, 16.680495),
    )


def test_gamma_with_shape_below_one():
    # The shape is about 0.7, so the density is infinite at zero.
    check_family(
        "gamma",
        delta=-0.35,
        loglik=-365.323141,
        control=5.377694,
        effect=1.925121,
        se=1.636101,
        profile=(-1.280177, 5.698273),
    )


@pytest.mark.slow
def test_student_t_with_heavy_tails():
    # With 2.9 degrees of freedom, a missing outcome keeps one whole heavy tail.
    check_family(
        "student_t",
        delta=0.6,
        loglik=-370.319949,
        control=10.265823,
        effect=0.9950786,
        se=0.4570876,
        profile=(0.1039107, 1.912088),
    )
