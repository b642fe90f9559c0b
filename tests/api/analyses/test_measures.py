"""`of=` through the whole engine: scales, intervals, weights, grids, words and refusals."""

from functools import partial

import jax
import matplotlib
import numpy as np
import pandas as pd
import pytest
from messages import attempt, words
from numpy.testing import assert_allclose
from pytest import approx
from scipy import special, stats
from statsmodels.tools.numdiff import approx_fprime
from support import OUTCOME, RESPONSE, assert_same_contrast, effect, limits, make_trial, make_visits

import jaxsel as js

pytestmark = pytest.mark.filterwarnings("ignore::jaxsel.FitWarning")

IMPROVED = js.at_most(-3)
NODES, WEIGHTS = special.roots_hermitenorm(80)


@pytest.fixture(scope="module")
def data():
    data = make_trial()
    visits = np.random.default_rng(1).poisson(data["distance"] / 2)
    return data.assign(
        drug=(data["arm"] == "drug") * 1.0, visits=visits, exposure=data["copies"] / 9
    )


@pytest.fixture(scope="module")
def normal(data):
    return js.glm(OUTCOME, data)


@pytest.fixture(scope="module")
def by_arm(data):
    slopes = {"control": -0.1, "drug": 0.3}
    return js.selection(
        "change ~ arm", "~ distance", data, delta=slopes, by="arm", offset="exposure"
    )


def check(contrast, fit, function):
    """`function` gives the contrast from a Series of the parameters."""
    named = lambda values: function(pd.Series(values, fit.params.index))  # noqa: E731
    gradient = approx_fprime(fit.params.to_numpy(), named, 1e-5, centered=True)
    assert contrast.estimate == approx(function(fit.params), rel=1e-6)
    assert_allclose(contrast.gradient, gradient, rtol=1e-4, atol=1e-7)
    assert contrast.wald(df=np.inf).se == approx(np.sqrt(gradient @ fit.cov @ gradient), rel=1e-4)


def selected(p, data, arm, of, distance=None):
    """Each row's measure in the model `by_arm`."""
    mean = p["outcome:Intercept"] + p["outcome:arm[T.drug]"] * (arm == "drug") + data["exposure"]
    y = mean.to_numpy() + p["sigma"] * NODES[:, None]
    z = p["response:Intercept"] + p["response:distance"] * (data["distance"] + (distance or 0))
    seen = WEIGHTS[:, None] / WEIGHTS.sum() * special.expit(z.to_numpy() + p[f"delta[{arm}]"] * y)
    return seen.sum(0) if of == "response_rate" else (seen * y).sum(0) / seen.sum(0)


@pytest.mark.parametrize("of", ["response_rate", "observed_mean"])
def test_each_arm_has_its_own_slope_in_the_response(by_arm, data, of):
    def difference(p):
        return np.mean(selected(p, data, "drug", of) - selected(p, data, "control", of))

    def slope(p):
        after, before = (selected(p, data, "drug", of, step) for step in (1e-3, -1e-3))
        return np.mean(after - before) / 2e-3

    check(effect(by_arm, of=of), by_arm, difference)
    check(by_arm.marginal_effect("distance", at={"arm": "drug"}, of=of), by_arm, slope)
    each = [selected(by_arm.params, data, arm, of) for arm in ("drug", "control")]
    assert_allclose(by_arm.predict(of=of), np.where(data["drug"], *each), rtol=1e-6)
    with pytest.raises(js.DataError, match="Did you mean 'drug'"):
        by_arm.mean(at={"arm": "drugs"}, of=of)


def test_a_probit_heckman_model_gives_the_odds_among_the_observed(data):
    binary = data.assign(y=data["responder"].where(data["change"].notna()))
    fit = js.heckman("y ~ drug", "~ drug + distance", binary, "binomial", rho=0.4)

    def odds(p, drug):
        eta = p["outcome:Intercept"] + p["outcome:drug"] * drug
        z = p["response:Intercept"] + p["response:drug"] * drug + p["response:distance"] * 5
        # Over the response's error, below z.
        t, weights = np.polynomial.legendre.leggauss(80)
        error = z - 6 * (1 + t)
        given = special.ndtr((eta - p["rho"] * error) / np.sqrt(1 - p["rho"] ** 2))
        risk = np.average(given, weights=weights * stats.norm.pdf(error))
        return risk / (1 - risk)

    a, b = ({"drug": drug, "distance": 5} for drug in (0, 1))
    contrast = fit.compare_at(a, b, of="observed_mean", scale="odds_ratio")
    check(contrast, fit, lambda p: odds(p, 1) / odds(p, 0))


def test_a_response_rate_counts_rows_whose_outcome_covariates_are_unknown(data):
    gaps = data.assign(baseline=data["baseline"].where(data["change"].notna()))
    fit = js.heckman("change ~ arm + baseline", RESPONSE, gaps, rho=0)
    seen = js.glm(
        "seen ~ arm + distance", data.assign(seen=data["change"].notna()), "binomial", "probit"
    )
    found = effect(fit, of="response_rate").wald(df=np.inf)
    assert limits(found) == approx(limits(effect(seen).wald()), rel=1e-5)
    assert "all 300 subjects" in words(effect(fit, of="response_rate"))
    assert "with a known baseline" in words(effect(fit, of="observed_mean"))
    with pytest.raises(js.DataError, match="not in the response's formula"):
        fit.marginal_effect("baseline", of="response_rate")


def test_counts_take_their_offset_and_their_ties(data):
    fit = js.glm("visits ~ drug", data, "poisson", offset="exposure")

    def rate(p, drug):
        return stats.poisson.sf(
            2, np.exp(p["Intercept"] + p["drug"] * drug + data["exposure"])
        ).mean()

    for threshold in (3, 2.01, 0.1 * 3 * 10):
        contrast = fit.compare("drug", 0, 1, of=js.at_least(threshold), scale="ratio")
        check(contrast, fit, lambda p: rate(p, 1) / rate(p, 0))
    # An offset cancels from a ratio of means, but not from one of risks.
    with pytest.raises(js.DataError, match="exposure"):
        fit.compare_at({"drug": 0}, {"drug": 1}, of=js.at_least(3), scale="ratio")


def test_the_tails_of_a_binary_outcome_are_its_two_risks(data):
    fit = js.glm("responder ~ arm", data.iloc[:40], "binomial")
    risk, rest = effect(fit), effect(fit, of=js.at_most(0))
    assert limits(effect(fit, of=js.at_least(1)).profile()) == approx(limits(risk.profile()))
    assert limits(rest.score()) == approx([-each for each in limits(risk.score())[::-1]])
    assert effect(fit, of=js.restricted_mean(0.5)).estimate == approx(risk.estimate / 2)
    assert effect(fit, of="observed_mean").estimate == risk.estimate


@pytest.mark.parametrize("options", [{}, {"covariance": "ar1", "by": "arm", "heterogeneous": True}])
def test_repeated_outcomes_take_the_spread_of_their_visit_and_group(options):
    long = make_visits()
    fit = js.mmrm("score ~ arm * C(visit)", long, subject="patient", visit="visit", **options)

    def risk(p, arm):
        mean = p["Intercept"] + p["C(visit)[T.4]"]
        mean += (arm == "drug") * (p["arm[T.drug]"] + p["arm[T.drug]:C(visit)[T.4]"])
        return stats.norm.cdf(12, mean, p[f"sigma[{arm},4]" if options else "sigma[4]"])

    contrast = effect(fit, at={"visit": 4}, of=js.at_most(12))
    check(contrast, fit, lambda p: risk(p, "drug") - risk(p, "control"))
    first = long.query("visit == 4").iloc[:6]
    assert_allclose(
        fit.predict(first, of=js.at_most(12)), first["arm"].map(partial(risk, fit.params))
    )
    wald = contrast.wald()
    for interval in (contrast.profile(), contrast.bootstrap(400, seed=1)):
        assert limits(interval) == approx(limits(wald), abs=0.5 * wald.se)
    with pytest.raises(js.DataError, match="js.diggle_kenward"):
        fit.mean(of="response_rate")


@pytest.mark.parametrize("scale", ["difference", "ratio", "odds_ratio"])
def test_sampled_covariates_add_the_rows_own_variation(normal, data, scale):
    contrast = effect(normal, of=IMPROVED, scale=scale)
    rows = np.array(
        [normal.predict(data.assign(arm=arm), of=IMPROVED) for arm in ("control", "drug")]
    )
    link = {"difference": np.positive, "ratio": np.log, "odds_ratio": special.logit}[scale]
    value = lambda weight: np.diff(link(rows @ weight / weight.sum()))[0]  # noqa: E731
    natural = value if scale == "difference" else lambda weight: np.exp(value(weight))
    assert contrast.estimate == approx(natural(np.ones(len(data))))
    # A row without an outcome has only this influence.
    unseen = data["change"].isna()
    by_covariates = approx_fprime(np.ones(len(data)), natural, 1e-4, centered=True)
    assert_allclose(contrast.influence()[unseen], by_covariates[unseen], rtol=1e-5)
    sampled = contrast.wald(covariates="sampled", df=np.inf)
    assert sampled.se == approx(np.linalg.norm(contrast.influence()))
    assert contrast.bootstrap(400, seed=2, resample="subjects").se == approx(sampled.se, rel=0.2)


@pytest.mark.parametrize("of", [js.restricted_mean(-2), "response_rate"])
def test_frequency_weights_equal_repeated_rows(data, of):
    weighted = js.selection(OUTCOME, RESPONSE, data, delta=-0.2, weights="copies")
    repeated = js.selection(
        OUTCOME, RESPONSE, data.loc[data.index.repeat(data["copies"])], delta=-0.2
    )
    assert_same_contrast(effect(weighted, of=of), effect(repeated, of=of))


@pytest.mark.parametrize("of", [IMPROVED, "observed_mean"])
def test_grids_and_tipping_points_equal_separate_fits(data, of):
    def at(slope):
        slopes = {"control": 0, "drug": slope}
        return effect(js.selection(OUTCOME, RESPONSE, data, delta=slopes, by="arm"), of=of)

    [row] = at(0).sensitivity({"control": [0], "drug": [-0.3]}).itertuples()
    assert (row.lower, row.upper) == approx(limits(at(-0.3).wald()), rel=1e-5)
    if of == IMPROVED:
        tipping = at(0).tipping_point("drug", null=row.lower)
        assert tipping.delta == approx(-0.3, abs=1e-3)


def test_intervals_keep_to_the_measures_range(normal):
    rare = normal.mean(of=js.at_least(7))
    assert np.isnan(rare.wald().p_value) and "outside_range" in rare.wald().flags
    assert 0 < rare.profile().lower < rare.estimate < rare.profile().upper < 1
    capped = normal.mean(of=js.restricted_mean(-12))
    assert capped.wald().upper > -12 > capped.profile().upper


@pytest.mark.slow
def test_intervals_for_a_responder_rate_cover(normal):
    study = effect(normal, of=IMPROVED).coverage(200, seed=1)
    assert study["coverage"].between(0.9, 0.99).all()


def test_a_checkpoint_knows_its_measure(normal, tmp_path):
    run = lambda of: effect(normal, of=of).bootstrap(40, seed=1, checkpoint=tmp_path / "run")  # noqa: E731
    assert limits(run(IMPROVED)) == limits(run(js.at_most(-3.0)))
    for other in ("mean", js.at_most(-3.001), js.at_least(-3)):
        with pytest.raises(js.DataError, match="contrast"):
            run(other)


def test_a_loop_over_thresholds_compiles_once(normal):
    events = []

    def listen(event, *_, **__):
        events.append(event)

    effect(normal, of=js.at_most(0)).profile(), normal.predict(of=js.at_most(0))
    jax.monitoring.register_event_duration_secs_listener(listen)
    for threshold in (-4, -2.5, np.float32(1)):
        effect(normal, of=js.at_most(threshold)).profile(), normal.predict(of=js.at_most(threshold))
    jax.monitoring.unregister_event_duration_listener(listen)
    assert events == []


def test_labels_say_what_is_measured(normal, by_arm):
    matplotlib.use("Agg")
    contrast = effect(normal, of=IMPROVED, scale="ratio")
    assert contrast.label == "P(change ≤ -3), arm: drug vs control (ratio)"
    assert words(contrast.summary()).startswith(
        "Ratio of probability that change ≤ -3, with arm set"
    )
    assert set(contrast.to_frame()["contrast"]) == {contrast.label}
    assert js.plot.profile(contrast).get_xlabel() == contrast.label
    assert normal.predict(of=js.at_least(0.5)).name == "P(change ≥ 0.5)"
    assert normal.mean(of=js.restricted_mean(2)).label == "restricted mean change up to 2"
    assert by_arm.mean(of="observed_mean").label == "mean change if observed"
    slope = by_arm.marginal_effect("distance", of="response_rate")
    assert slope.label == "response rate of change, slope in distance"


def test_a_measure_without_meaning_is_refused(normal, by_arm, data):
    counts, binary = (
        js.glm("visits ~ arm", data, "poisson"),
        js.glm("responder ~ arm", data, "binomial"),
    )
    logs = js.glm("np.log(distance) ~ arm", data)
    refusals = {
        "finite number": lambda: js.at_most([1, 2]),
        "finite number, not inf": lambda: js.restricted_mean(np.inf),
        "needs its value": lambda: normal.mean(of=js.at_most),
        "Did you mean 'response_rate'": lambda: normal.mean(of="response rate"),
        "of=9 is not a measure": lambda: normal.mean(of=9),
        "only in js.custom": lambda: normal.mean(of=lambda p: p["sigma"]),
        "js.glm has none": lambda: normal.mean(of="response_rate"),
        "compares risks": lambda: effect(counts, of=js.restricted_mean(1), scale="odds_ratio"),
        "whole number from 0 up": lambda: counts.mean(of=js.at_least(0)),
        "is 0 or 1": lambda: binary.mean(of=js.at_most(1)),
        "is a logarithm": lambda: effect(logs, of=js.restricted_mean(1), scale="ratio"),
        'It does move of="observed_mean"': lambda: by_arm.compare("distance", 1, 2, of=IMPROVED),
    }
    for message, call in refusals.items():
        with pytest.raises(js.DataError, match=message):
            call()
    assert effect(logs, of=js.at_most(1), scale="ratio").estimate > 0


def test_a_threshold_on_the_wrong_scale_is_warned_of(data):
    fit = js.glm("np.log(baseline) ~ arm", data)
    _, warned = attempt(lambda: effect(fit, of=js.at_most(20)))
    assert "values of np.log(baseline) run from" in warned
    for of in (js.at_most(np.log(20)), js.restricted_mean(20)):
        assert attempt(partial(effect, fit, of=of))[1] == ""


def test_a_t_outcome_without_a_mean_still_has_tails():
    data = pd.DataFrame({"y": stats.t.ppf(np.arange(0.5, 200) / 200, 0.7)})
    fit = js.glm("y ~ 1", data, "student_t")
    centre, sigma, df = fit.params
    assert fit.predict(of=js.at_most(2)).iloc[0] == approx(stats.t.cdf(2, df, centre, sigma))
    with pytest.raises(js.DataError, match="df is above 1"):
        fit.predict(of=js.restricted_mean(2))
