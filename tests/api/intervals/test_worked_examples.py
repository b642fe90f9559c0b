"""Textbook-sized calculations that can be checked by hand."""

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from jax.nn import sigmoid, softplus
from pytest import approx
from support import limits

import jaxsel as js

# Wald intervals from published estimates


def test_difference_of_arm_means():
    # Dropping the covariance of the two means gives a variance of 0.41, not 0.33.
    cov = np.array([[0.16, 0.04, 0.06], [0.04, 0.25, 0.10], [0.06, 0.10, 0.36]])
    ci = js.wald(lambda t: t[1] - t[0], np.array([10.0, 12.4, -0.3]), cov=cov)
    assert ci.estimate == approx(2.4, abs=1e-9)
    assert ci.se**2 == approx(0.33, abs=1e-9)
    assert limits(ci) == approx((1.2740864, 3.5259136), abs=1e-6)
    assert ci.level == 0.95


def test_difference_of_uncorrelated_arm_means():
    # The same variances without their covariance: the answer must move.
    cov = np.diag([0.16, 0.25, 0.36])
    ci = js.wald(lambda t: t[1] - t[0], np.array([10.0, 12.4, -0.3]), cov=cov)
    assert ci.se**2 == approx(0.41, abs=1e-9)


def test_difference_of_exponentiated_parameters():
    # The gradient is (-10, 12, 0), not (-1, 1, 0).
    cov = np.array([[0.010, 0.004, 0.003], [0.004, 0.014, 0.006], [0.003, 0.006, 0.040]])
    theta = np.array([np.log(10), np.log(12), 0.2])
    ci = js.wald(lambda t: jnp.exp(t[1]) - jnp.exp(t[0]), theta, cov=cov)
    assert ci.estimate == approx(2.0, abs=1e-9)
    assert ci.se**2 == approx(2.056, abs=1e-9)
    assert limits(ci) == approx((-0.8103451, 4.8103451), abs=1e-6)


INFORMATION = np.array([[25.0, 10.0], [10.0, 16.0]])


def test_information_is_inverted_whole():
    # Inverting only the outcome block gives a standard error of 0.2.
    ci = js.wald(lambda t: t[0], np.array([1.1, 0.5]), information=INFORMATION)
    assert ci.se**2 == approx(16 / 300, abs=1e-9)
    assert limits(ci) == approx((0.6473657, 1.5526343), abs=1e-6)


def quadratic(params, data):
    step = jnp.array([params["beta"] - 1.1, params["gamma"] - 0.5])
    return -0.5 * step @ INFORMATION @ step


def test_estimating_the_response_parameter_costs_precision():
    # A zero in the gradient does not make a parameter irrelevant.
    fit = js.fit(quadratic, {"beta": 0.0, "gamma": 0.0})
    cov = fit.cov.loc[["beta", "gamma"], ["beta", "gamma"]].to_numpy()
    assert cov == approx(np.array([[16, -10], [-10, 25]]) / 300, abs=1e-8)
    beta = fit.contrast("beta")
    assert beta.gradient["gamma"] == 0
    assert beta.wald(df=np.inf).se == approx(0.2309401, abs=1e-6)
    assert limits(beta.profile(cutoff="chi2")) == approx((0.6473657, 1.5526343), abs=1e-5)


def test_fixing_the_response_parameter_hides_that_cost():
    # A fixed parameter leaves the information before it is inverted, not after.
    fit = js.fit(quadratic, {"beta": 0.0, "gamma": 0.5}, fixed={"gamma": 0.5})
    ci = fit.contrast("beta").wald(df=np.inf)
    assert ci.estimate == approx(1.1, abs=1e-6)
    assert ci.se == approx(0.2, abs=1e-6)


def test_variance_of_a_difference():
    # The covariance is subtracted twice.
    cov = np.array([[0.09, 0.03], [0.03, 0.16]])
    ci = js.wald(lambda t: t[1] - t[0], np.array([0.0, 1.0]), cov=cov)
    assert ci.se == approx(0.4358899, abs=1e-6)


def test_interval_from_one_standard_error():
    # One parameter, and the exact normal quantile rather than 1.96.
    ci = js.wald(lambda t: t[0], np.array([0.8]), cov=np.array([[0.25**2]]))
    assert limits(ci) == approx((0.3100090, 1.2899910), abs=1e-6)


# Two binomial risks: 4 of 20 against 12 of 20


@pytest.fixture(scope="module")
def risks():
    return js.two_binomial(events=(4, 12), trials=(20, 20))


def test_constrained_fit_at_a_difference_of_one_fifth(risks):
    # Moving each risk by the same amount would give (0.3, 0.5).
    assert risks.estimate == approx(0.4, abs=1e-7)
    best = risks.at(0.2)
    assert best.params["p0"] == approx(0.2903839, abs=1e-6)
    assert best.params["p1"] == approx(0.4903839, abs=1e-6)


def test_likelihood_ratio_at_a_difference_of_one_fifth(risks):
    # The statistic is twice the loss; the log-likelihood keeps its constants.
    assert risks.lr(0.2) == approx(1.8200077, abs=1e-6)
    assert risks.at(0.2).loglik == approx(-4.1487841, abs=1e-6)
    assert risks.lr(0.4) == approx(0.0, abs=1e-8)


@pytest.mark.parametrize(
    "level, expected", [(0.95, (0.1050741, 0.6492062)), (0.99, (0.0081651, 0.7136415))]
)
def test_profile_limits(risks, level, expected):
    # The limits are not symmetric about 0.4, and at 99% they only just exclude zero.
    ci = risks.profile(level, cutoff="chi2")
    assert limits(ci) == approx(expected, abs=1e-5)
    assert tuple(ci.ends) == ("crossing", "crossing")
    assert len(ci.pieces) == 1


@pytest.mark.parametrize("d", [-0.9, -0.3, 0.7, 0.95])
def test_constrained_risks_stay_feasible(risks, d):
    # The first risk is confined to (max(0, -d), min(1, 1 - d)).
    best = risks.at(d).params
    assert max(0, -d) < best["p0"] < min(1, 1 - d)
    assert best["p1"] - best["p0"] == approx(d, abs=1e-7)


def test_differences_beyond_one_cannot_be_attained(risks):
    # No pair of risks differs by more than one.
    assert np.all(np.asarray(risks.lr(np.array([-1.2, 1.2]))) == np.inf)


# Three patterns in one saturated model


@pytest.fixture(scope="module")
def patterns():
    table = pd.DataFrame({"pattern": ["A", "B", "C"], "events": [4, 12, 8], "n": 20})
    return js.glm("events ~ pattern", table, family="binomial", trials="n")


@pytest.mark.parametrize(
    "other, statistic, expected",
    [
        ("B", 6.9043697, (0.1050741, 0.6492062)),
        ("C", 1.9325805, (-0.0834670, 0.4662947)),
    ],
)
def test_the_pair_of_patterns_decides_the_evidence(patterns, other, statistic, expected):
    # One fit excludes zero for A against B and keeps it for A against C.
    contrast = patterns.compare_at({"pattern": "A"}, {"pattern": other})
    assert contrast.lr(0.0) == approx(statistic, abs=1e-6)
    assert limits(contrast.profile(cutoff=3.841459)) == approx(expected, abs=1e-5)


@pytest.mark.parametrize("other, expected", [("B", (0.4, 0.4, 0.4)), ("C", (0.3, 0.6, 0.3))])
def test_a_zero_contrast_pools_only_its_own_pair(patterns, other, expected):
    # The third pattern keeps its observed risk although it shares the intercept.
    b = patterns.compare_at({"pattern": "A"}, {"pattern": other}).at(0.0).params
    eta = b["Intercept"] + np.array([0, b["pattern[T.B]"], b["pattern[T.C]"]])
    assert 1 / (1 + np.exp(-eta)) == approx(np.array(expected), abs=1e-6)


# Logistic regression with coefficients (-1, 0.8)


@pytest.fixture(scope="module")
def line():
    """Doses placed where the line (-1, 0.8) has risks of exactly 1/4, 1/2 and 3/4."""
    x = (np.log([1 / 3, 1, 3]) + 1) / 0.8
    table = pd.DataFrame({"x": x, "events": [5, 10, 15], "n": 20})
    return js.glm("events ~ x", table, family="binomial", trials="n")


@pytest.mark.parametrize("x, risk", [(0, 0.2689414), (1, 0.4501660), (2, 0.6456563)])
def test_predicted_risks(line, x, risk):
    # A mean is reported as a risk, not as log odds.
    assert line.params[["Intercept", "x"]].tolist() == approx([-1, 0.8], abs=1e-6)
    assert line.mean(at={"x": x}).estimate == approx(risk, abs=1e-6)


@pytest.mark.parametrize(
    "x, estimate, gradient",
    [(1, 0.1812246, [0.0509046, 0.2475166]), (2, 0.3767149, [0.0321723, 0.4575685])],
)
def test_gradient_of_a_risk_difference(line, x, estimate, gradient):
    # Each pattern has its own Bernoulli variance, so the intercept does not cancel.
    contrast = line.compare_at({"x": 0}, {"x": x})
    assert contrast.estimate == approx(estimate, abs=1e-6)
    assert contrast.gradient[["Intercept", "x"]].tolist() == approx(gradient, abs=1e-6)


@pytest.mark.parametrize(
    "x, se, statistic, expected",
    [
        (1, 0.0681204, 1.2922333, (0.0366886, 0.3088744)),
        (2, 0.1458417, 3.2262998, (0.0738945, 0.6333790)),
    ],
)
def test_two_contrasts_of_one_line_have_different_profiles(x, se, statistic, expected):
    # The same proposed difference, 0.1, cuts a different surface for each pair.
    def loglik(params, data):
        eta = params["b0"] + params["b1"] * data["x"]
        return data["events"] * eta - 20 * softplus(eta)

    dose = np.array([0.0, 1.0, 2.0])
    data = {"x": dose, "events": 20 / (1 + np.exp(1 - 0.8 * dose))}
    fit = js.fit(loglik, {"b0": 0.0, "b1": 0.0}, data)
    contrast = fit.contrast(lambda p: sigmoid(p["b0"] + x * p["b1"]) - sigmoid(p["b0"]))
    assert contrast.wald(df=np.inf).se == approx(se, abs=1e-6)
    assert contrast.lr(0.1) == approx(statistic, abs=1e-6)
    assert limits(contrast.profile(cutoff="chi2")) == approx(expected, abs=1e-5)
