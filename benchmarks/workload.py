"""The data behind the speed targets. `trial`, with OUTCOME and RESPONSE, has 13 parameters."""

import numpy as np
import pandas as pd

OUTCOME = "y ~ arm + x0 + x1 + x2 + x3"
RESPONSE = "~ arm + x0 + x1 + x4"
EVENT = "event ~ arm + x0 + x1 + x2 + x3"
VISITS_OUTCOME = "y ~ C(week) * arm + base"
TRUE_EFFECT = 0.5


def expit(x: np.ndarray) -> np.ndarray:
    # Not SciPy's: the start-up benchmark must not pay for an import that jaxsel may not need.
    return 1 / (1 + np.exp(-x))


def trial(rows: int, seed: int = 0) -> pd.DataFrame:
    """Two arms. `y` is normal and missing not at random; `event` is binary and complete."""
    rng = np.random.default_rng(seed)
    arm, x = rng.integers(0, 2, rows), rng.normal(size=(rows, 5))
    y = TRUE_EFFECT * arm + x[:, :4] @ [0.5, -0.4, 0.6, 0.5] + rng.normal(size=rows)
    log_odds_observed = 1 + 0.2 * arm + x[:, [0, 1, 4]] @ [0.3, -0.2, 1.0] + 0.8 * y
    frame = pd.DataFrame(x, columns=[f"x{i}" for i in range(5)]).assign(arm=arm, y=y)
    frame["event"] = (rng.random(rows) < expit(y)).astype(int)
    frame.loc[rng.random(rows) > expit(log_odds_observed), "y"] = np.nan
    return frame


def visits(subjects: int, seed: int = 0, count: int = 6) -> pd.DataFrame:
    """Visits with dropout at random, in long form."""
    rng, week = np.random.default_rng(seed), np.arange(count)
    arm, base = rng.integers(0, 2, (subjects, 1)), rng.normal(size=(subjects, 1))
    noise = rng.multivariate_normal(np.zeros(count), 0.6 ** abs(week[:, None] - week), subjects)
    y = 0.5 * base + 0.1 * arm * week + noise
    stays = rng.random((subjects, count - 1)) < expit(2.5 - 0.5 * y[:, :-1])
    y[:, 1:][~np.logical_and.accumulate(stays, axis=1)] = np.nan
    columns = {"id": np.arange(subjects)[:, None], "week": week, "arm": arm, "base": base, "y": y}
    return pd.DataFrame(
        {name: np.broadcast_to(value, y.shape).ravel() for name, value in columns.items()}
    )


def family_trial(family: str, rows: int, seed: int = 0, delta: float | None = None) -> pd.DataFrame:
    """The columns of `trial`, with `y` from `family`. It is complete unless `delta` is given."""
    rng = np.random.default_rng(seed)
    arm, x = rng.integers(0, 2, rows), rng.normal(size=(rows, 5))
    eta = 0.5 + 0.3 * arm + x[:, :4] @ [0.25, -0.2, 0.3, 0.25]
    y = {
        "gaussian": lambda: rng.normal(eta),
        "binomial": lambda: rng.binomial(1, expit(eta)),
        "poisson": lambda: rng.poisson(np.exp(eta)),
        "negative_binomial": lambda: rng.negative_binomial(2, 2 / (2 + np.exp(eta))),
        "lognormal": lambda: rng.lognormal(eta, 0.5),
        "gamma": lambda: rng.gamma(2, np.exp(eta) / 2),
        "student_t": lambda: eta + rng.standard_t(4, rows),
        "ordinal": lambda: np.digitize(rng.logistic(eta), [-1, 0, 1, 2]),
    }[family]()
    if delta is not None:
        log_odds_observed = 1.5 + 0.2 * arm + x[:, [0, 1, 4]] @ [0.3, -0.2, 1.0] + delta * y
        y = np.where(rng.random(rows) < expit(log_odds_observed), y, np.nan)
    return pd.DataFrame(x, columns=[f"x{i}" for i in range(5)]).assign(arm=arm, y=y)


def tied_trial(family: str, rows: int, seed: int = 0, is_treatment: bool = False) -> pd.DataFrame:
    """The columns of `trial`. A probit, tied to the outcome, picks who is seen or treated."""
    from scipy.special import gammaincinv, ndtr  # late, for the reason in `expit`

    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, 5))
    z, u = rng.multivariate_normal([0, 0], [[1, -0.3], [-0.3, 1]], rows).T
    is_picked = 0.5 + x[:, [0, 1, 4]] @ [0.3, -0.2, 1.0] + u > 0
    arm = 1 * is_picked if is_treatment else rng.integers(0, 2, rows)
    eta = 0.3 * arm + x[:, :4] @ [0.25, -0.2, 0.3, 0.25]
    y = {
        "gaussian": lambda: eta + z,
        "binomial": lambda: 1.0 * (eta + z > 0),
        "lognormal": lambda: np.exp(eta + z / 2),
        "gamma": lambda: np.exp(eta) * gammaincinv(2, ndtr(z)) / 2,
    }[family]()
    y = np.where(is_picked | is_treatment, y, np.nan)
    return pd.DataFrame(x, columns=[f"x{i}" for i in range(5)]).assign(arm=arm, y=y)


def clinics(count: int, seed: int = 0) -> pd.DataFrame:
    """A cluster trial with a binary `y`, and 10 to 40 patients in a clinic."""
    rng = np.random.default_rng(seed)
    clinic = np.repeat(np.arange(count), rng.integers(10, 41, count))
    arm, x = clinic % 2, rng.normal(size=len(clinic))
    y = rng.binomial(1, expit(0.4 * arm + 0.3 * x - 0.7 + 0.6 * rng.normal(size=count)[clinic]))
    return pd.DataFrame({"clinic": clinic, "arm": arm, "x": x, "y": y})


def many_covariates(covariates: int, rows: int, seed: int = 0) -> pd.DataFrame:
    """A binary `y`, an arm, and covariates that together explain as much as one."""
    rng = np.random.default_rng(seed)
    arm, x = rng.integers(0, 2, rows), rng.normal(size=(rows, covariates))
    y = rng.binomial(1, expit(0.3 * arm + x.sum(axis=1) / np.sqrt(covariates)))
    return pd.DataFrame(x, columns=[f"x{i}" for i in range(covariates)]).assign(arm=arm, y=y)


def design(frame: pd.DataFrame, formula: str) -> np.ndarray:
    """The design matrix of a formula that only adds numeric columns."""
    columns = formula.split("~")[1].replace(" ", "").split("+")
    return np.column_stack([np.ones(len(frame)), frame[columns]])
