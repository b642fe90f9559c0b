"""A plan's power, errors and sample sizes agree with closed forms and with plain simulation."""

from concurrent.futures import ThreadPoolExecutor

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx
from scipy import integrate, optimize, special, stats

import jaxsel as js
from jaxsel.api.planning.units import Units
from jaxsel.frames import read_table
from jaxsel.inference.studies.sample_size import solve_size

ARMS = pd.DataFrame({"arm": [0, 1]})
LONG = pd.DataFrame({"id": np.repeat(["a", "b"], 3), "arm": np.repeat([0, 1], 3)}).assign(
    week=[0, 1, 2] * 2
)
NORMAL = {"Intercept": 10_000, "arm": 50, "sigma": 100}
PRESSURE = {"outcome:Intercept": 140, "outcome:arm": -5, "sigma": 10, "response:Intercept": 1.0}


def t_power(n, effect, alpha=0.05):
    df = n - 2
    return stats.nct.sf(stats.t.isf(alpha / 2, df), df, effect * np.sqrt(n) / 2)


def assert_near(row, name, expected, allowance=0.0):
    assert abs(row[name] - expected) < 3.5 * row[f"{name}_mc_error"] + allowance, row.to_dict()


def only_row(table):
    assert len(table) == 1
    return table.iloc[0]


@pytest.fixture(scope="module")
def means():
    return js.plan(js.glm, "y ~ arm", ARMS, params=NORMAL).compare("arm", 0, 1)


def test_a_t_test(means):
    table = means.power([10, 60, 128], trials=4000, seed=1)
    assert table["truth"].tolist() == approx([50] * 3) and not table["failures"].any()
    for _, row in table.iterrows():
        assert_near(row, "power", t_power(row["n"], 0.5))
        assert_near(row, "type_i_error", 0.05)
        assert_near(row, "coverage", 0.95)
        assert row["power_mc_error"] == approx(np.sqrt(row["power"] * (1 - row["power"]) / 3999))


def test_the_sample_size_of_a_t_test(means):
    row = only_row(means.sample_size(0.9, seed=2))
    assert_near(row, "n", optimize.brentq(lambda n: t_power(n, 0.5) - 0.9, 10, 1000), allowance=2)
    assert row["n"] % 2 == 0 and 1 < row["n_mc_error"] < 6
    assert_near(row, "power", t_power(row["n"], 0.5))


def test_a_margin_of_non_inferiority():
    plan = js.plan(js.glm, "y ~ arm", ARMS, params=NORMAL | {"arm": 0})
    row = only_row(plan.compare("arm", 0, 1).power(100, null=-40, trials=2000, seed=3))
    assert_near(row, "power", t_power(100, 0.4))
    assert_near(row, "type_i_error", 0.05)


def test_a_one_sided_test(means):
    row = only_row(means.sample_size(alternative="greater", seed=3))
    answer = optimize.brentq(lambda n: t_power(n, 0.5, alpha=0.1) - 0.8, 10, 1000)
    assert_near(row, "n", answer, allowance=2)
    assert_near(row, "type_i_error", 0.05)


@pytest.mark.slow
def test_two_risks():
    risks, each = np.array([0.3, 0.45]), 120
    params = {"Intercept": special.logit(0.3), "arm": np.diff(special.logit(risks)).item()}
    effect = js.plan(js.glm, "y ~ arm", ARMS, "binomial", params=params).compare("arm", 0, 1)
    row = only_row(effect.power(2 * each, df=np.inf, null_params={"arm": 0}, trials=4000, seed=4))
    first, second = np.meshgrid(*[np.arange(each + 1)] * 2, indexing="ij")
    variance = (first * (each - first) + second * (each - second)) / each
    excess = (second - first) ** 2 > stats.chi2.isf(0.05, 1) * variance

    def chance(rejects, a, b):
        return (stats.binom.pmf(first, each, a) * stats.binom.pmf(second, each, b))[rejects].sum()

    assert_near(row, "power", chance(excess & (second > first), *risks))
    assert_near(row, "type_i_error", chance(excess, 0.3, 0.3))
    closed = 2 * stats.norm.ppf([0.975, 0.8]).sum() ** 2 * (risks @ (1 - risks)) / 0.15**2
    assert_near(only_row(effect.sample_size(0.8, df=np.inf, seed=4)), "n", closed, allowance=6)


@pytest.mark.slow
def test_a_departure_biases_the_analysis_by_what_integration_says():
    params = PRESSURE | {"response:arm": 0}
    plan = js.plan(js.selection, "y ~ arm", "~ arm", ARMS, delta=0, by="arm", params=params)
    table = plan.compare("arm", 0, 1).power(200, {0: 0, 1: [0, -0.1]}, seed=5)

    def seen(centre, power):
        def weighted(z):
            return (10 * z) ** power * stats.norm.pdf(z) * special.expit(centre - z)

        return integrate.quad(weighted, -9, 9)[0]

    centre = optimize.brentq(lambda c: seen(c, 0) - special.expit(1), -5, 5)
    at_random, departed = table.iloc[0], table.iloc[1]
    assert table["observed"].tolist() == approx([special.expit(1)] * 2, abs=0.01)
    assert_near(at_random, "type_i_error", 0.05)
    assert_near(departed, "bias", seen(centre, 1) / seen(centre, 0), allowance=0.03)
    assert departed["type_i_error"] > 0.2 and departed["coverage"] < 0.8


def test_coverage_keeps_the_departure_that_the_analysis_assumes():
    rng = np.random.default_rng(0)
    y = np.where(rng.random(200) < 0.6, rng.normal(size=200), np.nan)
    mean = js.selection("y ~ 1", "~ 1", pd.DataFrame({"y": y}), delta=0).mean()
    study = mean.coverage(100, methods="wald", params={"delta": 1.0}, seed=1)
    assert study["bias"][0] > 0.2


def test_survival_is_censored_at_the_stated_follow_up():
    params, frame = {"Intercept": np.log(1000), "arm": 0.5}, pd.DataFrame({"arm": [0, 1] * 2})
    frame["end"] = [300, 300, 900, 900]
    plan = js.plan(
        js.survival, "t ~ arm", frame, "exponential", event="died", params=params, follow_up="end"
    )
    row = only_row(plan.contrast("arm").power(400, seed=6))
    risks = -np.expm1(-frame["end"] / (1000 * np.exp(0.5 * frame["arm"])))
    se = np.sqrt((1 / (100 * risks.groupby(frame["arm"]).sum())).sum())
    assert row["observed"] == approx(risks.mean(), abs=0.01)
    assert_near(row, "power", stats.norm.cdf(0.5 / se - 1.96), allowance=0.01)


def own_row(p):
    from numpyro.distributions import Normal

    return Normal(p["mu"], jnp.exp(p["log_sd"]))


SLOPES = {"Intercept": 50, "week": 1, "arm": 0, "week:arm": 2.5}
VISITS = {"subject": "id", "visit": "week"}
CELLS = {"Intercept": 50, "C(week)[T.1]": 1, "C(week)[T.2]": 2, "arm": 0}
CELLS |= {"C(week)[T.1]:arm": 1, "C(week)[T.2]:arm": 5}
# In each, the contrast is half a standard deviation of normal outcomes.
LIKE_A_T_TEST = {
    "mmrm": lambda: js.plan(
        js.mmrm,
        "y ~ C(week) * arm",
        LONG,
        **VISITS,
        covariance="ar1",
        params=CELLS | {"sigma": 10, "corr": 0.0},
    ),
    "groups": lambda: js.plan(
        js.glm,
        "y ~ arm + (1 | id)",
        LONG,
        params={"Intercept": 3, "arm": 1, "sigma": 3**0.5, "sd[Intercept]": 3**0.5},
    ),
    "custom": lambda: js.plan(
        js.custom,
        own_row,
        "y",
        ARMS,
        predictors={"mu": "~ arm"},
        init={"log_sd": 0.0},
        params={"mu:Intercept": 30, "mu:arm": 2, "log_sd": np.log(4)},
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", LIKE_A_T_TEST)
def test_other_models_of_the_same_test(name):
    row = only_row(LIKE_A_T_TEST[name]().compare("arm", 0, 1).power(100, trials=400, seed=7))
    assert_near(row, "power", t_power(100, 0.5), allowance=0.01)
    assert_near(row, "type_i_error", 0.05, allowance=0.01)


DROPOUT = {f"outcome:{name}": value for name, value in SLOPES.items()}
DROPOUT |= {"sigma": 8, "response:Intercept": 2, "psi": 0}
INSTRUMENT = pd.DataFrame({"arm": [0, 1] * 3, "z": np.repeat([-1, 0, 1], 2)})
OTHERS = {
    "heckman": lambda: js.plan(
        js.heckman,
        "y ~ arm",
        "seen ~ z",
        INSTRUMENT,
        params=PRESSURE | {"response:z": 1, "response:Intercept": 0.3, "rho": 0.4},
    ),
    "diggle_kenward": lambda: js.plan(
        js.diggle_kenward,
        "y ~ week * arm",
        "~ 1",
        LONG,
        **VISITS,
        delta=0,
        covariance="ar1",
        params=DROPOUT | {"corr": 0.6},
    ),
    "ordinal": lambda: js.plan(
        js.glm, "y ~ arm", ARMS, "ordinal", params={"arm": 0.5, "cut[0]": -1, "cut[1]": 1}
    ),
    "treatment": lambda: js.plan(
        js.endogenous_treatment,
        "y ~ arm",
        "arm ~ z",
        INSTRUMENT[["z"]],
        rho=0.3,
        params={"outcome:Intercept": 1, "outcome:arm": 0.3, "sigma": 1}
        | {"treatment:Intercept": 0, "treatment:z": 1},
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", OTHERS)
def test_a_correct_analysis_keeps_its_level(name):
    row = only_row(OTHERS[name]().compare("arm", 0, 1).power(240, trials=300, seed=8))
    assert_near(row, "bias", 0)
    assert_near(row, "coverage", 0.95, allowance=0.01)
    assert_near(row, "type_i_error", 0.05, allowance=0.01)
    assert row["power"] > 0.3


@pytest.mark.slow
def test_dropout_stays_as_common_under_a_departure():
    table = OTHERS["diggle_kenward"]().mean().power(60, [0, -0.2], null=50, trials=100, seed=9)
    stays = special.expit(2)
    assert table["observed"].tolist() == approx([(1 + stays + stays**2) / 3] * 2, abs=0.01)
    assert table["bias"][1] < -1


def test_a_seed_repeats_a_table_on_any_executor_and_through_a_checkpoint(means, tmp_path):
    path, settings = tmp_path / "plan.sqlite", {"trials": 300, "seed": 1}
    plain = means.power([20, 40], **settings)
    means.power(20, trials=100, seed=1, checkpoint=path)
    with ThreadPoolExecutor(2) as pool:
        resumed = means.power([20, 40], trials=300, executor=pool, checkpoint=path)
    pd.testing.assert_frame_equal(plain, resumed)
    other = js.plan(js.glm, "y ~ arm", ARMS, params=NORMAL | {"arm": 60}).compare("arm", 0, 1)
    with pytest.raises(js.DataError, match="choice of params"):
        other.power(20, checkpoint=path)
    with pytest.raises(js.DataError, match="level"):
        means.power(20, level=0.9, checkpoint=path)


@pytest.mark.slow
def test_every_method_and_a_sandwich(means):
    methods = ["wald", "profile", "bootstrap"]
    table = means.power(40, methods=methods, cov="robust", trials=24, replicates=99, seed=1)
    assert table["method"].tolist() == methods
    assert table["width"].tolist() == approx([table["width"][1]] * 3, rel=0.1)


@settings(max_examples=30, deadline=None, derandomize=True)
@given(st.permutations(range(30)), st.integers(2, 200))
def test_any_size_keeps_the_allocation(order, size):
    frame = pd.DataFrame({"age": np.arange(30.0), "arm": ["a", "b", "b"] * 10}).iloc[order]
    arms, _ = Units.of(read_table(frame), None).resized(size).factor("arm", "arm")
    assert len(arms) == size and abs((arms == 0).sum() - size / 3) <= 1


def test_the_stated_error_of_a_sample_size_is_its_spread():
    rng, answer = np.random.default_rng(0), (stats.norm.ppf([0.975, 0.8]).sum() / 0.1) ** 2

    def power_at(size):
        return rng.binomial(1000, stats.norm.cdf(0.1 * size**0.5 - 1.96)) / 1000

    found = np.array(
        [
            solve_size(power_at, first, range(4, 10**5), 0.8, 1000, 1.96)
            for first in np.geomspace(10, 50_000, 300).astype(int).tolist()
        ]
    )
    assert found[:, 0].mean() == approx(answer, rel=0.01)
    assert found[:, 0].std() == approx(found[:, 1].mean(), rel=0.2)


def test_refusals(means):
    def plan(formula="y ~ arm", frame=ARMS, **options):
        return js.plan(js.glm, formula, frame, **{"params": NORMAL, **options})

    for call, words in [
        (lambda: plan(params={}), r"lacks \['Intercept', 'arm', 'sigma'\]"),
        (lambda: plan(params=NORMAL | {"sgima": 1}), "Did you mean 'sigma'"),
        (lambda: plan(params=NORMAL | {"sigma": -1}), "above 0"),
        (lambda: plan(frame=ARMS.assign(y=1.0)), "drop that column"),
        (lambda: plan("np.log(y) ~ arm"), "plain name"),
        (lambda: plan(weights="arm"), "no weights"),
        (lambda: plan(follow_up=2), "js.survival"),
        (lambda: plan(famly="gamma"), "famly"),
        (lambda: js.plan(js.fit, params={}), "model must be one of"),
        (lambda: means.power(2), "too small"),
        (lambda: means.power(20.5), "whole number"),
        (lambda: means.power(20, [0.1]), "needs a fit from js.selection"),
        (lambda: means.power(20, null_params={"arm": 1}), "contrast is 1, not 0"),
        (lambda: means.power(20, cutoff="chi2"), "profile"),
        (lambda: means.sample_size(80), "below 1"),
        (lambda: means.sample_size(null=50), "no size gives it power"),
        (lambda: means.sample_size(most=20, trials=100), "even with 20"),
    ]:
        with pytest.raises(js.DataError, match=words):
            call()
