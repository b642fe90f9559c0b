"""How often each 95% interval covers, across models and designs.

    python -m benchmarks.validity [--trials N] [names]

Each design is one seeded data set. Its trials keep the covariates, and simulate from the fit with
the design's `params` put in. A Markdown row is printed as each design finishes.
"""

import argparse
import time
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from scipy.special import expit

import jaxsel as js
from benchmarks.random_designs import (
    cluster_effect,
    cluster_effect_with_missing,
    multicentre_effect,
    repeated_binary_effect,
)
from benchmarks.repeated_designs import dropout_effect, mixed_effect
from benchmarks.selection_designs import cost_effect, treatment_effect
from benchmarks.survival_designs import survival_effect

# With 199 draws, the 2.5% and 97.5% points are order statistics.
REPLICATES = 199
COLUMNS = ("wald", "wald, unflagged", "profile", "bootstrap")


@dataclass(frozen=True)
class Design:
    description: str
    contrast: Callable[[], js.Contrast]
    params: Mapping[str, float] | None = None
    with_bootstrap: bool = False
    trials: int = 2000  # fewer where each is slow


def subjects(count: int) -> pd.DataFrame:
    """Two arms. `z` moves the chance of being observed, and not the outcome."""
    rng, arm = np.random.default_rng(count), np.arange(count) % 2
    x, z, noise = rng.normal(size=(3, count))
    y = 0.5 * arm + 0.5 * x + noise
    seen = rng.random(count) < expit(0.7 + 1.5 * z + 0.8 * y)
    events = (rng.random(count) < expit(-1 + arm + 0.5 * x)).astype(int)
    visits = rng.poisson(rng.gamma(2, 0.5, count) * np.exp(0.5 + 0.5 * arm))
    columns = {"arm": arm, "x": x, "z": z, "event": events, "visits": visits}
    columns["cost"] = rng.gamma(2, np.exp(0.5 * arm + 0.3 * x))
    columns["grade"] = np.where(seen, np.digitize(y, [-0.7, 0.3, 1.3]), np.nan)
    return pd.DataFrame(columns | {"y": np.where(seen, y, np.nan)})


def arm_effect(
    model: Callable[..., js.Fit],
    count: int,
    *formulas: str,
    scale: str = "difference",
    **options: Any,
) -> Callable[[], js.Contrast]:
    return lambda: model(*formulas, subjects(count), **options).compare("arm", 0, 1, scale=scale)


def exponential_rate(count: int) -> js.Contrast:
    fit = js.fit(
        lambda params, t: jnp.log(params["rate"]) - params["rate"] * t,
        {"rate": 1.0},
        np.linspace(0.1, 1.9, count),
        constraints={"rate": "positive"},
        simulate=lambda key, params, t: jax.random.exponential(key, t.shape) / params["rate"],
    )
    return fit.contrast("rate")


def own_regression(count: int) -> js.Contrast:
    data = subjects(count).dropna()
    design = np.c_[np.ones(len(data)), data["arm"], data["x"]]

    def loglik(params: Any, y: Any) -> Any:
        return jax.scipy.stats.norm.logpdf(y, design @ params["b"], jnp.exp(params["log_sd"]))

    def simulate(key: Any, params: Any, y: Any) -> Any:
        return design @ params["b"] + jnp.exp(params["log_sd"]) * jax.random.normal(key, y.shape)

    init = {"b": np.zeros(3), "log_sd": 0.0}
    return js.fit(loglik, init, data["y"].to_numpy(), simulate=simulate).contrast("b[1]")


OUTCOME = "y ~ arm + x"
RISK, LEAVING = js.at_most(24), "lost ~ arm + z"
DESIGNS = {
    "risks_small": Design(
        "`two_binomial`, difference, 20 an arm, risks 0.05 and 0.20",
        partial(js.two_binomial, (1, 4), (20, 20)),
        with_bootstrap=True,
    ),
    "risks_large": Design(
        "`two_binomial`, ratio, 300 an arm, risks 0.10 and 0.15",
        partial(js.two_binomial, (30, 45), (300, 300), "ratio"),
        with_bootstrap=True,
    ),
    "normal_small": Design(
        "`glm`, normal, 16 subjects, some without an outcome",
        arm_effect(js.glm, 16, OUTCOME),
        with_bootstrap=True,
    ),
    "logistic_small": Design(
        "`glm`, logistic, risk difference, 40 subjects",
        arm_effect(js.glm, 40, "event ~ arm + x", family="binomial"),
        {"Intercept": -1.0, "arm": 1.0, "x": 0.5},
    ),
    "gamma_small": Design(
        "`glm`, gamma, ratio, 18 subjects",
        arm_effect(js.glm, 18, "cost ~ arm + x", family="gamma", scale="ratio"),
        {"shape": 2.0},
    ),
    "lognormal_small": Design(
        "`glm`, lognormal, difference, 24 subjects",
        arm_effect(js.glm, 24, "cost ~ arm + x", family="lognormal"),
    ),
    "counts_small": Design(
        "`glm`, negative binomial, rate ratio, 30 subjects",
        arm_effect(js.glm, 30, "visits ~ arm + x", family="negative_binomial", scale="ratio"),
        {"alpha": 0.5},
    ),
    "counts_large": Design(
        "`glm`, negative binomial, rate ratio, 500 subjects",
        arm_effect(js.glm, 500, "visits ~ arm", family="negative_binomial", scale="ratio"),
    ),
    "ordinal_small": Design(
        "`glm`, ordinal, 4 categories, 60 subjects, some without an outcome",
        arm_effect(js.glm, 60, "grade ~ arm + x", family="ordinal"),
    ),
    "ordinal_selection": Design(
        "`selection`, ordinal, δ fixed, 200 subjects",
        arm_effect(js.selection, 200, "grade ~ arm + x", "~ z", family="ordinal", delta=0.8),
    ),
    "fixed_small": Design(
        "`selection`, δ fixed, 40 subjects",
        arm_effect(js.selection, 40, OUTCOME, "~ z", delta=0.8),
        with_bootstrap=True,
    ),
    "fixed_large": Design(
        "`selection`, δ fixed, 1,000 subjects",
        arm_effect(js.selection, 1000, OUTCOME, "~ z", delta=0.8),
    ),
    "estimated_strong": Design(
        "`selection`, δ estimated, 200 subjects, an instrument",
        arm_effect(js.selection, 200, OUTCOME, "~ arm + z"),
        {"delta": 0.8},
    ),
    "estimated_weak": Design(
        "`selection`, δ estimated, 200 subjects, no instrument",
        arm_effect(js.selection, 200, "y ~ arm", "~ arm"),
        {"delta": 0.8, "response:Intercept": 0.7, "response:arm": 1.0},
    ),
    "heckman": Design(
        "`heckman`, ρ estimated, 500 subjects, an instrument",
        arm_effect(js.heckman, 500, OUTCOME, "~ arm + x + z"),
        {"rho": 0.5},
    ),
    "copula_fixed": Design(
        "`heckman`, lognormal, Frank, τ fixed, 150 subjects",
        partial(cost_effect, 150, "lognormal", "frank", 0.3),
        trials=1000,
    ),
    "copula_estimated": Design(
        "`heckman`, gamma, Clayton, τ estimated, 500 subjects, an instrument",
        partial(cost_effect, 500, "gamma", "clayton"),
        {"tau": 0.35},
        trials=400,
    ),
    "treatment_fixed": Design(
        "`endogenous_treatment`, ρ fixed, 40 subjects",
        partial(treatment_effect, 40, rho=0.5),
        with_bootstrap=True,
        trials=1000,
    ),
    "treatment": Design(
        "`endogenous_treatment`, ρ estimated, 300 subjects, an instrument",
        partial(treatment_effect, 300),
        {"rho": 0.5},
        trials=1000,
    ),
    "treatment_probit": Design(
        "`endogenous_treatment`, bivariate probit, ρ estimated, 1,000 subjects",
        partial(treatment_effect, 1000, family="binomial"),
        {"rho": 0.5},
        trials=1000,
    ),
    "treatment_switching": Design(
        "`endogenous_treatment`, switching, effect on the treated, 600 subjects",
        partial(treatment_effect, 600, "treated", switching=True),
        {"rho[0]": 0.5, "rho[1]": 0.2},
        trials=400,
    ),
    "mmrm_small": Design("`mmrm`, REML, 15 an arm, 4 visits", partial(mixed_effect, 15)),
    "mmrm": Design("`mmrm`, REML, 100 an arm, 4 visits", partial(mixed_effect, 100)),
    "dropout_small": Design(
        "`diggle_kenward`, δ fixed, 15 an arm, 4 visits", partial(dropout_effect, 15)
    ),
    "dropout": Design(
        "`diggle_kenward`, δ fixed, 100 an arm, 4 visits", partial(dropout_effect, 100)
    ),
    "survival_small": Design(
        "`survival`, Weibull, risk difference, 60 subjects",
        partial(survival_effect, 60, "weibull", RISK),
        with_bootstrap=True,
        trials=1000,
    ),
    "survival_restricted": Design(
        "`survival`, log-logistic, restricted mean, 100 subjects",
        partial(survival_effect, 100, "loglogistic", js.restricted_mean(24)),
        trials=1000,
    ),
    "survival_spline": Design(
        "`survival`, spline, risk difference, 100 subjects",
        partial(survival_effect, 100, "spline", RISK),
        trials=1000,
    ),
    "survival_fixed": Design(
        "`survival`, ρ fixed, 100 subjects",
        partial(survival_effect, 100, "weibull", RISK, dropout=LEAVING, rho=0.5),
        trials=1000,
    ),
    "survival_estimated": Design(
        "`survival`, ρ estimated, 250 subjects, an instrument",
        partial(survival_effect, 250, "weibull", RISK, dropout=LEAVING, rho=None),
        {"rho": 0.5},
        trials=400,
    ),
    "clusters_normal": Design(
        "`glm`, normal, 12 clusters of 25, ICC 0.05",
        partial(cluster_effect, "y", equal=True),
        {"sd[Intercept]": 0.23, "sigma": 1.0},
    ),
    "clusters_unequal": Design(
        "`glm`, normal, 12 clusters of 5 to 60, ICC 0.2",
        partial(cluster_effect, "y"),
        {"sd[Intercept]": 0.5, "sigma": 1.0},
        with_bootstrap=True,
        trials=1000,
    ),
    "clusters_binary": Design(
        "`glm`, logistic, risk difference, 12 clusters of 5 to 60",
        partial(cluster_effect, "event", "binomial"),
        {"Intercept": -1.0, "arm": 0.5, "sd[Intercept]": 0.6},
        trials=400,
    ),
    "clusters_counts": Design(
        "`glm`, Poisson, rate ratio, 12 clusters of 5 to 60",
        partial(cluster_effect, "visits", "poisson", "ratio"),
        {"sd[Intercept]": 0.4},
        trials=400,
    ),
    "clusters_missing": Design(
        "`selection`, δ fixed, 12 clusters of 5 to 60",
        cluster_effect_with_missing,
        {"sd[Intercept]": 0.4},
        trials=400,
    ),
    "multicentre": Design(
        "`glm`, normal, an effect that varies between 12 sites",
        multicentre_effect,
        {"sd[Intercept]": 0.5, "sd[drug]": 0.3},
        trials=400,
    ),
    "repeated_binary": Design(
        "`glm`, logistic, risk difference, 60 subjects, 5 visits",
        partial(repeated_binary_effect, 60),
        {"sd[Intercept]": 2.0},
        trials=400,
    ),
    "own_normal": Design(
        "`fit`, normal regression, 16 outcomes", partial(own_regression, 26), with_bootstrap=True
    ),
    "own_small": Design(
        "`fit`, exponential rate, 10 times", partial(exponential_rate, 10), with_bootstrap=True
    ),
}


def cell(rows: pd.DataFrame, method: str) -> str:
    if method not in rows.index or not rows.at[method, "trials"]:
        return ""
    row = rows.loc[method]
    share = f" of {row['trials']:,.0f}" if method == "wald, unflagged" else ""
    return f"{100 * row['coverage']:.1f} ± {100 * row['coverage_mc_error']:.1f}{share}"


def table_row(design: Design, trials: int) -> str:
    started, methods = time.process_time(), ["wald", "profile"]
    methods += ["bootstrap"] * design.with_bootstrap
    study = design.contrast().coverage(
        trials, methods=methods, params=design.params, replicates=REPLICATES, seed=1
    )
    rows = study.set_index("method")
    cells = [design.description, *(cell(rows, method) for method in COLUMNS)]
    cells += [f"{rows['failures'].max():.1%}", f"{time.process_time() - started:.0f}"]
    return f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description="Coverage of 95% intervals across designs.")
    parser.add_argument("--trials", type=int, help="in place of each design's own number")
    parser.add_argument("names", nargs="*", help=f"any of {', '.join(DESIGNS)}; all by default")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - DESIGNS.keys():
        parser.error(f"no design is called {', '.join(sorted(unknown))}")
    warnings.simplefilter("ignore", js.FitWarning)
    print("| design | Wald, % | unflagged Wald, % | profile, % | bootstrap, % | failed | core s |")
    print("|---" * 7 + "|")
    for name in arguments.names or DESIGNS:
        print(table_row(DESIGNS[name], arguments.trials or DESIGNS[name].trials), flush=True)


if __name__ == "__main__":
    main()
