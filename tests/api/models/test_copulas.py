"""Heckman's model with other margins and copulas.

Stored answers are from a separately written likelihood, started across the range of the dependence,
and were repeated with vinecopulib's functions. Profile limits are the contrast's extremes over the
likelihood region, each confirmed by maximising with the contrast held there.
"""

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import integrate, stats
from support import case, check_bootstrap, check_contrast, check_fit, limits, load_mroz

import jaxsel as js

# Where a test does not look at the flags, it leaves the library free to call a fit weak.
pytestmark = pytest.mark.filterwarnings("ignore::jaxsel.FitWarning")

SCORE = "score ~ arm + x", "~ arm + z"


@pytest.fixture(scope="module")
def simulated():
    return case("copulas")


@pytest.mark.parametrize(
    ("outcome", "family", "copula", "loglik", "parameters", "effect", "profile", "observed"),
    [
        # Each column was simulated from the model that is fitted to it.
        ("score", "gaussian", "gumbel", -1589.33847,
         {"sigma": (2.049077, 0.071079), "tau": (0.432774, 0.068803)}, (0.91847, 0.58133, 1.2556),
         (0.58226, 1.25778), (11.380096, 11.200578, 11.559615)),
        pytest.param("cost", "gamma", "clayton", -2124.58221,
         {"shape": (2.016, 0.14508), "tau": (0.428403, 0.051873)}, (6.30964, 5.22219, 7.39709),
         (5.24943, 7.43315), (12.26475, 11.57922, 12.95029),
         marks=pytest.mark.slow),
        ("stay", "lognormal", "frank", -1554.68759,
         {"sigma": (0.618735, 0.020533), "tau": (-0.506308, 0.057139)}, (2.54551, 2.08024, 3.01078),
         (2.09467, 3.03167), (3.643575, 3.446822, 3.840328)),
        pytest.param("cured", "binomial", "clayton", -799.92110,
         {"outcome:x": (0.341816, 0.051161), "tau": (0.41108, 0.10709)},
         (0.143448, 0.075218, 0.211678), (0.074448, 0.211174), (0.527789, 0.485356, 0.570222),
         marks=pytest.mark.slow),
        pytest.param("grade", "ordinal", "gumbel", -1159.13840,
         {"cut[1]": (0.439622, 0.079189), "tau": (0.49031, 0.07437)}, (0.370105, 0.21306, 0.527151),
         (0.212084, 0.526241), (1.670327, 1.588746, 1.751908), marks=pytest.mark.slow),
    ],
    ids=["gaussian-gumbel", "gamma-clayton", "lognormal-frank", "binary-clayton", "ordinal-gumbel"],
)  # fmt: skip
def test_copulas(simulated, outcome, family, copula, loglik, parameters, effect, profile, observed):
    fit = js.heckman(f"{outcome} ~ arm + x", "~ arm + z", simulated, family, copula=copula)
    check_fit(fit, loglik, parameters)
    check_contrast(fit.compare("arm", 0, 1), effect, profile)
    check_contrast(fit.mean(of="observed_mean"), observed)


@pytest.mark.slow
def test_fixed_tau_and_its_bootstrap(simulated):
    # Frank's parameter is solved for from tau. Draws of the wrong sign would shift the mean.
    fit = js.heckman(
        "stay ~ arm + x", "~ arm + z", simulated, "lognormal", copula="frank", tau=-0.4
    )
    check_fit(
        fit, -1556.22912, {"outcome:arm": (0.572311, 0.047954), "response:z": (1.064707, 0.067019)}
    )
    check_contrast(fit.mean(), (4.47439, 4.20514, 4.74365), (4.22047, 4.76151))
    check_bootstrap(fit.mean())


def test_lognormal_is_the_normal_model_of_the_logarithm():
    women, works = load_mroz(), "~ educ + age + kids5"
    fit = js.heckman("wage ~ educ", works, women, "lognormal")
    logged = js.heckman("np.log(wage) ~ educ", works, women)
    assert fit.params.to_dict() == approx(logged.params.to_dict())
    assert fit.loglik == approx(logged.loglik - np.log(women["wage"]).sum())
    p = fit.params
    dollars = np.exp(p["outcome:Intercept"] + 12 * p["outcome:educ"] + p["sigma"] ** 2 / 2)
    assert fit.mean({"educ": 12}).estimate == approx(dollars)


def test_the_gaussian_copula_reports_and_takes_both(simulated):
    fit = js.heckman(*SCORE, simulated)
    tau = fit.contrast(lambda p: 2 / np.pi * jnp.arcsin(p["rho"]))
    assert (fit.params["tau"], fit.se["tau"]) == approx((tau.estimate, tau.wald(df=np.inf).se))
    assert limits(fit.contrast("tau").profile()) == approx(limits(tau.profile()), abs=1e-5)
    held = js.heckman(*SCORE, simulated, tau=1 / 3)
    assert (held.params["rho"], held.params["tau"], held.se["tau"]) == approx((0.5, 1 / 3, 0))
    assert list(held.mean().sensitivity([0.1]))[0] == "rho"


def test_negating_the_outcome_negates_tau(simulated):
    fit = js.heckman(*SCORE, simulated, copula="gumbel")
    negated = js.heckman(*SCORE, simulated.assign(score=-simulated["score"]), copula="gumbel")
    assert (negated.loglik, negated.params["tau"]) == approx((fit.loglik, -fit.params["tau"]))


@pytest.mark.slow
def test_sensitivity_runs_over_tau(simulated):
    effect = js.heckman(*SCORE, simulated, copula="gumbel", tau=0).mean()
    table = effect.sensitivity([-0.3, 0, 0.4]).set_index("tau")
    assert table.at[0, "estimate"] == approx(js.glm(SCORE[0], simulated).mean().estimate)
    held = js.heckman(*SCORE, simulated, copula="gumbel", tau=0.4)
    assert table.at[0.4, "estimate"] == approx(held.mean().estimate)
    # Each row's mean is that if observed and that if missing, in their proportions.
    rate, missing = held.predict(of="response_rate"), simulated["score"].isna()
    if_missing = (held.predict() - rate * held.predict(of="observed_mean")) / (1 - rate)
    at_random = js.glm(SCORE[0], simulated).predict()
    assert table.at[0.4, "shift"] == approx((if_missing - at_random)[missing].mean(), rel=1e-5)
    tipping = effect.tipping_point(null=table.at[0.4, "lower"])
    assert (tipping.delta, "tau" in str(tipping)) == (approx(0.4, abs=1e-4), True)


def test_a_maximum_at_the_corner_of_independence():
    rng, arm = np.random.default_rng(0), np.arange(400) % 2
    x, z, error, own = rng.normal(size=(4, 400))
    score = np.where(0.4 + z + 0.3 * arm + own > 0, 1 + 0.5 * arm + 0.5 * x + error, np.nan)
    data = pd.DataFrame({"x": x, "z": z, "arm": arm, "score": score})
    with pytest.warns(js.FitWarning, match="corner"):
        fit = js.heckman(*SCORE, data, copula="gumbel")
    assert fit.diagnostics.flags == {"boundary"}
    assert fit.loglik == approx(js.heckman(*SCORE, data, rho=0).loglik, abs=1e-4)
    for limit in limits(fit.contrast("tau").profile(cutoff="chi2")):
        held = js.heckman(*SCORE, data, copula="gumbel", tau=limit)
        assert 2 * (fit.loglik - held.loglik) == approx(stats.chi2.ppf(0.95, 1), abs=1e-3)


@pytest.mark.slow
def test_gamma_with_the_gaussian_copula(simulated):
    fit = js.heckman("cost ~ x", "~ z", simulated, "gamma")
    y, x, z = simulated[["cost", "x", "z"]].to_numpy().T

    def parts(p, y, x, z):
        law = stats.gamma(p[2], scale=np.exp(p[0] + p[1] * x) / p[2])
        index = p[3] + p[4] * z
        given = (index + p[5] * stats.norm.ppf(law.cdf(y))) / np.sqrt(1 - p[5] ** 2)
        return law.logpdf(y) + stats.norm.logcdf(given), stats.norm.logcdf(-index)

    p = fit.params.to_numpy()
    assert fit.loglik == approx(np.where(np.isnan(y), *parts(p, y, x, z)[::-1]).sum())
    total = integrate.quad(lambda v: v * np.exp(parts(p, v, x[0], z[0])[0]), 0, 300)[0]
    rate = stats.norm.cdf(p[3] + p[4] * z[0])
    assert fit.predict(of="observed_mean").iloc[0] == approx(total / rate, rel=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("outcome", "family", "copula", "tau"),
    [("cost", "gamma", "clayton", -0.3), ("grade", "ordinal", "gumbel", 0.4)],
)
def test_simulated_data_refit_to_the_model(simulated, outcome, family, copula, tau):
    fit = js.heckman(f"{outcome} ~ arm + x", "~ arm + z", simulated, family, copula=copula, tau=tau)
    check_bootstrap(fit.mean())


def test_only_independence_is_nested_in_another_copula(simulated):
    gumbel = js.heckman(*SCORE, simulated, copula="gumbel")
    assert gumbel.lr_test(js.heckman(*SCORE, simulated, rho=0)).df == 1
    with pytest.raises(js.DataError, match="different copulas"):
        gumbel.lr_test(js.heckman(*SCORE, simulated, rho=0.2))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"copula": "Franck"}, "frank"),
        ({"copula": "frank", "rho": 0.2}, "tau="),
        ({"rho": 0.2, "tau": 0.2}, "not both"),
        ({"copula": "clayton", "tau": 1}, "below 1"),
        ({"family": "poisson"}, "lognormal"),
    ],
)
def test_refusals(simulated, options, message):
    with pytest.raises(js.DataError, match=message):
        js.heckman(*SCORE, simulated, **options)
