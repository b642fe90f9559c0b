"""Input that js.survival cannot analyse gets an error that names the cause."""

import numpy as np
import pandas as pd
import pytest
from support import case

import jaxsel as js

GIVEN = {"formula": "months ~ arm", "event": "event", "dropout": "lost ~ arm"}


@pytest.mark.parametrize(
    ("column", "value", "message"),
    [
        ("months", -5, "'months' must be positive, but is -5.0 in 1 of 1000 rows"),
        ("months", 0, "'months' must be positive"),
        ("months", np.nan, "'months' is missing in 1 of"),
        ("months", np.inf, "months.* infinite"),
        ("event", 2, "'event' must be 1 for an event and 0 otherwise, but is 2.0"),
        ("event", 0.5, "'event' must be 1"),
        ("event", np.nan, "'event'.* is missing in 1 of"),
        ("lost", 1, "'lost' and 'event' are both 1"),
        ("lost", -1, "'lost' must be 1 for leaving early"),
        ("lost", np.nan, "'lost' must be 1 .* but is missing"),
        ("arm", np.nan, "'arm'.* is missing"),
    ],
)
def test_an_impossible_row(column, value, message):
    data = case("early_leavers").astype(float)
    data.loc[data["event"].idxmax(), column] = value
    with pytest.raises(js.DataError, match=message):
        js.survival(data=data, **GIVEN)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"formula": "Surv(months, event) ~ arm"}, "the time alone on its left"),
        ({"formula": "np.log(months) ~ arm"}, "Give the time itself"),
        ({"formula": "~ arm"}, "needs the outcome on the left"),
        ({"formula": "months ~ arm + event"}, "'event' on its right"),
        ({"formula": "months ~ arm + (1 | z)"}, "has a random term"),
        ({"dropout": "lost ~ np.log(months)"}, "'months' on its right"),
        ({"dropout": "~ arm"}, "those who left early on its left"),
        ({"dropout": "I(lost * 0) ~ arm"}, "0 in every row. Leave dropout out"),
        ({"dropout": None, "rho": 0.3}, "needs dropout="),
        ({"dropout": None, "rho": None}, "needs dropout="),
        ({"rho": 1}, "rho must be a finite number above -1 and below 1"),
        ({"event": "evnt"}, "Did you mean 'event'"),
        ({"event": "never"}, "there is no event"),
        ({"event": "words"}, "'words'.* must hold numbers"),
        ({"family": "log-normal"}, "Did you mean 'lognormal'"),
        ({"df": 3}, 'df is for family="spline"'),
        ({"family": "spline", "df": 0}, "df must be a whole number from 1"),
        ({"family": "spline", "formula": "year ~ arm", "df": 5}, "needs 6 different knots"),
        ({"family": "spline", "formula": "months ~ np.log(copy)"}, "all but decide the times"),
        ({"formula": "I(months * 0 + 3) ~ arm"}, "all the same"),
    ],
)
def test_an_impossible_request(changes, message):
    data = case("early_leavers").eval("never = 0 \n year = months // 12 + 1 \n copy = months")
    data["words"] = data["event"].map({0: "alive", 1: "dead"})
    with pytest.raises(js.DataError, match=message):
        js.survival(data=data, **GIVEN | changes)


def test_durations_need_a_unit():
    data = case("early_leavers").assign(months=lambda frame: pd.to_timedelta(frame["months"], "D"))
    with pytest.raises(js.DataError, match="a duration can become a number of days"):
        js.survival(data=data, **GIVEN)


def test_sensitivity_needs_dropout():
    fit = js.survival("months ~ arm", case("early_leavers"), event="event")
    with pytest.raises(js.DataError, match="survival with dropout="):
        fit.contrast("arm").sensitivity()
