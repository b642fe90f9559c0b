"""Data from each model's simulator refit to the parameters that made them."""

import numpy as np
import pandas as pd
import pytest
from scipy import special
from support import dropout, make_visits

import jaxsel as js
from jaxsel.inference.simulation.score_check import check_scores

REPLICATES = 100
DRAWS = {
    "gaussian": lambda rng, eta: rng.normal(eta, 1.5),
    "binomial": lambda rng, eta: rng.binomial(1, special.expit(eta)),
    "poisson": lambda rng, eta: rng.poisson(np.exp(eta)),
    "negative_binomial": lambda rng, eta: rng.poisson(rng.gamma(1.5, np.exp(eta) / 1.5)),
    "lognormal": lambda rng, eta: rng.lognormal(eta, 0.5),
    "gamma": lambda rng, eta: rng.gamma(3, np.exp(eta) / 3),
    "student_t": lambda rng, eta: eta + rng.standard_t(3, len(eta)),
}


def study(family, rows=1500):
    rng = np.random.default_rng(5)
    x, z = rng.normal(size=(2, rows))
    y = DRAWS[family](rng, 0.5 + 0.4 * x)
    seen = rng.logistic(size=rows) < 2 + 1.5 * z - 0.3 * y
    return pd.DataFrame({"x": x, "z": z, "y": np.where(seen, y, np.nan)})


def check_recovery(fit):
    check_scores(fit._state.mle, fit._state.fit.simulator(0))
    result = fit.contrast(fit.params.index[0]).bootstrap(REPLICATES, seed=1, parameters=True)
    assert result.failed == 0
    free = fit.se > 0
    errors = ((result.parameters - fit.params) / fit.se).loc[:, free]
    # Four Monte Carlo errors each.
    assert errors.mean().abs().max() < 4 / REPLICATES**0.5
    assert np.log(errors.std()).abs().max() < 4 / (2 * REPLICATES) ** 0.5


def all_slow_but(quick):
    return [pytest.param(f, marks=[] if f == quick else pytest.mark.slow) for f in DRAWS]


@pytest.mark.parametrize("family", all_slow_but("poisson"))
def test_glm(family):
    check_recovery(js.glm("y ~ x", study(family), family))


@pytest.mark.parametrize("family", all_slow_but("gaussian"))
def test_selection(family):
    check_recovery(js.selection("y ~ x", "~ z", study(family), family, delta=-0.3))


@pytest.mark.slow
@pytest.mark.parametrize("family", ["gaussian", "binomial"])
def test_heckman(family):
    check_recovery(js.heckman("y ~ x", "~ z", study(family), family))


@pytest.mark.slow
def test_diggle_kenward_with_gaps():
    visits = make_visits(600)
    check_recovery(dropout(visits[(visits["visit"] != 4) | (visits["patient"] % 5 > 0)]))
