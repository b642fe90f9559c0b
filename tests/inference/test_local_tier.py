"""Wherever the local tier trusts its answer, the global search must find the same."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal
from profile_problems import CUTOFF, ratio, reciprocal, two_means
from pytest import approx
from scipy.special import expit
from support import effect, selection

import jaxsel as js
from jaxsel.inference import objective
from jaxsel.inference.profile.curve import CONSTRAINED_TOLERANCE, constrained_fits
from jaxsel.inference.profile.limits import Profile
from jaxsel.inference.profile.local import LocalSearch

pytestmark = pytest.mark.filterwarnings("ignore::jaxsel.FitWarning")

ROOTS = np.array([-9, -4, -1.5, 1.5, 4, 9])


def regression(family, seed):
    """Small, with skewed covariates and strong effects. Without an intercept, contrasts fold."""
    rng = np.random.default_rng(seed)
    size = rng.choice([15, 30, 60, 120])
    x = rng.normal(size=size) if seed % 2 else rng.exponential(size=size)
    data = pd.DataFrame({"arm": np.arange(size) % 2, "x": x, "z": rng.normal(size=size)})
    eta = np.c_[np.ones(size), data] @ rng.normal(0, rng.choice([0.4, 1]), 4)
    data["y"] = {
        "binomial": 1 * (rng.random(size) < expit(eta)),
        "poisson": rng.poisson(np.exp(np.clip(eta / 2, -3, 3))),
        "gaussian": 1 + eta + rng.normal(size=size),
        "student_t": eta + rng.standard_t(2, size),
    }[family]
    if family == "binomial" and seed % 3 == 0:
        return js.glm("y ~ 0 + x", data, family).compare("x", 1, 2)
    scale = "ratio" if family == "gaussian" or rng.random() < 0.4 else "difference"
    column = "arm" if rng.random() < 0.6 else "x"
    return js.glm("y ~ arm + x + z", data, family).compare(column, 0, 1, scale=scale)


def estimated_selection(model, seed):
    rng = np.random.default_rng(seed)
    size = rng.choice([80, 150, 400])
    data = pd.DataFrame({"arm": np.arange(size) % 2, "w": rng.normal(size=size)})
    y = 0.5 * data["arm"] + rng.normal(size=size)
    is_seen = rng.random(size) < expit(1 + rng.choice([0.5, 1.5]) * data["w"] + rng.normal() * y)
    return model("y ~ arm", "~ arm + w", data.assign(y=y.where(is_seen))).compare("arm", 0, 1)


def function_of_two_means(function, seed):
    a, b = np.random.default_rng(seed).normal(0, 10, 2)
    return two_means(a, b).contrast(function)


def cubic(p):
    return p["b"] + p["a"] ** 3


def kinked(p):
    return jnp.abs(p["a"]) + jnp.maximum(p["b"], 0)


def trusted_answers_checked(contrast, monkeypatch):
    """How many of the limits and the constrained fits the local tier answers."""
    profile = contrast._state.estimates.profile(0, CUTOFF)
    local, region, fits = profile.local, profile.region, np.zeros(len(ROOTS), int)
    [limits], _ = local.limits(fits[:1], np.array([CUTOFF]))
    targets = (region.centre + ROOTS * region.se)[local.reaches(fits, ROOTS)]
    logliks = targets
    if len(targets):
        found, is_trusted = local.constrained(fits[: len(targets)], targets, CONSTRAINED_TOLERANCE)
        targets, logliks = targets[is_trusted], found.optimum[is_trusted]
    with monkeypatch.context() as patch:
        patch.setattr(LocalSearch, "reaches", lambda _, fits, roots: np.zeros(len(fits), bool))
        searched = Profile(region)
        if not np.isnan(limits).any():
            [piece] = searched.confidence_set().pieces
            assert [end.value for end in piece] == approx(limits, abs=1e-5 * region.se)
        if len(targets):
            assert constrained_fits(searched, targets)[0].loglik == approx(logliks, abs=1e-6)
    return np.isfinite(limits).all(), len(targets)


@pytest.mark.parametrize("seeds", [8, pytest.param(60, marks=pytest.mark.slow)])
@pytest.mark.parametrize(
    ("make", "kind"),
    [
        *((regression, family) for family in ("binomial", "poisson", "gaussian", "student_t")),
        *((estimated_selection, model) for model in (js.selection, js.heckman)),
        *((function_of_two_means, function) for function in (ratio, reciprocal, cubic, kinked)),
    ],
    ids=lambda each: getattr(each, "__name__", each),
)
def test_trusted_answers_are_the_global_ones(make, kind, seeds, monkeypatch):
    counts = [trusted_answers_checked(make(kind, seed), monkeypatch) for seed in range(seeds)]
    assert np.all(np.sum(counts, axis=0) > 0)


def test_a_risk_difference_in_a_small_trial_needs_no_global_search(monkeypatch):
    monkeypatch.delattr("jaxsel.inference.profile.limits.survey")
    rng = np.random.default_rng(0)
    for _ in range(20):
        data = pd.DataFrame({"arm": np.arange(60) % 2, "x": rng.normal(size=60)})
        data["y"] = 1 * (rng.random(60) < expit(-0.7 + 0.8 * data["arm"] + 0.5 * data["x"]))
        contrast = js.glm("y ~ arm + x", data, "binomial").compare("arm", 0, 1)
        interval = contrast.profile(cutoff="chi2")
        assert contrast.lr([interval.lower, interval.upper]) == approx([CUTOFF] * 2, abs=1e-6)


def test_only_a_large_curve_or_grid_is_compiled_and_it_gives_the_same(trial, monkeypatch):
    contrast, calls, solve = effect(selection(trial)), [], objective.solve_compiled
    monkeypatch.setattr(objective, "solve_compiled", lambda *a: calls.append(a) or solve(*a))
    on_host = contrast.curve(), contrast.sensitivity(method="profile")
    assert not calls
    monkeypatch.setattr(objective, "_FEWEST_TO_COMPILE", 10)
    assert_frame_equal(contrast.curve(), on_host[0], atol=1e-8)
    assert_frame_equal(contrast.sensitivity(method="profile"), on_host[1], atol=1e-8)
    assert len(calls) >= 3


def test_pure_limits_say_whether_they_are_the_whole_set():
    def limits(a):
        def loglik(theta):
            return -((theta[0] - a) ** 2) / 2

        top = js.pure.maximize(loglik, jnp.ones(1))
        return js.pure.profile_limits(loglik, lambda theta: 1 / theta[0], top)

    # Far from its pole, near it, and with the pole inside the region, which adds a second ray.
    a, z = np.array([10.0, 2.1, 1.0]), CUTOFF**0.5
    found = jax.jit(jax.vmap(limits))(a)
    assert found.trusted.tolist() == [True, False, False]
    assert np.asarray(found.lower) == approx(1 / (a + z))
    assert np.asarray(found.upper) == approx([*1 / (a[:2] - z), np.inf], rel=1e-5)
