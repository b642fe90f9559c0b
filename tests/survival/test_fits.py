"""Fits with independent censoring, against R and against likelihoods written with SciPy."""

import pickle

import jax
import numpy as np
import pandas as pd
import pytest
from pytest import approx
from support import check_parameters, fit_warnings, limits
from survival_trials import FAMILIES, distribution, load_gbsg, random_trial, recurrence

import jaxsel as js


@pytest.mark.parametrize(
    ("family", "loglik", "hormon", "sigma", "robust"),
    [
        ("exponential", -2620.37098, (0.341037971, 0.127909551), None, 0.120615094),
        ("weibull", -2604.12159, (0.28417369, 0.09498421), (0.74082019, 0.03656499), 0.09526967),
        ("lognormal", -2583.27457, (0.30886725, 0.10030327), (1.0299029, 0.0458497), 0.09908476),
        ("loglogistic", -2590.54866, (0.3229905, 0.0997135), (0.59763315, 0.0290873), 0.10132107),
    ],
)
def test_against_survreg(family, loglik, hormon, sigma, robust):
    fit = recurrence(family)
    assert fit.loglik == approx(loglik, abs=1e-5)
    check_parameters(fit, {"hormon": hormon} | ({"sigma": sigma} if sigma else {}))
    assert fit.contrast("hormon").wald(cov="robust", df=np.inf).se == approx(robust, rel=1e-5)
    assert not fit.diagnostics.flags


def test_against_flexsurvspline():
    fit = recurrence("spline")
    assert fit.loglik == approx(-2583.09108, abs=1e-5)
    expected = {
        "Intercept": (-22.2936478, 2.793357),
        "hormon": (-0.352004407, 0.128243127),
        "gamma[1]": (3.44624953, 0.495675735),
        "gamma[3]": (-0.358223596, 0.259975595),
    }
    check_parameters(fit, expected)
    assert "The knots are at rfstime 72, 502.3, 873, 2456." in str(fit.summary())
    assert recurrence("spline", df=5).loglik == approx(-2581.8214, abs=1e-4)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("seed", range(4))
def test_a_fit_is_the_maximum_of_the_published_likelihood(family, seed):
    data = random_trial(seed)
    fit, t, event = (
        js.survival("t ~ arm + x", data, family, event="event"),
        data["t"],
        data["event"],
    )

    def loglik(params):
        times = distribution(params, family, data, t[event])
        return np.where(event, times.logpdf(t.to_numpy()), times.logsf(t.to_numpy())).sum()

    assert fit.loglik == approx(loglik(fit.params), abs=1e-7)
    # A twentieth of a standard error either way costs 1/800, whatever the direction.
    for step in np.linalg.cholesky(fit.cov).T / 20:
        drops = [fit.loglik - loglik(fit.params + sign * step) for sign in (1, -1)]
        assert drops == approx([1 / 800] * 2, rel=0.02)


@pytest.mark.parametrize("family", FAMILIES)
def test_derivatives_on_the_host_are_those_of_autodiff(family):
    model = js.survival("t ~ arm + x", random_trial(0), family, event="event")._state.model
    rng = np.random.default_rng(0)
    points = np.geomspace(0.01, 3, 12)[:, None] * rng.normal(size=(12, model.space.size))
    # A resample leaves some rows without weight.
    data = model.data._replace(weight=model.data.weight * rng.poisson(1, model.data.weight.shape))
    assert isinstance(data.weight, np.ndarray)
    found, expected = (
        model.likelihood.derivatives_at(model.space.coefficients(points), each)
        for each in (data, jax.device_put(data))
    )
    is_possible = np.isfinite(expected.value)
    assert is_possible.sum() > 6 and (np.isfinite(found.value) == is_possible).all()
    for one, other in zip(found, expected, strict=True):
        assert one[is_possible] == approx(other[is_possible], rel=1e-8, abs=1e-8)


def test_a_study_too_large_for_the_host_gives_the_same_fit():
    large = recurrence(data=pd.concat([load_gbsg()] * 7))
    assert not isinstance(large._state.model.data.weight, np.ndarray)
    assert large.params.to_numpy() == approx(recurrence().params.to_numpy(), abs=1e-7)


def test_a_spline_without_inner_knots_is_the_weibull():
    spline, weibull = recurrence("spline", df=1), recurrence()
    assert spline.loglik == approx(weibull.loglik, abs=1e-8)
    assert spline.params["hormon"] == approx(-weibull.params["hormon"] / weibull.params["sigma"])
    for of in (js.at_most(1000), js.restricted_mean(3000)):
        one, other = (fit.compare("hormon", 0, 1, of=of) for fit in (spline, weibull))
        assert limits(one.wald(df=np.inf)) == approx(limits(other.wald(df=np.inf)), rel=1e-6)
        assert limits(one.profile(cutoff="chi2")) == approx(
            limits(other.profile(cutoff="chi2")), rel=1e-4
        )


@pytest.mark.parametrize("family", ["weibull", "spline"])
def test_weights_are_counts(family):
    data = load_gbsg().assign(n=lambda frame: frame["age"] % 3)
    weighted = recurrence(family, data, weights="n")
    repeated = recurrence(family, data.loc[data.index.repeat(data["n"])])
    assert weighted.loglik == approx(repeated.loglik, abs=1e-7)
    pd.testing.assert_frame_equal(weighted.to_frame(), repeated.to_frame(), rtol=1e-5)
    curves = [fit.curves("hormon", [900]) for fit in (weighted, repeated)]
    pd.testing.assert_frame_equal(*curves, rtol=1e-5)


def test_sampling_weights_have_no_unit_and_take_the_sandwich():
    fit = recurrence(data=load_gbsg().assign(w=12.5), weights="w", weight_type="sampling")
    assert fit.se["hormon"] == approx(0.09526967, rel=1e-5)


@pytest.mark.parametrize("family", ["weibull", "spline"])
def test_units_and_codings_change_nothing(family):
    data = load_gbsg()
    expected = recurrence(family).compare("hormon", 0, 1, of=js.at_most(1825)).wald()
    other = data.assign(status=data["status"] == 1, age=1e6 + data["age"]).iloc[::-1]
    fit = recurrence(family, other, "I(rfstime * 86400) ~ 0 + C(hormon) + nodes + age")
    found = fit.compare("hormon", 0, 1, of=js.at_most(1825 * 86400)).wald()
    assert limits(found) == approx(limits(expected), rel=1e-6)


def test_without_censoring_a_lognormal_fit_is_the_regression():
    data = load_gbsg().query("status == 1")
    with fit_warnings() as raised:
        found = recurrence("lognormal", data).compare("hormon", 0, 1).wald()
    expected = js.glm("rfstime ~ hormon + nodes + age", data, "lognormal").compare("hormon", 0, 1)
    assert limits(found) == approx(limits(expected.wald()), rel=1e-6)
    assert not raised


@pytest.mark.parametrize(("family", "end"), [("weibull", "upper"), ("spline", "lower")])
def test_an_arm_without_events_is_flagged_and_has_a_one_sided_profile(family, end):
    data = load_gbsg()
    data.loc[data["hormon"] == 1, "status"] = 0
    with pytest.warns(js.FitWarning, match="no finite estimate of hormon"):
        fit = recurrence(family, data)
    interval = fit.contrast("hormon").profile()
    assert np.isinf(getattr(interval, end)) and np.isfinite(limits(interval)).sum() == 1
    assert fit.mean(at={"hormon": 1}, of=js.at_most(1000)).estimate == approx(0, abs=1e-8)


def test_a_spline_whose_hazard_dips_below_zero_says_so():
    times = np.r_[np.linspace(1, 1.3, 30), np.linspace(40, 52, 30)]
    with pytest.warns(js.FitWarning, match="hazard is negative at some t from"):
        fit = js.survival("t ~ 1", pd.DataFrame({"t": times, "e": 1}), "spline", event="e", df=5)
    assert np.diff(fit.curves(times=np.geomspace(1.3, 40, 12))["estimate"]).max() > 0


def test_nested_families_and_splines_are_tested():
    fits = [recurrence("exponential"), recurrence(), *(recurrence("spline", df=k) for k in (2, 4))]
    for smaller, larger, df in zip(fits, fits[1:], [1, 1, 2], strict=False):
        test = larger.lr_test(smaller)
        assert (test.statistic, test.df) == approx((2 * (larger.loglik - smaller.loglik), df))
    assert test.p_value == approx(np.exp(-test.statistic / 2))


def test_fits_that_are_not_nested_are_not_tested():
    with pytest.raises(js.DataError, match="lacks a knot"):
        recurrence("spline", df=3).lr_test(recurrence("spline", df=2))
    with pytest.raises(js.DataError, match="The families are"):
        recurrence("lognormal").lr_test(recurrence("exponential"))
    other_events = load_gbsg().assign(status=lambda frame: 1 - frame["status"])
    with pytest.raises(js.DataError, match="not of the same outcomes"):
        recurrence().lr_test(recurrence(data=other_events, formula="rfstime ~ hormon"))


def test_summaries_count_events_and_name_the_assumption():
    data, fit = load_gbsg(), recurrence()
    text = " ".join(str(fit.summary()).split())
    assert "Of 686 subjects, 299 had the event and 387 were censored. Censoring is taken" in text
    assert "log time ratios" in text and "missing" not in text
    risk = js.at_most(1825)
    text = " ".join(str(fit.compare("hormon", 0, 1, of=risk).summary()).split())
    assert "hormon subjects events censored 0 440 205 235 1 246 94 152" in text
    treated = data[data["hormon"] == 1]
    assert "all 246 94 152" in " ".join(str(fit.mean(over=treated, of=risk).summary()).split())
    for unknown in (treated.drop(columns="status"), treated.assign(status=np.nan)):
        assert "events" not in str(fit.mean(over=unknown, of=risk).summary())


def test_a_fit_survives_pickling():
    fit, of = recurrence("spline"), js.at_most(1000)
    assert pickle.loads(pickle.dumps(fit)).mean(of=of).estimate == fit.mean(of=of).estimate


def one_arm_without_events(size, seed, spread):
    rng, arm = np.random.default_rng(seed), np.arange(size) % 2
    x = rng.normal(size=size)
    time, end = np.exp(0.5 * x) * rng.exponential(size=size) ** spread, rng.uniform(0.1, 3, size)
    event = (time < end) & (arm == seed // 2 % 2)
    return pd.DataFrame({"arm": arm, "x": x, "t": np.minimum(time, end), "event": event})


@pytest.mark.parametrize(("seed", "ratio"), [(2, -np.inf), (4, np.inf)])
def test_an_arm_that_a_shrinking_sigma_leaves_in_the_tail_is_at_infinity(seed, ratio):
    trial = one_arm_without_events(12, seed, spread=0.2)
    with pytest.warns(js.FitWarning, match="no finite estimate of .*arm"):
        fit = js.survival("t ~ arm + x", trial, "lognormal", event="event")
    assert fit.diagnostics.flags == {"separation"}
    assert fit.contrast("arm").estimate == ratio


@pytest.mark.parametrize("family", ["weibull", "lognormal", "loglogistic"])
def test_events_that_are_fitted_exactly_are_told_as_unbounded(family):
    trial = one_arm_without_events(8, seed=4, spread=0.2)
    with pytest.warns(js.FitWarning, match="unbounded|without bound"):
        fit = js.survival("t ~ arm + x", trial, family, event="event")
    assert fit.diagnostics.flags == {"not_converged"}
