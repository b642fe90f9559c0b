"""The response rate and the observed mean under dropout, against a fine grid and a simulation."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pytest import approx
from scipy import special
from statsmodels.tools.numdiff import approx_fprime
from support import WEEKS, effect, limits, make_visits

import jaxsel as js

pytestmark = pytest.mark.filterwarnings("ignore::jaxsel.FitWarning")

LONG = {"subject": "patient", "visit": "visit"}


@pytest.fixture(scope="module")
def long():
    data = make_visits()
    return data.assign(baseline=data["baseline"].round(), late=data["visit"] > 2)


@pytest.fixture(scope="module")
def fit(long):
    options = {"delta": {"control": -0.1, "drug": 0.3}, "by": "arm", "covariance_by": "arm"}
    outcome = "score ~ visit + arm:late + baseline"
    return js.diggle_kenward(outcome, "~ C(visit) + baseline", long, **LONG, **options)


def reference(p, arm, baseline, last, of):
    """For each of some baselines, by the trapezoid rule."""
    sds, correlations = np.array([p[f"sigma[{arm},{week}]"] for week in WEEKS]), np.eye(3)
    for j, k in zip(*np.tril_indices(3, -1), strict=True):
        correlations[j, k] = correlations[k, j] = p[f"corr[{arm},{WEEKS[k]},{WEEKS[j]}]"]
    z = np.reshape(np.meshgrid(*[np.linspace(-6.3, 6.3, 19)] * 3), (3, -1))
    noise, weights = (
        sds[:, None] * (np.linalg.cholesky(correlations) @ z),
        np.exp(-(z**2).sum(0) / 2),
    )
    staying, y = weights / weights.sum() * np.ones((len(baseline), 1)), None
    for week, error in zip(WEEKS[: last + 1], noise, strict=False):
        mean = p["outcome:Intercept"] + p["outcome:visit"] * week
        mean += p.get(f"outcome:arm[{arm}]:late", 0) * (week > 2)
        earlier, y = y, mean + p["outcome:baseline"] * baseline[:, None] + error
        if earlier is not None:
            odds = p["response:Intercept"] + p.get(f"response:C(visit)[T.{week}]", 0)
            odds = odds + p["response:baseline"] * baseline[:, None]
            staying = staying * special.expit(odds + p["psi"] * earlier + p[f"delta[{arm}]"] * y)
    return staying.sum(1) if of == "response_rate" else (staying * y).sum(1) / staying.sum(1)


@pytest.mark.parametrize("of", ["response_rate", "observed_mean"])
def test_values_and_gradients_agree_with_a_grid(fit, long, of):
    baselines, counts = np.unique(long["baseline"], return_counts=True)

    def average(values, arm, shift=0.0):
        rows = reference(pd.Series(values, fit.params.index), arm, baselines + shift, 2, of)
        return np.average(rows, weights=counts)

    def difference(values):
        return average(values, "drug") - average(values, "control")

    contrast, values = effect(fit, of=of), fit.params.to_numpy()
    assert contrast.estimate == approx(difference(values), abs=1e-6)
    gradient = approx_fprime(values, difference, 1e-5, centered=True)
    assert_allclose(contrast.gradient, gradient, rtol=1e-4, atol=1e-5)
    slope = (average(values, "drug", 1e-3) - average(values, "drug", -1e-3)) / 2e-3
    found = fit.marginal_effect("baseline", at={"arm": "drug"}, of=of)
    assert found.estimate == approx(slope, abs=1e-6)
    rows = long.iloc[:9]
    expected = [
        reference(fit.params, row.arm, np.array([row.baseline]), WEEKS.index(row.visit), of)[0]
        for row in rows.itertuples()
    ]
    assert_allclose(fit.predict(rows, of=of), expected, rtol=0, atol=1e-5)


def test_the_profile_is_the_likelihoods_own(fit):
    contrast = effect(fit, of="response_rate")
    interval, wald = contrast.profile(cutoff="chi2"), contrast.wald(df=np.inf)
    assert limits(interval) == approx(limits(wald), abs=0.2 * wald.se)
    assert contrast.lr(np.array(limits(interval))) == approx([3.8415] * 2, abs=1e-3)


def test_many_visits_agree_with_a_simulation():
    random, count = np.random.default_rng(2), 6

    def simulate(subjects, mean, sigma, rho, intercept, psi, delta):
        matrix = sigma**2 * rho ** np.abs(np.subtract.outer(range(count), range(count)))
        y = random.multivariate_normal(np.full(count, mean), matrix, subjects)
        return y, special.expit(intercept + psi * y[:, :-1] + delta * y[:, 1:])

    y, chances = simulate(200, 1, 1, 0.7, 3, -0.5, -0.5)
    y[:, 1:][~np.logical_and.accumulate(random.random(chances.shape) < chances, 1)] = np.nan
    patient, visit = np.indices(y.shape).reshape(2, -1)
    data = pd.DataFrame({"patient": patient, "visit": visit, "y": y.ravel()})
    fit = js.diggle_kenward("y ~ 1", "~ 1", data, **LONG, delta=-0.5, covariance="ar1")
    y, chances = simulate(1_000_000, *fit.params)
    staying, last = chances.prod(1), data.iloc[[count - 1]]
    assert fit.predict(last, of="response_rate").item() == approx(staying.mean(), abs=1e-3)
    mean = np.average(y[:, -1], weights=staying)
    assert fit.predict(last, of="observed_mean").item() == approx(mean, abs=4e-3)

    # So steep that the odds of a point alone would overflow.
    steep = fit._state.mle.coefficients.copy()
    steep[3:] *= 1000
    estimand = fit.mean(of="observed_mean")._state.labelled.estimand
    assert estimand.values_at(steep[None]) == approx(y[(chances > 0.5).all(1), -1].mean(), abs=0.01)
    found = estimand.function.derivatives_at(steep[None], estimand.constants)
    assert all(np.isfinite(part).all() for part in found)


def test_a_history_that_is_not_defined_is_refused(fit, long):
    dosed = long.assign(dose=np.random.default_rng(0).random(len(long)))
    varying = js.diggle_kenward("score ~ dose", "~ 1", dosed, **LONG, delta=0)
    complete = js.diggle_kenward("score ~ arm", "~ 1", long.fillna(9.0), **LONG, delta=0)
    refusals = {
        "'dose' is by neither": lambda: varying.mean(of="response_rate"),
        "apart from the visit": lambda: fit.compare("late", False, True, of="observed_mean"),
        "no slope in 'visit'": lambda: fit.marginal_effect("visit", of="response_rate"),
        "Nobody drops out": lambda: complete.mean(of="response_rate"),
    }
    for message, call in refusals.items():
        with pytest.raises(js.DataError, match=message):
            call()
    assert complete.mean(of="observed_mean").estimate == complete.mean().estimate
