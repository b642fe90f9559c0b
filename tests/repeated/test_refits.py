"""Batched refits of the mixed model against whole fits to the same subjects."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from repeated_trials import make_long, mmrm

import jaxsel as js

OPTIONS = [{}, {"covariance": "toeplitz", "by": "arm", "method": "ml"}, {"weights": "copies"}]


def check_refit(fit, refits, index, data, weights, options):
    whole = mmrm(data.assign(w=weights[data["id"]]), **options | {"weights": "w"})
    beta = fit._state.model.means.to_natural[0] @ refits.moments.beta[index]
    assert refits.converged[index] and not refits.undetermined[index].any()
    assert_allclose(beta, whole.params[: len(beta)], atol=1e-5)
    matrices = np.concatenate(refits.moments.covariances[index])
    assert_allclose(matrices, whole.residual_covariance(), atol=1e-5)


@pytest.mark.parametrize("options", OPTIONS)
def test_leaving_one_out_and_reweighting(options):
    data = make_long(120, gaps=0.03)
    data.loc[data["id"] == 5, "y"] = np.nan
    fit = mmrm(data, **options)
    gls = pickle.loads(pickle.dumps(fit._gls))
    for subject in (0, 5, 119):
        weights = gls.subjects.weight - (np.arange(120) == subject)
        check_refit(fit, gls.leaving_one_out, subject, data, weights, options)
    drawn = np.random.default_rng(0).poisson(1, (3, 120))
    for index, weights in enumerate(drawn):
        check_refit(fit, gls.reweighted(drawn), index, data, weights, options)


def test_a_refit_says_what_it_has_lost():
    data = make_long(gaps=0).eval("alone = id == 2")
    gls = mmrm(data, "y ~ C(week) * arm + alone")._gls
    refits = gls.leaving_one_out
    assert refits.converged.all()
    assert np.flatnonzero(refits.undetermined.any(1)).tolist() == [2]
    needs = np.abs(gls.subjects.design @ refits.undetermined[2]).max(1) > 1e-6
    assert np.flatnonzero(needs).tolist() == [2]

    few = np.ones((2, 80))
    few[1, np.flatnonzero(gls.subjects.observed[:, -1])[4:]] = 0
    refits = gls.reweighted(few)
    assert refits.converged.tolist() == [True, False]
    assert np.isfinite(refits.moments.covariances).all()


def test_outcomes_can_be_left_out():
    data = make_long()
    fit, late = mmrm(data), ((data["week"] > 1) & (data["id"] < 20)).to_numpy()
    fewer = fit._gls.without(late.reshape(-1, 4))
    expected = mmrm(data.assign(y=data["y"].mask(late))).residual_covariance()
    assert_allclose(fewer.moments.covariances[0, 0], expected, atol=1e-7)
    with pytest.raises(js.DataError, match="cannot determine every coefficient"):
        fit._gls.without((data["week"] == 3).to_numpy().reshape(-1, 4))


def test_draws_of_the_parameters_have_the_covariance_of_the_fit():
    fit = mmrm(make_long())
    gls, to_natural = fit._gls, fit._state.model.means.to_natural[0]
    steps = 1e-6 * np.eye(gls.size)
    slopes = (gls.moved(steps).beta - gls.moved(-steps).beta) @ to_natural.T / 2e-6
    size = len(to_natural)
    assert_allclose(slopes.T @ slopes, fit.cov.iloc[:size, :size], atol=1e-5)
