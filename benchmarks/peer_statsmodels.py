"""Regression beside statsmodels, with marginaleffects for standardised contrasts."""

from functools import partial

import numpy as np
import pandas as pd
import statsmodels.api as sm
import statsmodels.formula.api as smf
from marginaleffects import avg_comparisons, set_autodiff
from statsmodels.miscmodels.tmodel import TLinearModel

import jaxsel as js
from benchmarks.harness import Answer, Row, compared, fresh, measure, wald_answer
from benchmarks.workload import EVENT, OUTCOME, family_trial, trial


def events(rows: int, seed: int) -> pd.DataFrame:
    return trial(rows, seed).drop(columns=["y", "x4"])


def our_risk_difference(frame: pd.DataFrame) -> Answer:
    fit = js.glm(EVENT, frame, family="binomial")
    return wald_answer(fit, fit.compare("arm", 0, 1))


def their_risk_difference(frame: pd.DataFrame) -> Answer:
    fit = smf.logit(EVENT, frame).fit(disp=False)
    effect = avg_comparisons(fit, variables="arm")
    return {"loglik": fit.llf, "estimate": effect["estimate"][0], "se": effect["std_error"][0]}


def logistic(rows: int) -> list[Row]:
    work = f"Logistic fit and standardised risk difference, {rows:,} rows"
    calls = 12 if rows <= 10_000 else 4
    ours = measure(our_risk_difference, fresh(events, rows, calls))
    routes = []
    for autodiff in (False, True):  # which is faster depends on the number of rows
        set_autodiff(autodiff)
        routes.append(measure(their_risk_difference, fresh(events, rows, calls)))
    peer = min(routes, key=lambda timing: timing.median)
    return [compared(work, ours, "statsmodels, marginaleffects", peer, target=4)]


def fit_regression(family: str, formula: str, frame: pd.DataFrame) -> Answer:
    """Fit with standard errors, and give the coefficient of `arm`. statsmodels has no profile."""
    fit = {
        "gaussian": lambda: smf.ols(formula, frame).fit(),
        "binomial": lambda: smf.logit(formula, frame).fit(disp=False),
        "poisson": lambda: smf.poisson(formula, frame).fit(disp=False),
        "negative_binomial": lambda: smf.negativebinomial(formula, frame).fit(disp=False),
        "lognormal": lambda: smf.ols(formula, frame.assign(y=np.log(frame["y"]))).fit(),
        "gamma": lambda: smf.glm(
            formula, frame, family=sm.families.Gamma(sm.families.links.Log())
        ).fit(),
        "student_t": lambda: TLinearModel.from_formula(formula, frame).fit(
            method="bfgs", gtol=1e-7, disp=False
        ),
    }[family]()
    fit.conf_int()
    return {"coefficient": float(np.asarray(fit.params)[1])}


def our_regression(family: str, frame: pd.DataFrame) -> Answer:
    fit = js.glm(OUTCOME, frame, family=family)
    return {"coefficient": float(fit.params["arm"]), "se": float(fit.se["arm"])}


def regression(family: str, rows: int) -> list[Row]:
    """The fit alone, from a frame and a formula to estimates and their standard errors."""
    calls = 25 if rows <= 10_000 else 8
    ours, peer = (
        measure(side, fresh(partial(family_trial, family), rows, calls))
        for side in (partial(our_regression, family), partial(fit_regression, family, OUTCOME))
    )
    work = f"Regression with standard errors, {family}, {rows:,} rows"
    return [compared(work, ours, "statsmodels", peer, target=2)]
