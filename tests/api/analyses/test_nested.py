"""Which fits are nested, and the p-value when one is on the edge of the other."""

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx
from scipy import stats
from support import OUTCOME, load_birthwt, make_trial, make_visits

import jaxsel as js

pytestmark = pytest.mark.filterwarnings("ignore::jaxsel.FitWarning")
TRIAL = make_trial()


def statistic(larger, smaller):
    return approx(2 * (larger.loglik - smaller.loglik))


def refuses(one, other, match="nested"):
    with pytest.raises(js.DataError, match=match):
        one.lr_test(other)


def test_a_density_is_not_nested_in_a_probability_mass():
    births = load_birthwt()
    counts = js.glm("ftv ~ smoke + age + lwt", births, "poisson")
    refuses(js.glm("ftv ~ smoke", births), counts, "density")
    own = js.custom(lambda p: dist.Normal(p["mu"], 3), "ftv", births, predictors={"mu": "~ smoke"})
    refuses(own, counts, "density")


def test_families_and_links_must_agree():
    logit = js.glm("responder ~ arm + baseline", TRIAL, "binomial")
    refuses(logit, js.glm("responder ~ arm * baseline + site", TRIAL, "binomial", "probit"), "link")
    refuses(js.glm("baseline ~ 1", TRIAL, "lognormal"), js.glm("baseline ~ arm", TRIAL), "famil")


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.lists(st.integers(0, 2), min_size=5, max_size=5), st.integers(0, 99), st.booleans())
def test_one_grouping_is_nested_in_another_if_it_merges_its_levels(merged, seed, is_shuffled):
    rng = np.random.default_rng(seed)
    cell = np.arange(60) % 5
    full, few = np.array([0, 0, 1, 2, 3])[cell], np.array(merged)[cell]
    y = rng.poisson(3 + 4 * full)
    frame = pd.DataFrame({"y": y, "full": full, "few": few})
    other = frame.sample(frac=1, random_state=seed) if is_shuffled else frame
    larger = js.glm("y ~ C(full)", frame, "poisson")
    smaller = js.glm("y ~ C(few)" if np.ptp(few) else "y ~ 1", other, "poisson")
    if merged[0] != merged[1]:
        refuses(larger, smaller)
        return
    means = [frame.groupby(name)["y"].transform("mean") for name in ("full", "few")]
    expected = 2 * np.sum(y * np.log(means[0] / means[1]))
    assert larger.lr_test(smaller)[:2] == approx((expected, 4 - len(set(merged))), abs=1e-6)


def test_the_same_variable_in_another_form_is_not_nested():
    larger = js.glm("change ~ arm + baseline", TRIAL)
    refuses(larger, js.glm("change ~ np.log(baseline)", TRIAL))
    complete = js.glm("change ~ center(baseline)", TRIAL.dropna()[::-1])
    assert larger.lr_test(complete).statistic == statistic(larger, complete)
    scrambled = TRIAL.assign(baseline=TRIAL["baseline"].to_numpy()[::-1])
    refuses(larger, js.glm("change ~ baseline", scrambled))


def test_an_offset_is_nested_in_its_own_coefficient():
    frame = TRIAL.assign(exposure=np.log(TRIAL["baseline"]))
    rate = js.glm("copies ~ 1", frame, "poisson", offset="exposure")
    free = js.glm("copies ~ exposure", frame, "poisson")
    assert free.lr_test(rate).statistic == statistic(free, rate)
    refuses(js.glm("copies ~ arm + baseline", frame, "poisson"), rate)


def test_frequencies_are_the_rows_that_they_stand_for():
    larger = js.glm("responder ~ arm + baseline", TRIAL, "binomial", weights="copies")
    smaller = js.glm("responder ~ arm", TRIAL.loc[TRIAL.index.repeat(TRIAL["copies"])], "binomial")
    assert larger.lr_test(smaller).statistic == statistic(larger, smaller)
    moved = TRIAL.assign(copies=np.sort(TRIAL["copies"]))
    refuses(larger, js.glm("responder ~ arm", moved, "binomial", weights="copies"), "weights")


def test_the_response_and_its_slope_must_be_nested_too():
    larger = js.selection(OUTCOME, "~ arm + distance", TRIAL, delta=-0.2)
    smaller = js.selection("change ~ arm", "~ distance", TRIAL[::-1], delta=-0.2)
    assert larger.lr_test(smaller).statistic == statistic(larger, smaller)
    refuses(larger, js.selection("change ~ arm", "~ baseline", TRIAL, delta=-0.2))
    refuses(larger, js.selection("change ~ arm", "~ distance", TRIAL, delta=0))


def test_subjects_may_be_numbered_in_another_order():
    def fit(formula, data):
        return js.diggle_kenward(formula, "~ 1", data, subject="patient", visit="visit", delta=0)

    data = make_visits()
    larger = fit("score ~ arm * C(visit)", data)
    smaller = fit("score ~ arm + visit", data.assign(patient=-data["patient"]))
    assert larger.lr_test(smaller)[:2] == (statistic(larger, smaller), 3)


def test_the_poisson_is_on_the_edge_of_the_negative_binomial():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"y": rng.poisson(rng.gamma(90, 1 / 30, 4000)), "x": rng.random(4000)})
    poisson = js.glm("y ~ 1", frame, "poisson")
    alone = js.glm("y ~ 1", frame, "negative_binomial").lr_test(poisson)
    assert alone.df == 1 and alone.statistic > 0.1
    assert alone.p_value == approx(stats.chi2.sf(alone.statistic, 1) / 2, rel=5e-3)
    both = js.glm("y ~ x", frame, "negative_binomial").lr_test(poisson)
    assert both.p_value == approx(stats.chi2.sf(both.statistic, [1, 2]).mean(), rel=5e-3)
    narrow = frame.assign(y=rng.binomial(6, 0.5, 4000))
    fits = [js.glm("y ~ 1", narrow, family) for family in ("poisson", "negative_binomial")]
    assert fits[0].lr_test(fits[1]).p_value == approx(1)


def test_a_parameter_that_is_fixed_on_its_edge():
    def fit(**fixed):
        def loglik(p, y):
            return -0.5 * (y - jnp.stack([p["a"], p["b"]])) ** 2

        init = {"a": 1.0, "b": 1.0}
        return js.fit(loglik, init, [1.5, 0.3], constraints={"a": "positive"}, fixed=fixed)

    assert fit().lr_test(fit(a=0)) == approx((2.25, 1, stats.norm.sf(1.5)))
    assert fit().lr_test(fit(a=1)).p_value == approx(2 * stats.norm.sf(0.5))
