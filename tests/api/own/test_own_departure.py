"""A user's departure from missing at random, against the built-in models and closed forms."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from jax.scipy import stats
from numpy.testing import assert_allclose
from pytest import approx
from support import check_parameters, effect, load_btheb, load_mroz, make_trial, normal_mean

import jaxsel as js

pytestmark = pytest.mark.filterwarnings("ignore::jaxsel.FitWarning")

TRIAL = make_trial().eval("drug = arm == 'drug'")
NODES, WEIGHTS = np.polynomial.hermite_e.hermegauss(40)
COMPARED = ["estimate", "se", "loglik"]


def selected(p):
    return js.Selected(dist.Normal(p["mu"], p["sigma"]), lambda y: p["stay"] + p["delta"] * y)


def by_hand(p):
    """The same model, quick to compile, with a slope for each arm if `delta` is a vector."""
    mu, sigma, delta = p["mu"], p["sigma"], p["delta"]
    slope = delta[p["drug"]] if delta.ndim else delta

    def log_prob(y):
        known = jnp.nan_to_num(y)
        seen = stats.norm.logpdf(known, mu, sigma) + jax.nn.log_sigmoid(p["stay"] + slope * known)
        lost = WEIGHTS @ jax.nn.sigmoid(-p["stay"] - slope * (mu + sigma * NODES)) / WEIGHTS.sum()
        return jnp.where(jnp.isnan(y), jnp.log(lost), seen)

    return log_prob


def own(model, stay="~ arm + distance", data=TRIAL, init=(), **options):
    return js.custom(
        model,
        "change",
        data,
        predictors={"mu": "~ arm", "stay": stay},
        init={"sigma": 2, "delta": 0} | dict(init),
        constraints={"sigma": "positive"},
        **{"departure": "delta"} | options,
    )


def built_in(response="~ arm + distance", **options):
    return js.selection("change ~ arm", response, TRIAL, **options)


@pytest.mark.slow
def test_selected_has_the_built_in_sensitivity_analysis():
    pair = [effect(fit) for fit in (own(selected, fixed={"delta": 0}), built_in(delta=0))]
    columns = ["delta", *COMPARED, "shift[control]", "shift[drug]"]
    for grid in ({"delta": [-0.5, 0, 0.3]}, {"shift": [-1, 2]}):
        found, expected = (each.sensitivity(**grid, df=np.inf)[columns] for each in pair)
        assert_allclose(found, expected, atol=1e-4)
    null = pair[1].sensitivity([0.4], df=np.inf)["upper"][0]
    found, expected = (each.tipping_point(null=null, df=np.inf) for each in pair)
    assert [found.delta, *found.shift] == approx([expected.delta, *expected.shift], abs=1e-3)
    assert "delta" in js.plot.sensitivity(pair[0], delta=[0, 1]).get_xlabel().replace("δ", "delta")


@pytest.mark.slow
def test_selected_has_the_built_in_check_of_identification():
    found, expected = own(selected).diagnostics, built_in().diagnostics
    assert found.flags == expected.flags
    assert found.instrument_strength == approx(expected.instrument_strength, rel=0.02)
    blues = load_btheb().assign(change=lambda d: d["bdi8"] / 10, arm=lambda d: d["treatment"])
    messages = own(selected, "~ arm", blues).diagnostics.messages
    assert "No covariate is in the response formula alone" in messages["weakly_identified"]


@pytest.mark.parametrize(("origin", "unit"), [(0, 1), (1000, 1), (5e6, 1e6), (0, 1e-4)])
def test_an_estimated_departure_does_not_depend_on_units(origin, unit):
    data = TRIAL.assign(change=origin + unit * TRIAL["change"])
    fit, expected = own(by_hand, data=data, init={"mu": origin, "sigma": unit}), built_in()
    assert unit * fit.params["delta"] == approx(expected.params["delta"], abs=1e-5)
    assert fit.diagnostics.flags == expected.diagnostics.flags
    assert fit.diagnostics.departure_error == approx(own(by_hand).diagnostics.departure_error, 0.02)
    assert fit.diagnostics.departure_error == approx(expected.diagnostics.departure_error, rel=0.5)


def test_a_fixed_departure_has_grids_slopes_and_curves():
    fit, expected = own(by_hand, fixed={"delta": 0.3}), built_in(delta=0.3)
    assert (fit.params["delta"], fit.se["delta"], fit.aic) == approx((0.3, 0, expected.aic))
    assert "fixed at delta = 0.3" in str(fit.summary())
    pair = fit.contrast("mu:Intercept"), expected.contrast("outcome:Intercept")
    table = pair[0].sensitivity(df=np.inf)
    assert not table.filter(like="shift").size
    assert_allclose(
        table[COMPARED], pair[1].sensitivity(table["delta"], df=np.inf)[COMPARED], atol=1e-3
    )
    assert_allclose(*(each.local_sensitivity() for each in pair), rtol=1e-4)
    assert_allclose(*(each.departure_curve([-0.4, 0.4])["loglik"] for each in (fit, expected)))
    smaller = own(by_hand, "~ distance", fixed={"delta": 0.3})
    assert fit.lr_test(smaller).df == 1
    with pytest.raises(js.DataError, match="shift needs the mean of a missing outcome"):
        pair[0].sensitivity(shift=[1])


@pytest.mark.slow
def test_a_prior_sets_a_fixed_departure_free():
    contrast = own(by_hand, fixed={"delta": 0}).contrast("delta")
    found = contrast.posterior(dist.Normal(0.3, 0.001), chains=1, draws=200, warmup=200, seed=1)
    assert found.estimate == approx(0.3, abs=0.001)


def test_a_vector_is_a_slope_for_each_arm():
    fit = own(by_hand, init={"delta": [0, 0]}, fixed={"delta": 0}, columns=["drug"])
    pair = fit.contrast("mu:arm[T.drug]"), effect(built_in(delta=0, by="arm"))
    found = pair[0].sensitivity({0: [-0.2, 0], 1: [0.1, 0.4]}, df=np.inf)
    expected = pair[1].sensitivity({"control": [-0.2, 0], "drug": [0.1, 0.4]}, df=np.inf)
    assert list(found)[:2] == ["delta[0]", "delta[1]"]
    assert_allclose(found[COMPARED], expected[COMPARED], atol=1e-4)
    tip = pair[0].tipping_point(1, df=np.inf)
    assert tip.delta == approx(pair[1].tipping_point("drug", df=np.inf).delta, abs=1e-3)
    assert "departure" in js.plot.tipping(found).get_xlabel()
    assert "departure" in js.plot.likelihood(fit, values=[-0.1, 0, 0.1]).get_xlabel()


def test_a_coefficient_that_is_an_offset():
    def row(p):
        return dist.Normal(p["mu"], 2)

    data = TRIAL.assign(y=TRIAL["baseline"] / 2)
    held = {"fixed": {"mu:distance": 0}, "departure": "mu:distance"}
    fit = js.custom(row, "y", data, predictors={"mu": "~ distance"}, **held)
    grid = np.array([-1, 0.5])
    expected = data["y"].mean() - grid * data["distance"].mean()
    assert_allclose(fit.contrast("mu:Intercept").sensitivity(grid)["estimate"], expected)


def test_a_departure_that_only_the_contrast_reads():
    def row(p):
        return lambda y: jnp.where(
            jnp.isnan(y), 0, stats.norm.logpdf(jnp.nan_to_num(y), p["mu"], 2)
        )

    held = {"init": {"mu": 0, "extra": 0}, "fixed": {"extra": 0}, "departure": "extra"}
    mean = js.custom(row, "change", TRIAL, **held).contrast(lambda p: p["mu"] + p["extra"] / 4)
    upper = TRIAL["change"].mean() + 1.959964 * 2 / TRIAL["change"].count() ** 0.5
    assert mean.tipping_point(df=np.inf).delta == approx(-4 * upper, rel=1e-4)


@pytest.mark.parametrize("bounds", [(-1, 1), (-2, 5), (-1, None), (None, 3), (None, None)])
def test_any_range_around_zero(bounds):
    # Each of 20 observations is mu + theta, and each of 20 others mu.
    y, x = np.random.default_rng(0).normal(size=40), np.arange(40) % 2

    def fit(**options):
        return js.fit(
            lambda p, y: normal_mean(p, y - p["theta"] * x).sum(),
            {"mu": 0, "theta": 0.2},
            y,
            constraints={"theta": bounds},
            departure="theta",
            **options,
        )

    assert_allclose(fit().params, [y[::2].mean(), y[1::2].mean() - y[::2].mean()], atol=1e-6)
    held = fit(fixed={"theta": -0.7})
    assert_allclose(held.params, [y.mean() + 0.35, -0.7], atol=1e-6)
    table = held.contrast("mu").sensitivity()
    assert_allclose(table["estimate"], y.mean() - table["theta"] / 2, atol=1e-6)
    assert held.contrast("mu").local_sensitivity()["theta"] == approx(-0.5, rel=1e-5)


def test_the_scan_finds_a_higher_maximum_of_any_likelihood():
    # Greene's wage equation, started at its published maximum of -1581.2577.
    d = load_mroz()
    age, one, kids = d["age"] / 10, np.ones(len(d)), d["kids5"] + d["kids618"] > 0
    data = {
        "x": np.c_[one, d["exper"], d["exper"] ** 2 / 100, d["educ"], d["city"]],
        "z": np.c_[one, age, age**2, d["faminc"] / 1e4, kids, d["educ"]],
        "y": d["wage"].fillna(0).to_numpy(),
        "works": d["lfp"].to_numpy(),
    }

    def loglik(p, d):
        e, index = (d["y"] - d["x"] @ p["b"]) / p["sigma"], d["z"] @ p["g"]
        seen = stats.norm.logcdf((index + p["rho"] * e) / jnp.sqrt(1 - p["rho"] ** 2))
        seen += stats.norm.logpdf(e) - jnp.log(p["sigma"])
        return jnp.where(d["works"] == 1, seen, stats.norm.logcdf(-index))

    init = {
        "b": np.array([-1.963, 0.0279, -0.0104, 0.457, 0.4465]),
        "g": np.array([-4.12, 1.84, -0.2409, 0.0568, -0.4506, 0.0953]),
        "sigma": 3.108,
        "rho": -0.132,
    }
    ranges = {"sigma": "positive", "rho": (-1, 1)}
    fit = js.fit(loglik, init, data, constraints=ranges, departure="rho")
    check_parameters(fit, {"b[3]": (0.665679, 0.0766024), "rho": (0.993082, 0.00316041)})
    assert "multiple_maxima" in fit.diagnostics.flags
    row = fit.contrast("b[3]").sensitivity([0.5]).iloc[0]
    assert [row["estimate"], row["loglik"]] == approx([0.572626, -1572.96537], abs=1e-4)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"departure": "dleta"}, "Did you mean 'delta'"),
        ({"departure": True}, "must name a parameter"),
        ({"departure": "sigma"}, "zero at missing at random"),
        ({"departure": "shift", "init": {"shift": 0}}, "Rename"),
        ({"init": {"delta": [0, 0]}, "fixed": {"delta[0]": 0}}, "all of the departure"),
        ({"init": {"delta": np.zeros((2, 2))}}, "number, or a vector"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(js.DataError, match=message):
        own(lambda p: dist.Normal(p["mu"], p["sigma"]), **options)
