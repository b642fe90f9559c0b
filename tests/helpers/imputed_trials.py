"""Simulated trials for imputation, and the strategies written out one subject at a time."""

from functools import cache

import numpy as np
import pandas as pd
from scipy.optimize import minimize
from support import case

import jaxsel as js

ARMS = {"arm": "arm", "reference": "placebo"}
STRATEGIES = [
    "missing_at_random",
    "jump_to_reference",
    "copy_reference",
    "copy_increments",
    "last_mean_carried_forward",
]
FORMULAS = {
    # Four of 93 have no outcome, and many have gaps.
    "three_arms": "score ~ C(week) * arm + arm * baseline + site",
    "small_trial": "score ~ C(week) * arm + baseline",
    "rescue": "score ~ C(week) * (arm + baseline)",
}


def mmrm(data, formula=FORMULAS["small_trial"], **options):
    return js.mmrm(formula, data, subject="patient", visit="week", **options)


@cache
def fitted(name, **options):
    return mmrm(case(name), FORMULAS[name], **options)


def drug_effect(imputation, **at):
    return imputation.compare("placebo", "drug", adjust="~ baseline", **at)


def jump(fit, **options):
    return fit.impute("jump_to_reference", **ARMS | options)


def random_trial(seed, subjects=40):
    """Weeks 1 to 3, with gaps and dropout; and events of every strategy for a quarter."""
    rng, week = np.random.default_rng(seed), np.arange(1, 4)
    is_drug, baseline = np.arange(subjects) % 2 == 1, rng.normal(size=subjects)
    noise = rng.multivariate_normal(np.zeros(3), 0.6 ** abs(week[:, None] - week), subjects)
    score = baseline[:, None] + is_drug[:, None] * (week + noise / 2) + noise
    score[week > rng.choice(week, (subjects, 1), p=[0.12, 0.13, 0.75])] = np.nan
    score[rng.random(score.shape) < 0.05] = np.nan
    data = pd.DataFrame(
        {
            "patient": np.repeat(np.arange(subjects), 3),
            "week": np.tile(week, subjects),
            "arm": np.repeat(np.where(is_drug, "drug", "placebo"), 3),
            "baseline": np.repeat(baseline, 3),
            "score": score.ravel(),
        }
    )
    listed = rng.choice(subjects, subjects // 4, replace=False)
    strategy, first = rng.choice(STRATEGIES, len(listed)), rng.choice(week, len(listed))
    first[(first == 1) & (strategy == "last_mean_carried_forward")] = 2
    return data, pd.DataFrame({"patient": listed, "week": first, "strategy": strategy})


def _reml(y):
    """One arm's mean at each visit and its covariance, by a search on the plain likelihood."""
    rows = [(~np.isnan(each), each[~np.isnan(each)]) for each in y if not np.isnan(each).all()]
    masks = {tuple(seen) for seen, _ in rows}
    patterns = [(np.array(m), np.array([v for s, v in rows if tuple(s) == m])) for m in masks]

    def at(entries):
        root = np.zeros((3, 3))
        root[np.tril_indices(3)] = entries
        covariance, information, score, deviance = root @ root.T, 0, 0, 0
        for seen, values in patterns:
            picks, inverse = np.eye(3)[seen], np.linalg.inv(covariance[np.ix_(seen, seen)])
            information += len(values) * picks.T @ inverse @ picks
            score += picks.T @ inverse @ values.sum(axis=0)
            deviance += (values @ inverse * values).sum()
            deviance -= len(values) * np.linalg.slogdet(inverse)[1]
        mean = np.linalg.solve(information, score)
        return deviance - mean @ score + np.linalg.slogdet(information)[1], mean, covariance

    return at(minimize(lambda e: at(e)[0], np.eye(3)[np.tril_indices(3)], jac="3-point").x)[1:]


def _distribution(strategy, k, own, reference):
    """Carpenter, Roger and Kenward's (2013) mean and covariance, for k visits before the event."""
    (mu, a), (nu, r) = own, reference
    if k == len(mu) or strategy == "missing_at_random":
        return mu, a
    if strategy == "last_mean_carried_forward":
        return np.r_[mu[:k], np.full(len(mu) - k, mu[k - 1])], a
    if k == 0 or strategy == "copy_reference":
        return nu, r
    b = r[k:, :k] @ np.linalg.inv(r[:k, :k])
    cross, after = b @ a[:k, :k], r[k:, k:] - b @ (r[:k, :k] - a[:k, :k]) @ b.T
    lead = mu[k - 1] - nu[k - 1] if strategy == "copy_increments" else 0
    return np.r_[mu[:k], nu[k:] + lead], np.block([[a[:k, :k], cross.T], [cross, after]])


def completed_one_by_one(data, default, events, shift):
    """For `random_trial` and "score ~ C(week) * arm" with by="arm", where each arm stands alone."""
    y, arm = data["score"].to_numpy().reshape(-1, 3).copy(), data["arm"].to_numpy()[::3]
    plans = [(max(np.flatnonzero(~np.isnan(row)), default=-1) + 1, default) for row in y]
    for patient, week, strategy in events.itertuples(index=False):
        plans[patient] = week - 1, strategy
    for_model = y.copy()
    for row, (k, strategy) in zip(for_model, plans, strict=True):
        if strategy != "missing_at_random":
            row[k:] = np.nan
    fits = {name: _reml(for_model[arm == name]) for name in ("placebo", "drug")}
    for row, name, (k, strategy) in zip(y, arm, plans, strict=True):
        mean, covariance = _distribution(strategy, k, fits[name], fits["placebo"])
        seen = ~np.isnan(row)
        pull = np.linalg.solve(covariance[np.ix_(seen, seen)], (row - mean)[seen])
        filled = mean + covariance[:, seen] @ pull + shift[name] * (np.arange(3) >= k)
        row[~seen] = filled[~seen]
    return y.ravel()
