"""Each kind of bootstrap against a known answer. Tolerances are four Monte Carlo errors."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pytest import approx
from scipy import stats
from support import dropout, effect, limits, logistic, normal_mean, selection

import jaxsel as js
from jaxsel.inference.simulation.quantiles import half_width, limit_band

KINDS = ("percentile", "basic", "bias_corrected", "studentised")

pytestmark = pytest.mark.filterwarnings("ignore::jaxsel.FitWarning")

TAILS = np.array([0.025, 0.975])
# The estimated rate of ten exponential times, as a multiple of the true one.
MULTIPLE = stats.invgamma(10, scale=10)
EXACT = {
    "percentile": 2 * MULTIPLE.ppf(TAILS),
    "basic": 4 - 2 * MULTIPLE.isf(TAILS),
    "bias_corrected": 2
    * MULTIPLE.ppf(stats.norm.cdf(2 * stats.norm.ppf(MULTIPLE.cdf(1)) + stats.norm.ppf(TAILS))),
    "studentised": 2 / MULTIPLE.isf(TAILS),
}


@pytest.fixture(scope="module")
def rate():
    fit = js.fit(
        lambda params, t: jnp.log(params["rate"]) - params["rate"] * t,
        {"rate": 1.0},
        np.linspace(0.1, 0.9, 10),
        constraints={"rate": "positive"},
        simulate=lambda key, params, t: jax.random.exponential(key, t.shape) / params["rate"],
    )
    return fit.contrast("rate")


@pytest.mark.parametrize("kind", KINDS)
def test_limits_of_an_exponential_rate(rate, kind):
    interval = rate.bootstrap(8000, seed=1, kind=kind)
    assert max(interval.monte_carlo_error) < 0.1
    assert np.all(np.abs(limits(interval) - EXACT[kind]) < 4 * np.array(interval.monte_carlo_error))


@pytest.mark.parametrize("kind", KINDS)
def test_monte_carlo_errors_match_the_spread_between_runs(kind):
    runs = 2 * MULTIPLE.rvs((1000, 2000), 1)
    bands = [limit_band(kind, 0.95, 2, 2 / 10**0.5, run, run / 10**0.5) for run in runs]
    found = np.array([(band[1], half_width(band)) for band in bands])
    assert found[:, 1].mean(0) == approx(found[:, 0].std(0), rel=0.1)


def test_contrasts_and_parameters_share_their_refits(trial):
    fit = logistic(trial)
    contrasts = {"risk": effect(fit), "slope": fit.contrast("baseline")}
    both = fit.bootstrap(contrasts, 50, seed=3, parameters=True, kind="studentised")
    alone = effect(fit).bootstrap(50, seed=3, kind="studentised")
    assert limits(both["risk"]) == approx(limits(alone))
    assert list(both["risk"].parameters) == list(fit.params.index)
    assert_allclose(both["risk"].parameters["baseline"], both["slope"].draws, equal_nan=False)


@pytest.mark.parametrize("kind", KINDS)
def test_an_empty_cell_is_a_result(kind):
    ratio = js.two_binomial((1, 12), (20, 20), "ratio")
    interval = ratio.bootstrap(1000, seed=1, kind=kind, parameters=True)
    assert interval.failed == 0
    assert np.array_equal(interval.draws == np.inf, interval.parameters["p0"] < 1e-6)
    assert np.isinf(interval.draws).mean() == approx(0.95**20, abs=0.06)
    assert interval.lower < interval.upper
    assert not np.isnan(interval.monte_carlo_error).any()
    if kind == "percentile":
        assert interval.upper == interval.se == np.inf


@pytest.fixture
def skewed():
    rng = np.random.default_rng(2)
    site = rng.permutation(np.repeat(np.arange(40), 3))
    y = rng.normal(size=40)[site] + rng.exponential(size=120)
    return pd.DataFrame({"y": y, "site": site, "copies": rng.integers(0, 4, 120)})


@pytest.mark.slow
def test_resampled_means_have_their_exact_variance(skewed):
    own = js.fit(normal_mean, {"mu": 0.0}, skewed["y"].to_numpy()).contrast("mu")
    by_site = skewed.groupby("site")["y"].mean()
    for mean, cluster in (js.glm("y ~ 1", skewed).mean(), "site"), (own, skewed["site"].to_numpy()):
        subjects = mean.bootstrap(3000, seed=1, resample="subjects")
        assert subjects.se == approx(stats.sem(skewed["y"], ddof=0), rel=0.052)
        clusters = mean.bootstrap(3000, seed=1, cluster=cluster)
        assert clusters.se == approx(stats.sem(by_site, ddof=0), rel=0.052)


@pytest.mark.parametrize("weight_type", ["frequency", "sampling"])
@pytest.mark.parametrize("cluster", [None, "site"])
def test_resampling_with_weights_agrees_with_the_sandwich(skewed, weight_type, cluster):
    mean = js.glm("y ~ 1", skewed, weights="copies", weight_type=weight_type).mean()
    resample = "clusters" if cluster else "subjects"
    interval = mean.bootstrap(2000, seed=1, resample=resample, cluster=cluster)
    assert interval.se == approx(mean.wald(cov="robust", cluster=cluster).se, rel=0.065)


@pytest.mark.slow
@pytest.mark.parametrize("model", [selection, dropout])
def test_clusters_of_twins_are_worth_one_subject_each(model, trial, visits):
    data = visits if model is dropout else trial.assign(patient=trial.index)
    data = data.assign(pair=data["patient"])
    twins = pd.concat([data, data.assign(patient=-1 - data["patient"])], ignore_index=True)
    contrast, se = effect(model(twins)), effect(model(data)).wald(cov="robust").se
    assert contrast.bootstrap(1000, seed=1, cluster="pair").se == approx(se, rel=0.09)
    subjects = contrast.bootstrap(1000, seed=1, resample="subjects")
    assert subjects.se == approx(se / 2**0.5, rel=0.09)


@pytest.mark.parametrize("options", [{"resample": "clusters"}, {"resample": "rows"}, {"kind": "t"}])
def test_options_are_checked(rate, options):
    with pytest.raises(js.DataError, match=next(iter(options))):
        rate.bootstrap(10, **options)
