"""Profile limits beside iminuit's MINOS on a jitted JAX likelihood and gradient."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from iminuit import Minuit
from scipy.special import roots_hermitenorm

import jaxsel as js
from benchmarks.harness import Answer, Row, compared, fresh, measure
from benchmarks.workload import OUTCOME, RESPONSE, design, trial

ARM = "x1"  # Minuit's name for the second parameter


def fit_by_migrad(frame: pd.DataFrame) -> Minuit:
    """The likelihood of `r/selection.cpp`, compiled for this frame before any timing starts."""
    seen = frame["y"].notna().to_numpy()
    y, x, z = frame["y"].to_numpy()[seen], design(frame, OUTCOME), design(frame, RESPONSE)
    nodes, weights = roots_hermitenorm(20)

    def minus_loglik(theta: jax.Array) -> jax.Array:
        beta, gamma, sigma, delta = theta[:6], theta[6:11], jnp.exp(theta[11]), theta[12]
        observed = jax.scipy.stats.norm.logpdf(y, x[seen] @ beta, sigma)
        observed -= jnp.log1p(jnp.exp(-(z[seen] @ gamma + delta * y)))
        odds = jnp.exp(z[~seen] @ gamma + delta * (x[~seen] @ beta))
        at_nodes = 1 / (1 + odds[:, None] * jnp.exp(delta * sigma * nodes))
        return -observed.sum() - jnp.log(at_nodes @ (weights / weights.sum())).sum()

    value, gradient = jax.jit(minus_loglik), jax.jit(jax.grad(minus_loglik))
    minuit = Minuit(
        lambda theta: float(value(theta)),
        np.zeros(13),
        grad=lambda theta: np.asarray(gradient(theta)),
    )
    minuit.errordef = Minuit.LIKELIHOOD
    minuit.migrad().hesse()
    minuit.strategy = 0  # the fastest: no further Hessians during the search
    return minuit


def minos_limits(minuit: Minuit) -> Answer:
    errors, estimate = minuit.minos(ARM, cl=0.95).merrors[ARM], minuit.values[ARM]
    return {"lower": estimate + errors.lower, "upper": estimate + errors.upper}


def our_limits(effect: Any) -> Answer:
    interval = effect.profile(cutoff="chi2")
    lower, upper = float(interval.lower), float(interval.upper)
    # The tolerance needs a scale, and a call of `wald` would be timed or would do shared work.
    return {"lower": lower, "upper": upper, "se": (upper - lower) / 3.92}


def profile() -> list[Row]:
    frames = list(fresh(trial, 1_000, calls=12))
    effects = (js.selection(OUTCOME, RESPONSE, frame).compare("arm", 0, 1) for frame in frames)
    ours = measure(our_limits, effects)
    peer = measure(minos_limits, map(fit_by_migrad, frames))
    return [compared("Two profile limits after the fit", ours, "iminuit MINOS", peer, target=2)]
