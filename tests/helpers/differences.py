"""Check a fit against an independent log-likelihood, by finite differences."""

import numpy as np
from numpy.testing import assert_allclose
from pytest import approx
from statsmodels.tools.numdiff import approx_fprime, approx_hess3


def check_maximum(fit, loglik):
    """`loglik` takes all the parameters, in order. It must peak at the fit, with its curvature."""
    estimate, free = fit.params.to_numpy(), fit.se.to_numpy() > 0
    root = np.eye(len(free))[:, free] @ np.linalg.cholesky(fit.cov.loc[free, free])

    def whitened(step):
        return loglik(estimate + root @ step)

    origin = np.zeros(free.sum())
    assert fit.loglik == approx(loglik(estimate), abs=1e-5)
    assert_allclose(approx_fprime(origin, whitened, 1e-3, centered=True), 0, atol=1e-4)
    assert_allclose(approx_hess3(origin, whitened, 5e-3), -np.eye(len(origin)), atol=1e-3)
