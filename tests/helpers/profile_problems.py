"""Small problems with hard profiles, and their independent answers."""

import numpy as np
import pandas as pd
from scipy.optimize import minimize
from scipy.special import expit, log_expit
from scipy.stats import chi2

import jaxsel as js

CUTOFF = chi2.ppf(0.95, 1)


def ends_of(contrast):
    """The ends of every piece, in order."""
    return np.ravel(contrast.profile(cutoff="chi2").pieces)


def two_means(a, b):
    def loglik(p, means):
        return -0.5 * ((p["a"] - means[0]) ** 2 + (p["b"] - means[1]) ** 2)

    return js.fit(loglik, {"a": 1.0, "b": 1.0}, np.array([a, b], float))


def ratio(p):
    return p["b"] / p["a"]


def reciprocal(p):
    return 1 / p["a"]


def fiellers_rays(a, b):
    low, high = np.sort(np.roots([a * a - CUTOFF, -2 * a * b, b * b - CUTOFF]))
    return [-np.inf, low, high, np.inf]


def reciprocal_rays(a):
    return [-np.inf, 1 / (a - np.sqrt(CUTOFF)), 1 / (a + np.sqrt(CUTOFF)), np.inf]


def separated(seed):
    rng = np.random.default_rng(seed)
    size = rng.choice([12, 20, 40])
    index = np.arange(size)
    data = pd.DataFrame({"arm": index % 2, "x": rng.normal(size=size), "z": 1 * (index % 3 == 0)})
    data["y"] = 1 * (rng.random(size) < expit(np.c_[np.ones(size), data] @ rng.normal(0, 1.5, 4)))
    return data, js.glm("y ~ arm + x + z", data, "binomial")


def logistic_loss(beta, design, y):
    return -log_expit((2 * y - 1) * (design @ beta)).sum()


def slope_statistic(x, others, y, slope):
    """For completely separated data, where the supremum of the log-likelihood is zero."""
    design, start = np.c_[x, others], np.zeros(others.shape[1])
    return 2 * minimize(lambda rest: logistic_loss(np.r_[slope, rest], design, y), start).fun
