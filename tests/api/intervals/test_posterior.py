"""Posteriors against conjugate and grid-integrated answers."""

import numpy as np
import pandas as pd
import pytest
from numpyro import distributions as dist
from pytest import approx
from scipy import special, stats
from support import dropout, effect, heckman, make_trial, make_visits, normal_mean, selection

import jaxsel as js

Y = np.array([0.3, 1.9, 1.1, -0.4, 2.2, 0.9])


def check(posterior, cdf):
    """Each quantile is within four Monte Carlo errors, in probability, of where it should be."""
    assert posterior.r_hat < 1.02 and posterior.effective_size > 300 and not posterior.flags
    for value, share in zip(
        (posterior.lower, posterior.estimate, posterior.upper), (0.025, 0.5, 0.975), strict=True
    ):
        size = min(posterior.effective_size, len(posterior.draws) / 2)
        assert cdf(value) == approx(share, abs=4 * np.sqrt(share * (1 - share) / size))


@pytest.fixture(scope="module")
def mu():
    return js.fit(normal_mean, {"mu": 0.0}, Y).contrast("mu")


def test_a_normal_prior_is_conjugate(mu):
    posterior, precision = mu.posterior({"mu": dist.Normal(-1, 0.5)}, seed=1), len(Y) + 4
    check(posterior, stats.norm((Y.sum() - 4) / precision, precision**-0.5).cdf)
    assert posterior.parameters["mu"].to_numpy() == approx(posterior.draws)
    assert posterior.to_frame()["divergences"].item() == 0


def test_a_bounded_prior_that_excludes_the_estimate(mu):
    exact = stats.norm(Y.mean(), len(Y) ** -0.5)
    low, high = exact.cdf([-0.5, 0.6])
    posterior = mu.posterior({"mu": dist.Uniform(-0.5, 0.6)}, seed=2)
    check(posterior, lambda value: (exact.cdf(value) - low) / (high - low))


@pytest.mark.slow
def test_no_prior_is_flat_and_a_seed_repeats(mu):
    posterior = mu.posterior({}, seed=3)
    check(posterior, stats.norm(Y.mean(), len(Y) ** -0.5).cdf)
    assert np.array_equal(posterior.draws, mu.posterior({}, seed=3).draws)


@pytest.mark.slow
def test_beta_priors_on_two_risks():
    priors = {"p0": dist.Beta(2, 3), "p1": dist.Beta(1, 1)}
    posterior = js.two_binomial((4, 12), (20, 20)).posterior(priors, seed=4)
    p0 = stats.beta(6, 19).ppf((np.arange(4000) + 0.5) / 4000)
    check(posterior, lambda value: stats.beta(13, 9).cdf(p0 + value).mean())


@pytest.mark.slow
def test_a_prior_frees_a_fixed_slope():
    # 20 events, 30 without and 25 missing: three parameters, few enough to sum over a grid.
    data = pd.DataFrame({"y": np.repeat([1, 0, np.nan], [20, 30, 25])})
    fit = js.selection("y ~ 1", "~ 1", data, "binomial", delta=0)
    posterior = fit.mean().posterior(dist.Normal(-1, 0.5), seed=5)
    logits = np.linspace(-2.5, 2.5, 201)
    eta, gamma, delta = np.ix_(logits, np.linspace(-1, 5, 121), np.linspace(-3.5, 1.5, 51))
    risk = special.expit(eta)
    event, none = risk * special.expit(gamma + delta), (1 - risk) * special.expit(gamma)
    mass = event**20 * none**30 * (1 - event - none) ** 25 * stats.norm.pdf(delta, -1, 0.5)
    mass = mass.sum((1, 2)) / mass.sum()
    check(
        posterior, lambda value: np.interp(special.logit(value), logits, mass.cumsum() - mass / 2)
    )


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::jaxsel.FitWarning")
@pytest.mark.parametrize(
    ("fit", "value"),
    [
        (lambda: selection(make_trial()), 0.3),
        (lambda: heckman(make_trial()), 0.5),
        (lambda: dropout(make_visits()), 0.3),
    ],
)
def test_a_tight_prior_is_near_the_grid_row(fit, value):
    contrast = effect(fit())
    posterior = contrast.posterior(dist.Uniform(value - 0.01, value + 0.01), chains=2, seed=6)
    row = contrast.sensitivity([value]).iloc[0]
    assert posterior.estimate == approx(row["estimate"], abs=0.15 * row["se"])
    assert posterior.se == approx(row["se"], rel=0.1)


def test_a_prior_outside_the_range_is_refused():
    with pytest.raises(js.DataError, match="no mass between 0 and 1"):
        js.two_binomial((4, 12), (20, 20)).posterior({"p0": dist.Uniform(2, 3)})


@pytest.mark.slow
def test_short_chains_are_flagged(mu):
    with pytest.warns(js.FitWarning, match="not reliable"):
        assert "not_mixed" in mu.posterior({}, chains=1, draws=10, warmup=10, seed=1).flags


@pytest.mark.parametrize(
    ("prior", "words"),
    [
        ({"nu": dist.Normal()}, "nu"),
        ({"mu": 1.0}, "numpyro distribution"),
        ({"mu": dist.Poisson(1.0)}, "continuous"),
        (dist.Normal(), "name its parameter"),
    ],
)
def test_refusals(mu, prior, words):
    with pytest.raises(js.DataError, match=words):
        mu.posterior(prior)
