"""Profiles of contrasts that run off, bend, have a pole at the estimate, or have a kink.

Each expected value is a closed form, or comes from a grid or from SciPy.
"""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from profile_problems import (
    CUTOFF,
    ends_of,
    fiellers_rays,
    logistic_loss,
    ratio,
    reciprocal,
    reciprocal_rays,
    separated,
    slope_statistic,
    two_means,
)
from pytest import approx
from scipy.optimize import linprog
from scipy.special import expit
from support import lr

import jaxsel as js
from jaxsel.optimize import minimize_nonsmooth

pytestmark = pytest.mark.filterwarnings("ignore::jaxsel.FitWarning")

ROOT = np.sqrt(CUTOFF)


def range_on_disc(g, a, b):
    """The least and greatest of `g` over the region of `two_means(a, b)`."""
    angles, radii = np.linspace(0, 2 * np.pi, 8001), np.linspace(0, ROOT, 50)[:, None]
    values = np.asarray(g({"a": a + radii * np.cos(angles), "b": b + radii * np.sin(angles)}))
    return [values.min(), values.max()]


# Infinite limits


@pytest.mark.parametrize("seed", [27, 28, 30, 38, 49])
def test_a_slope_is_unbounded_exactly_where_a_linear_program_says(seed):
    # Needs a solve that another coordinate's bound stops to count as having run off.
    data, fit = separated(seed)
    design = np.c_[data["x"], np.ones(len(data)), data[["arm", "z"]]]
    margins = (2 * data["y"].to_numpy()[:, None] - 1) * design
    for sign, end in zip((-1, 1), ends_of(fit.contrast("x")), strict=True):
        best = linprog([-sign, 0, 0, 0], -margins, np.zeros(len(data)), bounds=(-1, 1))
        assert (end == sign * np.inf) == (best.fun < -1e-9)
        assert end == sign * np.inf or abs(end) < 100


def overflowing(p, data):
    eta = p["a"] + p["b"] * data[0]
    return data[1] * eta - jnp.log(1 + jnp.exp(eta))


@pytest.mark.parametrize(("centre", "last_zero"), [(3.5, 4), (3.5, 2), (0, 3)])
def test_a_limit_is_infinite_although_the_likelihood_overflows_early(centre, last_zero):
    # Needs a solve that overflow stops on its way out to count as unbounded.
    x, y = np.arange(8) - centre, 1.0 * (np.arange(8) > last_zero)
    lower, upper = ends_of(js.fit(overflowing, {"a": 0, "b": 0}, np.array([x, y])).contrast("b"))
    assert upper == np.inf
    assert slope_statistic(x, np.ones((8, 1)), y, lower) == approx(CUTOFF, abs=1e-3)


def test_a_pole_that_rounding_keeps_within_a_million_widths():
    # Needs any solve that stalls beside a pole in the region to count as unbounded.
    contrast = two_means(1e8 - 0.96, -1.59).contrast(lambda p: 1 / (p["a"] - 1e8))
    assert ends_of(contrast) == approx(reciprocal_rays(-0.96), rel=1e-4)


@pytest.mark.parametrize("a", [0, 1e-6])
def test_an_estimate_on_a_pole(a):
    # Needs the width to be measured away from the pole, and a value that falls from beside it not
    # to count as infinite.
    assert ends_of(two_means(a, 1.49).contrast(ratio)).tolist() == [-np.inf, np.inf]
    fit = two_means(a, 3)
    assert ends_of(fit.contrast(ratio)) == approx(fiellers_rays(a, 3), rel=1e-4)
    assert ends_of(fit.contrast(reciprocal)) == approx(reciprocal_rays(a), rel=1e-4)
    square = fit.contrast(lambda p: 1 / p["a"] ** 2)
    assert ends_of(square) == approx([1 / CUTOFF, np.inf], rel=1e-4)


# Other branches


def test_a_limit_on_a_branch_that_only_rays_from_the_mode_at_infinity_reach():
    # Needs rays from the mode as well as from its restart point.
    data, fit = separated(394)
    design, y = np.c_[np.ones(len(data)), data[["arm", "x", "z"]]], data["y"].to_numpy()

    beta = np.array([21847.687, -3924.593, 16035.769, -25664.997])
    untreated = design @ (beta * [1, 0, 1, 1])
    effect = np.mean(expit(untreated + beta[1]) - expit(untreated))
    # The data are completely separated, so the deviance is twice the loss.
    assert 2 * logistic_loss(beta, design, y) < CUTOFF
    assert ends_of(fit.compare("arm", 0, 1))[0] < effect < -0.18


def bump(p):
    return p["b"] + 3 * jnp.exp(-4 * p["a"] ** 2)


def cubic(p):
    return p["b"] + p["a"] ** 3


@pytest.mark.parametrize(("g", "means"), [(bump, (1.6, 2.7)), (cubic, (0, 0))])
def test_a_function_that_is_flat_at_the_mode_and_bends_farther_out(g, means):
    # Needs probes before the local tier is trusted.
    assert ends_of(two_means(*means).contrast(g)) == approx(range_on_disc(g, *means), abs=1e-3)


def test_a_bend_in_one_of_many_directions():
    # Needs the probes as starts.
    fit = js.fit(lambda p, _: -0.5 * jnp.sum(p["x"] ** 2 / np.arange(1, 9)), {"x": np.zeros(8)})
    contrast = fit.contrast(lambda p: p["x"][1] / 2**0.5 + jnp.maximum(p["x"][0] - 1, 0) ** 3 * 9)
    expected = range_on_disc(lambda p: p["b"] + np.maximum(p["a"] - 1, 0) ** 3 * 9, 0, 0)
    assert ends_of(contrast) == approx(expected, abs=1e-3)


def test_a_gentle_function_stays_in_the_local_tier(monkeypatch):
    monkeypatch.delattr("jaxsel.inference.profile.limits.survey")
    contrast = two_means(40, 30).contrast(ratio)
    assert ends_of(contrast) == approx(fiellers_rays(40, 30)[1:3], rel=1e-5)


def test_the_statistic_at_the_top_of_fiellers_curve():
    # Needs a stiff penalty for a solve that goes on from where the ratio is 0/0.
    for a, b in [(-1.09, -6.23), (0.82, 2.09)]:
        values = np.tan(np.arctan(-a / b) + np.linspace(-0.09, 0.09, 7))
        expected = (b - values * a) ** 2 / (1 + values**2)
        assert lr(two_means(a, b).contrast(ratio), values) == approx(expected, abs=1e-5)


# Kinks


def absolute(p):
    return jnp.abs(p["a"])


def larger(p):
    return jnp.maximum(p["a"], p["b"])


def tilted(p):
    return jnp.abs(p["a"]) + p["b"]


def test_an_absolute_value_reaches_zero_and_no_further():
    # Needs solves that stall at a kink to be finished.
    contrast = two_means(0.5, 1).contrast(absolute)
    interval = contrast.profile(cutoff="chi2")
    assert (interval.lower, interval.upper) == (0, approx(0.5 + ROOT))
    assert interval.ends == ("boundary", "crossing")
    assert lr(contrast, np.array([-1, 0, 0.1])) == approx([np.inf, 0.25, 0.16])


def test_the_statistic_where_the_constrained_maximum_is_on_a_kink():
    # The nearest point with max(a, b) = t, for t below both means, is (t, t).
    values = np.array([-1.0, 0.0])
    expected = (0.5 - values) ** 2 + (1 - values) ** 2
    assert lr(two_means(0.5, 1).contrast(larger), values) == approx(expected, abs=1e-5)


@pytest.mark.parametrize("g", [larger, tilted, bump])
def test_random_means_give_the_range_over_the_disc(g):
    for means in np.random.default_rng(0).normal(size=(4, 2)):
        found = ends_of(two_means(*means).contrast(g))
        assert found == approx(range_on_disc(g, *means), abs=2e-3)


def test_the_edge_of_a_domain_is_not_taken_for_a_kink():
    def function(x):
        return (x[0] if x[0] > 0 else np.nan), np.ones(1)

    assert minimize_nonsmooth(function, np.ones(1)) is None


def test_a_sum_of_absolute_values_with_several_kinks_at_its_limit():
    # The least sum over a ball shrinks every mean by the same amount, and the small ones to zero.
    means = np.array([0.2, -0.4, 0.1, 3, -2.5, 0.6])
    fit = js.fit(lambda p, m: -0.5 * jnp.sum((p["x"] - m) ** 2), {"x": np.zeros(6)}, means)
    shrinkage = np.sqrt((CUTOFF - 0.57) / 2)
    lower, _ = ends_of(fit.contrast(lambda p: jnp.abs(p["x"]).sum()))
    assert lower == approx(5.5 - 2 * shrinkage, abs=1e-5)


def test_a_jump_leaves_no_trace_in_the_gradient():
    # Needs probes to compare values as well as gradients.
    contrast = two_means(0, 0).contrast(lambda p: p["b"] + 3 * jax.nn.sigmoid(200 * (p["a"] - 1.1)))
    assert ends_of(contrast)[-1] > 4.5
