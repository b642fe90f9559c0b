"""Trials with random effects, for the validity table. Their parameters are stated there."""

import numpy as np
import pandas as pd
from scipy.special import expit

import jaxsel as js


def _sites(count: int, equal: bool) -> pd.DataFrame:
    """Sites of 25 patients, or of 5 to 60. `arm` is a site's, and `drug` a patient's."""
    rng = np.random.default_rng(count)
    sizes = np.full(count, 25) if equal else rng.permutation(np.geomspace(5, 60, count)).astype(int)
    site = np.repeat(np.arange(count), sizes)
    arm, drug = site % 2, np.arange(len(site)) % 2
    eta = 0.4 * arm + 0.4 * drug + 0.5 * rng.normal(size=count)[site]
    y = eta + rng.normal(size=len(site))
    columns = {"site": site, "arm": arm, "drug": drug, "y": y, "visits": rng.poisson(np.exp(eta))}
    columns["event"] = 1 * (rng.random(len(site)) < expit(eta - 1))
    columns["score"] = np.where(rng.random(len(site)) < expit(1 + 0.5 * y), y, np.nan)
    return pd.DataFrame(columns)


def cluster_effect(
    outcome: str, family: str = "gaussian", scale: str = "difference", equal: bool = False
) -> js.Contrast:
    fit = js.glm(f"{outcome} ~ arm + (1 | site)", _sites(12, equal), family)
    return fit.compare("arm", 0, 1, scale=scale)


def cluster_effect_with_missing() -> js.Contrast:
    fit = js.selection("score ~ arm + (1 | site)", "~ arm", _sites(12, False), delta=0.5)
    return fit.compare("arm", 0, 1)


def multicentre_effect() -> js.Contrast:
    return js.glm("y ~ drug + (1 + drug || site)", _sites(12, False)).compare("drug", 0, 1)


def repeated_binary_effect(subjects: int) -> js.Contrast:
    rng, (subject, week) = np.random.default_rng(subjects), np.indices((subjects, 5)).reshape(2, -1)
    eta = 2 * rng.normal(size=subjects)[subject] - (0.2 + 0.3 * (subject % 2)) * week
    frame = pd.DataFrame({"id": subject, "arm": subject % 2, "week": week})
    frame["y"] = 1 * (rng.random(len(frame)) < expit(eta))
    fit = js.glm("y ~ arm * week + (1 | id)", frame, "binomial")
    return fit.compare("arm", 0, 1, at={"week": 4})
