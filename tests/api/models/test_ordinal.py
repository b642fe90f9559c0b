"""Ordinal outcomes as people store them, and in each model, against separate computations."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx
from scipy import special, stats
from statsmodels.miscmodels.ordinal_model import OrderedModel

import jaxsel as js
from jaxsel.inference.simulation.score_check import check_scores
from jaxsel.models.outcomes.links import LINKS
from jaxsel.models.outcomes.ordinal import Ordinal

pytestmark = pytest.mark.filterwarnings("ignore::jaxsel.FitWarning")

LABELS = ["none", "mild", "bad", "awful"]
FORMULA = "y ~ arm + x"


def graded(rows=300, cuts=(-1.0, 0.3, 1.6), spread=0.0):
    rng, site = np.random.default_rng(3), np.arange(rows) // 10
    arm, (x, z) = np.arange(rows) % 2, rng.normal(size=(2, rows))
    latent = 0.8 * arm + 0.5 * x + spread * rng.normal(size=rows)[site] + rng.logistic(size=rows)
    return pd.DataFrame(
        {"y": np.searchsorted(cuts, latent), "arm": arm, "x": x, "z": z, "site": site}
    )


def with_gaps(data):
    return data.assign(y=data["y"].where(data["z"] + np.sin(99 * data["x"]) > -0.8))


def ordered(codes, labels=LABELS):
    return pd.Categorical.from_codes(codes, labels, ordered=True)


def chances(fit, eta, cdf=special.expit):
    cuts = fit.params.filter(like="cut[").to_numpy()
    return np.diff(cdf(cuts - np.asarray(eta)[..., None]), prepend=0, append=1)


@pytest.fixture(scope="module")
def plain():
    return js.glm(FORMULA, graded(), "ordinal")


@pytest.mark.parametrize("link", ["logit", "probit"])
def test_the_fit_and_its_measures(link):
    data = graded()
    fit = js.glm(FORMULA, data, "ordinal", link)
    peer = OrderedModel(data["y"], data[["arm", "x"]], distr=link).fit(method="newton", disp=0)
    assert fit.loglik == approx(peer.llf, abs=1e-6)
    assert list(fit.se[:3]) == approx(list(peer.bse[:3]), rel=1e-3)
    cuts = peer.model.transform_threshold_params(peer.params)[1:-1]
    assert list(fit.params) == approx([*peer.params[:2], *cuts], abs=1e-5)
    shares = peer.predict().mean(0)
    for of, values in (
        (js.at_most(1.5), [1, 1, 0, 0]),
        (js.restricted_mean(1.5), [0, 1, 1.5, 1.5]),
    ):
        assert fit.mean(of=of).estimate == approx(shares @ values, abs=1e-5)


@pytest.mark.parametrize(
    "stored",
    [
        lambda data: data.assign(y=ordered(data["y"])),
        lambda data: data.assign(y=ordered(data["y"], [9, 3, 2, 0])),
        lambda data: data.assign(y=data["y"] + 1),
        lambda data: data.assign(y=0.1 * data["y"] - 0.2),
        lambda data: data.assign(y=(10 * data["y"]).astype("category")),
        lambda data: pl.from_pandas(data).with_columns(
            y=pl.Series(np.array(LABELS)[data["y"]], dtype=pl.Enum(LABELS))
        ),
    ],
    ids=["ordered", "ordered numbers", "from one", "tenths", "numbers as categories", "enum"],
)
def test_any_coding_gives_the_same_scores(stored, plain):
    fit = js.glm(FORMULA, stored(graded()), "ordinal")
    assert dict(fit.params) == approx(dict(plain.params))
    assert fit.mean().estimate == approx(plain.mean().estimate)


def test_a_formula_without_an_intercept_is_the_same_model(plain):
    fit = js.glm("y ~ 0 + C(arm) + x", graded(), "ordinal")
    assert list(fit.params) == approx(list(plain.params))
    null = js.glm("y ~ 1", graded(), "ordinal")
    assert chances(null, 0.0) == approx(np.bincount(graded()["y"]) / 300)
    assert plain.lr_test(null).df == 2


def test_the_summary_gives_the_scores(plain):
    fit = js.glm(FORMULA, graded().assign(y=lambda data: ordered(data["y"])), "ordinal")
    assert "score 0 to 3: 'none', 'mild', 'bad', 'awful'" in " ".join(str(fit.summary()).split())
    assert "y score" in str(fit.mean().summary())


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (np.array(LABELS), "no stated order"),
        (pd.Categorical(LABELS), "no stated order"),
        (ordered(range(4), ["a", "b", "c", "NA"]), "usually means missing"),
        (ordered(range(4), ["a", "b", "c", "Unknown"]), "usually means missing"),
        (np.array([1, 2, 3, 99]), "1, 2, 3, 99, whose steps are uneven"),
        (np.array([4, 5, 6, 9]), "steps are uneven"),
        (np.array([0, 1, 2.5, 3]), "steps are uneven"),
        (np.array([0, 1, 2, np.inf]), "infinite"),
        (np.array([2, 2, 2, 2]), "Every observed value of 'y' is 2"),
        (np.full(4, np.nan), "missing in every row"),
    ],
)
def test_unclear_categories_are_refused(values, message):
    with pytest.raises(js.DataError, match=message):
        js.glm(FORMULA, graded().assign(y=lambda data: values[data["y"].to_numpy()]), "ordinal")


def test_a_measurement_is_refused():
    with pytest.raises(js.DataError, match="300 categories, over the limit of 30"):
        js.glm("z ~ arm", graded(), "ordinal")


def test_an_unused_category_keeps_its_score(plain):
    data, scores = graded(), np.array([1, 2, 4, 5])
    fit = js.glm(FORMULA, data.assign(y=ordered(scores[data["y"]], list("abcdefg"))), "ordinal")
    assert fit.loglik == approx(plain.loglik) and not fit.diagnostics.flags
    assert list(fit.params.index[2:]) == ["cut[1]", "cut[2]", "cut[4]"]
    shares = chances(fit, data[["arm", "x"]] @ fit.params[:2]).mean(0)
    assert fit.mean().estimate == approx(shares @ scores)
    assert fit.mean(of=js.at_least(3)).estimate == approx(shares[2:].sum())
    assert "No row has 'a', 'd', 'g'" in " ".join(str(fit.summary()).split())


@pytest.mark.slow
def test_an_unused_category_changes_no_heckman_likelihood():
    data = with_gaps(graded())
    spaced = data.assign(
        y=ordered(data["y"].map({0: 1, 1: 2, 2: 4, 3: 5}).fillna(-1).astype(int), list("abcdef"))
    )
    one, other = (js.heckman(FORMULA, "~ z", each, "ordinal", rho=0.4) for each in (data, spaced))
    assert other.loglik == approx(one.loglik)
    known = other.params
    eta = known["outcome:arm"] * data["arm"] + known["outcome:x"] * data["x"]
    index = known["response:Intercept"] + known["response:z"] * data["z"]
    joint = stats.multivariate_normal(cov=[[1, 0.4], [0.4, 1]])
    above = np.array([joint.cdf(np.c_[eta - cut, index]) for cut in known.filter(like="cut[")])
    expected = 1 + ([1, 2, 1] @ above / special.ndtr(index)).mean()
    assert other.mean(of="observed_mean").estimate == approx(expected, abs=1e-4)


def test_a_cut_has_a_profile(plain):
    for name in ("cut[0]", "cut[2]"):
        wald, profile = plain.contrast(name).wald(), plain.contrast(name).profile()
        assert (profile.lower, profile.upper) == approx(
            (wald.lower, wald.upper), abs=0.15 * wald.se
        )


@pytest.mark.slow
def test_replicates_may_lack_a_category():
    data = graded(40).assign(y=[0, 2, 4] + [1, 1, 3, 3, 1, 3] * 6 + [3])
    effect = js.glm("y ~ arm", data, "ordinal").compare("arm", 0, 1)
    interval = effect.bootstrap(300, seed=1)
    assert interval.failed == 0
    assert interval.se == approx(effect.wald().se, rel=0.15)


@pytest.mark.slow
def test_random_intercepts():
    data = graded(spread=1.0)
    fit = js.glm(FORMULA + " + (1 | site)", data, "ordinal")
    nodes, weights = special.roots_hermitenorm(80)
    eta = (data[["arm", "x"]] @ fit.params[:2]).to_numpy()[:, None]
    given = chances(fit, eta + fit.params["sd[Intercept]"] * nodes)
    by_site = given[np.arange(300), :, data["y"]].reshape(30, 10, -1).prod(1)
    weights = weights / weights.sum()
    assert fit.loglik == approx(np.log(by_site @ weights).sum(), abs=1e-4)
    assert fit.mean().estimate == approx((given @ np.arange(4) @ weights).mean(), abs=1e-6)
    check_scores(fit._state.mle, fit._state.fit.simulator(0))


@pytest.mark.slow
def test_a_chosen_treatment():
    data = graded().assign(d=lambda data: (data["z"] + np.sin(99 * data["x"]) > 0).astype(int))
    fit = js.endogenous_treatment("y ~ d + x", "d ~ z", data, "ordinal", rho=0)
    parts = (
        js.glm("y ~ d + x", data, "ordinal", "probit"),
        js.glm("d ~ z", data, "binomial", "probit"),
    )
    assert fit.loglik == approx(sum(each.loglik for each in parts))
    assert fit.compare("d", 0, 1).estimate == approx(parts[0].compare("d", 0, 1).estimate, abs=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "options"), [(js.selection, {"delta": -0.5}), (js.heckman, {"rho": 0.5})]
)
def test_simulators_draw_from_the_likelihood(model, options):
    fit = model(FORMULA, "~ z", with_gaps(graded()), "ordinal", **options)
    check_scores(fit._state.mle, fit._state.fit.simulator(0))
    effect = fit.compare("arm", 0, 1)
    assert effect.bootstrap(400, seed=1).se == approx(effect.wald().se, rel=0.15)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.floats(-30, 30), st.lists(st.floats(-6, 3), min_size=2, max_size=2), st.integers(0, 2))
def test_probabilities_keep_their_accuracy_in_the_tails(eta, log_gaps, anchor):
    family = Ordinal(LINKS["probit"], (0, 1, 2, 3), anchor)
    cuts = np.r_[0, np.cumsum(np.exp(log_gaps))]
    edges = np.r_[-np.inf, cuts - cuts[anchor] - eta, np.inf]
    # The density at any point of a truncated normal gives the mass of its range.
    inside = np.clip(0, edges[:-1], edges[1:])
    expected = stats.norm.logpdf(inside) - stats.truncnorm.logpdf(inside, edges[:-1], edges[1:])
    found = family.log_density(np.arange(4.0), np.full(4, eta), *log_gaps)
    assert list(found) == approx(list(expected), rel=1e-8, abs=1e-10)
