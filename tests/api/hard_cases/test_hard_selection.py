"""Selection likelihoods that defeat a single climb or a plain quadrature rule.

The data in `tests/cases/` are simulated. Each reference was computed twice, with different
parameters, integration rules and optimisers.
"""

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from support import case, limits, lr

import jaxsel as js

pytestmark = pytest.mark.filterwarnings("ignore::jaxsel.FitWarning")


def fit_trial(data, **options):
    """Two arms, with `w` affecting response but not the outcome."""
    fit = js.selection("y ~ arm", "~ arm + w", data, **options)
    return fit, fit.compare("arm", "control", "treated")


# More than one stationary point


def test_missing_at_random_is_a_stationary_point():
    # With no covariates the score is exactly zero at delta = 0, which is not a maximum.
    fit = js.selection("y ~ 1", "~ 1", case("no_covariates"))
    assert fit.loglik == approx(-1072.704528, abs=1e-4)
    assert fit.params["delta"] == approx(1.169069, rel=1e-3)
    mean = fit.mean()
    assert mean.estimate == approx(20.091114, abs=1e-4)
    assert mean.wald(df=np.inf).se == approx(0.2810306, rel=1e-3)
    assert limits(mean.profile(cutoff="chi2")) == approx((19.539621, 20.666988), abs=1e-4)
    assert mean.lr(22.5) == approx(17.481186, abs=1e-3)


def test_fixing_delta_at_zero_stays_at_that_point():
    # A wider search must not move a slope that the user has fixed.
    data = case("no_covariates")
    fit = js.selection("y ~ 1", "~ 1", data, delta=0)
    assert fit.loglik == approx(-1081.445121, abs=1e-4)
    assert fit.mean().estimate == approx(data["y"].mean(), abs=1e-5)


def test_the_nearest_maximum_is_not_the_highest():
    # Climbing from delta = 0 ends at log-likelihood -449.34, with an effect of 0.15.
    fit, effect = fit_trial(case("two_maxima"))
    assert fit.loglik == approx(-443.143347, abs=1e-4)
    assert fit.params["delta"] == approx(2.717081, rel=1e-3)
    assert effect.estimate == approx(0.8254436, abs=1e-4)
    assert effect.wald(df=np.inf).se == approx(0.2528397, rel=1e-3)
    assert limits(effect.profile(cutoff="chi2")) == approx((0.3372578, 1.334958), abs=1e-4)


def test_two_maxima_inside_one_interval():
    # Continuation crosses the cutoff early; the second maximum carries the set further.
    fit, effect = fit_trial(case("two_peaks"))
    assert fit.loglik == approx(-461.181441, abs=1e-4)
    assert "multiple_maxima" in fit.diagnostics.flags
    assert effect.estimate == approx(1.281872, abs=1e-4)
    # The two pieces nearly touch: tests/inference/test_profile.py shows that the gap is real.
    expected = [(-0.0633493, 0.7897503), (0.8103378, 1.776813)]
    assert np.array(effect.profile(cutoff="chi2").pieces) == approx(np.array(expected), abs=1e-4)
    assert effect.lr(0.37) == approx(0.6268825, abs=1e-3)


@pytest.fixture(scope="module")
def split():
    with pytest.warns(js.FitWarning):
        return fit_trial(case("split_set"))


def test_two_maxima_of_opposite_sign(split):
    # Climbing from delta = 0 finds an effect of 0.54, which fits almost as well.
    fit, effect = split
    assert fit.loglik == approx(-344.105753, abs=1e-4)
    assert effect.estimate == approx(-1.069416, abs=1e-4)
    assert "multiple_maxima" in fit.diagnostics.flags


def test_disconnected_confidence_set(split):
    # The first crossing on each side of the estimate encloses only half of the set.
    _, effect = split
    ci = effect.profile(cutoff="chi2")
    expected = [(-1.701306, -0.4747677), (-0.0608178, 1.1525)]
    assert np.array(ci.pieces) == approx(np.array(expected), abs=1e-4)
    assert limits(ci) == approx((expected[0][0], expected[1][1]), abs=1e-4)
    assert tuple(ci.ends) == ("crossing", "crossing")


def test_statistic_in_each_piece_and_between(split):
    # The constrained maximum changes the sign of delta from one piece to the other.
    _, effect = split
    assert lr(effect, [-1.09, -0.27, 0.55]) == approx([0.0044093, 5.996795, 0.2300149], abs=1e-3)
    assert effect.at(-1.09).params["delta"] < 0 < effect.at(0.55).params["delta"]


# Steep selection


def test_steep_selection_estimated():
    # |delta * sigma| is 10; 20 Gauss-Hermite nodes give an effect of 1.05.
    fit, effect = fit_trial(case("steep"))
    assert not fit.diagnostics.flags & {"not_converged", "boundary", "singular"}
    assert fit.loglik == approx(-1205.07883, abs=1e-4)
    assert fit.params["delta"] == approx(5.66292, rel=1e-3)
    assert fit.se["delta"] == approx(1.084027, rel=1e-3)
    assert effect.estimate == approx(0.9219208, abs=1e-4)
    assert effect.wald(df=np.inf).se == approx(0.1481191, rel=1e-3)
    assert limits(effect.profile(cutoff="chi2")) == approx((0.6336447, 1.215667), abs=1e-4)


def test_steep_selection_fixed():
    # |delta * sigma| is 14; 20 Gauss-Hermite nodes overstate the maximum by 21.
    fit, effect = fit_trial(case("steep"), delta=7.5)
    assert fit.loglik == approx(-1206.124723, abs=1e-4)
    assert effect.estimate == approx(0.9356613, abs=1e-4)
    assert limits(effect.profile(cutoff="chi2")) == approx((0.6459167, 1.23041), abs=1e-4)


# Delta at infinity: y is seen exactly when it is above 10.
# The references are those of the limiting censored-normal model. The likelihood nears
# it slowly, and the tolerances allow a fit that stops at |delta * sigma| = 10,000.


@pytest.fixture(scope="module")
def threshold():
    with pytest.warns(js.FitWarning):
        return js.selection("y ~ arm", "~ 1", case("threshold"))


def test_delta_runs_to_infinity(threshold):
    # The gradient is small long before the supremum, which no finite delta attains.
    assert "boundary" in threshold.diagnostics.flags
    assert -0.05 < threshold.loglik - (-166.15761) < 1e-4


def test_effect_when_delta_is_infinite(threshold):
    # The effect has an ordinary interval although a nuisance parameter has no estimate.
    ci = threshold.compare("arm", "control", "treated").profile(cutoff="chi2")
    assert ci.estimate == approx(1.187998, abs=2e-3)
    assert limits(ci) == approx((0.3885025, 2.015502), abs=5e-3)
    assert tuple(ci.ends) == ("crossing", "crossing")


def test_interval_for_an_infinite_delta(threshold):
    # The data bound the slope on one side only.
    ci = threshold.contrast("delta").profile(cutoff="chi2")
    assert limits(ci) == approx((15.89, np.inf), rel=0.05)
    assert tuple(ci.ends) == ("crossing", "boundary")


# A binary outcome with nothing to identify delta


def binary_arm(arm, ones, zeros, missing):
    y = np.repeat([1.0, 0.0, np.nan], [ones, zeros, missing])
    return pd.DataFrame({"arm": arm, "y": y})


def binary_trial():
    arms = [binary_arm("control", 18, 42, 20), binary_arm("treated", 37, 31, 12)]
    return pd.concat(arms, ignore_index=True)


def test_unidentified_risk():
    # Every risk from 18/80 to 38/80 fits equally well; each limit has delta infinite.
    data = binary_arm("control", 18, 42, 20)
    with pytest.warns(js.FitWarning):
        fit = js.selection("y ~ 1", "~ 1", data, family="binomial")
    assert "singular" in fit.diagnostics.flags
    assert fit.loglik == approx(-81.63867, abs=1e-5)
    risk = fit.mean()
    assert lr(risk, [0.25, 0.35, 0.45]) == approx([0, 0, 0], abs=1e-4)
    ci = risk.profile(cutoff="chi2")
    assert np.array(ci.pieces) == approx(np.array([(0.1430417, 0.583918)]), abs=2e-4)
    assert tuple(ci.ends) == ("crossing", "crossing")


@pytest.mark.slow
def test_unidentified_difference_with_a_slope_for_each_arm():
    # The flat part spans the worst-case bounds, -0.0125 to 0.3875.
    fit = js.selection("y ~ arm", "~ arm", binary_trial(), family="binomial", by="arm")
    assert "singular" in fit.diagnostics.flags
    assert fit.loglik == approx(-162.324355, abs=1e-5)
    effect = fit.compare("arm", "control", "treated")
    assert lr(effect, [0.03, 0.19, 0.35]) == approx([0, 0, 0], abs=1e-4)
    assert limits(effect.profile(cutoff="chi2")) == approx((-0.166027, 0.5216266), abs=2e-4)


def test_unidentified_difference_with_one_slope():
    # The effect is not monotone in delta: one limit has it finite, the other infinite.
    fit = js.selection("y ~ arm", "~ arm", binary_trial(), family="binomial")
    assert "singular" in fit.diagnostics.flags
    assert fit.loglik == approx(-162.324355, abs=1e-5)
    effect = fit.compare("arm", "control", "treated")
    assert lr(effect, [0.154, 0.193, 0.233]) == approx([0, 0, 0], abs=1e-4)
    assert limits(effect.profile(cutoff="chi2")) == approx((-0.0166513, 0.4052685), abs=2e-4)


# The units of the outcome

UNITS = [(0, 1), (14000, 12000), (50000, 5), (0, 0.0001)]


def in_units(shift, unit):
    data = case("units")
    return data.assign(y=shift + unit * data["y"])


@pytest.mark.parametrize("shift, unit", UNITS)
def test_units_of_the_outcome_do_not_matter(shift, unit):
    # Starts, steps and tolerances must all scale with the outcome.
    data = in_units(shift, unit)
    fit, effect = fit_trial(data)
    assert not fit.diagnostics.flags & {"not_converged", "boundary", "singular"}
    jacobian = data["y"].count() * np.log(unit)
    assert fit.loglik + jacobian == approx(-724.793495, abs=1e-4)
    assert fit.params["sigma"] / unit == approx(1.053117, rel=1e-4)
    assert fit.params["delta"] * unit == approx(1.460972, rel=1e-3)
    assert fit.se["delta"] * unit == approx(0.3638216, rel=1e-3)
    assert effect.estimate / unit == approx(0.3243433, abs=1e-4)
    assert effect.wald(df=np.inf).se / unit == approx(0.1097195, rel=1e-3)
    ci = effect.profile(cutoff="chi2")
    assert (ci.lower / unit, ci.upper / unit) == approx((0.1095314, 0.5411689), abs=1e-4)


@pytest.mark.parametrize("shift, unit", UNITS)
def test_a_fixed_delta_is_per_recorded_unit(shift, unit):
    # Fixing delta at its estimate must give the same fit, whatever is rescaled inside.
    data = in_units(shift, unit)
    fit, effect = fit_trial(data, delta=1.460972 / unit)
    jacobian = data["y"].count() * np.log(unit)
    assert fit.loglik + jacobian == approx(-724.793495, abs=1e-4)
    assert effect.estimate / unit == approx(0.3243433, abs=1e-4)
