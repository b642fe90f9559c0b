"""Small problems whose profile is wrong without one particular safeguard of the search.

Each expected value is a closed form, or comes from a grid or from SciPy.
"""

from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from profile_problems import (
    CUTOFF,
    ends_of,
    fiellers_rays,
    ratio,
    reciprocal,
    reciprocal_rays,
    separated,
    slope_statistic,
    two_means,
)
from pytest import approx
from support import limits, lr

import jaxsel as js
from jaxsel.frames.sample import Sample
from jaxsel.models.likelihood import Likelihood
from jaxsel.models.model import Model, Traits
from jaxsel.models.parameters import Parameter, Parameters
from jaxsel.models.sensitivity import Instruments, response_slopes
from jaxsel.models.space import SearchSpace
from jaxsel.numerics.blocks import pack

pytestmark = pytest.mark.filterwarnings("ignore::jaxsel.FitWarning")


def crossings(grid, loglik):
    """Where a profile log-likelihood on a grid passes the cutoff."""
    return grid[np.flatnonzero(np.diff(loglik > loglik.max() - CUTOFF / 2))]


# Two normal means with unit standard errors


def test_a_reciprocal_is_two_rays_although_the_likelihood_is_quadratic():
    # Needs the check on the contrast's curvature before one solve for each limit is trusted.
    assert ends_of(two_means(0.5, 0).contrast(reciprocal)) == approx(reciprocal_rays(0.5), rel=1e-4)


def test_a_ray_is_found_when_the_region_barely_crosses_the_pole():
    # Needs a restart point on the other side of the pole.
    assert ends_of(two_means(1.95, 3).contrast(ratio)) == approx(fiellers_rays(1.95, 3), rel=1e-3)


def test_a_short_gap_between_two_rays_is_kept():
    # Needs the search for a limit to refuse a step across a pole.
    assert ends_of(two_means(1.86, 0.7).contrast(ratio)) == approx(
        fiellers_rays(1.86, 0.7), rel=1e-4
    )


def test_a_pole_far_from_the_origin_gives_infinite_limits():
    # Needs a search that rounding stops beside a pole to count as unbounded.
    fit = js.fit(lambda p, m: -0.5 * (p["a"] - m) ** 2, {"a": 1e8 + 1}, 1e8 + 0.5)
    contrast = fit.contrast(lambda p: 1 / (p["a"] - 1e8))
    assert ends_of(contrast) == approx(reciprocal_rays(0.5), rel=1e-4)


def test_the_statistic_beyond_a_pole_outside_the_region():
    # Needs restart points past the pole, and constrained steps that refuse to cross it.
    values = np.array([-100, -5, -0.5])
    assert lr(two_means(10, 20).contrast(reciprocal), values) == approx((10 - 1 / values) ** 2)


def test_the_statistic_of_a_ratio_whose_constraint_passes_through_zero_over_zero():
    # Needs a further step along the constraint when a solve stops where the ratio is 0/0.
    a, b = 0.1, 0.25
    assert two_means(a, b).contrast(ratio).lr(-1.0) == approx((a + b) ** 2 / 2, abs=1e-5)


def test_the_statistic_on_a_branch_that_starts_outside_the_region():
    # Needs restart points beyond the edge of the likelihood region.
    (a, b), value, grid = (0.61, -51.11), -112.75, np.linspace(-10, 10, 2_000_001)
    expected = ((grid - a) ** 2 + (value - grid**3 - b) ** 2).min()
    contrast = two_means(a, b).contrast(lambda p: p["b"] + p["a"] ** 3)
    assert contrast.lr(value) == approx(expected, abs=1e-3)


def test_a_value_that_is_only_approached_as_the_likelihood_vanishes():
    # Needs a solve whose likelihood falls without bound to count as unattainable, not as failed.
    times = np.linspace(0.1, 3, 30)
    fit = js.fit(lambda p, t: p["log_rate"] - jnp.exp(p["log_rate"]) * t, {"log_rate": 0}, times)
    assert fit.contrast(lambda p: jnp.exp(p["log_rate"])).lr([0, -1]).tolist() == [np.inf] * 2


# Heavy tails and secondary modes


def test_a_sum_whose_limit_lies_in_the_heavier_tail():
    # Needs the check that each limit lies near where the quadratic approximation puts it.
    def loglik(p):
        return -1.5 * jnp.log1p(p["a"] ** 2 / 3) - 0.5 * jnp.log1p(4 * p["b"] ** 2)

    # Every point on the region's edge splits the allowed loss between the two terms.
    loss = np.linspace(0, CUTOFF / 2, 20_001)
    limit = (np.sqrt(3 * np.expm1(loss / 1.5)) + np.sqrt(np.expm1(CUTOFF - 2 * loss) / 4)).max()
    fit = js.fit(lambda p, _: loglik(p), {"a": 0.1, "b": 0.1})
    assert ends_of(fit.contrast(lambda p: p["a"] + p["b"])) == approx([-limit, limit], abs=1e-3)


def mixture(seed):
    """The mean of the larger of two components, and its profile log-likelihood as a function."""

    def loglik(p, y):
        return jnp.logaddexp(
            np.log(0.6) - (y - p["a"]) ** 2 / 2, np.log(0.4) - (y - p["b"]) ** 2 / 2
        )

    def profile(a):
        first, second = (np.exp(-((y - m[:, None]) ** 2) / 2) for m in (a, np.arange(-2, 7, 0.01)))
        return np.array([np.log(0.6 * row + 0.4 * second).sum(1).max() for row in first])

    rng = np.random.default_rng(seed)
    y = np.round(rng.normal(size=20) + rng.choice([1, 2, 4]) * (rng.random(20) < 0.4), 1)
    return js.fit(loglik, {"a": 0.0, "b": 1.0}, y).contrast("a"), profile


def test_a_secondary_mode_above_the_cutoff_adds_a_separate_piece():
    # Needs the check for secondary modes, and edge points not to be joined to the global mode.
    mean, profile = mixture(9)
    grid = np.arange(-2, 6, 0.005)
    expected = crossings(grid, profile(grid))
    assert len(expected) == 4
    assert ends_of(mean) == approx(expected, abs=0.006)


def test_the_statistic_near_a_secondary_mode_below_the_cutoff():
    # Needs a restart point at each secondary mode.
    mean, profile = mixture(3)
    expected = 2 * (profile(np.arange(-1, 1, 0.01)).max() - profile(np.array([3.88]))[0])
    assert expected > CUTOFF
    assert mean.lr(3.88) == approx(expected, abs=2e-3)


def test_a_shallow_gap_between_two_modes_is_kept():
    # Needs the search for a limit to refuse a step whose midpoint is below the cutoff.
    def well(a):
        return 0.9 * a - 1.12 * (a**2 - 1) ** 2

    grid = np.linspace(-3, 3, 60_001)
    fit = js.fit(lambda p, _: well(p["a"]) - p["b"] ** 2 / 2, {"a": 1.0, "b": 0.0})
    assert ends_of(fit.contrast("a")) == approx(crossings(grid, well(grid)), abs=1e-3)


def check_cauchy_ratio(below, above):
    """The ratio of two Cauchy locations is two rays, whose finite ends a grid confirms."""

    def loglik(p, y):
        return -jnp.log1p((y[:, 0] - p["a"]) ** 2) - jnp.log1p((y[:, 1] - p["b"]) ** 2)

    grid = np.linspace(-15, 15, 3000)
    first, second = (-np.log1p((np.c_[y] - grid) ** 2).sum(0) for y in (below, above))
    rows, columns = np.nonzero(first[:, None] + second > first.max() + second.max() - CUTOFF / 2)
    ratios = grid[columns] / grid[rows]
    expected = [-np.inf, ratios[ratios < 0].max(), ratios[ratios > 0].min(), np.inf]
    fit = js.fit(loglik, {"a": 0.0, "b": 0.0}, np.c_[below, above])
    assert ends_of(fit.contrast(ratio)) == approx(expected, abs=0.01)


def test_a_limit_set_by_a_mode_that_the_fit_did_not_find():
    # Needs each limit to be checked by constrained fits from many restart points.
    check_cauchy_ratio([0.2, 7.3, -1.8, 3.4], [8.2, -3.1, -3.2, -0.3])


def test_limits_are_measured_from_a_higher_mode_that_the_fit_did_not_find():
    # Needs restart points on the edge of the likelihood region.
    check_cauchy_ratio([2.2, -10.7, -0.3, -4.8], [9.1, 10.1, -4.8, -6.5])


# Separation


def test_a_separated_slope_has_an_infinite_limit():
    # Needs a contrast that still grows at the bound on the parameters to count as unbounded.
    data, fit = separated(21)
    lower, upper = ends_of(fit.contrast("x"))
    assert upper == np.inf
    others = np.c_[np.ones(len(data)), data[["arm", "z"]]]
    statistic = slope_statistic(data["x"], others, data["y"].to_numpy(), lower)
    assert statistic == approx(CUTOFF, abs=1e-3)


def test_a_separated_slope_has_an_infinite_limit_although_the_likelihood_overflows():
    # Needs overflow far out to count as unbounded, from finite restart points in many directions.
    def loglik(p, data):
        eta = p["a"] + p["b"] * data[0]
        return data[1] * eta - jnp.log(1 + jnp.exp(eta))

    x, y = np.arange(8) - 3.5, 1.0 * (np.arange(8) > 5)
    lower, upper = ends_of(js.fit(loglik, {"a": 0.0, "b": 0.0}, np.array([x, y])).contrast("b"))
    assert upper == np.inf
    assert slope_statistic(x, np.ones((8, 1)), y, lower) == approx(CUTOFF, abs=1e-3)


def test_the_statistic_equals_the_cutoff_at_a_limit_on_a_remote_branch():
    # Needs the points at which the limits are attained as restart points.
    effect = separated(176)[1].compare("arm", 0, 1)
    assert lr(effect, ends_of(effect)) == approx([CUTOFF] * 2, abs=1e-3)


def test_a_limit_at_the_edge_of_the_range_is_exact():
    # Needs a limit within rounding of the edge of the contrast's range to be set to that edge.
    data = pd.DataFrame({"x": np.arange(1, 11), "event": np.repeat([0, 1], 5)})
    risk = js.glm("event ~ x", data, "binomial").mean(at={"x": 5.5})
    assert limits(risk.profile(cutoff="chi2")) == (0, 1)


@dataclass(frozen=True)
class LongArm(Likelihood):
    """In delta it falls steeply by 1.2, and then very slowly, with no second mode."""

    def unit_loglik(self, coefficients, block):
        b, delta = coefficients
        return block["weight"] * (1.2 * jnp.expm1(-200 * delta**2) - 0.002 * delta**2 - b**2 / 2)

    def sample(self, key, coefficients, block):
        return {}


def test_a_limit_on_a_long_arm_of_the_scan():
    # Needs the scan to rule out the local tier, and its points as starts.
    slopes = response_slopes(2, ("delta",), 1.0, "y", Instruments(True))
    listed = [Parameter("b"), Parameter("delta", role="sensitivity")]
    model = Model(
        likelihood=LongArm(),
        data=pack({}, np.ones(1)),
        space=slopes.confine(SearchSpace.around(np.zeros(2), np.eye(2)), None),
        parameters=Parameters.elementwise(listed, np.eye(2), np.zeros(2, bool)),
        traits=Traits(n_coefficients=0, known_smooth=True, preconditioned=True),
        rows=None,
        sensitivity=slopes,
    )

    def bump(delta):
        return 3 * jnp.exp(-((delta - 12) ** 2) / 2)

    delta = np.linspace(11, 13, 20001)
    upper = float(np.max(bump(delta) + np.sqrt(3.841459 - 2.4 - 0.004 * delta**2)))
    contrast = js.Fit(model, Sample("Arm")).contrast(lambda p: p["b"] + bump(p["delta"]))
    assert contrast.profile(cutoff="chi2").upper == approx(upper, abs=1e-4)


def test_a_skewed_likelihood_stays_in_the_local_tier(monkeypatch):
    # Needs the start that is moved back inside the region. The upper limit solves
    # 2 (m - 30 - 30 log(m / 30)) = 3.841459.
    monkeypatch.delattr("jaxsel.inference.profile.limits.survey")
    fit = js.fit(lambda p, _: 30 * p["x"] - jnp.exp(p["x"]), {"x": 3.0})
    upper = np.exp(fit.contrast("x").profile(cutoff="chi2").upper)
    assert 2 * (upper - 30 - 30 * np.log(upper / 30)) == approx(3.841459)


def test_no_solve_sets_out_across_a_gap_between_two_modes():
    def loglik(a):
        return 0.9 * a - 1.03 * (a**2 - 1) ** 2

    fit = js.fit(lambda p, _: loglik(p["a"]) - p["b"] ** 2 / 2, {"a": 1.0, "b": 0.0})
    grid = np.linspace(-2, 2, 400001)
    ends = grid[np.flatnonzero(np.diff(2 * (loglik(grid).max() - loglik(grid)) < 3.841459))]
    assert np.ravel(fit.contrast("a").profile(cutoff="chi2").pieces) == approx(ends, abs=1e-4)
