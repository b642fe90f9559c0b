"""A design rebuilt for new rows is the design of the fit."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from support import assert_close, assert_same_answer, assert_same_contrast, effect

import jaxsel as js


@pytest.mark.parametrize(
    ("term", "degree"),
    [
        ("center(baseline)", 1),
        ("scale(baseline)", 1),
        ("poly(baseline, 2)", 2),
        ("bs(baseline, df=3)", 3),
    ],
)
def test_transforms_keep_what_they_learnt_from_the_fit(trial, term, degree):
    # Each term spans a plain polynomial, so the fitted risks must be that polynomial's.
    def design(drug, baseline):
        drug, x = np.broadcast_arrays(drug, (np.atleast_1d(baseline) - 20) / 4)
        return np.column_stack([drug, np.vander(x, degree + 1)])

    drug = (trial["arm"] == "drug").to_numpy()
    reference = sm.Logit(trial["responder"].to_numpy(), design(drug, trial["baseline"]))
    reference = reference.fit(disp=False)

    def risk(drug, baseline):
        return reference.predict(design(drug, baseline)).mean()

    fit = js.glm(f"responder ~ arm + {term}", trial, family="binomial")
    a, b = {"arm": "control", "baseline": 17}, {"arm": "drug", "baseline": 25}
    severe = trial[trial["baseline"] > 22]
    assert_close(fit.compare("baseline", 17, 25).estimate, risk(drug, 25) - risk(drug, 17))
    assert_close(fit.compare_at(a, b).estimate, risk(1, 25) - risk(0, 17))
    assert_close(
        effect(fit, over=severe).estimate,
        risk(1, severe["baseline"]) - risk(0, severe["baseline"]),
    )


def test_the_order_of_terms_and_levels_does_not_matter(trial):
    plain = js.glm("responder ~ arm * site + baseline", trial, family="binomial")
    data = trial.assign(
        arm=pd.Categorical(trial["arm"], ["drug", "control"]),
        site=pd.Categorical(trial["site"], ["west", "east", "north"]),
    )
    fit = js.glm("responder ~ site:arm + baseline + site + arm", data, family="binomial")
    assert_same_answer(fit, plain)
    # Rows from one site, with text for categories and the columns in another order.
    north = trial.loc[trial["site"] == "north", trial.columns[::-1]]
    assert_same_contrast(effect(fit, over=north), effect(plain, over=north))
    # Every cell has its own intercept, so its mean fitted risk is its observed risk.
    cell = north[north["arm"] == "drug"]
    assert_close(fit.mean(over=cell).estimate, cell["responder"].mean())
