"""Coverage studies against exact answers. Tolerances are four Monte Carlo errors."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import stats
from support import effect, normal_mean, selection

import jaxsel as js

pytestmark = pytest.mark.filterwarnings("ignore::jaxsel.FitWarning")


def assert_near(row, column, exact):
    assert row[column] == approx(exact, abs=4 * row[f"{column}_mc_error"])


@pytest.fixture(scope="module")
def mean():
    return js.glm("y ~ 1", pd.DataFrame({"y": [1.2, 0.4, 2.9, 1.7, 0.8]})).mean()


@pytest.mark.parametrize("trials", [150, pytest.param(600, marks=pytest.mark.slow)])
def test_a_normal_mean(mean, trials):
    table = mean.coverage(trials, params={"Intercept": 1.0, "sigma": 2.0}, seed=1)
    assert list(table["method"]) == ["wald", "wald, unflagged", "profile", "bootstrap"]
    assert table["truth"].to_numpy() == approx(1.0)
    assert not table["failures"].any()
    # By default each is the t interval.
    multiple = stats.t.isf(0.025, 4)
    for method in ("wald", "profile", "bootstrap"):
        row = table.set_index("method").loc[method]
        assert_near(row, "coverage", 1 - 2 * stats.t.sf(multiple, 4))
        assert_near(row, "width", 2 * multiple * stats.chi(4).mean() / 5**0.5)
        assert_near(row, "power", stats.ncf.sf(multiple**2, 1, 4, 5 / 4))
        assert_near(row, "bias", 0.0)
        assert row["bias_mc_error"] == approx(np.sqrt(0.8 / trials), rel=4 / np.sqrt(2 * trials))


@pytest.mark.slow
def test_two_rare_risks_have_their_exact_wald_coverage():
    contrast = js.two_binomial((4, 12), (20, 20))
    row = contrast.coverage(1000, methods="wald", params={"p0": 0.02, "p1": 0.13}, seed=1).iloc[0]
    counts = np.arange(21)
    first, second = counts[:, None] / 20, counts / 20
    half = stats.norm.isf(0.025) * np.sqrt((first * (1 - first) + second * (1 - second)) / 20)
    chances = np.outer(stats.binom.pmf(counts, 20, 0.02), stats.binom.pmf(counts, 20, 0.13))
    assert row["failures"] == 0
    assert_near(row, "coverage", chances[np.abs(second - first - 0.11) <= half].sum())
    assert_near(row, "width", np.sum(chances * 2 * half))


@pytest.mark.slow
def test_assuming_the_wrong_slope_shows_as_bias(trial):
    mean = selection(trial).mean()
    right, wrong = (
        mean.coverage(100, methods="wald", params=params, seed=1).iloc[0]
        for params in (None, {"delta": 0.5})
    )
    assert_near(right, "bias", 0.0)
    assert wrong["truth"] == approx(right["truth"])
    assert wrong["bias"] > 10 * wrong["bias_mc_error"]
    assert wrong["coverage"] < 0.5


@pytest.mark.slow
def test_a_ratio_is_tested_against_one(trial):
    fit = js.glm("responder ~ arm", trial, family="binomial")
    table = effect(fit, scale="ratio").coverage(100, params={"arm[T.drug]": 0}, seed=1)
    assert table["truth"].to_numpy() == approx(1.0)
    assert table["power"].to_numpy() == approx(1 - table["coverage"].to_numpy())


def test_a_failed_trial_does_not_cover():
    def simulate(key, params, y):
        fresh = params["mu"] + jax.random.normal(key, y.shape)
        return jnp.where(fresh[0] > fresh[1], jnp.nan, fresh)

    fit = js.fit(normal_mean, {"mu": 0.0}, np.arange(5.0), simulate=simulate)
    row = fit.contrast("mu").coverage(100, methods="profile", seed=1).iloc[0]
    assert_near(row, "failures", 0.5)
    assert_near(row, "coverage", 0.475)
    assert row["coverage"] + row["failures"] <= 1


def test_the_reported_seed_repeats_the_study(mean):
    first = mean.coverage(10)
    pd.testing.assert_frame_equal(mean.coverage(10, seed=first["seed"][0]), first)


@pytest.mark.parametrize(
    "options",
    [{"params": {"sigm": 1}}, {"params": {"sigma": -1}}, {"params": [1]}, {"methods": []}],
    ids=str,
)
def test_options_are_checked(mean, options):
    with pytest.raises(js.DataError, match=next(iter(options))):
        mean.coverage(10, **options)


def test_the_bootstrap_takes_its_own_options(mean):
    def width(**options):
        settings = {"methods": "bootstrap", "params": {"sigma": 2.0}, "replicates": 999, "seed": 1}
        return mean.coverage(12, **settings, **options)["width"][0]

    # On the same trials and draws, the default stretches the percentile interval from z to t.
    percentile, widening = width(kind="percentile"), stats.t.isf(0.025, 4) / stats.norm.isf(0.025)
    assert width() / percentile == approx(widening * (5 / 4) ** 0.5, rel=1e-3)
    # The mean of a resample has the same variance as that of a simulated sample.
    resampled = width(kind="percentile", resample="subjects")
    assert resampled != percentile and resampled == approx(percentile, rel=0.08)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"kind": "bca"}, "kind"),
        ({"kind": "basic", "methods": "wald"}, 'kind .* needs the method "bootstrap"'),
        ({"resample": "subjects", "methods": "profile"}, 'needs the method "bootstrap"'),
        ({"resample": "clusters"}, "cluster="),
        ({"df": 3, "methods": "bootstrap"}, 'needs the method "wald"'),
    ],
    ids=str,
)
def test_no_option_of_the_bootstrap_is_ignored(mean, options, message):
    with pytest.raises(js.DataError, match=message):
        mean.coverage(10, **options)
