import mpmath as mp
import numpy as np
import pytest
from exact import assert_same_jet, exact_jet, jets_at

from jaxsel.numerics import special

LINE = [-1e4, -300, -100.1, -99.9, -38, -5, -1, -1e-9, 0, 1e-9, 0.3, 5, 12, 30]


def stirling_error(x):
    return mp.loggamma(x) - (x - 0.5) * mp.log(x) + x - mp.log(2 * mp.pi) / 2


CASES = {
    "ndtr": (mp.ncdf, LINE[5:-1]),
    "log_ndtr": (lambda x: mp.log1p(-mp.ncdf(-x)) if x > 1 else mp.log(mp.ncdf(x)), LINE),
    "expit": (lambda x: 1 / (1 + mp.exp(-x)), [-300, -38, -1, 0, 2, 50]),
    "log_expit": (lambda x: -mp.log1p(mp.exp(-x)), [-50, *LINE[4:], 300]),
    "log": (mp.log, [1e-8, 0.3, 0.7071, 1 - 1e-9, 1, 1.4143, 2, 1e20]),
    "log1p": (mp.log1p, [-0.9, -1e-12, 0, 1e-30, 0.41, 0.42, 1e20]),
    "stirling_error": (stirling_error, [1e-8, 0.05, 1, 3, 7.999, 8, 8.001, 100, 1e9]),
}


@pytest.mark.parametrize("name", CASES)
def test_two_derivatives_at_ties_and_in_the_tails(name):
    exact, points = CASES[name]
    for x, jet in zip(points, jets_at(getattr(special, name), [[x] for x in points]), strict=True):
        assert_same_jet(jet, exact_jet(exact, [x]), 1e-10, 1e-60, x)


def test_log_at_the_ends_of_its_range():
    found = special.log(np.array([0.0, np.inf, -1.0, np.nan]))
    np.testing.assert_array_equal(found, [-np.inf, np.inf, np.nan, np.nan])


def test_log_rising():
    def exact(base, count):
        return mp.loggamma(base + count) - mp.loggamma(base) - count * mp.log(base)

    points = [(3, 3), (0.01, 0.5), (8, 0), (1e12, 0.5), (0.2, 1e6)]
    for point, jet in zip(points, jets_at(special.log_rising, points), strict=True):
        assert_same_jet(jet, exact_jet(exact, point), 1e-11, 1e-13, point)
