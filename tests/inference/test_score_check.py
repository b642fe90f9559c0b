"""Simulators that do not draw from the likelihood are refused, and those that do are not."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from jax.scipy import stats

import jaxsel as js
from jaxsel.inference.simulation import score_check

pytestmark = pytest.mark.filterwarnings("ignore::jaxsel.FitWarning")

Y = np.random.default_rng(0).normal(size=100)


def test_new_times_beside_old_indicators_are_refused():
    def row(p):
        time = dist.Weibull(jnp.exp(p["eta"]), p["k"])
        return dist.RightCensoredDistribution(time, 1 - p["event"])

    rng, arm = np.random.default_rng(1), np.arange(200) % 2
    time = np.exp(arm / 2) * rng.weibull(1.5, 200)
    data = pd.DataFrame({"arm": arm, "time": time.clip(max=1), "event": (time < 1).astype(int)})
    options = {"init": {"k": 1}, "constraints": {"k": "positive"}, "columns": ["event"]}
    fit = js.custom(row, "time", data, predictors={"eta": "~ arm"}, **options)
    effect = fit.contrast("eta:arm")
    for call in (
        lambda: effect.bootstrap(50),
        lambda: effect.profile(cutoff="bootstrap"),
        lambda: effect.coverage(10),
    ):
        with pytest.raises(js.DataError, match='do not come from the likelihood.*resample="subj'):
            call()
    draws = effect.bootstrap(100, resample="subjects", seed=1).draws
    assert draws.mean() == pytest.approx(effect.estimate, abs=0.4 * fit.se["eta:arm"])


def normal_fit(draw):
    return js.fit(
        lambda p, y: stats.norm.logpdf(y, p["mu"], p["sigma"]),
        {"mu": 0, "sigma": 1},
        Y,
        constraints={"sigma": "positive"},
        simulate=lambda key, p, y: p["mu"] + p["sigma"] * draw(jax.random.normal(key, y.shape)),
    )


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda z: z + 0.06, "most of all in mu"),
        (lambda z: 1.05 * z, "most of all in sigma"),
        (lambda z: jnp.log(z), "NaN or infinite for most"),
        (lambda z: (Y - Y.mean()) / Y.std(), "same data every time"),
    ],
    ids=["0.6 errors off in the mean", "5% off in the scale", "impossible", "constant"],
)
def test_faults_are_named(draw, message):
    with pytest.raises(js.DataError, match=message):
        normal_fit(draw).contrast("mu").bootstrap(10)


class Ignorable:
    """Missing outcomes are left out by their NaN or, if there is one, by the column `seen`."""

    def __init__(self, p):
        self.mu, self.seen = p["mu"], p.get("seen")

    def log_prob(self, y):
        seen = ~jnp.isnan(y) if self.seen is None else self.seen
        return seen * stats.norm.logpdf(jnp.nan_to_num(y), self.mu)

    def sample(self, key):
        return self.mu + jax.random.normal(key)


def test_a_simulator_that_forgets_the_missing_is_refused():
    data = pd.DataFrame({"y": np.where(np.arange(100) < 25, Y, np.nan)}).eval("seen = y == y")
    with pytest.raises(js.DataError, match="never draws one"):
        js.custom(Ignorable, "y", data, init={"mu": 0}).contrast("mu").bootstrap(10)
    marked = js.custom(Ignorable, "y", data, init={"mu": 0}, columns=["seen"])
    assert marked.contrast("mu").bootstrap(400, seed=1).draws.std() == pytest.approx(0.2, rel=0.15)


def poisson(y):
    data = pd.DataFrame({"y": y, "arm": np.arange(len(y)) % 2})
    return js.custom(
        lambda p: dist.Poisson(jnp.exp(p["eta"])), "y", data, predictors={"eta": "~ arm"}
    )


def variance_component(y):
    return js.fit(
        lambda p, y: stats.norm.logpdf(y, 0, jnp.sqrt(1 + p["between"])),
        {"between": 1},
        y,
        constraints={"between": "positive"},
        simulate=lambda key, p, y: jnp.sqrt(1 + p["between"]) * jax.random.normal(key, y.shape),
    )


@pytest.mark.parametrize(
    ("fit", "y"),
    [
        (poisson, [1, 1]),
        (poisson, [0, 0, 0, 0]),
        (poisson, [0, 1, 0, 0]),
        (poisson, [0, 9000, 1, 9100]),
        (variance_component, [0.1, -0.3]),
        (variance_component, [3.0, -0.3]),
    ],
)
def test_right_simulators_pass_on_boundaries_and_in_tiny_samples(fit, y, monkeypatch):
    """Even with the first look switched off, and a test that would refuse 1 in 4,000."""
    fits = fit(y)._state.fit
    monkeypatch.setattr(score_check, "_FIRST_LEVEL", 1.0)
    monkeypatch.setattr(score_check, "_REFUSED_Z", 3.5)
    simulator = fits.simulator(0)
    for stream in range(10, 12):
        monkeypatch.setattr(score_check, "_STREAM", stream)
        assert score_check.check_scores(fits.mle(0), simulator) is None
    # The same check does see data from other parameters.
    if fits.mle(0).is_regular:
        with pytest.raises(js.DataError, match="do not come from"):
            score_check.check_scores(fits.mle(0), replace(simulator, source=simulator.source + 2))
