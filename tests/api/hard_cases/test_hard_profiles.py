"""Profile intervals where the likelihood or the constraint is awkward.

Each reference was computed twice: by solving the constraint exactly, and by a general
constrained optimiser.
"""

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from pytest import approx
from support import case, limits, lr

import jaxsel as js

pytestmark = pytest.mark.filterwarnings("ignore::jaxsel.FitWarning")


def bernoulli_rows(table):
    """One row per subject from a table with `events` and `n`."""
    rows = table.loc[table.index.repeat(table["n"])]
    event = rows.groupby(level=0).cumcount().to_numpy() < rows["events"].to_numpy()
    rows = rows.assign(event=event.astype(int))
    return rows.drop(columns=["events", "n"]).reset_index(drop=True)


# Empty and nearly empty cells


def test_no_events_in_one_group():
    # At the lower limit the first risk has come back off zero; at the upper it has not.
    ci = js.two_binomial(events=(0, 5), trials=(20, 20)).profile(cutoff="chi2")
    assert limits(ci) == approx((0.0870711, 0.4624702), abs=1e-5)
    assert tuple(ci.ends) == ("crossing", "crossing")


def test_no_events_in_either_group():
    # The Wald standard error is zero, so it cannot size the first step of a search.
    ci = js.two_binomial(events=(0, 0), trials=(20, 20)).profile(cutoff="chi2")
    assert ci.estimate == approx(0, abs=1e-6)
    assert limits(ci) == approx((-0.0915691, 0.0915691), abs=1e-5)
    assert tuple(ci.ends) == ("crossing", "crossing")


def test_all_events_against_none():
    # The estimate is itself the edge of the range, and only one end is a crossing.
    ci = js.two_binomial(events=(20, 0), trials=(20, 20)).profile(cutoff="chi2")
    assert ci.estimate == approx(-1.0, abs=1e-6)
    assert limits(ci) == approx((-1.0, -0.9062328), abs=1e-5)
    assert tuple(ci.ends) == ("boundary", "crossing")


def test_rare_events():
    # The whole interval is about as wide as a careless absolute tolerance.
    ci = js.two_binomial(events=(1, 9), trials=(100000, 100000)).profile(cutoff="chi2")
    assert limits(ci) == approx((2.367327e-05, 0.000153959), abs=1e-9)


def test_ratio_with_an_empty_denominator():
    # The upper limit is infinite, not the large number at which a search gave up.
    ci = js.two_binomial(events=(0, 5), trials=(20, 20), scale="ratio").profile(cutoff="chi2")
    assert limits(ci) == approx((2.317939, np.inf), rel=1e-4)
    assert tuple(ci.ends) == ("crossing", "boundary")


def test_ratio_with_an_empty_numerator():
    # The log of the estimate is minus infinity, so a search cannot start from it.
    ci = js.two_binomial(events=(6, 0), trials=(25, 15), scale="ratio").profile(cutoff="chi2")
    assert limits(ci) == approx((0, 0.5750614), rel=1e-4)
    assert tuple(ci.ends) == ("boundary", "crossing")


def test_ratio_with_no_events_at_all():
    # Both risks can shrink to zero in any ratio, so nothing is excluded.
    ci = js.two_binomial(events=(0, 0), trials=(20, 20), scale="ratio").profile(cutoff="chi2")
    assert limits(ci) == (0, np.inf)
    assert tuple(ci.ends) == ("boundary", "boundary")


def test_odds_ratio_with_a_full_cell():
    # Here it is a risk of one, not of zero, that sends the estimate to infinity.
    ci = js.two_binomial(events=(7, 12), trials=(15, 12), scale="odds_ratio").profile(cutoff="chi2")
    assert limits(ci) == approx((5.295183, np.inf), rel=1e-4)
    assert tuple(ci.ends) == ("crossing", "boundary")


# Separation


@pytest.fixture(scope="module")
def separated():
    x = [1, 2, 3, 4, 5, 6, 7, 8, 9, 10]
    data = pd.DataFrame({"x": x, "event": [0, 0, 0, 0, 0, 1, 1, 1, 1, 1]})
    with pytest.warns(js.FitWarning):
        return js.glm("event ~ x", data, family="binomial")


def test_complete_separation_across_the_gap(separated):
    # No coefficient has an estimate, yet the risk difference has a finite lower limit.
    assert "separation" in separated.diagnostics.flags
    assert separated.loglik == approx(0, abs=1e-4)
    ci = separated.compare_at({"x": 3}, {"x": 8}).profile(cutoff="chi2")
    assert ci.estimate == approx(1, abs=1e-4)
    assert limits(ci) == approx((0.7745897, 1.0), abs=1e-4)
    assert tuple(ci.ends) == ("crossing", "boundary")


def test_complete_separation_on_one_side_of_the_gap(separated):
    # Both fitted risks are one, so the contrast and its gradient underflow to zero.
    contrast = separated.compare_at({"x": 7}, {"x": 9})
    ci = contrast.profile(cutoff="chi2")
    assert ci.upper == approx(0.3242096, abs=1e-4)
    assert ci.ends[1] == "crossing"
    assert lr(contrast, [-0.05, 0.1]) == approx([16.606236, 1.815097], abs=1e-3)


def test_complete_separation_inside_the_gap(separated):
    # A step can sit anywhere in the gap, so every risk there fits the data perfectly.
    ci = separated.mean(at={"x": 5.5}).profile(cutoff="chi2")
    assert limits(ci) == approx((0, 1), abs=1e-6)
    assert tuple(ci.ends) == ("boundary", "boundary")


def test_no_events_in_the_control_arm():
    # The treatment coefficient is infinite, but the adjusted difference is ordinary.
    with pytest.warns(js.FitWarning):
        fit = js.glm("event ~ arm + age", case("no_control_events"), family="binomial")
    assert "separation" in fit.diagnostics.flags
    assert fit.loglik == approx(-11.058701, abs=1e-4)
    ci = fit.compare("arm", "control", "treated").profile(cutoff="chi2")
    assert ci.estimate == approx(0.2795021, abs=1e-4)
    assert limits(ci) == approx((0.1138004, 0.4840419), abs=1e-4)
    assert tuple(ci.ends) == ("crossing", "crossing")


def test_separation_in_a_nuisance_parameter():
    # Site C has one outcome only; its rows still count in the standardised average.
    table = pd.DataFrame(
        {
            "site": ["A", "A", "B", "B", "C", "C"],
            "arm": ["control", "treated"] * 3,
            "events": [3, 7, 5, 9, 0, 0],
            "n": [12, 12, 14, 13, 8, 9],
        }
    )
    with pytest.warns(js.FitWarning):
        fit = js.glm("event ~ arm + site", bernoulli_rows(table), family="binomial")
    assert "separation" in fit.diagnostics.flags
    ci = fit.compare("arm", "control", "treated").profile(cutoff="chi2")
    assert ci.estimate == approx(0.2507292, abs=1e-4)
    assert limits(ci) == approx((0.049452, 0.4279284), abs=1e-4)


# Contrasts that cannot reach -1 or 1


@pytest.fixture(scope="module")
def through_the_origin():
    table = pd.DataFrame({"x": [1, 2, 3], "events": [7, 8, 9], "n": 10})
    fit = js.glm("events ~ 0 + x", table, family="binomial", trials="n")
    return fit.compare_at({"x": 1}, {"x": 2})


def test_set_reaches_a_fold_in_the_contrast(through_the_origin):
    # The contrast turns back at a finite slope, with the statistic below the cutoff.
    ci = through_the_origin.profile(cutoff="chi2")
    assert ci.estimate == approx(0.1369415, abs=1e-6)
    assert limits(ci) == approx((0.0717861, 0.1501416), abs=1e-5)
    assert tuple(ci.ends) == ("crossing", "boundary")


def test_statistic_on_either_side_of_a_fold(through_the_origin):
    # Two slopes give each difference up to 0.15014 in size, and none a larger one.
    assert lr(through_the_origin, [-0.05, 0.1, 0.149]) == approx(
        [22.473372, 1.554394, 0.7427034], abs=1e-4
    )
    assert lr(through_the_origin, [-0.5, -0.151, 0.151, 0.5]) == [np.inf] * 4


def test_effect_confined_to_a_subgroup():
    # Only 25% of the rows can respond, which caps the average effect at 0.25.
    table = pd.DataFrame(
        {
            "carrier": [0, 1, 1],
            "drug": [0, 0, 1],
            "events": [18, 1, 9],
            "n": [60, 10, 10],
        }
    )
    fit = js.glm("event ~ carrier + carrier:drug", bernoulli_rows(table), family="binomial")
    contrast = fit.compare("drug", 0, 1)
    assert contrast.estimate == approx(0.2, abs=1e-6)
    assert limits(contrast.profile(cutoff="chi2")) == approx((0.1110288, 0.24132), abs=1e-5)
    assert contrast.lr(0.24) == approx(3.372071, abs=1e-4)
    assert lr(contrast, [-0.5, -0.26, 0.26, 0.5]) == [np.inf] * 4


# Two constrained maxima


def dose_contrast(events, n, a, b):
    table = pd.DataFrame({"dose": [0.0, 1.0, 2.0, 3.0], "events": events, "n": n})
    fit = js.glm("events ~ dose", table, family="binomial", trials="n")
    return fit.compare_at({"dose": a}, {"dose": b})


def test_the_other_branch_sets_the_limit():
    # A flat curve or a saturated one gives a small effect; continuation stops at 0.4.
    contrast = dose_contrast([0, 0, 2, 2], [8, 20, 40, 8], 3, 5)
    assert contrast.estimate == approx(0.6918266, abs=1e-6)
    assert limits(contrast.profile(cutoff="chi2")) == approx((0.0771338, 0.8397702), abs=1e-5)
    assert lr(contrast, [0.15, 0.3, 0.55]) == approx([2.97764, 1.939915, 0.7755096], abs=1e-4)


def test_the_other_branch_in_a_larger_study():
    # Nothing about this fit looks unusual, but continuation stops at 0.23.
    contrast = dose_contrast([14, 4, 5, 80], [80, 5, 5, 80], 0.5, 1.0)
    assert contrast.estimate == approx(0.3270622, abs=1e-6)
    assert limits(contrast.profile(cutoff="chi2")) == approx((0.1746158, 0.4044356), abs=1e-5)
    assert lr(contrast, [0.15, 0.2, 0.3]) == approx([4.604037, 3.129415, 0.411249], abs=1e-4)


# A ratio of normal means (Fieller's problem)


def ratio_of_means(below, above):
    top = [0] * len(below) + [1] * len(above)
    fit = js.glm("y ~ top", pd.DataFrame({"top": top, "y": below + above}))
    return fit.contrast(lambda p: (p["Intercept"] + p["top"]) / p["Intercept"])


def test_fieller_two_rays():
    # The set leaves through one infinity and returns through the other.
    ratio = ratio_of_means([0.9, -0.6, 1.4, -1.1, 0.3, 1.2], [2.8, 4.1, 1.9, 3.3, 2.4, 3.7])
    ci = ratio.profile(cutoff="chi2")
    expected = [(-np.inf, -7.81205), (2.680539, np.inf)]
    assert np.array(ci.pieces) == approx(np.array(expected), rel=1e-4)
    assert limits(ci) == (-np.inf, np.inf)
    assert tuple(ci.ends) == ("boundary", "boundary")
    assert lr(ratio, [-1000, 0, 1000]) == approx([1.008603, 24.136079, 0.9755956], abs=1e-4)


def test_fieller_whole_line():
    # The statistic never reaches the cutoff, so there is no root to find.
    ratio = ratio_of_means([0.9, -0.6, 1.4, -1.1, 0.3, -0.2], [0.8, -0.9, 1.6, 0.4, -0.7, 0.9])
    ci = ratio.profile(cutoff="chi2")
    assert [tuple(piece) for piece in ci.pieces] == [(-np.inf, np.inf)]
    assert tuple(ci.ends) == ("boundary", "boundary")
    assert lr(ratio, [-1000, 0, 1000]) == approx([0.1075786, 0.9297826, 0.106301], abs=1e-4)


def test_fieller_distant_but_finite_limit():
    # The statistic levels off just above the cutoff, so the far limit is finite.
    ratio = ratio_of_means([1.3, -0.2, 1.8, -0.7, 0.7, 1.6], [2.8, 4.1, 1.9, 3.3, 2.4, 3.7])
    ci = ratio.profile(cutoff="chi2")
    assert np.array(ci.pieces) == approx(np.array([(1.925725, 171.627048)]), rel=1e-3)
    assert tuple(ci.ends) == ("crossing", "crossing")


# Estimates of exactly zero


def test_difference_of_exactly_zero():
    # Steps or tolerances taken relative to the estimate collapse.
    contrast = js.two_binomial(events=(8, 8), trials=(20, 20))
    assert contrast.lr(0.0) == approx(0, abs=1e-8)
    assert limits(contrast.profile(cutoff="chi2")) == approx((-0.2975209, 0.2975209), abs=1e-5)


def test_ratio_of_exactly_one():
    # The same collapse on the log scale.
    contrast = js.two_binomial(events=(6, 3), trials=(30, 15), scale="ratio")
    assert limits(contrast.profile(cutoff="chi2")) == approx((0.2361116, 3.269764), rel=1e-4)


def test_product_of_two_zero_means():
    # The gradient vanishes at the maximum, and the statistic is V-shaped.
    def loglik(p, data):
        return -0.5 * (((data["u"] - p["a"]) ** 2).sum() + ((data["v"] - p["b"]) ** 2).sum())

    data = {
        "u": np.array([-1.5, 0.5, -0.25, 1.25]),
        "v": np.array([-1.0, 2.0, -0.5, 0.75, -1.25, 0.5, -0.5, 1.0, -1.0]),
    }
    fit = js.fit(loglik, {"a": 0.0, "b": 0.0}, data)
    product = fit.contrast(lambda p: p["a"] * p["b"])
    assert limits(product.profile(cutoff="chi2")) == approx((-0.3201216, 0.3201216), abs=1e-5)
    assert lr(product, [-0.5, 0.1]) == approx([6.0, 1.2], abs=1e-5)


# Badly scaled designs

# Estimate, standard error and profile limits, from a fit to standardised covariates.
EFFECT = (0.1137007, 0.0711173, (-0.0260776, 0.2523247))
SLOPES = {
    "molar": (263170.7, 124261.1, (24005.24, 513731.1)),
    "cells": (-3.147718e-07, 8.81784e-08, (-4.954429e-07, -1.479029e-07)),
    "year": (0.2106967, 0.0474824, (0.1218008, 0.309017)),
}


def check_contrast(contrast, estimate, se, profile):
    """Agreement to a thousandth of a standard error, whatever the units."""
    assert contrast.estimate == approx(estimate, abs=1e-3 * se)
    assert contrast.wald().se == approx(se, abs=1e-3 * se)
    assert limits(contrast.profile(cutoff="chi2")) == approx(profile, abs=1e-3 * se)


@pytest.fixture(scope="module")
def raw_units():
    formula = "event ~ arm + molar + cells + year"
    return js.glm(formula, case("wild_scales"), family="binomial")


def test_covariates_on_wild_scales(raw_units):
    # Columns near 1e-6, 1e6 and 2000 make a sound information matrix look singular.
    assert not raw_units.diagnostics.flags
    assert raw_units.loglik == approx(-81.865742, abs=1e-5)
    check_contrast(raw_units.compare("arm", "control", "treated"), *EFFECT)


@pytest.mark.parametrize("name", SLOPES)
def test_slopes_on_wild_scales(raw_units, name):
    # One slope is near 1e5 and one near 1e-7: no absolute tolerance suits both.
    check_contrast(raw_units.contrast(name), *SLOPES[name])


def test_wild_scales_in_a_hand_written_likelihood():
    # There is no design matrix for the library to standardise.
    def loglik(p, data):
        eta = data["X"] @ p["beta"]
        return data["y"] * eta - jnp.logaddexp(0.0, eta)

    trial = case("wild_scales")
    X = np.c_[np.ones(len(trial)), trial["arm"] == "treated", trial[list(SLOPES)]]
    data = {"X": X.astype(float), "y": trial["event"].to_numpy(float)}
    fit = js.fit(loglik, {"beta": np.zeros(5)}, data)
    assert fit.loglik == approx(-81.865742, abs=1e-5)
    check_contrast(fit.contrast("beta[2]"), *SLOPES["molar"])
    check_contrast(fit.contrast("beta[3]"), *SLOPES["cells"])


def test_quadratic_in_calendar_year():
    # Scaling the columns is not enough: 1, year and its square are almost collinear.
    formula = "event ~ arm + molar + cells + year + I(year**2)"
    fit = js.glm(formula, case("wild_scales"), family="binomial")
    assert fit.loglik == approx(-79.223396, abs=1e-5)
    effect = fit.compare("arm", "control", "treated")
    check_contrast(effect, 0.1256445, 0.0697079, (-0.0121775, 0.2607191))


def test_nearly_collinear_covariates():
    # Two readings agree to four digits; a ridge or a dropped column changes the model.
    trial = case("wild_scales")
    trial["first"] = trial["molar"] * 1e6
    trial["second"] = trial["first"] + 1e-05 * trial["cells"] / 1e6
    fit = js.glm("event ~ arm + first + second + year", trial, family="binomial")
    assert fit.loglik == approx(-81.865742, abs=1e-5)
    check_contrast(fit.compare("arm", "control", "treated"), *EFFECT)
    check_contrast(fit.contrast("second"), -31477.18, 8817.839844, (-49544.29, -14790.29))
