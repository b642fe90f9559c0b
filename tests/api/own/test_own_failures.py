"""A user's likelihood that JAX cannot differentiate, or that is NaN, is explained."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from jax.experimental.ode import odeint
from jax.scipy import special, stats
from support import check_parameters, check_profile, normal_mean

import jaxsel as js

TIMES = np.array([3, 4, 5, 2.5, 6, 7, 3.3, 4.4, 7, 1.5])
FRAME = pd.DataFrame({"y": [1.0, 0.0, 2.0, np.nan]}, index=["a", "b", "c", "d"])


def censored_gamma(cdf, **options):
    def loglik(p, y):
        later = jnp.log1p(-cdf(7 / p["scale"], p["shape"]))
        return jnp.where(y < 7, stats.gamma.logpdf(y, p["shape"], scale=p["scale"]), later)

    init = {"shape": 2.0, "scale": 2.0}
    return js.fit(loglik, init, TIMES, constraints=dict.fromkeys(init, "positive"), **options)


def test_the_gamma_distribution_function_that_is_advised_works():
    # flexsurvreg(dist = "gamma")
    with pytest.raises(js.DataError, match=r"gammainc.*js\.special\.gamma_cdf"):
        censored_gamma(stats.gamma.cdf)
    fit = censored_gamma(js.special.gamma_cdf)
    check_parameters(fit, {"shape": (3.836799, 1.885089)})
    mean = fit.contrast(lambda p: p["shape"] * p["scale"])
    check_profile(mean.profile(cutoff="chi2"), 3.41123, 7.449107)


def test_a_fixed_shape_needs_no_derivative():
    fit = censored_gamma(stats.gamma.cdf, fixed={"shape": 3.836799})
    assert fit.loglik == pytest.approx(-18.84448, abs=1e-4)


def in_python(x):
    return jax.pure_callback(np.sin, x, x, vmap_method="broadcast_all")


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: special.gammaincc(x, 1.0), "gammaincc.*gamma_cdf"),
        (lambda x: special.betainc(x, 2.0, 0.3), "betainc.*beta_cdf.*t_cdf"),
        (lambda x: odeint(lambda c, t, k: -k * c, 1.0, np.arange(2.0), x)[1], "odeint.*diffrax"),
        (in_python, "pure_callback.*custom_jvp"),
        (lambda x: jax.lax.zeta(x + 1, 1.0), "zeta.*custom_jvp"),
    ],
    ids=["gammaincc", "betainc", "odeint", "callback", "other"],
)
def test_a_function_without_derivatives_is_named(function, message):
    with pytest.raises(js.DataError, match=message):
        js.fit(lambda p, y: -((y - function(p["a"])) ** 2), {"a": 1.0}, TIMES)
    with pytest.raises(js.DataError, match=message):
        js.custom(lambda p: dist.Normal(function(p["a"])), "y", FRAME[:3], init={"a": 1.0})
    with pytest.raises(js.DataError, match=f"The contrast.*{message}"):
        js.fit(normal_mean, {"mu": 1.0}, TIMES).contrast(lambda p: function(p["mu"]))


def scaled(p, y):
    return -0.5 * ((y - p["mu"]) / p["sigma"]) ** 2 - jnp.log(p["sigma"])


def root(p, y):
    return normal_mean(p, y) + jnp.sqrt(y * p["sigma"])


def masked(p, y):
    return jnp.where(jnp.isnan(y), 0.0, scaled(p, y))


@pytest.mark.parametrize(
    ("loglik", "rows", "sigma", "message"),
    [
        (scaled, 4, 1, r"is nan at init, in 1 of 4 rows \(at 'd'\).*y.* is missing"),
        (scaled, 3, -1, r"in 3 of 3 rows.*sigma = -1.*finite at other values of sigma:"),
        (root, 3, 1, r"derivatives in sigma at init, in 1 of 3 rows \(at 'b'\).*root"),
    ],
    ids=["missing", "outside its range", "root of zero"],
)
def test_a_nan_names_its_row_and_parameter(loglik, rows, sigma, message):
    init = {"mu": 0.5, "sigma": sigma}
    with pytest.raises(js.DataError, match=message):
        js.fit(lambda p, data: loglik(p, data["y"]), init, FRAME[:rows])
    with pytest.raises(js.DataError, match=message):
        js.custom(lambda p: lambda y: loglik(p, y), "y", FRAME[:rows], init=init)


def test_a_nan_that_where_hides_from_the_value_is_found():
    with pytest.raises(
        js.DataError, match=r"in mu, sigma at init, in 1 of 4 units \(at positions 3"
    ):
        js.fit(masked, {"mu": 0.5, "sigma": 1}, FRAME["y"].to_numpy())


def test_a_nan_in_a_total_or_a_numpyro_model():
    def model(y):
        numpyro.sample(
            "y", dist.Normal(numpyro.sample("mu", dist.Normal()), validate_args=False), obs=y
        )

    with pytest.raises(js.DataError, match="nan at init.*data is missing"):
        js.fit(lambda p, y: normal_mean(p, y).sum(), {"mu": 0}, FRAME["y"])
    with pytest.raises(js.DataError, match=r"1 of 4 units \(at positions 3\).*missing"):
        js.from_numpyro(model, FRAME["y"])


@pytest.mark.parametrize(
    ("shape", "message"),
    [(-1, "other values of rate, shape:"), (1, "other values of rate:")],
)
def test_every_parameter_that_is_out_of_range_is_named(shape, message):
    def row(p):
        return dist.Gamma(p["shape"], p["rate"] + 0 * p["spare"])

    options = {"predictors": {"rate": "~ 1"}, "init": {"shape": shape, "spare": 0, "rate": -1}}
    with pytest.raises(js.DataError, match=message):
        js.custom(row, "y", pd.DataFrame({"y": TIMES}), **options)


def test_an_outcome_outside_the_support_is_shown():
    with pytest.raises(
        js.DataError, match=r"1 of 3 rows \(at 'b'\). There y = -1.*allows these data"
    ):
        js.custom(lambda p: dist.Poisson(p["m"]), "y", FRAME[:3] - 1, init={"m": 1})


def test_a_further_start_is_checked_too():
    with pytest.raises(js.DataError, match="sigma = -2.*other values of sigma"):
        js.fit(scaled, {"mu": 0, "sigma": 1}, TIMES, starts=[{"sigma": -2}])
