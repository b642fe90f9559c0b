"""Everyday analyses: each gets the right number, or a message that names the cause."""

import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from messages import attempt
from pytest import approx

import jaxsel as js


def least_squares(y, *columns):
    """The coefficients, intercept first, and the residual sum of squares."""
    design = np.column_stack([np.ones(len(y)), *columns]).astype(float)
    beta = np.linalg.lstsq(design, y)[0]
    return beta, float(np.sum((y - design @ beta) ** 2))


def long_frame(y, arm, visits):
    subjects, count = y.shape
    return pd.DataFrame(
        {
            "id": np.repeat(np.arange(subjects), count),
            "week": np.tile(visits, subjects),
            "arm": np.repeat(arm, count),
            "y": y.ravel(),
        }
    )


def test_a_jump_in_the_formula_does_not_enter_the_slope():
    rng = np.random.default_rng(1)
    packs = np.where(rng.random(200) < 0.4, 0.0, rng.gamma(3, 4, 200))
    y = 2 * (packs > 0) + 0.1 * packs + rng.normal(size=200)
    fit = js.glm("y ~ packs + I(packs > 0)", pd.DataFrame({"y": y, "packs": packs}))
    slope, said = attempt(lambda: fit.marginal_effect("packs").estimate)
    if slope is None:
        assert "packs" in said
    else:
        assert slope == approx(least_squares(y, packs, packs > 0)[0][1], rel=1e-4)


def test_a_number_used_as_a_factor_is_said_to_have_no_slope():
    rng = np.random.default_rng(2)
    frame = pd.DataFrame({"y": rng.normal(size=90), "stage": np.arange(90) % 3 + 1})
    with pytest.raises(js.DataError, match="slope|compare"):
        js.glm("y ~ C(stage)", frame).marginal_effect("stage")


def test_the_slope_through_the_log_of_a_skewed_covariate():
    rng = np.random.default_rng(3)
    load = 10 ** rng.uniform(1, 8, 200)
    y = np.log10(load) + rng.normal(size=200)
    fit = js.glm("y ~ np.log(load)", pd.DataFrame({"y": y, "load": load}))
    expected = least_squares(y, np.log(load))[0][1] * np.mean(1 / load)
    assert fit.marginal_effect("load").estimate == approx(expected, rel=1e-4)


def test_the_slope_at_a_chosen_value_of_the_same_column():
    rng = np.random.default_rng(4)
    age = rng.uniform(20, 70, 150)
    y = 0.4 * age - 0.004 * age**2 + rng.normal(size=150)
    fit = js.glm("y ~ age + I(age**2)", pd.DataFrame({"y": y, "age": age}))
    _, linear, square = least_squares(y, age, age**2)[0]
    slope = fit.marginal_effect("age", at={"age": 30}).estimate
    assert slope == approx(linear + 60 * square, rel=1e-5)


def test_a_bare_power_is_not_dropped_in_silence():
    rng = np.random.default_rng(5)
    x = rng.normal(size=100)
    frame = pd.DataFrame({"y": x**2 + rng.normal(size=100), "x": x})
    fit, said = attempt(lambda: js.glm("y ~ x + x**2", frame))
    assert "I(" in said or (fit is not None and len(fit.params) == 4)


def test_a_caret_is_a_power_or_is_explained():
    rng = np.random.default_rng(6)
    x, y = rng.normal(size=(2, 80))
    fit, said = attempt(lambda: js.glm("y ~ I(x^2)", pd.DataFrame({"y": y, "x": x})))
    if fit is None:
        assert "**" in said
    else:
        assert fit.params.iloc[1] == approx(least_squares(y, x**2)[0][1])


def test_a_dotted_name_inside_a_call_is_read_or_is_explained():
    rng = np.random.default_rng(7)
    size, y = rng.uniform(1, 9, 80), rng.normal(size=80)
    frame = pd.DataFrame({"y": y, "leaf.size": size})
    fit, said = attempt(lambda: js.glm("y ~ np.log(leaf.size)", frame))
    if fit is None:
        assert "`" in said or "back" in said
    else:
        assert fit.params.iloc[1] == approx(least_squares(y, np.log(size))[0][1])


def test_one_quoted_name_may_begin_another():
    rng = np.random.default_rng(8)
    early, late, x = rng.normal(size=(3, 80))
    frame = pd.DataFrame({"score.1": early, "score.12": late, "x": x})
    fit = js.glm("I(`score.12` - `score.1`) ~ x", frame)
    assert fit.params["x"] == approx(least_squares(late - early, x)[0][1])


def test_exp10_is_ten_to_the_power():
    rng = np.random.default_rng(9)
    x = rng.uniform(-1, 1, 80)
    y = 10**x + rng.normal(size=80)
    fit, said = attempt(lambda: js.glm("y ~ exp10(x)", pd.DataFrame({"y": y, "x": x})))
    if fit is None:
        assert "exp10" in said
    else:
        assert fit.params.iloc[1] == approx(least_squares(y, 10**x)[0][1])


def test_one_cluster_in_each_arm_is_not_perfect_precision():
    rng = np.random.default_rng(10)
    arm = np.arange(120) % 2
    frame = pd.DataFrame({"y": rng.normal(size=120), "arm": arm, "site": np.where(arm, "a", "b")})
    effect = js.glm("y ~ arm", frame).compare("arm", 0, 1)
    _, said = attempt(lambda: effect.wald(cluster="site"))
    assert "cluster" in said.lower()


def test_a_resample_without_the_compared_level_gives_no_draw():
    rng = np.random.default_rng(11)
    rare = (np.arange(60) < 2).astype(int)
    fit = js.glm("y ~ rare", pd.DataFrame({"y": 3 * rare + rng.normal(size=60), "rare": rare}))
    effect = fit.compare("rare", 0, 1)
    interval, _ = attempt(lambda: effect.bootstrap(400, seed=1, resample="subjects"))
    assert interval.failed / 400 == approx((58 / 60) ** 60, abs=0.06)


def test_merged_levels_are_nested_in_the_full_factor():
    rng = np.random.default_rng(12)
    dose = np.arange(120) % 3
    y = 0.4 * dose + rng.normal(size=120)
    frame = pd.DataFrame({"y": y, "dose": dose, "active": dose > 0})
    test = js.glm("y ~ C(dose)", frame).lr_test(js.glm("y ~ active", frame))
    ratio = least_squares(y, dose > 0)[1] / least_squares(y, dose == 1, dose == 2)[1]
    assert (test.statistic, test.df) == approx((120 * np.log(ratio), 1))


def test_a_visit_at_which_the_outcome_never_varies_is_named_as_such():
    rng = np.random.default_rng(13)
    y = rng.normal(size=(80, 1)) + rng.normal(size=(80, 3))
    y -= y[:, [0]]
    y[:15, 2] = np.nan
    frame = long_frame(y, np.arange(80) % 2, [0, 4, 8])
    options = {"subject": "id", "visit": "week", "delta": 0}
    _, said = attempt(lambda: js.diggle_kenward("y ~ arm * C(week)", "~ 1", frame, **options))
    assert any(word in said for word in ("same", "constant", "vary", "varies", "variance"))


def test_repeated_measures_at_missing_at_random_need_no_dropout():
    rng = np.random.default_rng(14)
    arm = np.arange(80) % 2
    y = rng.normal(size=(80, 1)) + rng.normal(size=(80, 3)) + arm[:, None]
    frame = long_frame(y, arm, [2, 4, 8])
    fit = js.diggle_kenward("y ~ arm * C(week)", "~ 1", frame, subject="id", visit="week", delta=0)
    beta, squares = least_squares(y[:, -1], arm)
    interval = fit.compare("arm", 0, 1).wald(df=np.inf)
    assert (interval.estimate, interval.se) == approx((beta[1], (squares / 80 / 20) ** 0.5), 1e-5)


def test_an_outcome_covariate_is_not_needed_where_the_outcome_is_unseen():
    rng = np.random.default_rng(15)
    z, tenure, u, e = rng.normal(size=(4, 400))
    works = 0.3 + z + u > 0
    wage = np.where(works, 1 + tenure + 0.5 * u + e, np.nan)
    full = pd.DataFrame({"wage": wage, "tenure": tenure, "z": z})
    fit = js.heckman("wage ~ tenure", "~ z", full.assign(tenure=full["tenure"].where(works)))
    assert fit.params.values == approx(js.heckman("wage ~ tenure", "~ z", full).params.values, 1e-5)


def test_masked_outcomes_are_not_counted_in_the_degrees_of_freedom():
    def model(y, seen):
        mean = numpyro.sample("mean", dist.Normal())
        with numpyro.plate("rows", len(y)), numpyro.handlers.mask(mask=seen):
            numpyro.sample("y", dist.Normal(mean), obs=y)

    y, seen = np.random.default_rng(16).normal(size=40), np.arange(40) < 10
    assert js.from_numpyro(model, y, seen).contrast("mean").wald(df="residual").df == 9


def test_obs_mask_is_fitted_or_is_named():
    def model(y, seen):
        mean = numpyro.sample("mean", dist.Normal())
        with numpyro.plate("rows", len(y)):
            numpyro.sample("y", dist.Normal(mean), obs=y, obs_mask=seen)

    y, seen = np.random.default_rng(17).normal(size=40), np.arange(40) < 30
    fit, said = attempt(lambda: js.from_numpyro(model, y, seen))
    if fit is None:
        assert "mask" in said
    else:
        assert fit.params["mean"] == approx(y[seen].mean())
