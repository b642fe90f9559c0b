import pickle
from functools import partial

import jax
import mpmath as mp
import numpy as np
import pytest
from exact import assert_same_jet, exact_jet, jets_at
from pytest import approx
from scipy import stats

from jaxsel.errors import DataError
from jaxsel.models.outcomes.families import get_family
from jaxsel.numerics.derivatives import elementwise_derivatives


def gaussian(y, eta, log_sigma):
    return mp.log(mp.npdf(y, eta, mp.exp(log_sigma)))


def student_t(y, eta, log_sigma, log_df):
    df = mp.exp(log_df)
    constant = mp.loggamma((df + 1) / 2) - mp.loggamma(df / 2) - mp.log(df * mp.pi) / 2 - log_sigma
    return constant - (df + 1) / 2 * mp.log1p(((y - eta) / mp.exp(log_sigma)) ** 2 / df)


def gamma(y, eta, log_shape):
    shape, rate = mp.exp(log_shape), mp.exp(log_shape - eta)
    return shape * mp.log(rate * y) - mp.log(y) - rate * y - mp.loggamma(shape)


def negative_binomial(y, eta, log_alpha):
    size, odds = mp.exp(-log_alpha), mp.exp(eta + log_alpha)
    ways = mp.loggamma(y + size) - mp.loggamma(size) - mp.loggamma(y + 1)
    return ways + y * mp.log(odds) - (y + size) * mp.log1p(odds)


# Each point is (y, eta, logs of the extras).
DENSITIES = {
    "gaussian": (gaussian, [(0, 0, 0), (3, -40, 1), (1e6, 1e6 + 1, -3)]),
    "lognormal": (
        lambda y, *rest: gaussian(mp.log(y), *rest) - mp.log(y),
        [(1, 0, 0), (1e-30, 2, 1)],
    ),
    "student_t": (student_t, [(0, 0, 0, 0), (1e8, 0, 1, -1), (2, 0, 0, 30), (1, 0, 0, np.log(16))]),
    "gamma": (gamma, [(1, 0, 0), (1e-40, 2, -2.3), (1.0001, 0, 20), (900, 1, np.log(8))]),
    "binomial": (
        lambda y, eta: y * eta - mp.log1p(mp.exp(eta)),
        [(0, 0), (1, 0), (1, -700), (0, 40)],
    ),
    "poisson": (
        lambda y, eta: y * eta - mp.exp(eta) - mp.loggamma(y + 1),
        [(0, 0), (1, 0), (0, -50), (3, -800), (8, 30), (1_000_500, np.log(1e6))],
    ),
    "negative_binomial": (
        negative_binomial,
        [(0, 0, 0), (1, 0, 0), (3, np.log(3), -np.log(3)), (7, 2, -35), (0, 30, 1.6), (5, -40, 1)]
        + [(1e6, 13.8, 1.6), (1e6, 13.815, -20), (1e6, 0, 0), (2, 35, -1)],
    ),
}
EXTRAS = {"sigma": 0.5, "df": 7.0, "shape": 0.7, "alpha": 0.6}


@pytest.mark.parametrize("name", DENSITIES)
def test_two_derivatives_at_ties_and_in_the_tails(name):
    exact, points = DENSITIES[name]
    y = np.array(points, float)[:, 0]
    jets = jets_at(lambda *x: get_family(name).log_density(y, *x), [p[1:] for p in points])
    for (value, *point), jet in zip(points, jets, strict=True):
        expected = exact_jet(lambda *x, value=value: exact(mp.mpf(value), *x), point)
        assert_same_jet(jet, expected, 1e-10, 1e-11 + 2e-15 * value, (value, *point))


@pytest.mark.parametrize(
    ("name", "logs", "limit"),
    [
        ("negative_binomial", (-900.0,), stats.poisson(np.e).logpmf(3)),
        ("student_t", (0.0, 900.0), stats.norm(1).logpdf(3)),
    ],
)
def test_a_parameter_at_infinity_gives_the_limiting_family(name, logs, limit):
    (jet,) = jets_at(lambda *x: get_family(name).log_density(3.0, *x), [(1.0, *logs)])
    assert jet.value == approx(limit, abs=1e-13)
    assert np.isfinite(jet.hessian).all()


@pytest.mark.parametrize("name", DENSITIES)
def test_draws_have_the_mean_and_zero_score_and_give_good_starts(name):
    family, size = get_family(name), 40_000
    logs = [np.log(EXTRAS[extra]) for extra in family.auxiliary]
    eta = np.full(size, 1.2)
    y = np.asarray(jax.jit(family.sample)(jax.random.key(0), eta, *logs))
    family.check(np.append(y, family.safe_value), "y")
    scores = jax.jit(jax.jacfwd(lambda x: family.log_density(y, *x)))(np.array([1.2, *logs]))
    for centred in (y - float(family.mean(1.2, *logs)), *np.asarray(scores).T):
        assert abs(centred.mean()) < 4 * centred.std() / size**0.5
    weights = np.ones(size)
    rough = np.full(size, family.working(y, weights).mean())
    assert rough[0] == approx(1.2, abs=0.5)
    assert family.start(y, rough, weights)[1] == approx(logs, abs=0.4)


@pytest.mark.parametrize("name", DENSITIES)
def test_starts_are_finite_for_degenerate_data(name):
    family = get_family(name)
    assert {pickle.loads(pickle.dumps(family))} == {family}
    for value in (1.0,) if family.support == "positive" else (0.0, 1.0):
        y, weights = np.full(3, value), np.array([1.0, 0.0, 2.0])
        eta = family.working(y, weights)
        unit, logs = family.start(y, eta, weights)
        assert unit > 0 and np.isfinite([unit, *eta, *logs]).all()


def test_a_pooled_binomial_averages_its_trials():
    family = get_family("binomial", "cloglog")
    none, event = family.log_density(np.array([0.0, 1.0]), 0.3)
    assert family.pooled_log_density(0.25, 0.3) == approx(0.25 * event + 0.75 * none)
    shares = jax.jit(family.sample_average)(jax.random.key(0), np.array([0, 1e8]), np.zeros(2))
    assert shares.tolist() == approx([0, 1 - 1 / np.e], abs=1e-3)
    assert get_family("poisson").sample_average is None


@pytest.mark.parametrize(
    ("name", "value", "advice"),
    [
        ("gaussian", np.inf, "finite"),
        ("binomial", 2, "trials="),
        ("poisson", 1.5, "offset="),
        ("negative_binomial", -1, "whole numbers"),
        ("gamma", 0, "above zero"),
        ("lognormal", -2, "above zero"),
    ],
)
def test_impossible_outcomes_are_refused(name, value, advice):
    with pytest.raises(DataError, match=f"'cost'.*such as {value}") as refusal:
        get_family(name).check(np.array([1.0, value]), "cost")
    assert advice in str(refusal.value)


def test_unknown_names_are_refused():
    with pytest.raises(DataError, match="family='poison'.*'poisson'"):
        get_family("poison")
    with pytest.raises(DataError, match="link='logit'"):
        get_family("gamma", "logit")


def test_the_negative_binomials_closed_form_derivatives_are_those_of_its_density():
    family, random = get_family("negative_binomial"), np.random.default_rng(0)
    point = random.uniform(-6, 9, 200), random.uniform(-25, 5, 200)
    y = np.floor(np.exp(random.uniform(-2, 9, 200)))
    quick, plain = (
        jax.jit(partial(elementwise_derivatives, partial(density, y)))(point)
        for density in (family.quick_log_density, family.log_density)
    )
    for found, expected in zip(quick, plain, strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-9, atol=1e-8)
