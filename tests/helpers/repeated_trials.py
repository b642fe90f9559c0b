"""Simulated trials with repeated outcomes, and their likelihoods written plainly."""

import numpy as np
import pandas as pd
from scipy import linalg, special, stats

import jaxsel as js

FORMULA = "y ~ C(week) * arm + base"
STRUCTURES = [("unstructured", False)] + [
    (name, heterogeneous)
    for name in ("toeplitz", "ar1", "compound_symmetry", "antedependence")
    for heterogeneous in (False, True)
]


def make_long(subjects=80, visits=4, seed=0, gaps=0.1):
    """With dropout, a share of `gaps` at any visit, and so perhaps a subject with no outcome."""
    rng, week = np.random.default_rng(seed), np.arange(visits)
    arm, base = np.arange(subjects)[:, None] % 2, rng.normal(size=(subjects, 1))
    noise = rng.multivariate_normal(0 * week, 0.6 ** abs(week[:, None] - week), subjects)
    y = 3 + 0.5 * base + 0.2 * arm * week + noise * (1 + 0.2 * week + 0.3 * arm)
    stays = rng.random((subjects, visits - 1)) < special.expit(3.5 - 0.4 * y[:, :-1])
    y[:, 1:][~np.logical_and.accumulate(stays, axis=1)] = np.nan
    y[rng.random(y.shape) < gaps] = np.nan
    columns = {"id": np.arange(subjects)[:, None], "week": week, "arm": arm, "base": base, "y": y}
    columns["copies"] = 1 + columns["id"] % 3
    return pd.DataFrame({k: np.broadcast_to(v, y.shape).ravel() for k, v in columns.items()})


def mmrm(data, formula=FORMULA, **options):
    return js.mmrm(formula, data, subject="id", visit="week", **options)


def dropout_model(data, formula=FORMULA, response="~ arm", **options):
    return js.diggle_kenward(formula, response, data, subject="id", visit="week", **options)


def spelt_out(data):
    """Each subject as many times as its `copies`."""
    rows = data.loc[data.index.repeat(data["copies"])]
    return rows.assign(id=10 * rows["id"] + rows.groupby(level=0).cumcount())


def covariance_matrix(name, visits, values):
    """From the standard deviations and correlations that a fit reports."""
    pairs = {"unstructured": visits * (visits - 1) // 2, "ar1": 1, "compound_symmetry": 1}
    sds, rho = np.split(values, [-pairs.get(name, visits - 1)])
    correlation = np.eye(visits)
    for place, (j, k) in enumerate(zip(*np.tril_indices(visits, -1), strict=True)):
        correlation[j, k] = correlation[k, j] = {
            "unstructured": lambda: rho[place],  # noqa: B023
            "toeplitz": lambda: rho[j - k - 1],  # noqa: B023
            "ar1": lambda: rho[0] ** (j - k),  # noqa: B023
            "compound_symmetry": lambda: rho[0],
            "antedependence": lambda: rho[k:j].prod(),  # noqa: B023
        }[name]()
    sds = np.broadcast_to(sds, visits)
    return correlation * np.outer(sds, sds)


def arrays(data):
    """The design of FORMULA, the outcomes and the arms, by subject."""
    visits = data["week"].nunique()
    later, arm = np.eye(visits)[data["week"], 1:], data[["arm"]].to_numpy()
    design = np.c_[np.ones(len(data)), later, arm, data["base"], later * arm]
    y = data["y"].to_numpy().reshape(-1, visits)
    return design.reshape(*y.shape, -1), y, arm[::visits, 0]


def normal_loglik(design, y, beta, matrices, restricted):
    """`matrices` has each subject's covariance."""
    total, information = 0.0, 0.0
    for x, own, matrix in zip(design, y, matrices, strict=True):
        if (seen := ~np.isnan(own)).any():
            known = matrix[np.ix_(seen, seen)]
            total += stats.multivariate_normal.logpdf(own[seen], x[seen] @ beta, known)
            information += x[seen].T @ linalg.solve(known, x[seen])
    return total - restricted * np.linalg.slogdet(information / (2 * np.pi)).logabsdet / 2
