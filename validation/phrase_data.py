"""Simulated data with the columns that the phrase book names."""

import numpy as np
import pandas as pd
from scipy.special import expit, ndtr
from scipy.stats import gamma

ROWS, SITES, SUBJECTS = 400, 20, 60
VISITS = ["v1", "v2", "v3"]


def subjects(rng: np.random.Generator) -> pd.DataFrame:
    x, z, error, noise = rng.normal(size=(4, ROWS))
    site, arm = np.arange(ROWS) % SITES, np.arange(ROWS) % 3
    eta = 0.5 * x + 0.2 * arm + rng.normal(0, 0.5, SITES)[site]
    # Being seen, and choosing the treatment, both depend on the outcome's error.
    inclination = z + 0.5 * error + 0.8 * noise
    follow_up = rng.uniform(0.5, 2, ROWS)
    lifetime = np.exp(eta) * rng.weibull(1.5, ROWS)
    return pd.DataFrame(
        {
            "x": x,
            "z": z,
            "arm": np.array(["A", "B", "C"])[arm],
            "y": eta + error,
            "sick": (eta + error > 0).astype(int),
            "grade": np.digitize(eta + error, [-0.5, 0.8]),
            "cost": gamma.ppf(ndtr(error), 2) * np.exp(eta),
            "events": rng.binomial(10, expit(eta)),
            "n": 10,
            "count": rng.poisson(follow_up * np.exp(1 + eta)) * rng.binomial(1, 0.8, ROWS),
            "logt": np.log(follow_up),
            "time": np.minimum(lifetime, follow_up),
            "died": (lifetime < follow_up).astype(int),
            "seen": (inclination > -0.5).astype(int),
            "chose": (inclination > 0).astype(int),
            "site": site,
            "stratum": site // 4,
            "w": rng.integers(1, 5, ROWS),
        }
    )


def visits(rng: np.random.Generator) -> pd.DataFrame:
    subject, visit = np.divmod(np.arange(SUBJECTS * len(VISITS)), len(VISITS))
    arm = subject % 2
    y = 0.4 * arm * visit + rng.normal(size=SUBJECTS)[subject] + rng.normal(size=subject.size)
    last = rng.choice(len(VISITS), SUBJECTS, p=[0.15, 0.15, 0.7])[subject]
    return pd.DataFrame(
        {
            "id": [f"s{number:02}" for number in subject],
            "visit": np.array(VISITS)[visit],
            "arm": np.array(["A", "B"])[arm],
            "y": np.where(visit <= last, y, np.nan),
        }
    )


def frames() -> dict[str, pd.DataFrame]:
    rng = np.random.default_rng(1)
    d, long = subjects(rng), visits(rng)
    first_missed = long[long["y"].isna()].drop_duplicates("id")
    return {"d": d, "long": long, "ice": first_missed[["id", "visit"]]}
