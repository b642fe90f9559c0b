"""Data and contrasts for Heckman's model with a copula, and for treatments that people choose."""

from typing import Any

import numpy as np
import pandas as pd

import jaxsel as js


def chosen_treatment(rows: int, seed: int = 0, covariates: int = 4) -> pd.DataFrame:
    """`z0` moves the choice of arm and not the outcome. The errors have correlation 0.5."""
    rng = np.random.default_rng(seed)
    x, (z, choice, own) = rng.normal(size=(rows, covariates)), rng.normal(size=(3, rows))
    arm = (0.3 * x[:, 0] + z + choice > 0).astype(int)
    y = 0.5 * arm + x.sum(1) / 2 + 0.5 * choice + 0.75**0.5 * own
    return pd.DataFrame(x, columns=[f"x{k}" for k in range(covariates)]).assign(z0=z, arm=arm, y=y)


def treatment_effect(count: int, on: Any = "all", **options: Any) -> js.Contrast:
    data = chosen_treatment(count, count, covariates=1)
    if options.get("family") == "binomial":
        data["y"] = (data["y"] > 0.5).astype(int)
    outcome = "y ~ arm * x0" if options.get("switching") else "y ~ arm + x0"
    return js.endogenous_treatment(outcome, "arm ~ x0 + z0", data, **options).effect(on)


def cost_effect(count: int, family: str, copula: str, tau: float | None = None) -> js.Contrast:
    rng, arm = np.random.default_rng(count), np.arange(count) % 2
    x, z, noise = rng.normal(size=(3, count))
    cost = rng.gamma(2, np.exp(0.5 * arm + 0.3 * x))
    seen = 0.5 + 0.3 * arm + z + noise > 0
    data = pd.DataFrame({"arm": arm, "x": x, "z": z, "cost": np.where(seen, cost, np.nan)})
    model: Any = js.heckman
    fit = model("cost ~ arm + x", "~ arm + x + z", data, family, copula=copula, tau=tau)
    return fit.compare("arm", 0, 1)
