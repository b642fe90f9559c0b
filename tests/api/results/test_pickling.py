"""A fit or a contrast gives the same results after a trip through pickle, in any process."""

import pickle
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from pytest import approx
from support import dropout, heckman, limits, logistic, make_trial, make_visits, selection

import jaxsel as js
from jaxsel.api import pickling

TRIAL = make_trial()
Y = TRIAL["distance"].to_numpy()


def counts(y):
    numpyro.sample("y", dist.Poisson(numpyro.sample("mean", dist.HalfNormal())), obs=y)


FITS = {
    "glm": lambda: logistic(TRIAL),
    "transformed": lambda: js.glm("np.log(distance) ~ center(baseline) + bs(copies, 3)", TRIAL),
    "selection": lambda: selection(TRIAL),
    "custom": lambda: js.custom(
        lambda p: dist.Poisson(jnp.exp(p["eta"])), "baseline", TRIAL, predictors={"eta": "~ arm"}
    ),
    "fit": lambda: js.fit(
        lambda p, y: -0.5 * (y - p["mu"]) ** 2,
        {"mu": 0},
        Y,
        simulate=lambda key, p, y: p["mu"] + jax.random.normal(key, y.shape),
    ),
    "numpyro": lambda: js.from_numpyro(counts, TRIAL["baseline"]),
}
SLOW_FITS = {
    "heckman": lambda: heckman(TRIAL),
    "dropout": lambda: dropout(make_visits()),
    "mmrm": lambda: js.mmrm(
        "score ~ arm * C(visit)", make_visits(), subject="patient", visit="visit"
    ),
}


def results(fit):
    contrast = fit.contrast(fit.params.index[0])
    return [fit.loglik, *limits(contrast.profile()), *contrast.bootstrap(20, seed=1).draws]


@pytest.mark.parametrize(
    "name", [*FITS, *(pytest.param(name, marks=pytest.mark.slow) for name in SLOW_FITS)]
)
def test_a_used_fit_comes_back_the_same(name):
    fit = (FITS | SLOW_FITS)[name]()
    expected = results(fit)
    assert results(pickle.loads(pickle.dumps(fit))) == approx(expected, rel=1e-9)


def test_contrasts_stay_with_their_fit():
    fit = FITS["custom"]()
    contrasts = [fit.compare("arm", "control", "drug"), fit.contrast(lambda p: p["eta:Intercept"])]
    again, copies = pickle.loads(pickle.dumps((fit, contrasts)))
    found, expected = (f.bootstrap(c, 20, seed=1) for f, c in [(again, copies), (fit, contrasts)])
    assert [limits(each) for each in found] == [limits(each) for each in expected]


def test_another_process_loads_a_fit(tmp_path):
    fits = [FITS[name]() for name in ("glm", "custom")]
    (tmp_path / "fits").write_bytes(pickle.dumps(fits))
    program = (
        "import pickle, sys\n"
        "for fit in pickle.load(open(sys.argv[1], 'rb')):\n"
        "    print(fit.compare('arm', 'control', 'drug').profile().upper)"
    )
    printed = subprocess.check_output([sys.executable, "-c", program, tmp_path / "fits"], text=True)
    expected = [fit.compare("arm", "control", "drug").profile().upper for fit in fits]
    assert np.array(printed.split(), float) == approx(expected)


def test_a_changed_variable_is_refused_while_the_fit_is_still_at_hand():
    offset = [1.0]
    fit = js.fit(lambda p, y: -((y - p["mu"] - offset[0]) ** 2), {"mu": 0}, Y)
    offset[0] = 2.0
    with pytest.raises(js.DataError, match="has changed since"):
        pickle.dumps(fit)


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [("version", lambda _: "99", "this is 99"), ("SOURCE", "abc", r"this is \S+\+abc")],
)
def test_another_version_is_refused(monkeypatch, name, value, message):
    content = pickle.dumps(FITS["glm"]())
    monkeypatch.setattr(pickling, name, value)
    with pytest.raises(js.DataError, match=message):
        pickle.loads(content)


@pytest.mark.parametrize("named", [b"jaxsel.api.fit\nFit", b"jaxsel.api.contrast\nContrast"])
def test_a_pickle_of_a_class_that_has_moved_says_why_it_fails(named):
    with pytest.raises(ImportError, match="another version of jaxsel"):
        pickle.loads(pickle.GLOBAL + named + b"\n" + pickle.STOP)
