"""Derivatives in closed form against autodiff, and likelihoods against SciPy."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from pytest import approx
from repeated_trials import (
    STRUCTURES,
    arrays,
    covariance_matrix,
    dropout_model,
    make_long,
    mmrm,
    normal_loglik,
)
from scipy import special
from statsmodels.tools.numdiff import approx_fprime

from jaxsel.models.repeated.structures import structure
from jaxsel.numerics.batching import derivatives_at
from jaxsel.numerics.derivatives import derivatives_of

pytestmark = pytest.mark.filterwarnings("ignore::jaxsel.FitWarning")


def slopes_of(function, point):
    found = approx_fprime(point, lambda x: np.ravel(function(x)), 2e-5, centered=True)
    return np.reshape(found, (-1, len(point))).T


@pytest.mark.parametrize("visits", [2, 3, 6])
@pytest.mark.parametrize("name, heterogeneous", STRUCTURES)
def test_a_structure_and_its_derivatives(name, heterogeneous, visits):
    pattern, rng = structure(name, visits, heterogeneous), np.random.default_rng(visits)
    batch, weights = 0.6 * rng.normal(size=(20, pattern.size)), rng.normal(size=(visits, visits))
    theta, weights = batch[0], weights + weights.T
    assert np.linalg.eigvalsh(pattern.matrix(3 * batch)).min() > -1e-9
    found = pattern.at(theta)
    assert_allclose(pattern.at(batch).slopes[0], found.slopes, atol=1e-12)
    assert_allclose(
        found.slopes.reshape(len(theta), -1), slopes_of(pattern.matrix, theta), atol=1e-6
    )
    second = slopes_of(lambda t: (pattern.at(t).slopes * weights).sum((1, 2)), theta)
    assert_allclose(found.curvature(weights), second, atol=1e-5)
    if name != "toeplitz":
        again = pattern.matrix(pattern.start(found.matrix))
        assert_allclose(again, found.matrix, atol=1e-9)


def away_from_the_fit(fit, count=1):
    mle = fit._state.mle
    moves = 0.1 * np.random.default_rng(0).normal(size=(count, len(mle.point)))
    return mle.model, mle.model.space.coefficients(mle.point + moves)


def check_derivatives(fit):
    """On the host, against differences; and each subject's score, against its weight."""
    model, [point] = away_from_the_fit(fit)
    likelihood, data = model.likelihood, model.data

    def at(coefficients):
        return likelihood.derivatives_at(coefficients[None], data)

    _, [gradient], [hessian] = at(point)
    assert_allclose(gradient, slopes_of(lambda c: at(c).value, point)[:, 0], 1e-5, 1e-5)
    assert_allclose(hessian, slopes_of(lambda c: at(c).gradient, point), 1e-5, 1e-4)
    scores = likelihood.scores_at(point, data)
    assert_allclose(data.unit_weights @ scores, gradient, 1e-8, 1e-8)
    for unit in () if likelihood.is_restricted else (0, 7, 20):
        weight = np.array(data.weight)
        weight[0, unit] += 1e-5
        moved = likelihood.derivatives_at(point[None], data._replace(weight=weight)).gradient[0]
        assert_allclose(scores[unit], (moved - gradient) / 1e-5, 1e-4, 1e-4)


@pytest.mark.parametrize("method, by", [("reml", None), ("reml", "arm"), ("ml", "arm")])
@pytest.mark.parametrize("name, heterogeneous", STRUCTURES)
def test_the_mixed_model(name, heterogeneous, method, by):
    data = make_long()
    fit = mmrm(data, covariance=name, heterogeneous=heterogeneous, method=method, by=by)
    (design, y, arm), groups = arrays(data), 2 if by else 1
    beta, rest = np.split(fit.params.to_numpy(), [design.shape[-1]])
    matrices = np.array([covariance_matrix(name, 4, each) for each in np.split(rest, groups)])
    assert_allclose(fit.residual_covariance(), np.concatenate(matrices))
    expected = normal_loglik(design, y, beta, matrices[arm % groups], method == "reml")
    assert fit.loglik == approx(expected, abs=1e-7)
    check_derivatives(fit)
    model, [point] = away_from_the_fit(fit)
    slopes = slopes_of(lambda c: model.parameters.at(c).values, point)
    assert_allclose(model.parameters.at(point).jacobian, slopes.T, atol=1e-7)


def staying_loglik(design, y, arm, beta, matrices, response):
    intercept, slope, psi, *deltas = response
    nodes, weights = special.roots_hermitenorm(40)
    total = 0.0
    for x, own, group, matrix in zip(design, y, arm, matrices, strict=True):
        seen, mean = ~np.isnan(own), x @ beta
        for j in np.flatnonzero(seen[:-1]) + 1:
            history = intercept + slope * group + psi * own[j - 1]
            if seen[j]:
                total += special.log_expit(history + deltas[group] * own[j])
            elif not seen[j:].any():
                slopes = np.linalg.solve(matrix[np.ix_(seen, seen)], matrix[seen, j])
                centre = mean[j] + (own - mean)[seen] @ slopes
                values = centre + np.sqrt(matrix[j, j] - slopes @ matrix[seen, j]) * nodes
                leaves = special.expit(-history - deltas[group] * values)
                total += np.log(np.average(leaves, weights=weights))
    return total


@pytest.mark.parametrize("delta", [0, {0: 0.3, 1: -0.6}])
@pytest.mark.parametrize("name, heterogeneous", STRUCTURES[::2])
def test_the_dropout_model(name, heterogeneous, delta):
    data = make_long(gaps=0.2, seed=3)
    options = {"covariance": name, "heterogeneous": heterogeneous, "covariance_by": "arm"}
    fit = dropout_model(data, delta=delta, by="arm", **options)
    design, y, arm = arrays(data)
    assert np.isnan(y).all(1).any() and fit.nobs == (~np.isnan(y)).any(1).sum()
    beta, rest, response = np.split(fit.params.to_numpy(), [design.shape[-1], -5])
    matrices = np.array([covariance_matrix(name, 4, each) for each in np.split(rest, 2)])[arm]
    expected = normal_loglik(design, y, beta, matrices, False)
    expected += staying_loglik(design, y, arm, beta, matrices, response)
    assert fit.loglik == approx(expected, abs=1e-6)
    check_derivatives(fit)


def test_the_hessian_at_missing_at_random_is_the_limit_of_those_near_it():
    fit = dropout_model(make_long(), delta=0)
    model, point = fit._state.model, fit._state.mle.point
    near = point + 1e-7 * np.eye(len(point))[-1]
    at, beside = (
        model.likelihood.derivatives_at(model.space.coefficients(each)[None], model.data)
        for each in (point, near)
    )
    assert_allclose(at.hessian, beside.hessian, atol=1e-4)


COMPILED = {
    "mmrm": lambda data: mmrm(data, covariance="ar1", by="arm", weights="copies"),
    "toeplitz": lambda data: mmrm(data, covariance="toeplitz", heterogeneous=True),
    "antedependence": lambda data: mmrm(data, covariance="antedependence", method="ml"),
    "dropout": lambda data: dropout_model(data, delta=-0.4, weights="copies"),
}


@pytest.mark.parametrize(
    "name", [pytest.param(k, marks=[] if k == "mmrm" else pytest.mark.slow) for k in COMPILED]
)
def test_compiled_code_agrees_with_the_host(name):
    model, points = away_from_the_fit(COMPILED[name](make_long()), 2)
    likelihood, data = model.likelihood, model.data
    host = likelihood.derivatives_at(points, data)
    for found, expected in zip(derivatives_at(likelihood, points, data), host, strict=True):
        assert_allclose(found, expected, 1e-8, 1e-7)
    if name == "dropout":
        traced = jax.jit(likelihood.missing_means)(points[1], data)
        assert_allclose(likelihood.missing_means_at(points, data)[1, :70], traced[:70], 1e-8)
    scores = likelihood.scores_at(points[0], data)
    assert_allclose(jax.jit(likelihood.scores)(points[0], data)[: len(scores)], scores, 1e-8, 1e-7)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["mmrm", "dropout"])
def test_the_units_add_up_to_the_closed_forms(name):
    model, points = away_from_the_fit(COMPILED[name](make_long()))
    likelihood, data = model.likelihood, jax.tree.map(jnp.asarray, model.data)
    found = jax.jit(lambda c: derivatives_of(lambda x: likelihood.total(x, data), c))(points[0])
    for part, [expected] in zip(found, likelihood.derivatives_at(points, model.data), strict=True):
        assert_allclose(part, expected, 1e-8, 1e-7)
