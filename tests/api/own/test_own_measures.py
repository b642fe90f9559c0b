"""`of=` in js.custom: closed forms, a `cdf`, integrals of the density, and functions of `p`."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pytest import approx
from scipy import integrate, special, stats
from support import assert_same_contrast, limits

import jaxsel as js
from jaxsel.models.user import distributions

pytestmark = pytest.mark.filterwarnings("ignore::jaxsel.FitWarning")

PREDICTORS = {"predictors": {"eta": "~ arm + x"}}
WITH_K = PREDICTORS | {"init": {"k": 1.5}, "constraints": {"k": "positive"}}


@pytest.fixture(scope="module")
def data():
    random = np.random.default_rng(8)
    arm, x = random.integers(0, 2, 200), random.normal(size=200)
    mean = np.exp(0.5 + 0.4 * arm + 0.3 * x)
    time, y = mean * random.weibull(1.5, 200), mean + random.normal(size=200)
    return pd.DataFrame(
        {
            "arm": arm,
            "x": x,
            "time": time,
            "seen": np.minimum(time, 3),
            "event": (time <= 3).astype(int),
            "share": random.beta(mean, 3),
            "count": random.poisson(mean) * (random.random(200) < 0.7),
            "y": np.where(random.random(200) < special.expit(2 - 0.5 * y), y, np.nan),
        }
    )


def linear(fit, data):
    return fit.params.iloc[:3].to_numpy() @ [np.ones(len(data)), data["arm"], data["x"]]


def restricted(law, cap):
    """From the survival function, for an outcome that is never negative."""
    if hasattr(law, "pmf"):
        return sum(law.sf(k) * min(cap - k, 1) for k in range(int(np.ceil(cap))))
    return integrate.quad_vec(law.sf, 0, cap, epsabs=1e-11)[0]


@pytest.mark.parametrize(
    ("ours", "law"),
    [
        (lambda: dist.Normal(9.0, 1.2), stats.norm(9, 1.2)),
        (lambda: dist.LogNormal(1.0, 0.7), stats.lognorm(0.7, scale=np.e)),
        (lambda: dist.StudentT(40.0, 9.0, 0.8), stats.t(40, 9, 0.8)),
        (lambda: dist.Exponential(0.2), stats.expon(scale=5)),
        (lambda: dist.Weibull(6.0, 0.8), stats.weibull_min(0.8, scale=6)),
        (lambda: dist.Gamma(2.0, 0.3), stats.gamma(2, scale=1 / 0.3)),
        (lambda: dist.Chi2(7.0), stats.chi2(7)),
        (lambda: dist.Poisson(6.0), stats.poisson(6)),
        (lambda: dist.GammaPoisson(2.0, 0.25), stats.nbinom(2, 0.2)),
        (lambda: dist.NegativeBinomial2(8.0, 2.0), stats.nbinom(2, 0.2)),
        (lambda: dist.Categorical(np.full(12, 1 / 12)), stats.randint(0, 12)),
    ],
)
def test_closed_forms_take_numpyros_parameters(ours, law):
    lower, upper, part = jax.jit(lambda v: distributions.closed_form(ours(), v))(8.0)
    assert (lower, upper) == approx((law.cdf(8), law.sf(8)), rel=1e-10)
    assert part + 8 * upper == approx(restricted(law, 8), rel=1e-9)


def test_a_custom_gamma_equals_the_built_in_one(data):
    row = lambda p: dist.Gamma(p["k"], p["k"] / jnp.exp(p["eta"]))  # noqa: E731
    fits = js.custom(row, "time", data, **WITH_K), js.glm("time ~ arm + x", data, "gamma")
    own, built_in = (
        fit.compare("arm", 0, 1, of=js.at_least(2), scale="odds_ratio") for fit in fits
    )
    assert own.label == built_in.label
    assert limits(own.profile(cutoff="chi2")) == approx(limits(built_in.profile(cutoff="chi2")))
    with pytest.raises(js.DataError, match="outcome is above 0"):
        fits[0].mean(of=js.at_most(0))
    with pytest.raises(js.DataError, match="js.Selected"):
        fits[0].mean(of="response_rate")


@pytest.mark.slow
def test_a_density_is_integrated_when_its_cdf_has_no_derivatives(data):
    fit = js.custom(lambda p: dist.Beta(jnp.exp(p["eta"]), p["k"]), "share", data, **WITH_K)
    law = stats.beta(np.exp(linear(fit, data)), fit.params["k"])
    assert_allclose(fit.predict(of=js.restricted_mean(0.3)), restricted(law, 0.3), rtol=1e-8)
    # A slope is a difference over a tiny step, so it shows any roughness in the integral.
    exact = lambda p: js.special.beta_cdf(0.3, jnp.exp(p["eta"]), p["k"])  # noqa: E731
    found, expected = (fit.marginal_effect("x", of=of) for of in (js.at_most(0.3), exact))
    assert found.estimate == approx(expected.estimate, rel=1e-7)
    assert_allclose(found.gradient, expected.gradient, rtol=1e-6, atol=1e-8)


def test_counts_are_summed_with_their_ties(data):
    row = lambda p: dist.ZeroInflatedPoisson(p["gate"], jnp.exp(p["eta"]))  # noqa: E731
    options = {"init": {"gate": 0.2}, "constraints": {"gate": "unit"}}
    fit = js.custom(row, "count", data, **PREDICTORS, **options)
    law, kept = stats.poisson(np.exp(linear(fit, data))), 1 - fit.params["gate"]
    for value, above in ((1, 0), (1.5, 1), (3, 2)):
        assert_allclose(fit.predict(of=js.at_least(value)), kept * law.sf(above), rtol=1e-8)
    assert_allclose(fit.predict(of=js.restricted_mean(2.5)), kept * restricted(law, 2.5), rtol=1e-8)


def test_ordered_categories_have_a_mean_score(data):
    options = {"init": {"cut": np.array([0.0, 1.0])}, "fixed": {"eta:Intercept": 0}}
    options["constraints"] = {"cut": dist.constraints.ordered_vector}
    grades = data.assign(grade=data["count"].clip(upper=2))
    row = lambda p: dist.OrderedLogistic(p["eta"], p["cut"])  # noqa: E731
    fit = js.custom(row, "grade", grades, **PREDICTORS, **options)
    above = special.expit(linear(fit, data) - fit.params.iloc[3:].to_numpy()[:, None])
    assert_allclose(fit.predict(), above.sum(0))
    assert_allclose(fit.predict(of=js.at_least(2)), above[1])
    with pytest.raises(js.DataError, match="from 0 to 2"):
        fit.mean(of=js.at_most(2))


class Censored:
    def __init__(self, p):
        self.scale, self.k = jnp.exp(p["eta"]), p["k"]

    def log_prob(self, y):
        hazard = (y["seen"] / self.scale) ** self.k
        return y["event"] * jnp.log(self.k * hazard / y["seen"]) - hazard


class WithOutcome(Censored):
    @property
    def outcome(self):
        return dist.Weibull(self.scale, self.k)


class WithCdf(Censored):
    def cdf(self, time):
        return -jnp.expm1(-((time / self.scale) ** self.k))


def numpyro_censored(p):
    return dist.RightCensoredDistribution(dist.Weibull(jnp.exp(p["eta"]), p["k"]), 1 - p["event"])


def test_measures_are_of_the_uncensored_time(data):
    fit = js.custom(WithOutcome, ["seen", "event"], data, **WITH_K)
    law = stats.weibull_min(fit.params["k"], scale=np.exp(linear(fit, data)))
    assert_allclose(fit.predict(), law.mean())
    assert_allclose(fit.predict(of=js.restricted_mean(2)), restricted(law, 2), rtol=1e-9)
    for other in (
        js.custom(WithCdf, ["seen", "event"], data, **WITH_K),
        js.custom(numpyro_censored, "seen", data, columns=["event"], **WITH_K),
    ):
        assert_allclose(other.predict(of=js.at_most(2)), law.cdf(2), rtol=1e-5)


def test_a_function_of_the_row_gets_every_scale(data):
    fit = js.custom(Censored, ["seen", "event"], data, **WITH_K)
    known = js.custom(WithOutcome, ["seen", "event"], data, **WITH_K)

    def survival(p):
        return jnp.exp(-((2 / jnp.exp(p["eta"])) ** p["k"]))

    for scale in ("difference", "ratio", "odds_ratio"):
        found = fit.compare("arm", 0, 1, of=survival, scale=scale)
        expected = known.compare("arm", 0, 1, of=js.at_least(2), scale=scale)
        assert found.label.startswith("survival(p), arm: 1 vs 0")
        assert_same_contrast(found, expected)
        sampled = (each.wald(covariates="sampled") for each in (found, expected))
        assert limits(next(sampled)) == approx(limits(next(sampled)))
    assert pickle.loads(pickle.dumps(found)).estimate == approx(found.estimate)
    refusals = {
        "runs from": lambda: fit.compare("arm", 0, 1, of=lambda p: 3 + p["k"], scale="odds_ratio"),
        "one number": lambda: fit.mean(of=lambda p: jnp.ones(2) * p["k"]),
        "not None": lambda: fit.mean(of=lambda p: None),
        "pure JAX": lambda: fit.mean(of=lambda p: np.exp(p["eta"])),
        "Did you mean 'eta'": lambda: fit.mean(of=lambda p: p["eta1"]),
        "js.special.gamma_cdf": lambda: fit.mean(of=lambda p: jax.lax.igamma(p["k"], 2.0)),
        "defined for every row": lambda: fit.predict(of=lambda p: jnp.log(p["eta"] - 1)),
        "as its `outcome`": lambda: fit.mean(of=js.at_most(2)),
        "no mean": fit.mean,
    }
    for message, call in refusals.items():
        with pytest.raises(js.DataError, match=message):
            call()


@pytest.mark.slow
def test_selected_equals_the_built_in_selection_model(data):
    def row(p):
        return js.Selected(dist.Normal(p["eta"], p["k"]), lambda y: p["seen"] - 0.5 * y)

    predictors = {"predictors": {"eta": "~ arm + x", "seen": "~ arm"}}
    own = js.custom(row, "y", data, **WITH_K | predictors)
    built_in = js.selection("y ~ arm + x", "~ arm", data, delta=-0.5)
    for of in ("observed_mean", "response_rate", js.at_most(1)):
        found, expected = (fit.compare("arm", 0, 1, of=of) for fit in (own, built_in))
        assert limits(found.wald(df=np.inf)) == approx(limits(expected.wald(df=np.inf)), rel=1e-5)


class Logistic:
    support = "real"

    def __init__(self, p, constant=0.0):
        self.centre, self.k, self.constant = p["eta"], p["k"], constant

    def log_prob(self, y):
        return jax.scipy.stats.logistic.logpdf(y, self.centre, self.k) + self.constant


def test_a_bare_density_gives_a_mean_unless_it_lacks_its_constants(data):
    fit = js.custom(Logistic, "time", data, **WITH_K)
    eta, k = linear(fit, data), fit.params["k"]
    assert_allclose(fit.predict(), eta, rtol=1e-8)
    expected = 2 - k * np.logaddexp(0, (2 - eta) / k)
    assert_allclose(fit.predict(of=js.restricted_mean(2)), expected, rtol=1e-7)
    assert_allclose(fit.predict(of=js.restricted_mean(1e15)), eta, rtol=1e-7)
    improper = js.custom(lambda p: Logistic(p, constant=1.0), "time", data, **WITH_K)
    with pytest.raises(js.DataError, match="all its constants"):
        improper.predict(of=js.at_most(2))


def test_a_cdf_is_used_only_where_it_holds(data):
    class Folded(dist.Normal):
        def log_prob(self, y):
            return jnp.logaddexp(super().log_prob(y), super().log_prob(-y))

    assert distributions.has_cdf(dist.Normal()) and not distributions.has_cdf(Folded())
    floors = data.assign(least=data["time"] / 2)
    row = lambda p: dist.Pareto(p["least"], p["k"])  # noqa: E731
    fit = js.custom(row, "time", floors, columns=["least"], **WITH_K | {"predictors": {}})
    law = stats.pareto(fit.params["k"], scale=floors["least"])
    assert_allclose(fit.predict(of=js.at_most(1)), law.cdf(1), atol=1e-12)


def test_a_measure_is_refused_once_the_model_has_changed(data):
    spread = [1.0]
    fit = js.custom(lambda p: dist.Normal(p["eta"], spread[0]), "time", data, **PREDICTORS)
    before = fit.mean(of=js.at_most(2)).estimate
    spread[0] = 3.0
    assert fit.mean(of=js.at_most(2)).estimate == before
    with pytest.raises(js.DataError, match="has changed since the fit"):
        fit.mean(of=js.at_least(2))
