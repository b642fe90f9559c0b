"""A table's batch of derivatives, and its closed-form profiles, against each contrast alone."""

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from pytest import approx

import jaxsel as js
from jaxsel.inference.estimands import together
from jaxsel.inference.estimands.together import derivatives_of_each


@pytest.fixture(scope="module")
def trial():
    """One site has a handful of rows, and one has more than a block."""
    rng = np.random.default_rng(0)
    site = np.repeat(["u", "v", "w"], [6, 90, 300])
    frame = pd.DataFrame({"site": site, "arm": rng.choice(list("abc"), 396)})
    frame["x"], frame["n"] = rng.normal(size=396), rng.integers(1, 4, 396)
    frame["y"] = 1 + 0.5 * frame["x"] + 0.3 * (frame["arm"] == "c") + rng.normal(size=396)
    return frame.assign(event=(frame["y"] > 1).astype(int))


def assert_as_alone(fit, table):
    mle, estimands = fit._state.mle, [each.labelled.estimand for each in table._states]
    assert all(map(together._kind, estimands))
    points = mle.point + 0.1 * np.random.default_rng(1).normal(size=(len(table), len(mle.point)))
    points[1] = points[0]
    found = derivatives_of_each(estimands, mle.model.space, points)
    for k, each in enumerate(estimands):
        for ours, alone in zip(found, each.derivatives(mle.model.space, points[[k]]), strict=True):
            assert ours[k] == approx(alone[0], rel=1e-9, abs=1e-12)


def test_odds_ratios_in_subgroups_of_any_size(trial):
    fit = js.glm("event ~ arm * x", trial, "binomial", weights="n")
    assert_as_alone(fit, fit.compare_all("arm", "a", by="site", scale="odds_ratio"))


def test_ratios_of_means_with_several_predictors_in_more_than_one_call(trial):
    def row(p):
        return dist.Normal(p["a"] * jnp.exp(p["b"] * p["n"]) + p["s"], p["s"])

    options = {"init": {"s": 1.0}, "constraints": {"s": "positive"}, "columns": ["n"]}
    predictors = {"a": "~ arm + x", "b": "~ 0 + x"}
    fit = js.custom(row, "y", trial, predictors=predictors, starts=False, **options)
    curve = {"x": np.linspace(0.1, 1, 10)}
    assert_as_alone(fit, fit.compare_all("arm", "a", at=curve, scale="ratio"))


def test_a_linear_profile_is_the_drop_in_a_constrained_least_squares_fit(trial):
    fit = js.glm("y ~ arm + x", trial, weights="n")
    row = fit.contrasts(["x", "Intercept"]).profile(cutoff=3.0, null=0.4).iloc[0]

    def loglik(slope):
        return js.glm("y ~ arm", trial.assign(y=trial.y - slope * trial.x), weights="n").loglik

    assert [2 * (fit.loglik - loglik(end)) for end in (row.lower, row.upper)] == approx([3, 3])
    z = np.sqrt(2 * (fit.loglik - loglik(0.4)))
    assert row.p_value == approx(2 * float(dist.Normal().cdf(-z)))
