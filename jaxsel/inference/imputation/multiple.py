"""Multiple imputations: the parameters are drawn, and then the missing outcomes given them."""

import numpy as np

from jaxsel.inference.imputation.strategies import Imputer
from jaxsel.models.repeated.gls import GlsFit

# Imputations are made for about this many outcomes at a time, to bound the memory.
_BATCH_CELLS = 2**20


def copies(weight: np.ndarray) -> np.ndarray:
    """A subject's position for each person that it stands for. Each is imputed apart."""
    return np.repeat(np.arange(len(weight)), weight.astype(int))


def multiple_imputations(
    model: GlsFit, imputer: Imputer, shifts: np.ndarray, count: int, seed: int
) -> np.ndarray:
    """Outcomes as (imputations, `copies`, visits). Imputation i depends only on the seed and i."""
    people = copies(imputer.weight)
    completed = np.tile(imputer.outcome[people], (count, 1, 1))
    step = max(1, _BATCH_CELLS // completed[0].size)
    for start in range(0, count, step):
        batch = completed[start : start + step]
        generators = [np.random.default_rng([seed, start + k]) for k in range(len(batch))]
        moments = model.moved(np.array([each.normal(size=model.size) for each in generators]))
        noise = np.array([each.normal(size=batch.shape[1:]) for each in generators])
        for pattern in imputer.patterns:
            missing = np.flatnonzero(~pattern.is_seen)
            means, covariance = pattern.conditional(moments, missing)
            own = copies(imputer.weight[pattern.subjects])
            rows = np.flatnonzero(np.isin(people, pattern.subjects))[:, None]
            scatter = noise[:, rows, missing] @ np.linalg.cholesky(covariance).mT
            batch[:, rows, missing] = means[:, own] + scatter
    completed += (imputer.is_shifted * shifts[imputer.arm, None])[people]
    return completed
