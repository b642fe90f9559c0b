"""What reaches a user's own likelihood: columns, masks and tied parameters."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from numpyro.distributions import biject_to, constraints
from pytest import approx
from scipy import optimize

import jaxsel as js
from jaxsel.api.calls.arrays import Unreadable
from jaxsel.models.user.constraints import unconstrain

DAYS = np.ceil(np.random.default_rng(0).exponential(400, 100))
DISGUISED = {
    "durations": pd.Series(pd.to_timedelta(DAYS, "D")),
    "dates": pd.Series(pd.Timestamp("2020-01-01") + pd.to_timedelta(DAYS, "D")),
    "decimal commas": pd.Series([f"{d:.0f},0" for d in DAYS]),
}


def waiting(p, data):
    return jnp.log(p["rate"]) - p["rate"] * data["wait"]


def rate(data, loglik=waiting):
    return js.fit(loglik, {"rate": 0.01}, data, constraints={"rate": "positive"})


@pytest.mark.parametrize("kind", DISGUISED)
def test_numbers_in_disguise_do_not_reach_a_likelihood_as_ranks(kind):
    column = DISGUISED[kind]
    uses = [
        waiting,
        jax.jit(waiting),
        lambda p, data: jnp.log(data["wait"]) * p["rate"],
        lambda p, data: jnp.asarray(data.get("wait"), float) * p["rate"],
        lambda p, data: jax.scipy.stats.expon.logpdf(data["wait"], scale=p["rate"]),
        lambda p, data: jnp.where(data["wait"] == "1,0", p["rate"], 0),
    ]
    for data in (pd.DataFrame({"wait": column}), {"wait": column}, {"wait": column.to_numpy()}):
        for loglik in uses:
            with pytest.raises(js.DataError, match="wait"):
                rate(data, loglik)
    with pytest.raises(js.DataError, match="data"):
        rate(column, lambda p, wait: waiting(p, {"wait": wait}))

    def model(wait):
        numpyro.sample("y", dist.Exponential(numpyro.sample("rate", dist.HalfNormal())), obs=wait)

    with pytest.raises(js.DataError, match="wait"):
        js.from_numpyro(model, wait=column)
    with pytest.raises(js.DataError, match="wait"):
        js.from_numpyro(lambda data: model(data["wait"]), pd.DataFrame({"wait": column}))


def test_a_column_that_is_not_read_does_no_harm():
    for data in (
        pd.DataFrame({"wait": DAYS, **DISGUISED}),
        {"wait": DAYS.astype(object), **DISGUISED},
    ):
        assert rate(data, jax.jit(waiting)).params["rate"] == approx(1 / DAYS.mean())
    with pytest.raises(js.DataError, match="why"):
        pickle.loads(pickle.dumps(Unreadable("why"))) + 1


def test_plain_text_may_be_compared_but_not_computed_with():
    arm = np.array(["a", "b"] * 50)
    fit = rate({"wait": DAYS, "arm": arm}, lambda p, d: waiting(p, d) * (d["arm"] == "a"))
    assert fit.params["rate"] == approx(1 / DAYS[::2].mean())
    for text in (arm, pd.Series(arm), list(map(str, arm))):
        with pytest.raises(js.DataError, match="wait.*text"):
            rate({"wait": text})


def test_codes_are_not_compared_with_text_in_silence():
    frame = pd.DataFrame({"wait": DAYS, "arm": ["a", "b"] * 50})
    with pytest.raises(js.DataError, match="'arm' arrives as codes.*code, 1"):
        rate(frame, jax.jit(lambda p, d: waiting(p, d) * (d["arm"] != "b")))
    fit = rate(frame, lambda p, d: waiting(p, d) * (d["arm"] != 1))
    assert fit.params["rate"] == approx(1 / DAYS[::2].mean())


def masked(y, seen):
    mean = numpyro.sample("mean", dist.Normal())
    with numpyro.plate("rows", len(y)):
        numpyro.sample("y", dist.Normal(mean).expand([2]).mask(seen).to_event(1), obs=y)


def test_a_unit_counts_if_any_of_its_outcomes_does():
    rng = np.random.default_rng(0)
    seen = rng.random((40, 2)) < 0.5
    y = np.where(seen, rng.normal(size=(40, 2)), np.nan)
    fit = js.from_numpyro(masked, y, seen)
    assert fit.nobs == seen.any(1).sum()
    assert (fit.params["mean"], fit.se["mean"]) == approx((np.nanmean(y), seen.sum() ** -0.5))
    influence = np.nansum(y - np.nanmean(y), axis=1) / seen.sum()
    assert fit.contrast("mean").influence().to_numpy() == approx(influence, abs=1e-8)
    with pytest.raises(js.DataError, match="masked"):
        js.from_numpyro(masked, y, seen & False)


def test_obs_mask_leaves_out_what_nothing_depends_on():
    def model(y, seen, z=None):
        mean = numpyro.sample("mean", dist.HalfNormal())
        with numpyro.plate("rows", len(y)):
            filled = numpyro.sample("y", dist.Poisson(mean), obs=y, obs_mask=seen)
            if z is not None:
                numpyro.sample("z", dist.Normal(filled), obs=z)

    y, seen = np.random.default_rng(1).poisson(4, 40), np.arange(40) % 4 > 0
    fit = js.from_numpyro(model, y, seen)
    assert (fit.params.to_dict(), fit.nobs) == (approx({"mean": y[seen].mean()}), 30)
    assert fit.contrast("mean").bootstrap(400, seed=1).se == approx(fit.se["mean"], rel=0.15)
    with pytest.raises(js.DataError, match="obs_mask"):
        js.from_numpyro(model, y, seen, y + 0.5)


@pytest.mark.parametrize(
    "constraint",
    [
        constraints.simplex,
        constraints.independent(constraints.simplex, 1),
        constraints.ordered_vector,
        constraints.positive_ordered_vector,
        constraints.l1_ball,
        constraints.corr_matrix,
        constraints.corr_cholesky,
        constraints.positive_definite,
        constraints.lower_cholesky,
        constraints.softplus_lower_cholesky,
    ],
    ids=repr,
)
def test_the_range_of_each_element_is_what_the_constraint_lets_it_be(constraint):
    transform, shape = biject_to(constraint), (3, 3)
    raw = np.random.default_rng(0).normal(0, 3, (2000, *transform.inverse_shape(shape)))
    values = np.asarray(transform(raw)).reshape(len(raw), -1)
    space = unconstrain({"x": transform(0.1 * raw[0])}, {"x": constraint}, {})
    for column, ends, fixed in zip(values.T, space.bounds, space.fixed, strict=True):
        if np.ptp(column) < 1e-12:
            assert fixed == approx(column[0])
            continue
        assert np.isnan(fixed) and ends[0] <= column.min() and column.max() <= ends[1]
        assert (ends[0] == 0) == (column.min() >= 0)
        assert np.isfinite(ends[1]) == (column.max() <= 1)


def test_a_correlation_matrix_has_a_fixed_diagonal():
    y = np.random.default_rng(0).multivariate_normal([0, 0], [[1, 0.6], [0.6, 1]], 50)
    fit = js.fit(
        lambda p, y: jax.scipy.stats.multivariate_normal.logpdf(y, np.zeros(2), p["r"]),
        {"r": np.eye(2)},
        y,
        constraints={"r": constraints.corr_matrix},
    )
    assert fit.to_frame()["fixed"].tolist() == [True, False, False, True]


def test_a_direction_is_estimated_from_the_opposite_side():
    angles = np.random.default_rng(0).vonmises(3.1, 2, 30)
    points = np.c_[np.cos(angles), np.sin(angles)]
    options = {"constraints": {"u": constraints.sphere}}

    def loglik(p, x):
        return 2 * x @ p["u"]

    fit, total = js.fit(loglik, {"u": [1.0, 0.0]}, points, **options), points.sum(0)
    assert fit.params.to_numpy() == approx(total / np.linalg.norm(total), abs=1e-6)
    reach = optimize.brentq(lambda t: 4 * np.linalg.norm(total) * (1 - np.cos(t)) - 3.841459, 0, 2)
    expected = np.sin(np.arctan2(*total[::-1]) + np.array([reach, -reach]))
    interval = fit.contrast("u[1]").profile(cutoff="chi2")
    assert [interval.lower, interval.upper] == approx(expected, abs=1e-5)
    with pytest.raises(js.DataError, match="length 1"):
        js.fit(loglik, {"u": [1.0, 1.0]}, points, **options)


def test_tied_values_must_have_a_shape_and_value_that_fit():
    with pytest.raises(js.DataError, match="square"):
        unconstrain({"x": np.ones((2, 3))}, {"x": constraints.corr_matrix}, {})
    with pytest.raises(js.DataError, match="outside"):
        unconstrain({"x": [0.5, 0.5]}, {"x": constraints.simplex}, {"x": [0.5, 0.7]})
    assert unconstrain({"x": [0.5, 0.5]}, {"x": constraints.simplex}, {"x": [0, 1]}).fixed[1] == 1
