"""The seed alone decides the draws, and each replicate keeps its place."""

import jax
import jax.numpy as jnp
import numpy as np
from numpy.testing import assert_allclose
from support import assert_close, effect, fit_warnings, logistic, normal_mean, selection

import jaxsel as js


def test_the_seed_alone_decides_the_draws(trial):
    contrast = effect(selection(trial))
    first = np.asarray(contrast.bootstrap(40, seed=5).draws)
    other = np.asarray(contrast.bootstrap(40, seed=6).draws)
    again = np.asarray(effect(selection(trial)).bootstrap(40, seed=5).draws)
    assert_allclose(again, first, rtol=1e-9, equal_nan=False)
    assert len(np.unique(np.concatenate([first, other]))) == 80


def test_more_replicates_leave_the_first_draws_alone(trial):
    contrast = effect(logistic(trial))
    few, many = (np.asarray(contrast.bootstrap(n, seed=3).draws) for n in (37, 600))
    assert (len(few), len(many)) == (37, 600)
    assert_close(many[:37], few)


def test_failed_replicates_are_counted_and_keep_their_place():
    def simulate(key, params, y):
        key_y, key_spoil = jax.random.split(key)
        fresh = params["mu"] + jax.random.normal(key_y, y.shape)
        return jnp.where(jax.random.bernoulli(key_spoil, 0.1), jnp.nan, fresh)

    y = np.random.default_rng(13).normal(1, 1, 30)
    fit = js.fit(normal_mean, {"mu": 0.0}, y, simulate=simulate)
    with fit_warnings():
        interval = fit.contrast("mu").bootstrap(400, seed=1)
    assert len(interval.draws) == 400
    assert 15 <= interval.failed <= 70


def test_refits_see_new_data_without_a_trace_for_each():
    traces = []

    def loglik(params, y):
        traces.append(None)
        return normal_mean(params, y)

    def simulate(key, params, y):
        return params["mu"] + jax.random.normal(key, y.shape)

    rng = np.random.default_rng(14)
    for y in (rng.normal(0, 1, 30), rng.normal(3, 1, 30), rng.normal(-2, 1, 31)):
        fit = js.fit(loglik, {"mu": 0.0}, y, simulate=simulate)
        assert_close(fit.params["mu"], y.mean())
    traces.clear()
    fit.contrast("mu").bootstrap(500, seed=1)
    assert len(traces) < 100
