"""The response rate and the mean if observed, against dense quadrature of scipy's densities."""

import jax
import numpy as np
import pytest
from exact import dense_rule, log_total_and_shares
from numpy.testing import assert_allclose
from scipy import special, stats

from jaxsel.models.outcomes.families import get_family
from jaxsel.models.outcomes.links import LINKS
from jaxsel.models.selection.observed import _ObservedMean, _ResponseRate
from jaxsel.numerics.derivatives import elementwise_derivatives

RANGES = {"sigma": (0.2, 1.5), "df": (3, 50), "shape": (0.5, 30), "alpha": (0.01, 2)}
CASES = 12


def log_masses(name, link, turn, width, eta, *auxiliary):
    mean = np.exp(eta) if link == "log" else eta
    if name == "binomial":
        risk = {"logit": special.expit, "cloglog": stats.gumbel_l.cdf}[link](eta)
        return np.array([0.0, 1.0]), np.log([1 - risk, risk])
    if name in ("poisson", "negative_binomial"):
        y, sizes = np.arange(5000.0), [(1 / a, 1 / (1 + a * mean)) for a in auxiliary]
        return y, stats.nbinom.logpmf(y, *sizes[0]) if sizes else stats.poisson.logpmf(y, mean)
    first, *df = auxiliary
    if name in ("gaussian", "student_t"):
        y, log_weights = dense_rule((mean, first), (turn, width))
        return y, log_weights + (
            stats.t(*df, mean, first) if df else stats.norm(mean, first)
        ).logpdf(y)
    x, log_weights = dense_rule((eta, 0.3))
    x, log_weights = x[x < 100], log_weights[x < 100]
    law = (
        stats.norm(eta, first)
        if name == "lognormal"
        else stats.loggamma(first, eta - np.log(first))
    )
    return np.exp(x), log_weights + law.logpdf(x)


def reference(name, link, response, eta, *rest):
    *logs, intercept, slope = rest
    y, masses = log_masses(name, link, -intercept / slope, 1 / abs(slope), eta, *np.exp(logs))
    log_inverse = special.log_expit if response == "logit" else special.log_ndtr
    total, shares = log_total_and_shares(masses + log_inverse(intercept + slope * y))
    return np.exp(total), shares @ y


def measure(row, complement=False):
    return lambda *predictors: row(predictors, {"offset": 0.0}, complement)


@pytest.mark.parametrize(
    ("name", "link", "response"),
    [
        ("gaussian", "identity", "logit"),
        ("gaussian", "log", "probit"),
        ("binomial", "logit", "probit"),
        ("binomial", "cloglog", "logit"),
        ("poisson", "log", "logit"),
        pytest.param("negative_binomial", "log", "probit", marks=pytest.mark.slow),
        ("lognormal", "identity", "logit"),
        ("gamma", "log", "probit"),
        pytest.param("student_t", "identity", "logit", marks=pytest.mark.slow),
    ],
)
def test_every_family_agrees_with_quadrature(name, link, response):
    random, family = np.random.default_rng(4), get_family(name, link)
    logs = [random.uniform(*np.log(RANGES[each]), CASES) for each in family.auxiliary]
    point = [random.uniform(-1, 1.2, CASES), *logs, *random.normal(0, [[1.5], [0.7]], (2, CASES))]
    rate, mean = (kind(family, LINKS[response]) for kind in (_ResponseRate, _ObservedMean))
    # Derivatives of an integral are tested with the likelihood's, and take seconds to compile.
    functions = [measure(rate), measure(mean), measure(rate, complement=True)]
    found = jax.jit(lambda at: [each(*at) for each in functions])(point)
    expected = np.array([reference(name, link, response, *case) for case in np.transpose(point)]).T
    assert_allclose(found[:2], expected, rtol=1e-6, atol=1e-8)
    assert_allclose(found[0] + found[2], 1, rtol=1e-7)
    if name == "binomial":
        assert_allclose(measure(mean, complement=True)(*point), 1 - expected[1], rtol=1e-9)


def test_a_normal_mean_if_observed_has_two_derivatives_however_steep_or_rare_the_response():
    random = np.random.default_rng(6)
    slope = random.choice([-1, 1], 40) * 10 ** random.uniform(-3, 2, 40)
    intercept = random.normal(0, 3, 40) * np.hypot(1, slope) - 60 * (np.arange(40) < 8)
    point = np.array([np.zeros(40), np.zeros(40), intercept, slope])
    mean = measure(_ObservedMean(get_family("gaussian"), LINKS["logit"]))
    derivatives = jax.jit(lambda at: elementwise_derivatives(mean, list(at)))
    found = derivatives(point)
    expected = [reference("gaussian", "identity", "logit", *case)[1] for case in point.T]
    assert_allclose(found.value, expected, rtol=1e-6, atol=1e-8)
    for k, shift in enumerate(1e-6 * np.eye(4)[..., None]):
        after, before = derivatives(point + shift), derivatives(point - shift)
        for derivative, a, b in zip(found[1:], after, before, strict=False):
            assert_allclose(derivative[k], (a - b) / 2e-6, rtol=1e-5, atol=1e-6)
