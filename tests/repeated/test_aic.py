"""A REML criterion is of the residuals, so it is comparable only under one mean."""

import pytest
from repeated_trials import make_long
from support import fit_warnings

import jaxsel as js


@pytest.mark.parametrize(
    ("seed", "formula", "options", "message"),
    [
        (1, "y ~ arm + C(week)", {"covariance": "ar1"}, None),
        (2, "y ~ C(week) + base", {}, "another mean formula"),
        (3, "y ~ C(week) + arm", {"method": "ml"}, "another method"),
    ],
)
def test_criteria_that_cannot_be_compared_warn(seed, formula, options, message):
    data = make_long().eval(f"y = y + {seed}")
    first = js.mmrm("y ~ C(week) + arm", data, subject="id", visit="week")
    second = js.mmrm(formula, data.dropna(), subject="id", visit="week", **options)
    with fit_warnings() as raised:
        assert first.aic != second.aic
    assert [message in str(each.message) for each in raised] == ([True] if message else [])
