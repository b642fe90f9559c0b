"""Calibrated cutoffs against distributions that are known exactly."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import stats
from scipy.special import expit, logit, xlogy
from support import effect, fit_warnings, limits, make_trial, normal_mean, selection

import jaxsel as js
from jaxsel.inference.objective import Objective
from jaxsel.inference.simulation import repeats, statistics

pytestmark = pytest.mark.filterwarnings("ignore::jaxsel.FitWarning")

SIZE = 20
SECOND_RISK = {
    "difference": lambda first, d: first + d,
    "ratio": lambda first, d: first * d,
    "odds_ratio": lambda first, d: expit(logit(first) + np.log(d)),
}


def exact_p_value(events, scale, d):
    """The chance of a statistic at least the data's, over all tables, under the fit at `d`."""

    def loglik(count, risk):
        return xlogy(count, risk) + xlogy(SIZE - count, 1 - risk)

    low = max(0, -d) if scale == "difference" else 0
    high = min(1, {"difference": 1 - d, "ratio": 1 / d, "odds_ratio": 1}[scale])
    first = low + (high - low) * np.sin(np.linspace(0, np.pi / 2, 4001)) ** 2
    second, counts = np.clip(SECOND_RISK[scale](first, d), 0, 1), np.arange(SIZE + 1)
    held = loglik(counts[:, None, None], first) + loglik(counts[:, None], second)
    free = loglik(counts, counts / SIZE)
    statistics, best = 2 * (free[:, None] + free - held.max(-1)), held[events].argmax()
    chances = np.outer(*(stats.binom.pmf(counts, SIZE, risk[best]) for risk in (first, second)))
    return chances[statistics >= statistics[events] - 1e-5].sum()


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


@pytest.mark.parametrize(
    ("events", "scale"),
    [
        ((4, 12), "difference"),
        slow((0, 3), "difference"),
        slow((0, 0), "difference"),
        slow((0, 20), "difference"),
        slow((1, 19), "difference"),
        slow((4, 12), "ratio"),
        slow((0, 5), "ratio"),
        slow((2, 9), "odds_ratio"),
    ],
    ids=str,
)
def test_two_risks_agree_with_enumeration(events, scale):
    contrast, count = js.two_binomial(events, (SIZE, SIZE), scale), 8000
    interval = contrast.profile(cutoff="bootstrap", replicates=count, seed=1)
    noise = 4 * np.sqrt(0.05 * 0.95 / count)
    assert interval.calibration["failed"].sum() == 0
    for side, outward in enumerate((-1, 1)):
        limit = limits(interval)[side]
        if interval.ends[side] == "boundary":
            assert limit == limits(contrast.profile())[side]
            continue
        # The p-value jumps, so it is looked at on each side of the limit.
        step = outward * (0.002 if scale == "difference" else 0.01 * limit)
        assert exact_p_value(events, scale, limit - step) > 0.05 - noise
        assert exact_p_value(events, scale, limit + step) < 0.05 + noise
        assert contrast.lr(limit) == approx(interval.cutoffs[side], abs=1e-3)


def test_the_p_value_counts_ties():
    interval = js.two_binomial((0, 3), (SIZE, SIZE)).profile(cutoff="bootstrap", seed=1, null=0.3)
    exact = exact_p_value((0, 3), "difference", 0.3)
    assert interval.p_value == approx(exact, abs=4 * np.sqrt(exact * (1 - exact) / 2000))


def test_refitting_repeated_data_sets_once_changes_nothing(monkeypatch):
    counts, refit = [], statistics.Statistics._statistics
    monkeypatch.setattr(
        statistics.Statistics, "_statistics", lambda *a: counts.append(len(a[-1])) or refit(*a)
    )
    contrast = js.two_binomial((4, 12), (SIZE, SIZE))
    once = contrast.profile(cutoff="bootstrap", replicates=200, seed=2)
    assert max(counts) < 120
    monkeypatch.setattr(repeats, "_SMALL_BYTES", 0)
    monkeypatch.setattr(repeats, "_MOST_GROUPS", 0)
    each = contrast.profile(cutoff="bootstrap", replicates=200, seed=2)
    assert limits(each) == approx(limits(once), abs=1e-9)


def test_a_normal_mean_gets_the_t_interval():
    y = np.array([1.2, 0.4, 2.9, 1.7, 0.8, 2.2])
    mean = js.glm("y ~ 1", pd.DataFrame({"y": y})).mean()
    interval = mean.profile(cutoff="bootstrap", replicates=4000, seed=1)
    exact = stats.t.interval(0.95, 5, y.mean(), stats.sem(y))
    # The error of a quantile of |t|, from its density there.
    error = stats.sem(y) * np.sqrt(0.05 * 0.95 / 4000) / (2 * stats.t.pdf(stats.t.isf(0.025, 5), 5))
    assert limits(interval) == approx(exact, abs=4 * error)
    assert interval.monte_carlo_error == approx((error, error), rel=0.5)
    # The statistic is a pivot, so common random numbers give every value the same cutoff.
    assert np.ptp(interval.calibration["cutoff"]) < 1e-3


@pytest.mark.slow
def test_a_large_selection_model_is_near_chi_squared(trial):
    interval = effect(selection(trial)).profile(cutoff="bootstrap", seed=1)
    assert interval.calibration["failed"].sum() == 0
    # The Monte Carlo error of the cutoff is 0.16.
    assert interval.cutoffs == approx((3.84, 3.84), abs=0.65)


def test_a_limit_is_not_given_when_too_many_refits_fail():
    def simulate(key, params, y):
        fresh = params["mu"] + jax.random.normal(key, y.shape)
        return jnp.where(fresh[0] > params["mu"], jnp.nan, fresh)

    mean = js.fit(normal_mean, {"mu": 0.0}, np.arange(5.0), simulate=simulate).contrast("mu")
    with fit_warnings() as raised:
        interval = mean.profile(cutoff="bootstrap", replicates=100, seed=1)
    assert interval.ends == ("failed", "failed")
    assert np.isnan(limits(interval)).all()
    assert any("failed in the calibration" in str(each.message) for each in raised)


@pytest.mark.parametrize(
    "options", [{"cutoff": "bootstrap", "replicates": 20}, {"replicates": 500}]
)
def test_replicates_are_checked(options):
    with pytest.raises(js.DataError, match="replicates"):
        js.two_binomial((4, 12), (SIZE, SIZE)).profile(**options)


@pytest.mark.parametrize("scale", ["difference", slow("odds_ratio")])
def test_the_local_tier_gives_the_statistics_of_the_safeguarded_solver(scale, monkeypatch):
    data = make_trial(40)
    contrast = effect(js.glm("responder ~ arm + baseline", data, "binomial"), scale=scale)
    local = contrast.profile(cutoff="bootstrap", replicates=200, seed=1)
    monkeypatch.setattr(Objective, "solve_near", Objective.solve)
    safeguarded = contrast.profile(cutoff="bootstrap", replicates=200, seed=1)
    assert local.calibration.to_numpy() == approx(safeguarded.calibration.to_numpy(), abs=1e-4)
