import pickle

import mpmath as mp
import numpy as np
import pytest
from exact import assert_same_jet, exact_jet, jets_at

from jaxsel.models.outcomes.links import LINKS

INVERSES = {
    "logit": lambda x: 1 / (1 + mp.exp(-x)),
    "probit": mp.ncdf,
    "cloglog": lambda x: -mp.expm1(-mp.exp(x)),
}


@pytest.mark.parametrize("name", INVERSES)
def test_two_derivatives_of_probabilities(name):
    link, inverse = LINKS[name], INVERSES[name]
    points = [[x] for x in (-15, -3.1, -2.9, 0, 1e-9, 2, 4.5 if name == "cloglog" else 15)]
    for function, exact in [
        (link.inverse, inverse),
        (link.complement, lambda x: 1 - inverse(x)),
        (lambda x: link.log_probability(x, True), lambda x: mp.log(inverse(x))),
        (lambda x: link.log_probability(x, False), lambda x: mp.log(1 - inverse(x))),
    ]:
        for point, jet in zip(points, jets_at(function, points), strict=True):
            assert_same_jet(
                jet, exact_jet(exact, point, 90), 1e-10, 1e-60 + 1e-15 * (abs(point[0]) < 1), point
            )


@pytest.mark.parametrize("name", INVERSES)
def test_derivatives_stay_finite_under_separation(name):
    link = LINKS[name]
    for function in (link.inverse, link.complement, lambda x: link.log_probability(x, True)):
        for jet in jets_at(function, [[-1e4], [1e4]]):
            assert all(np.isfinite(part).all() for part in jet)


@pytest.mark.parametrize("link", LINKS.values(), ids=LINKS)
def test_a_link_is_a_value_whose_forward_undoes_its_inverse(link):
    assert {pickle.loads(pickle.dumps(link))} == {link}
    means = np.array([1e-9, 0.3, 0.999])
    np.testing.assert_allclose(link.inverse(link.forward(means)), means, rtol=1e-12)
