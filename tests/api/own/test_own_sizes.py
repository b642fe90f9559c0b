"""Fitting a user's model to subgroups of other sizes compiles nothing, and keeps nothing."""

import gc

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
import statsmodels.api as sm
from jax.extend.backend import get_backend
from numpy.testing import assert_allclose

import jaxsel as js
from jaxsel.models.user.tracing import Snapshot


def by_fit(frame):
    def rate(p, d):
        return jnp.exp(p["b"][0] + p["b"][1] * d["x"])

    return js.fit(
        lambda p, d: jax.scipy.stats.poisson.logpmf(d["y"], rate(p, d)),
        {"b": np.zeros(2)},
        frame,
        simulate=lambda key, p, d: d | {"y": jax.random.poisson(key, rate(p, d))},
    )


def by_custom(frame):
    return js.custom(lambda p: dist.Poisson(jnp.exp(p["b"])), "y", frame, predictors={"b": "~ x"})


def by_numpyro(frame):
    def model(x, n, y):
        b = numpyro.sample("b", dist.Normal().expand([2]).to_event(1))
        with numpyro.plate("rows", n):
            numpyro.sample("y", dist.Poisson(jnp.exp(b[0] + b[1] * x)), obs=y)

    return js.from_numpyro(model, frame["x"], len(frame), frame["y"])


def live():
    gc.collect()
    snapshots = sum(type(each) is Snapshot for each in gc.get_objects())
    return len(get_backend().live_executables()), len(jax.live_arrays()), snapshots


@pytest.mark.parametrize("fit_to", [by_fit, by_custom, by_numpyro])
def test_other_sizes_compile_nothing_and_leave_nothing_behind(fit_to):
    def analyse(rows):
        rng = np.random.default_rng(rows)
        x = rng.normal(size=rows)
        y = rng.poisson(np.exp(1 + 0.3 * x))
        fit = fit_to(pd.DataFrame({"x": x, "y": y}))
        slope = fit.contrast(fit.params.index[1])
        slope.profile()
        peer = sm.GLM(y, sm.add_constant(x), sm.families.Poisson()).fit(tol=1e-12, cov_type="HC0")
        assert_allclose([fit.loglik, fit.nobs, *fit.params], [peer.llf, rows, *peer.params], 1e-6)
        assert_allclose(slope.wald(cov="robust", df=np.inf).se, peer.bse[1], rtol=1e-6)

    def listen(event, seconds, **details):
        if event.endswith(("backend_compile_duration", "jaxpr_to_mlir_module_duration")):
            compiled.append(details["fun_name"])

    analyse(100)
    compiled, before = [], live()
    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        for rows in (31, 255, 256, 257, 1500, 3000):
            analyse(rows)
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)
    assert compiled == []
    assert (np.array(live()) <= before).all()
