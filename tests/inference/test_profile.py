"""Profile sets on seeded random problems, against brute force and closed forms."""

import pickle

import numpy as np
import pandas as pd
import pytest
from profile_problems import CUTOFF, separated
from pytest import approx
from scipy.optimize import minimize
from scipy.special import expit, log_expit, xlogy
from scipy.stats import chi2, norm
from support import case, limits

import jaxsel as js

pytestmark = pytest.mark.filterwarnings("ignore::jaxsel.FitWarning")

SCALES = {"difference": expit, "ratio": log_expit, "odds_ratio": lambda logit: logit}


def bisect(is_inside, inside, outside, turns=50):
    for _ in range(turns):
        middle = (inside + outside) / 2
        good = is_inside(middle)
        inside, outside = np.where(good, middle, inside), np.where(good, outside, middle)
    return inside


def check_ends(contrast, interval):
    for limit, end in zip(limits(interval), interval.ends, strict=True):
        assert end != "failed"
        if end == "crossing":
            assert contrast.lr(limit) == approx(CUTOFF, abs=1e-3)


def logit_range(events, trials, loss):
    top = xlogy(events, events / trials) + xlogy(trials - events, 1 - events / trials)
    best = np.clip(np.log(events + 1e-300) - np.log(trials - events + 1e-300), -200, 200)

    def is_inside(t):
        return events * log_expit(t) + (trials - events) * log_expit(-t) >= top - loss - 1e-12

    return [bisect(is_inside, best + 0 * loss, far + 0 * loss) for far in (-200, 200)]


@pytest.mark.parametrize("seed", range(45))
def test_two_binomials(seed):
    # Every point on the region's edge splits the allowed loss between the two groups.
    rng, scale = np.random.default_rng(seed), list(SCALES)[seed % 3]
    trials = rng.choice([1, 2, 5, 20, 300, 100_000], 2)
    events = [rng.choice([0, 1, n - 1, n, rng.integers(n + 1)]) for n in trials]
    loss, g = CUTOFF / 2 * np.sin(np.linspace(0, np.pi / 2, 2001)) ** 2, SCALES[scale]
    first = logit_range(events[0], trials[0], loss)
    second = logit_range(events[1], trials[1], CUTOFF / 2 - loss)
    expected = np.array([(g(second[0]) - g(first[1])).min(), (g(second[1]) - g(first[0])).max()])

    contrast = js.two_binomial(events, trials, scale)
    interval = contrast.profile(cutoff="chi2")
    assert len(interval.pieces) == 1
    has_no_events = scale != "difference" and not any(events)
    if has_no_events or (scale == "odds_ratio" and (events == trials).all()):
        assert np.isnan(interval.estimate)
    else:
        assert interval.lower - 1e-9 <= interval.estimate <= interval.upper + 1e-9
    if scale == "difference":
        assert limits(interval) == approx(expected, abs=1e-4 * np.ptp(expected))
    else:
        expected[abs(expected) > 100] *= np.inf
        assert limits(interval) == approx(np.exp(expected), rel=1e-4)
    check_ends(contrast, interval)


@pytest.mark.parametrize("seed", range(40))
def test_a_risk_difference_on_a_logistic_line(seed):
    # The region is convex, so rays from any point inside it sweep all of it.
    rng, x = np.random.default_rng(seed), np.arange(4.0) - 1.5
    trials = rng.choice([3, 5, 8, 20, 80], 4)
    events = rng.binomial(trials, expit(1.5 * rng.normal() + rng.normal() * x))
    a, b = np.sort(rng.choice(np.arange(-2.5, 4, 0.5), 2, replace=False))

    def loglik(line):
        eta = line[0][..., None] + line[1][..., None] * x
        return (events * log_expit(eta) + (trials - events) * log_expit(-eta)).sum(-1)

    top = -minimize(lambda line: -loglik(line), [0, 0], options={"gtol": 1e-9}).fun
    inner = minimize(lambda line: 1e-3 * line @ line - loglik(line), [0, 0]).x[:, None]
    angles = np.linspace(0, 2 * np.pi, 4000)
    rays = np.array([np.cos(angles), np.sin(angles)])
    edge = bisect(lambda r: loglik(inner + r * rays) > top - CUTOFF / 2, 0 * angles, 400, 30)
    shares = np.r_[np.geomspace(1e-3, 0.1, 20), np.linspace(0.1, 1, 20)][:, None]
    intercept, slope = inner[..., None] + shares * edge * rays[:, None]
    values = expit(intercept + slope * b) - expit(intercept + slope * a)

    table = pd.DataFrame({"x": x, "events": events, "n": trials})
    contrast = js.glm("events ~ x", table, "binomial", trials="n").compare_at({"x": a}, {"x": b})
    interval = contrast.profile(cutoff="chi2")
    assert np.array(interval.pieces) == approx(np.array([[values.min(), values.max()]]), abs=1e-3)
    check_ends(contrast, interval)


@pytest.mark.parametrize("seed", [0, 5, 9, 11, 12, 15, 40, 45, 59])
def test_fiellers_sets_in_any_units(seed):
    rng = np.random.default_rng(seed)
    size, unit = rng.choice([4, 6, 30]), 10.0 ** rng.integers(-3, 4)
    below = (rng.normal(size=size) + rng.choice([0, 0.5, 1])) * unit
    above = (rng.normal(size=size) + rng.choice([0, 1, 3])) * unit
    a, b, spread = below.mean(), above.mean(), below.var() + above.var()
    allowed = np.expm1(CUTOFF / 2 / size) * spread
    roots = np.sort(np.roots([a * a - allowed, -2 * a * b, b * b - allowed]))
    rays = [(-np.inf, roots[0]), (roots[1], np.inf)]
    expected = (
        [(-np.inf, np.inf)] if np.iscomplexobj(roots) else [roots] if a * a > allowed else rays
    )

    data = pd.DataFrame({"top": np.repeat([0, 1], size), "y": np.r_[below, above]})
    ratio = js.glm("y ~ top", data).compare("top", 0, 1, scale="ratio")
    assert np.array(ratio.profile(cutoff="chi2").pieces) == approx(np.array(expected), rel=1e-4)
    d = np.array([-1000, -5, -1, 0.5, 3, 1000])
    statistics = 2 * size * np.log1p((b - d * a) ** 2 / (1 + d * d) / spread)
    assert ratio.lr(d) == approx(statistics, abs=1e-4)


@pytest.mark.parametrize("seed", range(4))
def test_an_unidentified_difference_reaches_the_worst_cases(seed):
    counts = np.random.default_rng(seed).integers(1, 40, (2, 3))
    (ones, _, missing), sizes = counts.T, counts.sum(1)
    y = np.concatenate([np.repeat([1, 0, np.nan], arm) for arm in counts])
    data = pd.DataFrame({"arm": np.repeat([0, 1], sizes), "y": y})
    fit = js.selection("y ~ arm", "~ arm", data, "binomial", by="arm")
    assert fit.diagnostics.flags == {"singular", "weakly_identified"}
    lower = js.two_binomial(ones + missing * [1, 0], sizes).profile(cutoff="chi2").lower
    upper = js.two_binomial(ones + missing * [0, 1], sizes).profile(cutoff="chi2").upper
    assert np.ravel(fit.compare("arm", 0, 1).profile(cutoff="chi2").pieces) == approx(
        [lower, upper], abs=1e-4
    )


@pytest.mark.parametrize("seed", range(8))
def test_no_fixed_slope_beats_the_fit_in_small_trials(seed):
    rng = np.random.default_rng(seed)
    arm, (w, y) = np.arange(80) % 2, rng.normal(size=(2, 80))
    seen = rng.random(80) < expit(0.5 + rng.choice([0, 1.5]) * w + rng.choice([0, 1, 4]) * y)
    data = pd.DataFrame({"arm": arm, "w": w, "y": np.where(seen, y, np.nan)})
    fit = js.selection("y ~ arm", "~ arm + w", data)
    effect, loglik = fit.compare("arm", 0, 1), fit.loglik
    slopes = np.outer([-1, 1], np.geomspace(0.1, 1000, 20)).ravel()
    assert effect.sensitivity(slopes)["loglik"].max() <= loglik + 1e-6
    check_ends(effect, effect.profile(cutoff="chi2"))
    assert fit.loglik == loglik


def test_the_statistic_finds_a_limit_that_lies_on_a_branch_at_infinity():
    effect = separated(176)[1].compare("arm", 0, 1)
    check_ends(effect, effect.profile(cutoff="chi2"))


def test_a_separated_coefficient_is_unbounded_along_a_narrow_cone():
    slope = separated(56)[1].contrast("x")
    interval = slope.profile(cutoff="chi2")
    assert (interval.estimate, interval.lower) == (-np.inf, -np.inf)
    check_ends(slope, interval)


def test_a_slope_that_runs_off_does_not_take_the_effect_with_it():
    rng = np.random.default_rng(5)
    size = rng.choice([50, 100, 400])
    arm, w = np.arange(size) % 2, rng.normal(size=size)
    y = 10 + arm + 2 * rng.normal(size=size)
    data = pd.DataFrame({"arm": arm, "w": w, "y": np.where(y + w > 10, y, np.nan)})
    effect = js.selection("y ~ arm", "~ arm + w", data).compare("arm", 0, 1)
    interval = effect.profile(cutoff="chi2")
    assert interval.ends == ("crossing", "crossing")
    check_ends(effect, interval)


def test_a_separated_groups_other_branch_lengthens_the_interval():
    effect = separated(394)[1].compare("arm", 0, 1)
    check_ends(effect, effect.profile(cutoff="chi2"))


def test_a_narrow_gap_between_two_maxima_is_real():
    # With delta * sigma fixed the likelihood has one top, so a scan over it misses no branch.
    data, nodes = case("two_peaks"), np.linspace(-8, 8, 161)
    arm, seen = (data["arm"] == "treated").to_numpy(), data["y"].notna().to_numpy()
    y, design = data["y"].to_numpy()[seen], np.c_[np.ones(len(data)), arm, data["w"]]

    def loss(theta, steepness):
        mean, sigma, eta = theta[0] + 0.8 * arm, np.exp(theta[1]), design @ theta[2:]
        observed = norm.logpdf(y, mean[seen], sigma) + log_expit(eta[seen] + steepness * y / sigma)
        lost = expit(-(eta + steepness * mean / sigma)[~seen, None] - steepness * nodes)
        return -observed.sum() - np.log(lost @ norm.pdf(nodes) * 0.1).sum()

    scan = [minimize(loss, np.zeros(5), (s,)).fun for s in np.r_[-6, -3, -2:4.1:0.25, 6, 10]]
    statistic = 2 * (min(scan) - 461.181441)
    assert statistic > CUTOFF + 0.1
    effect = js.selection("y ~ arm", "~ arm + w", data).compare("arm", "control", "treated")
    assert statistic - 0.05 < effect.lr(0.8) <= statistic


def test_a_contrast_can_be_pickled():
    contrast = pickle.loads(pickle.dumps(js.two_binomial((4, 12), (20, 20))))
    assert limits(contrast.profile(cutoff="chi2")) == approx((0.1050741, 0.6492062), abs=1e-5)


def test_the_curve_passes_through_the_limits():
    contrast = js.two_binomial((4, 12), (20, 20))
    curve, interval = contrast.curve(), contrast.profile(cutoff="chi2")
    inside = curve["value"].between(interval.lower, interval.upper)
    assert ((curve["lr"] < CUTOFF) == inside).all() and 0 < inside.sum() < len(curve)
    assert interval.p_value == approx(chi2.sf(6.9043697, 1))
