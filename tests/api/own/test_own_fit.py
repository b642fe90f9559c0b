"""js.fit against closed forms and statsmodels."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from jax.scipy.stats import norm
from numpy.testing import assert_allclose
from numpyro.distributions import constraints
from pytest import approx
from support import normal_mean

import jaxsel as js
from jaxsel.inference.mle import scaling

pytestmark = pytest.mark.filterwarnings("error::jaxsel.FitWarning")

Y = np.random.default_rng(0).normal(3, 2, 40)
POSITIVE_SIGMA = {"sigma": "positive"}


def normal(params, y):
    return norm.logpdf(y, params["mu"], params["sigma"])


def logistic(params, data):
    eta = data["x"] @ params["beta"]
    return data["y"] * eta - jnp.logaddexp(0, eta)


def logistic_data(rows, size):
    rng = np.random.default_rng(1)
    x = rng.normal(size=(rows, size))
    y = rng.logistic(size=rows) < x @ rng.normal(size=size) / size**0.5
    return {"x": x * 10.0 ** rng.integers(-3, 4, size), "y": y}


def check_normal(fit, y):
    assert_allclose(fit.params, [y.mean(), y.std()], rtol=1e-6)
    assert_allclose(fit.se, y.std() / np.sqrt([len(y), 2 * len(y)]), rtol=1e-6)


@pytest.mark.parametrize(
    "constraint", ["positive", (0, None), (0.5, 10), constraints.softplus_positive]
)
def test_a_constraint_that_does_not_bind_changes_nothing(constraint):
    ranges = {"mu": (-np.inf, 9), "sigma": constraint}
    check_normal(js.fit(normal, {"mu": 0, "sigma": 2.5}, Y, constraints=ranges), Y)


@pytest.mark.parametrize(
    ("mu", "sigma", "shift", "unit"),
    [(1e4, 1, 0, 1), (0, 1e-4, 0, 1), (-50, 1e5, 0, 1), (0, 1, 1e6, 1e4), (1, 1, 0, 1e-6)],
)
def test_far_off_starts(mu, sigma, shift, unit):
    y = shift + unit * Y
    check_normal(js.fit(normal, {"mu": mu, "sigma": sigma}, y, constraints=POSITIVE_SIGMA), y)


@pytest.mark.parametrize("start", [-50, 50])
def test_far_off_starts_on_a_log_scale(start):
    fit = js.fit(lambda p, y: y * p["a"] - jnp.exp(p["a"]), {"a": start}, np.arange(9))
    assert (fit.params["a"], fit.se["a"]) == approx((np.log(4), 1 / 6))


def test_a_variance_component_of_zero_is_a_boundary():
    def loglik(p, y):
        return norm.logpdf(y, 0, jnp.sqrt(1 + p["between"]))

    for y in np.random.default_rng(4).normal(0, 0.65, (12, 30)):
        with pytest.warns(js.FitWarning):
            fit = js.fit(loglik, {"between": 1}, y, constraints={"between": "positive"})
        assert fit.diagnostics.flags == {"boundary"}
        assert fit.loglik == approx(float(norm.logpdf(y).sum()), abs=1e-6)


def test_a_kink_at_the_top_is_flagged():
    with pytest.warns(js.FitWarning, match="smooth|Smooth"):
        js.fit(lambda p, y: -abs(y - p["mu"]), {"mu": 0}, Y[1:])


def test_derivatives_that_miss_a_term_are_flagged():
    # A jump that moves inside an integral hides a term from autodiff in the same way.
    def loglik(p, y):
        return -0.25 * (y - p["mu"]) ** 2 + 0.01 * jax.lax.stop_gradient(p["mu"])

    with pytest.warns(js.FitWarning, match="derivatives do not match"):
        assert js.fit(loglik, {"mu": 0}, Y).diagnostics.flags == {"not_converged"}


def test_simplex():
    counts = np.array([12, 30, 8])
    fit = js.fit(
        lambda p, n: n @ jnp.log(p["share"]),
        {"share": [0.2, 0.3, 0.5]},
        counts,
        constraints={"share": constraints.simplex},
    )
    share = counts / 50
    assert fit.nobs is None
    assert_allclose(fit.params, share, rtol=1e-6)
    assert_allclose(fit.cov, (np.diag(share) - np.outer(share, share)) / 50, rtol=1e-6)
    with pytest.raises(js.DataError, match="total"):
        fit.contrast("share[0]").wald(cov="robust")


def test_a_binding_constraint_is_a_boundary():
    with pytest.warns(js.FitWarning):
        fit = js.fit(normal_mean, {"mu": 0.5}, Y, constraints={"mu": "unit"})
    assert fit.diagnostics.flags == {"boundary"}
    assert fit.params["mu"] == approx(1, abs=1e-6)
    assert fit.loglik == approx(-0.5 * ((Y - 1) ** 2).sum(), abs=1e-5)


def test_one_fixed_element_is_an_offset():
    data = logistic_data(200, 3)
    x, y = data["x"], data["y"]
    value = 0.3 / x[:, 1].std()
    fit = js.fit(logistic, {"beta": np.zeros(3)}, data, fixed={"beta[1]": value})
    peer = sm.GLM(y, x[:, ::2], sm.families.Binomial(), offset=value * x[:, 1]).fit(tol=1e-13)
    assert_allclose(fit.params, np.insert(peer.params, 1, value), rtol=1e-6)
    assert_allclose(fit.se, np.insert(peer.bse, 1, 0), rtol=1e-6)
    assert fit.aic == approx(peer.aic)


def test_a_value_fixed_on_the_edge_of_its_range():
    def inflated(p, y):
        poisson = jax.scipy.stats.poisson.pmf(y, p["rate"])
        return jnp.log(p["zeros"] * (y == 0) + (1 - p["zeros"]) * poisson)

    y = np.random.default_rng(2).poisson(2, 50)
    ranges = {"rate": "positive", "zeros": "unit"}
    fit = js.fit(inflated, {"rate": 1, "zeros": 0.1}, y, constraints=ranges, fixed={"zeros": 0})
    assert_allclose(fit.params, [y.mean(), 0], rtol=1e-6)
    assert_allclose(fit.se, [np.sqrt(y.mean() / 50), 0], rtol=1e-6)


def test_a_fixed_element_may_start_on_the_edge():
    def loglik(p, y):
        return norm.logpdf(y, *p["s"])

    fit = js.fit(loglik, {"s": [0, 1]}, Y, constraints={"s": "positive"}, fixed={"s[0]": 0})
    assert_allclose(fit.params, [0, np.sqrt(np.mean(Y**2))], rtol=1e-6)


def test_a_frame_arrives_as_arrays_with_text_as_codes():
    frame = pd.DataFrame({"y": Y, "arm": ["b", "a"] * 20, "site": np.arange(40) // 4})
    fit = js.fit(lambda p, d: -0.5 * (d["y"] - p["mu"][d["arm"]]) ** 2, {"mu": [0, 0]}, frame)
    peer = sm.OLS.from_formula("y ~ 0 + arm", frame).fit(
        cov_type="cluster", cov_kwds={"groups": frame["site"], "use_correction": False}
    )
    assert_allclose(fit.params, peer.params, rtol=1e-6)
    for cluster in ("site", frame["site"]):
        assert fit.contrast("mu[0]").wald(cluster=cluster, df=np.inf).se == approx(peer.bse.iloc[0])


def test_whole_numbers_in_the_data_do_not_round_simulated_ones():
    def simulate(key, p, y):
        return p["mu"] + jax.random.normal(key, y.shape)

    fit = js.fit(normal_mean, {"mu": 0}, np.array([0, 1, 0, 1]), simulate=simulate)
    draws = fit.contrast("mu").bootstrap(400, seed=1).draws
    assert len(np.unique(draws.round(9))) == 400
    assert (draws.mean(), draws.std()) == approx((0.5, 0.5), abs=0.08)


@pytest.mark.parametrize("holder", ["number", "array", "changed in place", "inner jit"])
def test_a_changed_variable_is_never_stale(holder):
    state = {"shift": 1.0 if holder == "number" else np.ones(40)}

    def read(scale):
        return scale * state["shift"]

    shift = partial(jax.jit(read) if holder == "inner jit" else read, 1.0)

    def fit():
        return js.fit(
            lambda p, y: normal_mean(p, y - shift()),
            {"mu": 0},
            Y,
            simulate=lambda key, p, y: p["mu"] + shift() + jax.random.normal(key, y.shape),
        ).contrast("mu")

    first = fit()
    if holder in ("number", "array"):
        state["shift"] = state["shift"] + 4
    else:
        state["shift"] += 4
    assert fit().estimate == approx(Y.mean() - 5)
    assert first.bootstrap(100, seed=1).draws.mean() == approx(Y.mean() - 1, abs=0.06)
    assert first.influence().to_numpy() == approx((Y - Y.mean()) / 40)
    assert first.lr(Y.mean()) == approx(40)


def test_float32_is_warned_of():
    with pytest.warns(js.FitWarning, match="float32"):
        js.fit(normal_mean, {"mu": 0}, Y.astype(np.float32))
    coarse = jnp.asarray(Y, jnp.float32)
    with pytest.warns(js.FitWarning, match="float32"):
        js.fit(lambda p, _: normal_mean(p, coarse), {"mu": 0})


def test_a_second_fit_compiles_nothing(caplog):
    def analyse(y):
        fit = js.fit(normal, {"mu": y[0], "sigma": 1}, y, constraints=POSITIVE_SIGMA)
        fit.contrast("mu").profile()

    analyse(Y)
    with jax.log_compiles():
        analyse(2 * Y + 1)
    assert not [record.message for record in caplog.records if "XLA compilation" in record.message]


@pytest.mark.slow
@pytest.mark.parametrize("costly", [0, np.inf], ids=["L-BFGS", "Newton"])
def test_many_parameters_end_on_the_exact_hessian(costly, monkeypatch):
    monkeypatch.setattr(scaling, "COSTLY_HESSIAN", costly)
    data = logistic_data(1500, 200)
    fit = js.fit(logistic, {"beta": np.zeros(200)}, data)
    peer = sm.Logit(data["y"], data["x"]).fit(disp=False, tol=1e-12)
    assert_allclose(fit.params / peer.bse, peer.params / peer.bse, atol=1e-6)
    assert_allclose(fit.se, peer.bse, rtol=1e-6)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"fixed": {"sgma": 1}}, "Did you mean 'sigma'"),
        ({"fixed": {"mu": 0, "sigma": 1}}, "nothing to estimate"),
        ({"constraints": POSITIVE_SIGMA, "fixed": {"sigma": -1}}, "outside its constraint"),
        ({"constraints": {"mu": "positive"}}, "strictly inside"),
        ({"constraints": {"mu": (1, -1)}}, "low < high"),
        ({"constraints": {"mu": ("a", 1)}}, "constraints"),
        ({"constraints": {"mu": constraints.boolean}}, "constraints"),
        ({"simulate": lambda key, p, y: y[1:]}, "shape"),
        ({"loglik": lambda p, y: np.log(p["sigma"]) * y}, "pure JAX"),
        ({"loglik": lambda p, y: normal(p, y - y[:, None])}, "each independent unit"),
        ({"loglik": "normal"}, "loglik must be a function"),
        ({"data": np.r_[Y[1:], np.nan]}, "nan at init"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(js.DataError, match=message):
        js.fit(**{"loglik": normal, "init": {"mu": 0, "sigma": 1}, "data": Y} | options)


def test_pure_functions_under_jit_and_vmap():
    def analyse(y):
        def loglik(theta):
            return norm.logpdf(y, theta[0], jnp.exp(theta[1])).sum()

        top = js.pure.maximize(loglik, jnp.zeros(2))
        pinned = js.pure.constrained(loglik, lambda theta: theta[0], 2.0, top)
        return top, pinned, js.pure.profile_limits(loglik, lambda theta: theta[0], top)

    samples = np.stack([Y, 0.5 * Y, 3 * Y - 8])
    top, pinned, limits = jax.jit(jax.vmap(analyse))(samples)
    mean, sd = samples.mean(1), samples.std(1)
    assert_allclose(top.params, np.c_[mean, np.log(sd)], atol=1e-6)
    statistic = 40 * np.log1p(((mean - 2) / sd) ** 2)
    assert_allclose(2 * (top.loglik - pinned.loglik), statistic, rtol=1e-6)
    reach = sd * np.sqrt(np.expm1(3.841458820694124 / 40))
    assert_allclose([limits.lower, limits.upper], [mean - reach, mean + reach], atol=1e-5)
    for result in (top, pinned, limits):
        assert np.all(result.status == js.pure.Status.CONVERGED)
