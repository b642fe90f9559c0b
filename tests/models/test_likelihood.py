"""A model that gives only its log-likelihood and a sampler gets the whole engine."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from pytest import approx

import jaxsel as js
from jaxsel.frames.sample import Sample
from jaxsel.models.likelihood import Likelihood
from jaxsel.models.model import Model, Rows, Traits
from jaxsel.models.parameters import POSITIVE, Parameter, Parameters
from jaxsel.models.space import SearchSpace
from jaxsel.numerics.blocks import pack
from jaxsel.optimize import Iterate, Maximize, solve_traced


@dataclass(frozen=True)
class Paired(Likelihood):
    """A unit is a group of three rows, each with two normal outcomes of one mean and variance."""

    reml: bool

    def unit_loglik(self, coefficients, block):
        mean, log_sd = coefficients
        outcomes = jnp.stack([block["left"], block["right"]])
        return jax.scipy.stats.norm.logpdf(outcomes, mean, jnp.exp(log_sd)).sum((0, 1))

    def sample(self, key, coefficients, block):
        noise = jax.random.normal(key, (2, *block["left"].shape))
        left, right = coefficients[0] + jnp.exp(coefficients[1]) * noise
        return {"left": left, "right": right}

    def adjustment(self, coefficients, data):
        return coefficients[1] - 0.5 * jnp.log(6 * data.weight.sum()) if self.reml else None


Y = np.random.default_rng(0).normal(3, 2, (2, 3, 10))


def paired(reml):
    listed = [Parameter("mean"), Parameter("sd", POSITIVE, "dispersion")]
    return Model(
        likelihood=Paired(reml),
        data=pack({"left": Y[0], "right": Y[1]}, np.ones(10)),
        space=SearchSpace.around(np.zeros(2), np.eye(2)),
        parameters=Parameters.elementwise(listed, np.eye(2), np.zeros(2, bool)),
        traits=Traits(n_coefficients=1),
        rows=Rows(np.ones(10), np.arange(10)),
    )


@pytest.mark.parametrize("reml", [False, True])
def test_groups_several_outcomes_and_a_reml_term(reml):
    fit = js.Fit(paired(reml), Sample("Paired"))
    assert fit.nobs == 10
    assert list(fit.params) == approx([Y.mean(), Y.std(ddof=reml)])
    mean = fit.contrast("mean")
    assert mean.wald(cov="robust", df=np.inf).se == approx(Y.mean((0, 1)).std() / 10**0.5)
    assert mean.bootstrap(1000, seed=1).se == approx(Y.std(ddof=reml) / 60**0.5, rel=0.08)


def test_a_model_is_solved_under_jit_and_vmap():
    model = paired(reml=True)
    covariates, space = model.data.trimmed(), model.space

    def refit(key):
        data = model.likelihood.simulate(key, jnp.array([3.0, 0.5]), covariates)

        def evaluate(point):
            return Iterate(point, model.likelihood.derivatives(point, data))

        found = solve_traced(Maximize(1e-14), evaluate, jnp.zeros(2), space.free, space.bound, 50)
        return found, jnp.stack([data.columns[name][0, :, :10] for name in ("left", "right")])

    found, outcomes = jax.jit(jax.vmap(refit))(jax.random.split(jax.random.key(0), 3))
    assert found.converged.all()
    assert np.exp(found.point[:, 1]) == approx(np.std(outcomes, (1, 2, 3), ddof=1))
